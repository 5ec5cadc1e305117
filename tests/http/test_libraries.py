"""What must hold whichever library a tool uses."""

import asyncio
import contextlib
import gzip
import http.client
import io
import json
import socket
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
import requests

from pytest_graphmind import CassetteError, ReplayError

from ..integrations.offline import assert_kept_out, contents, no_sockets
from .libraries import with_http_client, with_urllib

JSON = {"Content-Type": "application/json"}
httpx = pytest.importorskip("httpx2" if int(anthropic.__version__[0]) else "httpx")


def both(harness, scenario):
    """What a scenario returns while recording, which a replay with no sockets must return too."""
    with harness("record"):
        recorded = scenario()
    with no_sockets(), harness():
        assert scenario() == recorded
    return recorded


def test_equal_requests_get_their_replies_in_order_and_once_each(harness, service, fetch):
    def number():
        return json.loads(fetch("POST", f"{service.url}/count?a=1", b'{"a": 1}', JSON)[2])["number"]

    assert both(harness, lambda: [number(), number()]) == [1, 2]
    assert [request[3] for request in service.requests] == [b'{"a": 1}'] * 2
    with no_sockets(), pytest.raises(ReplayError, match="recorded only 2 times") as caught, harness():
        [number(), number(), number()]
    assert caught.value.reason == "exhausted"


def test_a_changed_body_fails_the_test_even_if_the_tool_catches_it(harness, service, fetch):
    with harness("record"):
        fetch("POST", f"{service.url}/pay", b'{"cents": 1999}', JSON)
    with no_sockets(), pytest.raises(ReplayError) as caught, harness(), contextlib.suppress(Exception):
        fetch("POST", f"{service.url}/pay", b'{"cents": 1}', JSON)
    assert (caught.value.reason, caught.value.path) == ("changed", "body.cents")


def test_a_miss_is_not_dressed_up_as_a_connection_error(harness, service, fetch):
    with no_sockets(), harness() as gm, gm.raises(ReplayError), pytest.raises(ReplayError, match="does not exist"):
        fetch("GET", service.url)


def test_errors_binary_bodies_and_empty_ones_replay(harness, service, fetch):
    binary = gzip.compress(bytes(range(256)))
    service.routes = {
        "/gone": (404, {"Content-Type": "text/plain; charset=latin-1", "Retry-After": "7"}, b"caf\xe9\r\n"),
        "/file": (200, {"Content-Type": "application/gzip"}, binary),
        "/none": (204, {}, b""),
    }

    def scenario():
        asked = [("GET", "/gone"), ("GET", "/file"), ("PUT", "/none"), ("HEAD", "/file")]
        answers = [fetch(method, service.url + path) for method, path in asked]
        return [(status, head.get("retry-after"), head.get("content-length"), body) for status, head, body in answers]

    assert both(harness, scenario) == [
        (404, "7", "6", b"caf\xe9\r\n"),
        (200, None, str(len(binary)), binary),
        (204, None, "0", b""),
        (200, None, str(len(binary)), b""),
    ]


def test_a_compressed_response_is_stored_as_text(harness, service, fetch, cassette):
    packed = gzip.compress("plain wörds".encode())
    service.routes["/"] = (200, {"Content-Encoding": "gzip"}, packed)
    with harness("record"):
        live = fetch("GET", f"{service.url}/")[2]
    assert live in (packed, "plain wörds".encode())
    assert '"text": "plain wörds"' in cassette.read_text("utf-8")
    with harness():
        assert fetch("GET", f"{service.url}/")[2] == live


def test_a_redirect_ends_where_it_did(harness, service, fetch):
    service.routes["/old"] = (302, {"Location": "/new"}, b"")
    status, body = both(harness, lambda: fetch("GET", f"{service.url}/old")[::2])
    assert status == 302 if fetch is with_http_client else json.loads(body)["path"] == "/new"


def test_a_redirect_that_was_stored_hop_by_hop_is_followed(harness, service, fetch):
    service.routes["/old"] = (302, {"Location": "/new"}, b"")
    with harness("record"):
        requests.get(f"{service.url}/old")
    with no_sockets(), harness():
        status, _, body = fetch("GET", f"{service.url}/old")
        if fetch is with_http_client:
            status, _, body = fetch("GET", f"{service.url}/new")
    assert (status, json.loads(body)["path"]) == (200, "/new")


def test_a_redirect_whose_next_hop_was_not_stored_is_a_miss(harness, service, fetch):
    service.routes["/old"] = (302, {"Location": "/new"}, b"")
    with harness("record"):
        requests.get(f"{service.url}/old", allow_redirects=False)
    with no_sockets(), pytest.raises(ReplayError, match="/new"), harness():
        fetch("GET", f"{service.url}/old")
        if fetch is with_http_client:
            fetch("GET", f"{service.url}/new")
    assert len(service.requests) == 1


def test_no_secret_is_written_and_replay_needs_none(harness, service, fetch, tmp_path):
    secrets = ["header-secret-01", "query-secret-02", "body-secret-03", "cookie-secret-04", "issued-secret-05"]
    service.routes["/login"] = (
        200,
        {"Set-Cookie": f"visit={secrets[3]}", "X-Account": "acct_0123456789"},
        {"access_token": secrets[4], "note": f"you sent {secrets[0]}, {secrets[1]} and {secrets[2]}"},
    )

    def log_in(header, query, password):
        body, headers = json.dumps({"password": password}).encode(), {"Authorization": f"Bearer {header}"}
        token = json.loads(fetch("POST", f"{service.url}/login?api_key={query}", body, headers)[2])["access_token"]
        return token, fetch("GET", f"{service.url}/session/{token}")[0]

    with harness("record"):
        assert log_in(*secrets[:3]) == (secrets[4], 200)
    assert_kept_out(tmp_path, *secrets, "acct_0123456789")
    with no_sockets(), harness():
        assert log_in("x", "", "dummy") == ("<redacted>", 200)


def test_no_request_of_many_threads_is_lost_or_escapes(harness, service, fetch):
    def sizes(order):
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda size: fetch("POST", f"{service.url}/", b"x" * size), order)
            return [json.loads(body)["size"] for _, _, body in answers]

    with harness("record"):
        assert sizes(range(1, 25)) == list(range(1, 25))
    with no_sockets(), harness():
        assert sizes(range(24, 0, -1)) == list(range(24, 0, -1))


def test_an_outage_is_not_saved(harness, service, fetch, tmp_path):
    service.routes["/"] = lambda handler: handler.connection.shutdown(socket.SHUT_RDWR)
    with pytest.raises(CassetteError, match="got no answer"), harness("record"), contextlib.suppress(Exception):
        fetch("GET", f"{service.url}/")
    assert contents(tmp_path) == {}


def test_a_live_harness_counts_requests_and_writes_nothing(harness, service, fetch, tmp_path):
    with harness("live") as gm:
        assert json.loads(fetch("POST", f"{service.url}/a?token=abc", b'{"b": 1}')[2])["size"] == 8
    assert [(sent.source, sent.endpoint, sent.body) for sent in gm.requests] == [("live", "/a", {"b": 1})]
    assert contents(tmp_path) == {}


def test_https_replays_without_a_handshake(harness, service, fetch, cassette):
    if fetch is with_http_client:
        pytest.skip("urllib covers http.client's HTTPSConnection")
    with harness("record"):
        fetch("GET", f"{service.url}/")
    cassette.write_text(cassette.read_text().replace("http://", "https://"))
    with no_sockets(), harness():
        assert fetch("GET", service.url.replace("http:", "https:"))[0] == 200


def test_a_recording_made_with_one_library_replays_with_another(harness, service, fetch):
    with harness("record"):
        requests.post(f"{service.url}/a b?y=2&x=ü", json={"p": 1, "q": [2.0]})
    with no_sockets(), harness():
        assert fetch("POST", f"{service.url}/a%20b?x=%C3%BC&y=2", b'{"q":[2],"p":1}', JSON)[0] == 200


def test_uploads_are_sent_whole_and_compared(harness, service):
    def upload(content):
        url = f"{service.url}/upload"
        return [
            requests.post(url, data={"password": "hunter2"}, files={"file": io.BytesIO(content)}).json()["number"],
            requests.post(url, data=iter([content, b"!"])).json()["size"],
            requests.post(url, data=io.BytesIO(content)).json()["size"],
            json.loads(with_urllib("POST", url, iter([content, b"?"]))[2])["size"],
        ]

    assert both(harness, lambda: upload(b"\xff\x00one")) == [1, 6, 5, 6]
    assert b"hunter2" in service.requests[0][3]
    with pytest.raises(ReplayError, match="at body"), harness():
        upload(b"\xff\x00two")


def test_a_session_from_before_the_test_is_caught_and_works_afterwards(harness, service):
    service.routes["/login"] = (200, {"Set-Cookie": "visit=1"}, b"")
    with requests.Session() as session:
        assert session.get(service.url).json()["number"] == 1
        assert both(harness, lambda: session.get(service.url, stream=True).json()["number"]) == 2
        with harness("rerecord"):
            session.get(f"{service.url}/login")
        assert session.get(service.url).json()["number"] == 4
    assert service.requests[-1][2]["Cookie"] == "visit=1"


def test_urllib_still_raises_its_own_error_when_nothing_listens(harness):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with harness("live"), pytest.raises(urllib.error.URLError):
            with_urllib("GET", f"http://127.0.0.1:{unused.getsockname()[1]}/")


def test_a_request_through_a_proxy_is_stored_under_its_own_url(harness, service, cassette):
    """The service plays the proxy, and is also the target."""
    both(harness, lambda: requests.get(f"{service.url}/far", proxies={"http": service.url}).status_code)
    assert service.requests[0][1] == f"{service.url}/far"
    assert f'"url": "{service.url}/far"' in cassette.read_text()


def test_transports_that_never_reach_the_network_are_left_alone(harness):
    with harness() as gm, httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(201))) as client:
        assert client.get("http://in-process.invalid/").status_code == 201
    assert gm.requests == []


def test_a_response_that_is_not_stored_stays_a_stream(harness, service):
    read = threading.Event()

    def slow(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n1")
        handler.wfile.write(b"2" if read.wait(3) else b"x")

    service.routes["/"] = slow
    with harness("live"), httpx.stream("GET", f"{service.url}/", verify=False) as response:
        assert b"".join(read.set() or chunk for chunk in response.iter_raw()) == b"12"


def test_aiohttp_arguments_are_compared_as_they_would_be_sent(harness, service):
    aiohttp = pytest.importorskip("aiohttp")

    async def post(**options):
        async with aiohttp.ClientSession(service.url) as session, session.post("/a", **options) as response:
            return (await response.json())["number"]

    def scenario(number=1):
        return [asyncio.run(post(**{name: {"n": number}})) for name in ("json", "data", "params")]

    assert both(harness, scenario) == [1, 2, 3]
    with pytest.raises(ReplayError, match=r"at body\.n"), harness():
        scenario(2)


def test_aiohttps_uploads_are_recorded(harness, service):
    aiohttp = pytest.importorskip("aiohttp")

    async def upload(content):
        async def pieces():
            for piece in (content, b"!"):
                await asyncio.sleep(0)
                yield piece

        form = aiohttp.FormData()
        form.add_field("file", io.BytesIO(content), filename="a.bin")
        async with aiohttp.ClientSession(service.url) as session:
            bodies = [{"data": form}, {"data": pieces()}, {"data": content * 100_000, "expect100": True}]
            return [(await (await session.post("/", **body)).json())["size"] for body in bodies][1:]

    assert both(harness, lambda: asyncio.run(upload(b"\xffone"))) == [5, 400_000]
    with pytest.raises(ReplayError, match="at body"), harness():
        asyncio.run(upload(b"\xfftwo"))


def test_a_websocket_is_refused_before_it_opens(harness, service, fetch):
    with pytest.raises(CassetteError, match="opens a WebSocket"), no_sockets(), harness("record"):
        fetch("GET", f"{service.url}/", headers={"Upgrade": "websocket"})


def test_a_body_that_follows_its_request_is_waited_for(harness, service):
    def put():
        with contextlib.closing(http.client.HTTPConnection(service.url.removeprefix("http://"))) as connection:
            connection.request("PUT", "/", headers={"Content-Length": "3"})
            connection.send(b"abc")
            return json.load(connection.getresponse())["size"]

    assert both(harness, put) == 3


def test_boto3(harness, service, tmp_path):
    boto3 = pytest.importorskip("boto3")
    service.routes = {"/bucket/new": (200, {"ETag": '"1"'}, b""), "/bucket/old": (200, {}, b"stored")}
    keys = {"aws_access_key_id": "AKIADUMMY0123456789", "aws_secret_access_key": "dummy", "region_name": "eu-west-1"}
    s3 = boto3.Session(**keys).client("s3", endpoint_url=service.url)

    def scenario():
        tag = s3.put_object(Bucket="bucket", Key="new", Body=b"sent")["ETag"]
        return tag, s3.get_object(Bucket="bucket", Key="old")["Body"].read()

    assert both(harness, scenario) == ('"1"', b"stored")
    assert service.requests[0][3] == b"sent"
    assert_kept_out(tmp_path, "AKIADUMMY")
