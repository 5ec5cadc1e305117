"""Which differences count, and what stays out of the file."""

import contextlib
import json
import urllib.request

import pytest
import requests

from pytest_graphmind import CassetteError, GraphMind, ReplayError
from pytest_graphmind._cassettes.match import Matcher
from pytest_graphmind._cassettes.misses import sides_of

from ..conftest import ask, connect
from ..integrations.offline import assert_kept_out, no_sockets
from ..server import Says, use

SECRET = "s3cr3t/v4lue+0123456789"


@pytest.fixture
def send(service):
    def send(path="/", method="POST", **options):
        return requests.request(method, service.url + path, timeout=5, **options)

    return send


@pytest.mark.parametrize(
    ("recorded", "now", "where"),
    [
        ({"method": "POST"}, {"method": "PUT"}, "method"),
        ({"path": "/a"}, {"path": "/b"}, "url"),
        ({"path": "/a/b"}, {"path": "/a%2Fb"}, "url"),
        ({"path": "/?q=1"}, {"path": "/"}, "query.q"),
        ({"path": "/?q=1&q=2"}, {"path": "/?q=2&q=1"}, "query.q[0]"),
        ({"params": {"country_code": "DE"}}, {"params": {"country_code": "FR"}}, "query.country_code"),
        ({"params": {"key": "PROJ-12"}}, {"params": {"key": "PROJ-13"}}, "query.key"),
        ({"params": {"key": "orders/2026/0001"}}, {"params": {"key": "orders/2026/0002"}}, "query.key"),
        ({"params": {"code": "SUMMERSALE2021"}}, {"params": {"code": "SALE"}}, "query.code"),
        ({"json": {"token": "0x" + "a1" * 20}}, {"json": {"token": "0x" + "b2" * 20}}, "body.token"),
        ({"params": {"page_token": SECRET}}, {"params": {"page_token": SECRET + "2"}}, "query.page_token"),
        ({"json": {"sort_key": "a"}}, {"json": {"sort_key": "b"}}, "body.sort_key"),
        ({"json": {"token": "ETH"}}, {"json": {"token": "BTC"}}, "body.token"),
        ({"json": {"signature": "Yours, Ann"}}, {"json": {"signature": "Yours, Bob"}}, "body.signature"),
        ({"json": {"on": 1}}, {"json": {"on": True}}, "body.on"),
        ({"json": {"a": None}}, {"json": {}}, "body.a"),
        ({"json": [1, 2]}, {"json": [2, 1]}, "body[0]"),
        ({"json": {}}, {}, "body"),
        ({"data": {"to": "ann"}}, {"data": {"to": "bob"}}, "body.to"),
        ({"data": b"\xff1"}, {"data": b"\xfe1"}, "body"),
    ],
)
def test_a_difference_is_named_by_its_path(harness, send, recorded, now, where):
    with harness("record"):
        send(**recorded)
    with no_sockets(), pytest.raises(ReplayError) as caught, harness():
        send(**now)
    assert (caught.value.reason, caught.value.path) == ("changed", where)
    str(caught.value).encode()


def test_another_port_is_another_service_unless_scrubbed(harness, send, server):
    with harness("record"):
        send()
    with pytest.raises(ReplayError, match="at url"), harness():
        requests.post(server.url)
    with no_sockets(), harness(scrub={r"127\.0\.0\.1:\d+": "localhost"}):
        assert requests.post(server.url).json()["number"] == 1


def test_the_message_of_a_miss(harness, send, service, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with harness("record"):
        send("/other")
        send("/pay", json={"cents": 1999, "note": "x" * 100_000})
    with pytest.raises(ReplayError) as caught, harness():
        send("/pay", json={"cents": 5, "note": "\x1b" * 100_000}, params={"api_key": SECRET})
    assert [side["body"]["cents"] for side in sides_of(caught.value)] == [1999, 5]
    assert str(caught.value).splitlines() == [
        f"request 1 (POST {service.url}/pay) differs from its recording at body.cents: 1999 -> 5",
        "  recorded: 1999",
        "  now:      5",
        "  also differs at: body.note",
        "  cassette: tape.json",
        "If that value varies by itself, leave it out with ignore=, or mask it with scrub=.",
        "If the change is intended, record it (this sends the request):",
        '  GraphMind(cassette=..., mode="record")',
    ]


def test_ignore_applies_to_bodies_and_queries(harness, send):
    for mode, time in (("record", 1), ("replay", 2)):
        with harness(mode, ignore=["at", "items.*.id"]):
            assert send(params={"at": time}, json={"items": [{"id": time, "n": 1}]}).json()["number"] == 1


@pytest.mark.parametrize(
    "carrying",
    [
        lambda key: {"params": {"key": key}},
        lambda key: {"params": {"X-Amz-Signature": key}},
        lambda key: {"data": {"client_secret": key, "grant_type": "client_credentials"}},
        lambda key: {"json": {"auth": [{"apiKey": key}]}},
        lambda key: {"json": {"text": f"my key is {key}"}, "headers": {"X-Shop-Key": key}},
        lambda key: {"json": {"callback": f"http://shop.invalid/done?token={key}"}},
        lambda key: {"files": {"api_key": (None, key), "file": b"content"}},
        lambda key: {"cookies": {"visit": key}, "data": f"<visit>{key}</visit>"},
    ],
)
def test_a_secret_in_a_request_is_sent_but_not_stored(harness, send, service, tmp_path, carrying):
    with harness("record"):
        send(**carrying(SECRET))
    assert "0123456789" in str([(path, head.items(), body) for _, path, head, body in service.requests])
    assert_kept_out(tmp_path, "0123456789", "s3cr3t")
    for key in (SECRET, "dummy"):
        with no_sockets(), harness():
            assert send(**carrying(key)).ok


def test_a_login_in_the_url_is_not_stored(harness, service, tmp_path):
    with harness("record"):
        requests.get(service.url.replace("//", "//ann:hunter2@"))
    assert_kept_out(tmp_path, "ann:", "hunter2", service.requests[0][2]["Authorization"].split()[1])


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({}, {"session": {"refreshToken": SECRET}}),
        ({}, {"download": "http://files.invalid/a?sig=s3cr3t%2F0123456789"}),
        ({}, b"access_token=s3cr3t0123456789&scope=repo"),
        ({}, b'data: {"api_key": "s3cr3t0123456789"}\n\n'),
        ({"Location": "http://files.invalid/a?sig=s3cr3t%2F0123456789"}, b""),
    ],
)
def test_a_secret_in_a_response_is_not_stored(harness, send, service, tmp_path, headers, body):
    service.routes["/"] = (200, headers, body)
    with harness("record"):
        send()
    assert_kept_out(tmp_path, "0123456789", "s3cr3t")


def test_what_a_tool_passes_on_to_the_model_is_scrubbed_alike(harness, send, service, server, tmp_path):
    service.routes["/users/ann@shop.invalid"] = (200, {}, {"email": "änn@shop.invalid", "api_key": SECRET})
    for mode in ("record", "replay"):
        with harness(mode, scrub={r"\w+@shop\.invalid": "<email>"}) as gm:
            address = "ann@shop.invalid"
            user = send(f"/users/{address}", params={"to": address}, data={"to": address}).json()
            gm.wrap_client(connect(server)).messages.create(**ask(json.dumps(user, ensure_ascii=False)))
    assert user == {"email": "<email>", "api_key": "<redacted>"}
    assert_kept_out(tmp_path, "shop.invalid", "0123456789")


def test_a_secret_that_shows_itself_late_is_taken_out_of_earlier_requests(harness, send, tmp_path):
    for mode in ("record", "replay"):
        with harness(mode):
            send(json={"value": SECRET})
            send(headers={"X-Api-Key": SECRET})
    assert_kept_out(tmp_path, "0123456789")


def test_a_secret_does_not_excuse_the_text_around_it(harness, send):
    with harness("record"):
        send(json={"text": f"pay ann with {SECRET}"}, headers={"X-Api-Key": SECRET})
    for text in ("pay bob with dummy", "pay ann with dummy and bob too"):
        with pytest.raises(ReplayError, match=r"body\.text"), harness(), contextlib.suppress(ReplayError):
            send(json={"text": text})


def test_a_replayed_token_is_never_sent_live(harness, send, service):
    def order(path):
        send(path, headers={"Authorization": f"Bearer {send('/login').json()['access_token']}"})

    service.routes["/login"] = (200, {}, {"access_token": SECRET})
    with harness("record"):
        order("/a")
    with no_sockets(), pytest.raises(CassetteError, match=r'replayed as <redacted>.*\n.*"rerecord"'), harness("record"):
        order("/b")
    with harness("rerecord"):
        order("/b")
    assert service.requests[-1][2]["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Range", "bytes=0-3", "bytes=4-7"),
        ("X-Amz-Target", "DynamoDB.GetItem", "DynamoDB.DeleteItem"),
        ("Stripe-Account", "acct_00000001", "acct_00000002"),
        ("X-Report-Date", "2026-01-01", "2026-01-02"),
        ("X-Partition-Key", "customers-0001", "customers-0002"),
        ("X-Author", "ann", "bob"),
        ("Host", "a.invalid", "b.invalid"),
        ("Accept", "text/csv", None),
        ("X-Dry-Run", None, "1"),
        ("Content-Type", "application/merge-patch+json", "application/json"),
    ],
)
def test_a_header_counts_unless_it_is_ignored(harness, send, name, old, new):
    with harness("record"):
        send(headers={name: old})
    path = f"headers.{name.lower()}"
    with no_sockets(), pytest.raises(ReplayError, match=rf'ignore=\["{path}"\]') as caught, harness():
        send(headers={name: new})
    assert caught.value.path == path
    for ignored in (path, f"headers.{name}", "headers"):
        with no_sockets(), harness(ignore=[ignored]):
            assert send(headers={name: new}).ok


def test_noisy_headers_do_not_count_and_unknown_ones_are_not_readable(harness, send, tmp_path):
    noisy = ["Authorization", "Cookie", "X-Shop-Key", "X-CSRF-Token", "Date", "X-Amz-Date", "X-Hub-Signature-256"]
    noisy += ["traceparent", "X-Request-Id", "Idempotency-Key", "User-Agent", "Amz-Sdk-Invocation-Id", "X-Timestamp"]
    with harness("record"):
        send(headers={**dict.fromkeys(noisy, "recorded"), "X-Tenant": "private"})
    assert_kept_out(tmp_path, '"recorded"', "private")
    for headers in (dict.fromkeys(noisy, "replayed"), {}):
        with no_sockets(), harness():
            assert send(headers={**headers, "X-Tenant": "private"}).ok


@pytest.mark.parametrize(
    ("place", "name", "old", "new"),
    [
        ("json", "token", "tok_visa", "tok_chargeDeclined"),
        ("json", "token", "tok_test_visa", "tok_test_declined"),
        ("json", "card_token", "c4rd0123456789ab", "c4rd0123456789ac"),
        ("data", "token", "BITCOIN", "SOLANA"),
        ("params", "key", "reports/2024/q1.csv", "reports/2025/latest.csv"),
        ("params", "key", "a1b2c3d4e5f6/q1.csv", "a1b2c3d4e5f6/test.csv"),
        ("params", "code", "SUMMERSALE2021", "CONTEST"),
        ("params", "appid", "com.shop.android2", "com.shop.desktop2"),
    ],
)
def test_a_value_that_may_be_data_is_never_matched_away(harness, send, place, name, old, new):
    with harness("record"):
        send(**{place: {name: old}})
    with harness():
        send(**{place: {name: old}})
    with pytest.raises(ReplayError, match=rf"\.{name}"), harness():
        send(**{place: {name: new}})


def test_an_ordinary_value_is_not_taken_out_of_the_conversation(harness, send, server, cassette):
    with harness("record") as gm:
        send(params={"key": "reports/2024/q1.csv"}, headers={"Stripe-Account": "acct_00000001"})
        gm.wrap_client(connect(server)).messages.create(**ask("reports/2024/q1.csv of acct_00000001"))
    assert "You said: reports/2024/q1.csv of acct_00000001" in cassette.read_text()


@pytest.mark.parametrize("key", ["dummy", "test-key", "sk_test_dummy", "unused", "", None])
def test_requests_with_two_keys_replay_in_order_with_no_real_one(harness, send, key):
    with harness("record"):
        assert [send(params={"key": SECRET + end}).json()["number"] for end in "ab"] == [1, 2]
    with no_sockets(), harness():
        assert [send(params={"key": key}).json()["number"] for _ in "ab"] == [1, 2]


@pytest.mark.parametrize("card", ["tok_visa", "c4rd0123456789ab"])
def test_a_token_that_the_model_chose_replays_and_another_does_not(harness, send, server, card):
    def agent(gm, change=str):
        [call] = gm.wrap_client(connect(server)).messages.create(**ask()).content
        return send(json={"token": change(call.input["token"])}, headers={"X-Card": call.input["token"]}).ok

    server.say(Says([use("charge", token=card)]))
    for mode in ("record", "replay"):
        with harness(mode) as gm:
            assert agent(gm)
    with pytest.raises(ReplayError, match=r"body\.token"), harness() as gm:
        agent(gm, lambda _: "c4rd0123456789ff")


def test_a_secret_with_spaces_or_in_a_path_is_not_stored(harness, send, service, tmp_path):
    path = "/bot123456789:AADUMMY0123456789abcdefDUMMY0123456/send"
    service.routes[path] = (200, {}, {"password": "correct horse battery staple"})
    with harness("record"):
        send(path)
    assert_kept_out(tmp_path, "AADUMMY", "correct horse")
    with no_sockets(), harness():
        assert send("/bot123456789:dummy/send").json() == {"password": "<redacted>"}


def test_a_request_with_a_dummy_is_not_compared_with_all_the_others(service, cassette, monkeypatch):
    def run(mode, token, order):
        with GraphMind(cassette=cassette, mode=mode, http=True):
            for page in range(20)[::order]:
                with urllib.request.urlopen(f"{service.url}/items?page={page}&token={token}") as answer:
                    assert json.load(answer)["number"] == page + 1

    run("record", "tok_0123456789abcdefghij", 1)
    compared, differences = [], Matcher.differences
    monkeypatch.setattr(Matcher, "differences", lambda *both: compared.append(1) or differences(*both))
    run("replay", "dummy", -1)
    assert len(compared) == 20
