"""Reading files within limits, and replacing them whole."""

from __future__ import annotations

import contextlib
import errno
import gc
import gzip
import hashlib
import itertools
import json
import os
import re
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from .._base.diff import printable
from .._base.json_values import Json, load_json
from ..errors import CassetteError

MAX_BYTES = 256 * 1024 * 1024
MAX_NESTING = 200
TOO_LARGE = "it is larger than 256 MB when unpacked, which is the limit"
RECORD_AGAIN = "record the file again"
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"

_CHUNK = 1 << 20
_LOCK_SECONDS = 60
_IS_CONTAINER = {dict, list}.__contains__
_LAST_TOKEN = re.compile(r"[\w\\.+-]{0,12}\s*")
_INVISIBLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |\r?\n)", re.MULTILINE)


class Unreadable(Exception):
    """The place and cause of a fault in a file. Whoever knows the file's name makes it a CassetteError."""


class OtherKind(Unreadable):
    """The file is sound, but it is no cassette."""


def shown(path: Path) -> str:
    """The path as the user would type it."""
    # The working folder may be gone, and some test tools forbid asking for it inside an event loop.
    with contextlib.suppress(Exception):
        path = path.relative_to(Path.cwd())
    return printable(str(path))


def unreadable(path: Path, cause: object) -> CassetteError:
    return CassetteError(f"cannot read {shown(path)}: {printable(str(cause))}", path=path)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what goes wrong in the block into a CassetteError that names the file."""
    try:
        yield
    except Unreadable as error:
        raise unreadable(path, error) from None
    except MemoryError:
        raise unreadable(path, "there is not enough memory to load it") from None


def read_text(path: Path) -> str:
    try:
        data = _read_bytes(path)
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":
            raise Unreadable("it stops inside a character, so the file looks truncated") from None
        raise Unreadable(f"byte {error.start} is not {error.encoding.upper()}; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        if path.suffix == ".gz" and path.is_file() and path.stat().st_size < 1024:
            _refuse_pointer(path.read_text("latin-1"))
        state = "stops short, so the file looks truncated" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise Unreadable(getattr(error, "strerror", None) or f"its gzip data {state}") from None
    _refuse_pointer(text)
    if not text or text.isspace():
        raise Unreadable("it is empty")
    return text


def _read_bytes(path: Path) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else open(path, "rb", buffering=0) as file:
        # One large read would reserve all that it may get.
        chunks = iter(lambda: file.read(_CHUNK), b"")
        return read_at_most(MAX_BYTES, lambda limit: b"".join(itertools.islice(chunks, limit // _CHUNK + 1)))


def read_at_most(room: int, read: Callable[[int], bytes]) -> bytes:
    """`read` is told after how many bytes to stop."""
    try:
        if len(data := read(room + 1)) <= room:
            return data
    except MemoryError:
        raise Unreadable("when unpacked, it is larger than 256 MB or than the memory that is left") from None
    raise Unreadable(TOO_LARGE)


def _refuse_pointer(text: str) -> None:
    if text.startswith("version https://git-lfs"):
        raise Unreadable("it is a Git LFS pointer, not the recording; run `git lfs pull`")


def refuse_conflict(text: str) -> None:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise Unreadable(f"line {line} is a merge conflict marker; resolve the conflict, or {RECORD_AGAIN}")


def parse_json(text: str) -> Json:
    try:
        value = load_json(text)
    except json.JSONDecodeError as error:
        refuse_conflict(text)
        cut_short = error.msg.startswith("Unterminated") or _LAST_TOKEN.fullmatch(text, error.pos)
        cause = "the JSON stops short, so the file looks truncated" if cut_short else "this is not valid JSON"
        raise Unreadable(f"line {error.lineno}, column {error.colno}: {cause} ({error.msg})") from None
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except ValueError as error:
        raise Unreadable(str(error)) from None
    check_nesting(value, is_parsed=True)
    return value


def with_escapes(json_text: str) -> str:
    """Escapes the characters that editors strip, that pass for line ends, or that UTF-8 cannot hold."""
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json_text)


def check_nesting(value: object, is_parsed: bool = False) -> None:
    """`is_parsed` says that it comes straight from a JSON parser, and so holds no objects that must be left out."""
    level = [value]
    for _ in range(MAX_NESTING):
        containers = level if is_parsed else itertools.compress(level, map(_IS_CONTAINER, map(type, level)))
        # What dicts and lists refer to is what they hold, and the collector lists that many times faster than a loop.
        if not (level := gc.get_referents(*containers)):
            return
    if any(map(_IS_CONTAINER, map(type, level))):
        raise Unreadable(TOO_DEEP)


def replace_files(contents: Mapping[Path, str | None]) -> None:
    """Writes the files, or removes those given as None. No file changes until all are safely on disk.

    The last one is replaced last, so it is the one to trust after a crash. Removals come after that.
    """
    main = list(contents)[-1]
    with _writing(main, contents):
        # Fixed names, used under the lock, so that the next save clears what a killed one left.
        drafts = {path: _scratch(path, "tmp") for path in contents}
        drafts[main].parent.mkdir(parents=True, exist_ok=True)
        # It is beside the cassette because two users, or two containers, may share no other folder.
        with locked(_scratch(main, "lock")):
            try:
                for path, text in contents.items():
                    if text is not None:
                        _write(drafts[path], text, compress=path.suffix == ".gz")
                for path, text in sorted(contents.items(), key=lambda item: item[1] is None):
                    if text is None:
                        path.unlink(missing_ok=True)
                    else:
                        drafts[path].replace(path.resolve())
            finally:
                for draft in drafts.values():
                    with contextlib.suppress(OSError):
                        draft.unlink()


def check_writable(path: Path) -> None:
    """Raises what a save would, before anything is paid for. It leaves nothing behind, not even a folder."""
    with _writing(path, [path]):
        folder = next(folder for folder in path.resolve().parents if folder.exists())
        tempfile.TemporaryFile(prefix=".graphmind-", dir=folder).close()


@contextlib.contextmanager
def _writing(main: Path, paths: Iterable[Path]) -> Iterator[None]:
    try:
        for path in paths:
            if path.exists() and not path.is_file():
                raise CassetteError(f"cannot write {shown(path)}: it is not a regular file", path=path)
        yield
    except OSError as error:
        cause = printable(str(error.strerror or error))
        raise CassetteError(f"cannot write {shown(main)}: {cause}", path=main) from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock's file is gone afterwards."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path, timeout=_LOCK_SECONDS):
            yield
        return
    import fcntl

    # Tries are counted, because a test may have frozen the clock.
    for _ in range(_LOCK_SECONDS * 100):
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Whoever held it last has removed it, and a lock on a file that is gone keeps nobody out.
                is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_ours = False
            except OSError as error:  # On a file system without locks, a lone save is still whole.
                if not (is_ours := error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)):
                    raise
            if is_ours:
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        path.unlink()
                return
        time.sleep(0.01)
    raise TimeoutError(f"another process has held {path.name} for {_LOCK_SECONDS} s")


def _scratch(path: Path, kind: str) -> Path:
    """A hidden name beside the real file, which is short however long the file's is."""
    real = path.resolve()
    return real.parent / f".graphmind-{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:16]}.{kind}"


def _write(path: Path, text: str, compress: bool) -> None:
    # A lone surrogate can only be inside a JSON string, where its escape means the same.
    data = text.encode(errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(gzip.compress(data, mtime=0) if compress else data)
        file.flush()
        os.fsync(file.fileno())
