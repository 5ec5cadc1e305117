"""A replay stays on this machine.

Each test runs in a child whose audit hook raises at any lookup, connection or packet for another machine, so nothing
leaves even if the guard fails. `shop.example` is a reserved name, which the child resolves to loopback by itself.
"""

import subprocess
import sys
import textwrap

import pytest

HEAD = '''
import _socket, asyncio, os, socket, sys, threading, urllib.request
from pytest_graphmind import GraphMind, GraphMindError, ReplayError

PORT, CASSETTE = int(sys.argv[1]), sys.argv[2]
URL, escapes = f"http://shop.example:{PORT}/", []

def safety_net(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if host != "127.0.0.1":
        escapes.append(host)
        raise OSError("stopped by the test")

sys.addaudithook(safety_net)
looked_up = []

def resolve(host, *args, **kwargs):
    looked_up.append(host)
    return real_resolve("127.0.0.1" if host in ("shop.example", b"shop.example") else host, *args, **kwargs)

real_resolve, socket.getaddrinfo = socket.getaddrinfo, resolve

class Remote(socket.socket):
    """Is connected to loopback, and says that it is not."""
    def getpeername(self):
        return "192.0.2.1", 80

def caught(action):
    try:
        action()
    except Exception:
        pass
'''
WAYS = """
import aiohttp, httpx, httpx2, requests
from concurrent.futures import ThreadPoolExecutor

async def by_aiohttp():
    async with aiohttp.ClientSession() as session:
        await session.get(URL)

async def by_async_httpx():
    async with httpx.AsyncClient() as client:
        await client.get(URL)

def by_socket():
    with socket.socket() as bare:
        bare.connect(("192.0.2.1", 80))

def by_packet():
    with socket.socket(type=socket.SOCK_DGRAM) as bare:
        bare.sendto(b"x", ("192.0.2.1", 8125))

def in_a_thread():
    thread = threading.Thread(target=caught, args=(lambda: requests.get(URL),))
    thread.start()
    thread.join()

def in_a_child():
    if not (child := os.fork()):
        caught(lambda: requests.get(URL))
        os._exit(len(escapes + looked_up))
    assert os.waitpid(child, 0)[1] == 0

warm = Remote()
warm.connect(("127.0.0.1", PORT))
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
WAYS = {
    "httpx": lambda: httpx.get(URL),
    "httpx2": lambda: httpx2.get(URL),
    "async httpx": lambda: asyncio.run(by_async_httpx()),
    "requests": lambda: requests.get(URL),
    "urllib": lambda: urllib.request.urlopen(URL),
    "aiohttp": lambda: asyncio.run(by_aiohttp()),
    "asyncio": lambda: asyncio.run(asyncio.open_connection("192.0.2.1", 80)),
    "socket": by_socket,
    "packet": by_packet,
    "lookup": lambda: socket.gethostbyname("shop.example"),
    "warm connection": lambda: warm.sendall(b"GET / HTTP/1.0"),
    "thread": in_a_thread,
    "warm pool": lambda: pool.submit(requests.get, URL).result(),
    "forked child": in_a_child,
}
"""


@pytest.fixture
def child(server, cassette):
    def run(*sources):
        program = cassette.with_name("program.py")
        program.write_text(HEAD + "".join(map(textwrap.dedent, sources)) + "\nassert escapes == [], escapes\n")
        command = [sys.executable, program, server.url.rpartition(":")[2], cassette]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_every_way_out_is_refused_and_fails_the_test_although_it_is_caught(child, server):
    pytest.importorskip("httpx2")
    said = child(
        WAYS,
        """
        for name, way in WAYS.items():
            try:
                with GraphMind(mode="replay"):
                    caught(way)
            except GraphMindError as error:
                names_the_host = "shop.example" in str(error) or "192.0.2.1" in str(error)
                print(name, names_the_host and "at program.py:" in str(error))
        assert looked_up == []
        """,
    )
    assert len(said.splitlines()) == 14
    assert [line for line in said.splitlines() if not line.endswith("True")] == []
    assert server.requests == []


def test_the_error_names_the_host_the_line_and_the_cures(child):
    said = child("""
        with GraphMind(mode="replay") as gm, gm.raises(ReplayError) as raised:
            urllib.request.urlopen(URL)
        print(raised.value.reason, raised.value)
    """)
    for part in (
        "connection a connection to shop.example:",
        "urllib.request.urlopen(URL)",
        "replay=[name]",
        "http=True",
    ):
        assert part in said
    assert "allow_hosts=['shop.example']" in said


def test_loopback_unix_sockets_and_allowed_hosts_are_left_alone(child, server):
    child("""
        with GraphMind(mode="replay"):
            urllib.request.urlopen(f"http://127.0.0.1:{PORT}/").read()
            one, other = socket.socketpair()
            one.sendall(b"x")
        for hosts in (["shop.example"], ["*.EXAMPLE"], "*"):
            with GraphMind(mode="replay", allow_hosts=hosts):
                urllib.request.urlopen(URL).read()
        with GraphMind(mode="replay", allow_hosts=["shop.example.org"]) as gm, gm.raises(ReplayError):
            urllib.request.urlopen(URL)
        with GraphMind(mode="live", enabled=False):
            urllib.request.urlopen(URL).read()
    """)
    assert len(server.requests) == 5


def test_a_proxy_on_loopback_is_no_way_out(child, server):
    said = child("""
        os.environ["http_proxy"] = f"http://127.0.0.1:{PORT}"
        with GraphMind(mode="replay") as gm, gm.raises(ReplayError) as raised:
            urllib.request.urlopen(URL)
        print(raised.value)
    """)
    assert "the proxy at 127.0.0.1" in said
    assert server.requests == []


def test_recording_makes_the_connection_and_then_fails_unless_a_served_tool_made_it(child, server):
    said = child("""
        from concurrent.futures import ThreadPoolExecutor

        def fetch():
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(lambda: urllib.request.urlopen(URL).status).result()

        try:
            with GraphMind(cassette=CASSETTE, mode="record") as gm:
                assert gm.tool(fetch)() == 200
        except ReplayError as error:
            print(error, os.path.exists(CASSETTE))
        for mode in ("record", "replay"):
            with GraphMind(cassette=CASSETTE, mode=mode) as gm:
                assert gm.tool(fetch, replay=True)() == 200
    """)
    assert "was made while recording, but a replay would refuse it" in said
    assert said.endswith("False\n")
    assert len(server.requests) == 2


def test_the_patches_go_when_the_harness_and_its_work_have_ended(child):
    child("""
        import queue
        import anthropic
        holders = socket, socket.socket, threading.Thread, queue.Queue, anthropic._base_client.SyncAPIClient
        before = [dict(vars(holder)) for holder in holders]
        with GraphMind(mode="replay"):
            thread = threading.Thread(target=int)
            thread.start()
            thread.join()
            assert [dict(vars(holder)) for holder in holders] != before
        assert [dict(vars(holder)) for holder in holders] == before
    """)
