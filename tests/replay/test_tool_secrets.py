"""Credentials that pass through tools, headers and other endpoints stay out of the files, which still replay."""

import dataclasses
import decimal
import json
import os
import urllib.parse
from unittest import mock

import pydantic
import pytest

from pytest_graphmind import GraphMind, InvariantError, ReplayError
from pytest_graphmind._cassettes.scrub import Scrubber

from ..agents import loop
from ..conftest import ask, connect
from ..server import Raw, Says, use
from .test_secrets import CARD, CARDS, written

SECRET, OTHER = "q7Lw0123456789Zx/+k", "m2Rt9876543210Hy/+j"
CORE = "0123456789"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\nMIIEow{CORE}AQEA\nabcd+/==\n-----END RSA PRIVATE KEY-----"


def say(gm, server, words, **more):
    return gm.wrap_client(connect(server)).messages.create(**ask(words, **more)).content[0].text


CARRIERS = {
    "slack_bot_token": lambda key: {"slack_bot_token": key},
    "camel case": lambda key: {"options": [{"clientSecret": key}]},
    "passphrase": lambda key: {"passphrase": f"über {key} and more"},
    "header pairs": lambda key: {"headers": [{"name": "X-Api-Key", "value": key}]},
    "bearer": lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
    "url login": lambda key: {"url": f"amqp://app:{urllib.parse.quote(key, safe='')}@queue/jobs"},
    "url query": lambda key: {"url": f"https://shop.invalid/a?page=2&api_key={key}"},
    "odbc": lambda key: {"connection": f"Server=db;Uid=app;Pwd={key};"},
    "json text": lambda key: {"body": json.dumps({"user": "ann", "password": key})},
}


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_key_in_the_arguments_is_not_stored_nor_its_echo_and_ci_may_have_another(carrier, served, server, cassette):
    for mode, key in (("record", SECRET), ("replay", SECRET), ("replay", OTHER)):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            echo = gm.tool("call", lambda **given: json.dumps({"refused": json.dumps(given)}), replay=served)
            say(gm, server, echo(**CARRIERS[carrier](key)))
        assert key[4:14] not in written(cassette) + str(gm.graph)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"card_token": f"tok_1NirD82eZvKYlo{n}"},
        lambda n: {"token": ["tok_visa", "tok_chargeDeclined"][n]},
        lambda n: {"license_key": f"AAAA-BBBB-CCCC-000{n}"},
        lambda n: {"api_key_id": f"apikey_01Rj2N8SVvo6Be{n}"},
        lambda n: {"page_token": f"{SECRET}{n}"},
        lambda n: {"key": f"reports/2026/q{n}.csv"},
        lambda n: {"code": f"password=ask({n})"},
        lambda n: {"url": f"https://app:{SECRET}@shop.invalid/orders/{n}?token={SECRET}"},
    ],
)
def test_what_may_be_data_is_still_compared(arguments, cassette):
    def run(mode, number):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.tool("call", lambda **_: "ok", replay=True)(**arguments(number))

    run("record", 0)
    run("replay", 0)
    with pytest.raises(ReplayError, match="no recorded result"):
        run("replay", 1)


@pytest.mark.parametrize(("from_environment", "later"), [(False, "dummy"), (False, None), (True, OTHER)])
def test_a_machine_without_the_token_replays(from_environment, later, cassette, monkeypatch):
    for mode, token in (("record", SECRET), ("replay", later)):
        if from_environment:
            monkeypatch.setenv("SHOP", token)
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert gm.tool("call", lambda shop_token: "ok", replay=True)(token) == "ok"
    assert CORE not in written(cassette)


def test_ordinary_values_come_back_from_a_served_tool(cassette):
    result = {
        "authorization": "approved_by_the_manager",
        "fortune_cookie": "You will meet a tall stranger.",
        "token": "0x" + "a1" * 20,
        "signature": "charge(card,cents=1999)",
        "errors": {"password": "This field is required."},
        "next_page_token": SECRET,
        "manual": "Try postgres://user:password@localhost/db, AKIAIOSFODNN7EXAMPLE or Bearer <token>.",
        "branch": "task-0123456789abcdef0123456789abcdef01",
    }
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert gm.tool("get", lambda: result, replay=True)() == result
    assert "redacted" not in written(cassette)


@pytest.mark.parametrize("served", [False, ["log_in"], True])
@pytest.mark.parametrize("name", ["access_token", "token"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_token_goes_from_one_tool_through_the_model_to_the_next(name, served, streamed, server, cassette):
    tools = {"log_in": lambda: json.dumps({name: SECRET}), "fetch": lambda session: f"{len(session) > 9}"}
    if not served:
        tools["fetch"] = lambda session: f"{session == SECRET}"
    server.say([use("log_in")], Says([use("fetch", session=SECRET)], piece=3), "Done.")
    graphs = set()
    for mode in ("record", "replay", "record"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client, wrapped, history = gm.wrap_client(connect(server)), gm.wrap_tools(tools, served), ask()["messages"]
            for _ in range(3):
                if streamed:
                    with client.messages.stream(**ask(messages=history)) as stream:
                        block = stream.get_final_message().content[0]
                else:
                    block = client.messages.create(**ask(messages=history)).content[0]
                if block.type == "tool_use":
                    report = {"type": "tool_result", "tool_use_id": block.id}
                    report["content"] = wrapped[block.name](**block.input)
                    history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [report]}]
        graphs.add(str(gm.graph))
    assert (len(server.requests), len(graphs), CORE in written(cassette)) == (3, 1, False)


@pytest.mark.parametrize("form", [dict, json.dumps, str])
def test_the_result_of_an_unwrapped_tool_is_searched_too(form, server, cassette):
    server.say([use("log_in")], "Done.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            loop(gm.wrap_client(connect(server)), {"log_in": lambda: form({"refresh_token": SECRET})})
        assert CORE not in written(cassette) + str(gm.graph)


@pytest.mark.parametrize("header", ["anthropic-user-profile-id", "anthropic-workspace-id", "x-passphrase"])
def test_a_secret_that_a_later_header_gives_away_replays_and_is_still_compared(header, server, cassette):
    def run(mode, early):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            answer = say(gm, server, f"I am {early}.")
            say(gm, server, "Hi", extra_headers={header: f"uprof_{CORE}"})
        return answer

    assert run("record", f"uprof_{CORE}") == run("replay", f"uprof_{CORE}")
    assert CORE not in written(cassette)
    with pytest.raises(ReplayError, match="differs"):
        run("replay", f"uprof_{CORE[::-1]}")


def test_an_older_cassette_that_holds_a_secret_replays_until_recording_cleans_it(server, cassette):
    def run(mode, name):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            say(gm, server, "Hello")
            say(gm, server, "Ü " + gm.tool("log_in", lambda: {name: SECRET})()[name])

    run("record", "plain")
    cassette.write_text(json.dumps(json.loads(cassette.read_text()), sort_keys=True))
    run("replay", "session_token")
    assert CORE in written(cassette)
    run("record", "session_token")
    run("replay", "session_token")
    assert (CORE in written(cassette), len(server.requests)) == (False, 2)


@pytest.mark.parametrize(
    "auth",
    [
        lambda key: {"type": "static_bearer", "token": key},
        lambda key: {"type": "environment_variable", "secret_name": "SHOP", "secret_value": f"two words{key}"},
        lambda key: {"type": "gcp_service_account_key", "key": json.dumps({"private_key_id": key})},
        lambda key: {"type": "bearer", "headers": [{"name": "X-Shop", "value": key}]},
    ],
)
def test_a_credential_for_a_vault_is_not_stored(auth, server, cassette):
    server.say(Raw(200, {"id": "vcrd_1", "api_key_id": "apikey_01Rj2N8SVvo6Be", "signing_secret": f"w{SECRET}"}))
    for mode, key in (("record", SECRET), ("replay", OTHER)):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            made = gm.wrap_client(connect(server)).post(
                "/v1/vaults/v/credentials", body={"auth": auth(key)}, cast_to=object
            )
    assert (CORE in cassette.read_text(), made["api_key_id"]) == (False, "apikey_01Rj2N8SVvo6Be")


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(
    "secret",
    [
        PEM,
        f"ghp_{CORE * 4}",
        f"xoxb-{CORE}-{CORE}-abc",
        f"sk-proj-{CORE * 4}",
        f"AKIA{CORE}ABCDEF",
        f"eyJhbGciOiJIUzI1.eyJ{CORE}.c2lnbmF0dXJl",
        f"https://api.telegram.org/bot99999:AA{CORE * 3}/getMe",
        f"https://hooks.slack.com/services/T0A/B0B/{CORE * 3}",
        f"mysql://app:{CORE}@db/shop",
        f"Zoë {CORE}",
        f'say "{CORE}"',
        f"{CORE}{CORE[:6]}",
    ],
)
def test_a_secret_is_found_at_any_depth_of_escaping(secret, depth):
    scrubber, text = Scrubber({r"Zoë \d+": "<name>", r"\b\d{16}\b": "<card>"}), f'a stray " and\n{secret}\tthen'
    scrubber.learn([f'say "{CORE}"'])
    for _ in range(depth):
        text = json.dumps({"in": text})
    scrubbed = scrubber.text(text)
    assert (CORE in scrubbed, scrubber.text(scrubbed)) == (False, scrubbed)
    for _ in range(depth):
        scrubbed = json.loads(scrubbed)["in"]
    assert scrubbed.startswith('a stray " and\n') and scrubbed.endswith("\tthen")


@pytest.mark.parametrize("secret", [PEM, f"ghp_{CORE * 4}", f"Bearer {CORE * 3}", "correct horse battery staple"])
def test_a_stream_is_held_back_anywhere_inside_a_secret(secret):
    scrubber = Scrubber()
    scrubber.learn(["correct horse battery staple"])
    assert all(scrubber.may_continue(f"It is {secret[:length]}") for length in range(1, len(secret)))
    assert not scrubber.may_continue(f"It is {secret} indeed ")


@pytest.mark.parametrize("kind", [int, decimal.Decimal])
def test_a_scrubbed_number_stays_a_number(kind, server, cassette):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, scrub=CARDS) as gm:
            paid = gm.tool("pay", lambda card, cents: {"card": kind(card), "cents": cents}, replay=True)(int(CARD), 19)
            say(gm, server, json.dumps(paid, default=int))
    assert (type(paid["card"]), paid["cents"], CARD in written(cassette)) == (kind, 19, False)


@dataclasses.dataclass
class Account:
    name: str
    pin: str = dataclasses.field(repr=False)
    manual: str = dataclasses.field(repr=False, default="A long text.\nIt is hidden only for its length.")


class User(pydantic.BaseModel):
    account: Account
    ssn: str = pydantic.Field(exclude=True)
    recovery: pydantic.SecretStr


def test_hidden_fields_are_not_stored_but_come_back_masked_and_are_compared(server, cassette):
    def run(mode, pin):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            find = gm.tool("find", lambda one: User(account=one, ssn="078-05-1120", recovery="x-SHH"), replay=True)
            user = find(Account("Ann", pin))
            say(gm, server, f"{user.account.name} has {user.ssn}")
        return user, str(gm.graph)

    (_, recorded), (user, replayed) = run("record", "PINK"), run("replay", "PINK")
    assert recorded == replayed
    assert [secret for secret in ("PINK", "078-05", "SHH") if secret in written(cassette)] == []
    assert (type(user), user.account.name, user.account.manual) == (User, "Ann", Account.manual)
    assert user.recovery.get_secret_value().startswith("<redacted>")
    with pytest.raises(ReplayError, match=r"one\.pin"):
        run("replay", "BLUE")


def test_a_failure_shows_no_credential():
    with GraphMind(mode="replay") as gm:
        log_in = gm.tool("log_in", lambda **_: None)
        for _ in range(2):
            log_in(password="pw", dsn="mysql://app:short@db", account=Account("Ann", "PINK"))
    for by in (None, ["password", "dsn", "account"]):
        with pytest.raises(InvariantError, match="Ann") as failure:
            gm.assert_at_most_once("tool:log_in", by=by)
        assert [secret for secret in ('"pw"', "short", "PINK") if secret in str(failure.value)] == []


def test_a_new_pattern_cleans_an_events_file_whose_cassette_is_clean(server, cassette):
    events, times = cassette.with_name("tape.events.ndjson"), []
    for scrub in ({}, CARDS, CARDS):
        with GraphMind(cassette=cassette, mode="record", scrub=scrub) as gm:
            gm.tool("look_up", lambda: {"card": int(CARD), "password": "pw"})()
            say(gm, server, "Hello")
        assert (CARD in events.read_text()) == (not scrub)
        times.append((cassette.stat().st_mtime_ns, events.stat().st_mtime_ns))
    assert (times[0][0], times[1]) == (times[1][0], times[2])


def test_patterns_add_up_and_reach_every_harness_and_the_report(project):
    project.makeini("[pytest]\naddopts = -p no:cacheprovider\ngraphmind_scrub = INI-\\d => <ini>")
    project.makepyfile(r"""
        import anthropic, pytest
        from pytest_graphmind import GraphMind

        def talk(name, words):
            with GraphMind(cassette=name, mode="record") as gm:
                messages = [{"role": "user", "content": words}]
                gm.wrap_client(anthropic.Anthropic()).messages.create(model="m", max_tokens=9, messages=messages)

        @pytest.mark.graphmind(scrub={r"CLASS-\d": "<class>"})
        class TestMarked:
            @pytest.mark.graphmind(scrub={r"OWN-\d": "<own>"}, capture=False)
            def test_marked(self):
                talk("marked.json", "INI-1 CLASS-1 OWN-1")

        def test_unmarked():
            talk("unmarked.json", "INI-2 OWN-2")
            pytest.fail("INI-" + "3")
    """)
    project.runpytest("--graphmind-report=report.html").assert_outcomes(passed=1, failed=1)
    assert '"<ini> <class> <own>"' in (project.path / "marked.json").read_text()
    assert '"<ini> OWN-2"' in (project.path / "unmarked.json").read_text()
    assert "INI-3" not in (project.path / "report.html").read_text()
    assert Scrubber().text("INI-4") == "INI-4"


RANDOM, OTHER_RANDOM = f"q7Lw{CORE}Zx4k", "m2Rt9876543210Hy5j"


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        "401 Client Error: Unauthorized for url: https://shop.invalid/a?q=1&api_key={}",
        "Client error for url 'https://shop.invalid/weather?appid={}'.",
        "DB_HOST=db\nDB_PASSWORD={}\n",
        'export SHOP_TOKEN="{}"',
        "shop:\n  client_secret: {}",
        "cannot open Server=db;Pwd={};",
    ],
)
def test_a_key_in_a_tools_free_text_is_not_stored_and_still_compared(words, raises, served, server, cassette):
    def run(mode, key):
        def look():
            if raises:
                raise OSError(words.format(key))
            return words.format(key)

        with GraphMind(cassette=cassette, mode=mode) as gm:
            try:
                told = gm.tool("look", look, replay=served)()
            except OSError as error:
                told = str(error)
            say(gm, server, told)

    run("record", RANDOM)
    run("replay", RANDOM)
    assert CORE not in written(cassette)
    if not served:
        with pytest.raises(ReplayError, match="differs"):
            run("replay", OTHER_RANDOM)


@pytest.mark.parametrize("served", [False, True])
def test_a_key_in_a_pair_is_not_stored(served, server, cassette):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            say(gm, server, str(gm.tool("rows", lambda: [("password", RANDOM)], replay=served)()))
    assert CORE not in written(cassette)
    scrubber, text = Scrubber(), str([("password", RANDOM)])
    scrubber.learn_from_outcome(text)
    assert CORE not in scrubber.text(text)


def test_code_and_ids_in_free_text_stay():
    text = (
        f"api_key = settings.OPENAI_API_KEY\npassword=make_{RANDOM}(user)\nnext: /a?page_token={RANDOM}\n"
        f"commit: {RANDOM}\nCREDENTIALS=/run/{RANDOM}\nsee /a?key=3f2b8c1e-9d4a-4b7e-8c2f-1a2b3c4d5e6f"
    )
    scrubber = Scrubber()
    scrubber.learn_from_outcome(text)
    assert scrubber.text(text) == text


@pytest.mark.parametrize("name", ["SHOP_API_KEY", "STORE_TOKEN"])
@pytest.mark.parametrize("late", [False, True])
def test_a_key_from_the_environment_is_not_stored(name, late, server, cassette, monkeypatch):
    def run(mode, key, in_environment=True):
        monkeypatch.setenv(name, key if in_environment and not (late and mode == "record") else "")
        with GraphMind(cassette=cassette, mode=mode) as gm:
            monkeypatch.setenv(name, key if in_environment else "")
            assert key in say(gm, server, f"Use {key} for the shop.")

    run("record", RANDOM)
    run("replay", RANDOM)
    run("replay", RANDOM, in_environment=False)
    assert CORE not in written(cassette)
    monkeypatch.setenv(name, OTHER_RANDOM)
    with GraphMind(cassette=cassette) as gm:
        say(gm, server, f"Use {OTHER_RANDOM} for the shop.")


def test_a_key_that_is_in_the_environment_for_one_call_is_neither_stored_nor_shown(server, cassette, tmp_path):
    def with_the_key(action):
        with mock.patch.dict(os.environ, SHOP_API_KEY=RANDOM):
            action(f"Use {RANDOM} for the shop.")

    with GraphMind(cassette=cassette, mode="record") as gm:
        with_the_key(lambda words: say(gm, server, words))
    assert CORE not in written(cassette)
    with GraphMind(mode="replay") as gm:
        with_the_key(gm.tool("note", lambda words: None))
        assert CORE not in gm.save_events(tmp_path / "tool.ndjson").read_text()
    with GraphMind(cassette=cassette, mode="rerecord") as gm:
        say(gm, server, "Hello")
    with pytest.raises(ReplayError, match="Use <redacted>") as raised, GraphMind(cassette=cassette) as gm:
        with_the_key(lambda words: say(gm, server, words))
    assert CORE not in str(raised.value)


@pytest.mark.parametrize("form", [dict, mock.patch.dict])
def test_a_replay_hides_a_key_that_had_left_the_environment_before_the_first_call(form, server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        say(gm, server, "Hello")
    variables = {"SHOP_API_KEY": RANDOM}
    # A test may put a dict, with values of any type, in place of the environment.
    with mock.patch("os.environ", variables | {"PORT": 80}) if form is dict else form(os.environ, variables):
        gm = GraphMind(cassette=cassette)
    with pytest.raises(ReplayError, match="Use <redacted>") as raised, gm:
        say(gm, server, f"Use {RANDOM} for the shop.")
    assert CORE not in str(raised.value)


@pytest.mark.parametrize("recorded_with_it", [False, True])
def test_only_one_machine_has_the_key_in_its_environment(recorded_with_it, server, cassette, monkeypatch):
    for mode, has_it in (("record", recorded_with_it), ("replay", not recorded_with_it)):
        monkeypatch.setenv("DB_PASSWORD", RANDOM if has_it else "")
        with GraphMind(cassette=cassette, mode=mode) as gm:
            say(gm, server, gm.tool("read", lambda: f"DB_PASSWORD={RANDOM}")())
    assert CORE not in written(cassette)


def test_a_pattern_for_a_key_still_covers_its_dummy(server, cassette, monkeypatch):
    for mode, key in (("record", RANDOM), ("replay", "dummy")):
        monkeypatch.setenv("SHOP_API_KEY", key)
        with GraphMind(cassette=cassette, mode=mode, scrub={r"api_key=\w+": "api_key=X"}) as gm:
            say(gm, server, gm.tool("get", lambda key=key: f"refused: /a?api_key={key}")())
    assert CORE not in written(cassette)


@pytest.mark.parametrize("as_text", [str, json.dumps])
@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("password", "must be at least 8 characters", "must be at least 12 characters"),
        ("password", "Too short (minimum is 8)", "Found in a data breach!"),
        ("password", "doit contenir 8 caractères", "doit contenir 9 caractères"),
        ("password", "密码至少需要8个字符", "密码至少需要9个字符"),
        ("api_key", "already_expired", "not_yet_valid"),
        ("passphrase", "correct horse battery staple", "wrong horse battery staple"),
    ],
)
def test_words_under_a_secrets_name_are_hidden_but_compared(name, old, new, served, as_text, server, cassette):
    def run(mode, words, served):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            result = gm.tool("sign_up", lambda: {"errors": {name: words}}, replay=served)()
            say(gm, server, as_text(result))

    run("record", old, served)
    assert old not in written(cassette) and json.dumps(old)[1:-1] not in written(cassette)
    run("replay", old, served)
    with pytest.raises(ReplayError, match="differs"):
        run("replay", new, False)


@pytest.mark.parametrize(
    ("old", "new"),
    [(RANDOM, "dummy-key"), (f"Bearer {RANDOM}", "Bearer dummy-token"), (f"a={RANDOM}; b=1", "a=x; b=2")],
)
def test_a_key_in_a_result_still_matches_a_dummy(old, new, server, cassette):
    for mode, key in (("record", old), ("replay", new)):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            say(gm, server, json.dumps(gm.tool("settings", lambda key=key: {"api_key": key})()))
    assert CORE not in written(cassette)


@pytest.mark.parametrize("capture", [False, True])
def test_a_key_that_is_in_the_environment_only_inside_a_tool_is_not_stored(capture, server, cassette, tmp_path):
    def describe():
        with mock.patch.dict(os.environ, SHOP_API_KEY=RANDOM):
            return f"Use {os.environ['SHOP_API_KEY']} for the shop."

    putenv = os.putenv
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, capture=capture) as gm:
            say(gm, server, gm.tool(describe)())
    assert CORE not in written(cassette)
    assert CORE not in gm.save_events(tmp_path / "replay.ndjson").read_text()
    assert os.putenv is putenv


@pytest.mark.parametrize("set_while", ["record", "replay"])
def test_a_passphrase_matches_although_only_one_machine_has_it_in_the_environment(set_while, server, cassette):
    phrase = "correct horse battery staple"
    for mode in ("record", "replay"):
        variables = {"VAULT": phrase} if mode == set_while else {}
        with mock.patch.dict(os.environ, variables), GraphMind(cassette=cassette, mode=mode) as gm:
            say(gm, server, json.dumps(gm.tool("settings", lambda: {"passphrase": phrase})()))
    assert phrase not in written(cassette)
