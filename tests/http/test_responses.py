"""On replay a client sees what it saw live: headers, cookies, the final URL, the encoding, the bytes and the end."""

import asyncio
import contextlib
import gzip
import http.client
import json
import socket
import urllib.request
import zlib

import brotli
import pytest
import requests
import urllib3

from pytest_graphmind import CassetteError, ReplayError
from pytest_graphmind._intercept.http import attempt

from ..integrations.offline import assert_kept_out, no_sockets
from .libraries import with_urllib, with_urllib3
from .test_libraries import both, httpx

CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
PING = b"9\r\ndata: 1\n\n\r\n"


def seen(fetch, url):
    status, headers, body = fetch("GET", url)
    return status, sorted((str(name), value) for name, value in headers.items() if name.lower() != "date"), body


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"X-Amz-Meta-Author": "Zoë", "X-Next-Page-Token": "c0123456789abcdef0", "Set-Cookie": "lang=de"}, b"{ }"),
        ({"Content-Type": "application/json"}, b'{\n  "z": 1.0, "a": "\\u00e4"\n}\n'),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"packed " * 9, 1, mtime=7)),
        ({"Content-Encoding": "deflate"}, zlib.compress(b"packed " * 9, 1)),
        ({"Content-Encoding": "br"}, brotli.compress(b"packed " * 9)),
    ],
    ids=["headers", "spacing", "gzip", "deflate", "br"],
)
def test_the_response_is_that_of_no_harness(harness, service, fetch, headers, body):
    service.routes["/"] = (200, headers, body)
    assert seen(fetch, f"{service.url}/") == both(harness, lambda: seen(fetch, f"{service.url}/"))


@pytest.mark.parametrize("answer", [CHUNKED + PING * 2 + b"0\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\nuntil the end"])
def test_so_is_one_of_unknown_length(harness, service, fetch, answer):
    service.routes["/"] = lambda handler: handler.wfile.write(answer) and handler.connection.shutdown(socket.SHUT_WR)
    assert seen(fetch, f"{service.url}/") == both(harness, lambda: seen(fetch, f"{service.url}/"))


def test_a_compressed_body_that_held_a_secret_is_compressed_again_without_it(harness, service, fetch, cassette):
    packed = gzip.compress(b'{"api_key":  "s3cr3t0123456789"}')
    service.routes["/"] = (200, {"Content-Encoding": "gzip", "X-Amz-Crc32": "1"}, packed)
    with harness("record"):
        was_decoded = fetch("GET", f"{service.url}/")[2] != packed
    assert "compressed" not in cassette.read_text()
    with harness():
        _, headers, body = fetch("GET", f"{service.url}/")
    assert (body if was_decoded else gzip.decompress(body)) == b'{"api_key":  "<redacted>"}'
    assert "x-amz-crc32" not in headers


def test_cookies_are_there_but_their_secrets_are_not(harness, service, tmp_path):
    def log_in(handler):
        lines = ["HTTP/1.1 200 OK", "Content-Length: 0", "Date: Mon, 01 Jan 2001 00:00:00 GMT", "X-Auth-Token: abc"]
        lines += ["Set-Cookie: sid=short; Expires=Mon, 01 Jan 2001 01:00:00 GMT", "Set-Cookie: lang=de"]
        lines += ["Set-Cookie: visit=0123456789abcdef", "Set-Cookie: gone=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT"]
        handler.wfile.write("\r\n".join([*lines, "", ""]).encode())

    service.routes["/"] = log_in
    with harness("record"):
        requests.get(service.url)
    assert_kept_out(tmp_path, "short", "abc")
    with harness():
        assert requests.get(service.url).cookies.get_dict() == {
            "sid": "<redacted>",
            "lang": "de",
            "visit": "<redacted>",
        }


def test_aiohttp_follows_redirects_and_decodes_by_itself(harness, service):
    aiohttp = pytest.importorskip("aiohttp")
    service.routes["/old"] = (307, {"Location": "/new", "Set-Cookie": "lang=de"}, b"")
    service.routes["/new"] = (200, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9")

    async def post():
        async with aiohttp.ClientSession(service.url) as session, session.post("/old", data=b"x") as response:
            with pytest.raises(aiohttp.ContentTypeError):
                await response.json()
            hops = [(hop.status, hop.url.path, list(hop.cookies)) for hop in response.history]
            return hops, response.method, response.url.path, await response.text()

    assert both(harness, lambda: asyncio.run(post())) == ([(307, "/old", ["lang"])], "POST", "/new", "café")


def test_the_final_url_and_the_hops(harness, service):
    service.routes["/old"] = (301, {"Location": "/new?a=1"}, b"")

    def scenario():
        one, other = requests.get(f"{service.url}/old"), httpx.get(f"{service.url}/old", follow_redirects=True)
        with urllib.request.urlopen(f"{service.url}/old") as third:
            return one.url, len(one.history), one.reason, str(other.url), len(other.history), third.url

    new = f"{service.url}/new?a=1"
    assert both(harness, scenario) == (new, 1, "OK", new, 1, new)


def test_a_pool_that_follows_redirects_by_itself(harness, service):
    service.routes = {"/old": (303, {"Location": "/new"}, b""), "/loop": (302, {"Location": "/loop"}, b"")}

    def scenario():
        with urllib3.connection_from_url(service.url) as pool:
            with pytest.raises(urllib3.exceptions.MaxRetryError):
                pool.request("GET", "/loop")
            response = pool.request("POST", "/old", body=b"x")
            return response.url, response.json()["size"], pool.request("GET", "/old", retries=False).status

    assert scenario() == both(harness, scenario) == ("/new", 0, 303)


def lines_of_requests(url, count):
    with requests.get(url, stream=True, timeout=5) as response:
        return [piece for _, piece in zip(range(count), response.iter_content(9), strict=False)]


def lines_of_urllib(url, count):
    with urllib.request.urlopen(url, timeout=5) as response:
        return [response.read(9) for _ in range(count)]


def lines_of_httpx(url, count):
    with httpx.stream("GET", url) as response:
        return [piece for _, piece in zip(range(count), response.iter_bytes(9), strict=False)]


def lines_of_async_httpx(url, count):
    async def read():
        async with httpx.AsyncClient() as client, client.stream("GET", url) as response:
            pieces = response.aiter_bytes(9)
            return [await anext(pieces) for _ in range(count)]

    return asyncio.run(read())


def lines_of_aiohttp(url, count):
    aiohttp = pytest.importorskip("aiohttp")

    async def read():
        async with aiohttp.request("GET", url) as response:
            return [await response.content.readexactly(9) for _ in range(count)]

    return asyncio.run(read())


@pytest.fixture
def endless(service):
    """The URL of a stream that gives two events, and stays open until its reader leaves."""
    service.routes["/"] = lambda handler: handler.wfile.write(CHUNKED + PING * 2) and handler.rfile.read(1)
    return f"{service.url}/"


@pytest.mark.parametrize(
    "read", [lines_of_requests, lines_of_urllib, lines_of_httpx, lines_of_async_httpx, lines_of_aiohttp]
)
def test_a_stream_that_never_ends_is_recorded_as_far_as_it_was_read(harness, endless, read, monkeypatch):
    assert both(harness, lambda: read(endless, 2)) == [b"data: 1\n\n"] * 2
    monkeypatch.setattr(attempt, "PATIENCE_SECONDS", 0.02)
    with pytest.raises(ReplayError, match="reads further than the recorded stream"), harness():  # noqa: SIM117
        with contextlib.suppress(Exception):
            read(endless, 3)


def test_a_listener_waits_at_the_end_of_its_stream_until_it_is_cancelled(harness, endless, service):
    async def agent():
        heard = asyncio.Event()

        async def listen():
            async with client.stream("GET", endless) as response:
                async for _ in response.aiter_bytes():
                    heard.set()

        async with httpx.AsyncClient() as client:
            listener = asyncio.create_task(listen())
            await heard.wait()
            number = (await client.get(f"{service.url}/call")).json()["number"]
            return number, listener.cancel()

    assert both(harness, lambda: asyncio.run(agent())) == (2, True)


def test_a_stream_that_is_still_open_at_the_end_is_saved(harness, endless):
    for mode in ("record", "replay"):
        with harness(mode):
            response = urllib.request.urlopen(endless)
            assert response.read(9) == b"data: 1\n\n"
        response.close()


def test_a_stream_that_broke_breaks_again(harness, service, fetch):
    service.routes["/"] = lambda handler: handler.wfile.write(CHUNKED + PING) and handler.connection.shutdown(2)

    def scenario():
        with pytest.raises(Exception) as raised:
            fetch("GET", f"{service.url}/")
        return type(raised.value)

    if fetch is with_urllib3:
        pytest.skip("it reads the body while it sends, so it gets no answer")
    assert scenario() is both(harness, scenario)


def test_a_stream_that_stalled_times_out_again(harness, endless):
    def scenario():
        with pytest.raises(httpx.ReadTimeout):
            httpx.get(endless, timeout=httpx.Timeout(5, read=0.3))
        with pytest.raises(requests.ConnectionError, match="timed out"):
            requests.get(endless, timeout=(5, 0.3))

    both(harness, scenario)


def test_a_body_shorter_than_its_length_is_an_outage(harness, service, fetch):
    short = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n1"
    service.routes["/"] = lambda handler: handler.wfile.write(short) and handler.connection.shutdown(2)
    with pytest.raises(CassetteError, match="got no answer"), harness("record"), contextlib.suppress(Exception):
        fetch("GET", f"{service.url}/")


class OwnSocket(http.client.HTTPConnection):
    """As httplib2's connections are."""

    def connect(self):
        self.sock = socket.create_connection((self.host, self.port))


@pytest.mark.parametrize("kind", [http.client.HTTPConnection, OwnSocket])
def test_connecting_first_opens_no_socket(harness, service, kind):
    def get():
        with contextlib.closing(kind(service.url.removeprefix("http://"))) as connection:
            connection.connect()
            connection.sock.settimeout(5)
            connection.request("GET", "/")
            return json.load(connection.getresponse())["number"]

    assert both(harness, get) == 1


def test_an_upload_that_is_read_in_pieces_is_sent_whole(harness, service):
    class Pipe:
        def __init__(self):
            self.pieces = [b"one ", b"two"]

        def read(self, size):
            return self.pieces.pop(0) if self.pieces else b""

    both(harness, lambda: [requests.post(service.url, data=Pipe()).ok, with_urllib("POST", service.url, Pipe())[0]])
    assert [request[3] for request in service.requests] == [b"one two"] * 2


def test_a_host_that_is_left_alone_is_neither_recorded_nor_replayed_nor_due(harness, service, fetch, cassette):
    def number():
        return json.loads(fetch("GET", f"{service.url}/")[2])["number"]

    with harness("record", allow_hosts=["127.0.0.*"]) as gm:
        assert number() == 1
    assert (gm.requests, cassette.exists()) == ([], False)
    with harness("record"):
        assert number() == 2
    with harness(allow_hosts=["127.0.0.1"]):
        assert number() == 3
    with no_sockets(), harness(allow_hosts=["other.invalid"]):
        assert number() == 2
