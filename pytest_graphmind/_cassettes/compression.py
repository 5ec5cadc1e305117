"""The content encodings of HTTP bodies."""

from __future__ import annotations

import gzip
import zlib

from .._wire.frames import AwsFraming
from .files import Unreadable, read_at_most

_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


class Damaged(Unreadable):
    """A body that is not in the encoding which it claims."""


def pack(content: bytes, encoding: str) -> bytes:
    if encoding == "br":
        import brotli

        return bytes(brotli.compress(content, quality=1))
    if encoding == "zstd":
        import zstandard

        return bytes(zstandard.compress(content))
    if encoding == "deflate":
        return zlib.compress(content)
    return gzip.compress(content, mtime=0) if encoding == "gzip" else content


def unpack(content: bytes, declared: str | None, room: int, is_whole: bool = True) -> bytes:
    """Decompresses a body. Its header may be stale or filtered out, so the first bytes count for more."""
    declared = _MAGIC.get(content[:2]) or (declared or "identity").lower()
    if declared == "identity" or _is_plain(content):
        return content
    # Brotli has no mark of its own, which makes it the likeliest meaning of a redacted header.
    encoding = declared if declared in ("gzip", "zstd", "deflate") else "br"
    try:
        return read_at_most(room, lambda limit: _decompress(content, encoding, limit, is_whole))
    except Unreadable:
        raise
    except Exception as error:  # Each library has errors of its own.
        if encoding != declared:
            return content
        raise Damaged(f"its {encoding} body is damaged ({error})") from None


def _is_plain(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return AwsFraming.starts(content)


def _decompress(content: bytes, encoding: str, limit: int, is_whole: bool) -> bytes:
    """Stops once it has `limit` bytes."""
    if encoding == "br":
        import brotli

        brotli_reader = brotli.Decompressor()
        body, finished = brotli_reader.process(content, output_buffer_limit=limit), brotli_reader.is_finished()
    elif encoding == "zstd":
        import zstandard

        # Its output cannot be limited, but 64 bytes never make more than a few megabytes.
        body, start, finished = bytearray(), 0, True
        while start < len(content) and len(body) < limit:
            if finished:  # A stream may be sent as many frames.
                zstd_reader = zstandard.ZstdDecompressor().decompressobj()
            body += zstd_reader.decompress(piece := content[start : start + 64])
            start, finished = start + len(piece) - len(zstd_reader.unused_data), zstd_reader.eof
    else:
        has_header = encoding == "gzip" or (content[0] & 15 == 8 and int.from_bytes(content[:2]) % 31 == 0)
        reader = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
        body, finished = reader.decompress(content, limit), reader.eof
    if is_whole and not finished and len(body) < limit:
        raise EOFError("it stops short")
    return bytes(body)
