import datetime
import json
import re
import urllib.request
import uuid

import pytest

from pytest_graphmind import GraphMind, ReplayError, UsageError, reply

from ..conftest import ask, connect, connect_openai
from ..dialect_loop import DIALECTS, Talk
from ..http.conftest import service  # noqa: F401
from ..server import Says, last_text, text, use

ALL = ["uuid", "date", "timestamp", "duration", "tmp_path"]
A, B, C, D = (str(uuid.UUID(int=number * 0x1111_1111_1111_1111_1111, version=4)) for number in range(1, 5))
FOLDER = "/tmp/pytest-of-ann/pytest-{}/test_notes0".format
# Each kind, as it was recorded and as it is now.
VALUES = [
    ("uuid", A, B),
    ("uuid", uuid.UUID(A).hex, uuid.UUID(B).hex),
    ("date", "2026-03-31", "2026-04-01"),
    ("date", "Friday, May 1, 2026", "Wednesday, September 30, 2026"),
    ("timestamp", "2026-03-31T10:00:00.123456+00:00", "2026-04-01T09:30:11+00:00"),
    ("duration", "0.52s", "113 ms"),
    ("tmp_path", FOLDER(9), FOLDER(10)),
    (re.compile(r"job-\d+"), "job-12345", "job-7"),
]


def talk(cassette, server, *turns, mode="replay", volatile=ALL):
    with GraphMind(cassette=cassette, mode=mode, volatile=volatile) as gm:
        conversation = Talk(gm, server)
        return [conversation.say(words) for words in turns]


def missed(cassette, server, *turns, **options):
    with pytest.raises(ReplayError) as miss:
        talk(cassette, server, *turns, **options)
    return str(miss.value)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_prompts_arguments_results_and_replies_have_this_runs_values(server, cassette, dialect, stream):
    def run(mode, values):
        listed, got = " | ".join(values), []
        with GraphMind(cassette=cassette, mode=mode, volatile=[kind for kind, *_ in VALUES]) as gm:
            save = gm.tool("save", lambda note: {"saved": note} if mode == "record" else 1 / 0, replay=True)
            show = gm.tool("show", lambda note: got.append((note, save(note=note))) or got[-1][1])
            answer = Talk(gm, server, dialect, stream, {"show": show}, f"Facts: {listed}").say(f"Use {values[0]}")
        assert (answer, got) == (f"Done: {listed}.", [(listed, {"saved": listed})])

    old, new = ([row[side] for row in VALUES] for side in (1, 2))
    server.say(Says([use("show", note=" | ".join(old))], piece=5), Says([text(f"Done: {' | '.join(old)}.")], piece=3))
    run("record", old)
    before = cassette.read_bytes()
    run("replay", new)
    run("replay", old)
    run("record", new)
    assert (len(server.requests), cassette.read_bytes()) == (2, before)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_value_that_a_tool_makes_is_passed_on_by_the_model(server, cassette, dialect):
    def run(mode, made):
        sent = []
        with GraphMind(cassette=cassette, mode=mode, volatile=["uuid"]) as gm:
            tools = gm.wrap_tools(
                {"open": lambda: {"line": f"id\n{made}"}, "close": lambda id: sent.append(id) or "ok"}
            )
            Talk(gm, server, dialect, True, tools).say("Go")
        return sent

    server.say([use("open")], [use("close", id=A)], "Closed.")
    run("record", A)
    assert run("replay", B) == [B]


@pytest.mark.parametrize(("kind", "old", "new"), VALUES[:-1])
def test_a_miss_that_only_volatile_would_mend_gives_the_option(server, cassette, kind, old, new):
    talk(cassette, server, "Hello", f"It is {old} now", mode="record")
    assert f'pass volatile=["{kind}"].' in missed(cassette, server, "Hello", f"It is {new} now", volatile=[])
    assert talk(cassette, server, "Hello", f"It is {new} now", volatile=[kind])[1] == f"You said: It is {new} now"
    assert "volatile=" not in missed(cassette, server, "Hello", f"It was {new} then", volatile=[])


def test_the_advice_keeps_the_kinds_that_are_given_and_is_not_given_where_it_would_fail(server, cassette):
    talk(cassette, server, f"{A} job-1 2026-01-01", f"{A} again", mode="record")
    given = [re.compile(r"job-\d+")]
    advice = missed(cassette, server, f"{B} job-2 2026-01-02", volatile=given)
    assert r"""pass volatile=[re.compile('job-\\d+'), "uuid", "date"].""" in advice
    assert "pass volatile" not in missed(cassette, server, f"{A} job-1 2026-01-01", f"{B} again", volatile=[])


@pytest.mark.parametrize(
    ("recorded", "now", "reason"),
    [
        ([f"from {A} to {B}"], [f"from {B} to {A}"], "is not new"),
        ([f"{A} {B}", f"from {A} to {B}"], [f"{C} {D}", f"from {D} to {C}"], "elsewhere this run has"),
        ([f"{A} {B}"], [f"{C} {C}"], "elsewhere this run has"),
        ([f"{A} {A}"], [f"{C} {D}"], "elsewhere this run has"),
        ([A, A], [C, A], "elsewhere this run has"),
        (["2026-01-01 to 2026-01-02"], ["2026-01-02 to 2026-01-01"], "changed places"),
        (["10:00:00 to 11:00:00"], ["11:00:00 to 10:00:00"], "changed places"),
        ([FOLDER(1)], ["/etc/test_notes0"], "only looks like"),
    ],
)
def test_what_is_more_than_a_new_value_is_a_miss_that_says_why(server, cassette, recorded, now, reason):
    talk(cassette, server, *recorded, mode="record")
    message = missed(cassette, server, *now)
    assert re.search(rf"call {len(now)} differs from its recording at messages\[\d\].content", message)
    assert re.search(f"volatile= does not cover this: .*{reason}", message)


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("0.1s 0.1s 10:00:00 10:00:00", "0.2s 0.3s 11:00:00 11:00:01"),
        ("0.1s 0.2s 10:00:00 10:00:01", "0.3s 0.3s 11:00:00 11:00:00"),
        ("0.1s 0.2s", "0.2s 0.1s"),
        ("2026-01-01 to 2026-01-02", "2026-01-02 to 2026-01-03"),
    ],
)
def test_readings_may_be_equal_by_chance_and_days_may_move_on(server, cassette, recorded, now):
    server.say("Fine.")
    talk(cassette, server, recorded, mode="record")
    assert talk(cassette, server, now) == ["Fine."]


def test_another_change_is_shown_without_the_volatile_values(server, cassette):
    talk(cassette, server, f"{A} pays 5 on 2026-01-01", mode="record")
    assert '"5" -> "6"' in missed(cassette, server, f"{B} pays 6 on 2026-01-02")


def test_the_date_in_a_models_name_counts(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        Talk(gm, server, model="any-2026-01-01").say("Hello")
    with pytest.raises(ReplayError, match="at model") as miss, GraphMind(cassette=cassette, volatile=ALL) as gm:
        Talk(gm, server, model="any-2026-02-02").say("Hello")
    assert "volatile=" not in str(miss.value)


@pytest.mark.parametrize(("kind", "old", "new"), VALUES)
@pytest.mark.parametrize("source", ["model", "served tool"])
def test_a_value_that_the_recording_supplied_may_not_change(server, cassette, source, kind, old, new):
    def run(mode, change):
        with GraphMind(cassette=cassette, mode=mode, volatile=[kind]) as gm:
            if source == "model":
                given = Talk(gm, server).say("Pick one")
            else:
                given = gm.tool("pick", lambda: old, replay=True)()
            Talk(gm, server).say(f"Take {change or given}")

    server.say(old)
    run("record", None)
    run("replay", None)
    with pytest.raises(ReplayError, match="the recording itself supplied"):
        run("replay", new)


def test_a_served_tool_is_matched_by_its_bound_arguments(cassette):
    def run(mode, first, second, order=1, volatile=("uuid", "date")):
        day = datetime.date(2026, 1, 1 if mode == "record" else 9)
        with GraphMind(cassette=cassette, mode=mode, volatile=volatile) as gm:
            note = gm.tool("note", lambda id, day: (id, day), replay=True)
            move = gm.tool("move", lambda source, target: f"{source}>{target}", replay=True)
            assert [note(uuid.UUID(each), day) for each in (first, second)] == [
                (uuid.UUID(each), day) for each in (first, second)
            ]
            return move(*[first, second][::order])

    run("record", A, B)
    assert run("replay", C, D) == f"{C}>{D}"
    with pytest.raises(ReplayError, match=r"(?s)move has no recorded result .* at source.*does not cover this"):
        run("replay", C, D, order=-1)
    with pytest.raises(ReplayError, match=r'pass volatile=\["uuid", "date"\]'):
        run("replay", C, D, volatile=[])


def test_conversations_that_differ_only_in_their_values_may_come_in_any_order(server, cassette):
    def run(mode, ids, order):
        with GraphMind(cassette=cassette, mode=mode, volatile=["uuid"]) as gm:
            talks = {id: Talk(gm, server) for id in ids}
            first = [talks[id].say(id) for id in ids]
            return first + [talks[id].say(f"More on {id}") for id in ids[::order]]

    run("record", [A, B], 1)
    assert run("replay", [C, D], -1) == [f"You said: {it}" for it in (C, D, f"More on {D}", f"More on {C}")]


def test_polls_that_differ_in_a_duration_get_their_replies_in_order(server, cassette):
    def run(mode, *durations):
        with GraphMind(cassette=cassette, mode=mode, volatile=["duration"]) as gm:
            return [Talk(gm, server).say(f"It took {each}") for each in durations]

    server.say("Wait.", "Done.")
    run("record", "0.1s", "0.2s")
    assert run("replay", "0.2s", "0.1s") == ["Wait.", "Done."]


def test_a_scripted_value_makes_a_branch(server, cassette):
    def run(gm, today):
        tools = gm.wrap_tools({"expiry": lambda: "2030-01-01"})
        return Talk(gm, server, tools=tools, system=f"Today is {today}.").say("Valid?")

    server.say([use("expiry")], "Valid.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        run(gm, "2026-01-01")
    with GraphMind(base=cassette, volatile=["date"]) as gm:
        gm.on("tool:expiry").inject("2020-01-01")
        gm.answer(reply("Expired."))
        assert run(gm, "2026-01-02") == "Expired."


def test_a_scripted_answer_hides_no_swap(server, cassette):
    def run(gm, system):
        return Talk(gm, server, tools=gm.wrap_tools({"look": lambda: "ok"}), system=system).say("Go")

    server.say([use("look")], "Seen.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        run(gm, f"{A} {B}")
    with pytest.raises(ReplayError, match="is not new"), GraphMind(base=cassette, volatile=["uuid"]) as gm:
        gm.answer(reply("Anything."))
        run(gm, f"{B} {A}")


def test_a_recording_that_is_extended_holds_one_value_for_one_thing(server, cassette):
    talk(cassette, server, f"Open {A}", mode="record")
    talk(cassette, server, f"Open {B}", f"Close {B}", mode="record")
    assert len(server.requests) == 2
    assert A not in json.dumps(server.requests[1].body) + cassette.read_text()
    assert talk(cassette, server, f"Open {C}", f"Close {C}") == [f"You said: Open {C}", f"You said: Close {C}"]


def test_signed_thinking_goes_to_the_live_model_as_it_came(server, cassette):
    thinking = {"type": "thinking", "thinking": f"About {A}", "signature": "c2lnbmVk"}
    server.say([thinking, text(f"Opened {A}")])
    talk(cassette, server, f"Open {A}", mode="record")
    talk(cassette, server, f"Open {B}", "Thanks", mode="record")
    assert server.requests[1].body["messages"][1]["content"] == [thinking, text(f"Opened {B}")]
    assert talk(cassette, server, f"Open {C}", "Thanks")[0] == f"Opened {C}"


def test_a_history_that_the_server_holds_is_not_continued_live_with_other_values(server, cassette):
    def run(mode, *turns):
        with GraphMind(cassette=cassette, mode=mode, volatile=["uuid"]) as gm:
            client, earlier = gm.wrap_client(connect_openai(server)), {}
            for words in turns:
                earlier = {"previous_response_id": client.responses.create(model="any", input=words, **earlier).id}

    run("record", A, "More")
    run("replay", B, "More")
    with pytest.raises(ReplayError, match=r'(?s)older volatile values.*mode="rerecord"'):
        run("record", B, "Other")
    assert len(server.requests) == 2


def test_a_tools_http_is_bound_too(server, cassette, service):  # noqa: F811
    def run(mode, id, other=None):
        with GraphMind(cassette=cassette, mode=mode, http=True, volatile=["uuid"]) as gm:
            gm.wrap_client(connect(server)).messages.create(**ask(id))
            body = json.dumps({"order": other or id}).encode()
            with urllib.request.urlopen(f"{service.url}/orders/{id}", body) as answer:
                return json.load(answer)["path"]

    run("record", A)
    assert run("replay", B) == f"/orders/{B}"
    with pytest.raises(ReplayError, match=r"(?s)at body\.order.*does not cover this"):
        run("replay", B, other=C)
    assert len(service.requests) == 1


def test_the_explorer_plants_each_runs_own_values_and_finds_the_same(server, cassette):
    def explored(new_id, **options):
        def scenario(gm):
            id = new_id()

            def pay(order: str):
                strangers.update({order} - {id})
                return "ok"

            gm.follow_up((conversation := Talk(gm, server, tools=gm.wrap_tools({"pay": pay}))).say)
            conversation.say(id)

        with GraphMind(cassette=cassette, effects=["pay"], **options) as gm:
            if gm.mode == "record":
                return scenario(gm)
            report = gm.explore(scenario, accept=["*"])
        return [(finding.id, finding.script) for finding in report.findings]

    strangers = set()
    server.respond = lambda body: "Done." if body["messages"][1:] else [use("pay", order=last_text(body))]
    explored(lambda: A, mode="record")
    fixed, strangers_when_fixed = explored(lambda: A), set(strangers)
    assert fixed
    assert explored(lambda: str(uuid.uuid4()), volatile=["uuid"]) == fixed
    assert strangers == strangers_when_fixed
    assert A not in strangers


@pytest.mark.parametrize("wrong", [["uid"], [r"job-\d+"], ["/(/"], [re.compile(b"x")], [7], 7, True])
def test_a_wrong_kind_is_refused(wrong):
    with pytest.raises(UsageError, match="volatile="):
        GraphMind(volatile=wrong)


def test_under_pytest_with_real_values_and_the_advised_option(project):
    project.makepyfile(
        test_notes="""
        import time, uuid, datetime, anthropic, pytest

        @pytest.mark.graphmind
        def test_notes(tmp_path):
            words = f"{uuid.uuid4()} {tmp_path}/a.txt {datetime.datetime.now()} {time.perf_counter() % 1:.6f}s"
            message = {"role": "user", "content": words}
            with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=[message]) as stream:
                assert "".join(stream.text_stream) == f"You said: {words}"
        """
    )
    project.runpytest("--graphmind-record", f"--basetemp={project.path / 'one'}").assert_outcomes(passed=1)
    result = project.runpytest()
    result.stdout.fnmatch_lines(['*pass volatile=[[]"uuid", "timestamp", "duration", "tmp_path"]*'])
    project.runpytest("-o", "graphmind_volatile=uuid timestamp\ntmp_path\n/\\d\\.\\d{6}s/").assert_outcomes(passed=1)


def test_a_tools_request_may_have_a_new_value_beside_a_dummy_token(cassette, service):  # noqa: F811
    def run(mode, token, *ids):
        with GraphMind(cassette=cassette, mode=mode, http=True, volatile=["uuid"]):
            for id in ids:
                with urllib.request.urlopen(f"{service.url}/orders/{id}?token={token}") as answer:
                    assert json.load(answer)["path"] == f"/orders/{id}"

    run("record", "tok_0123456789abcdefghij", A, B, A)
    run("replay", "dummy", C, D, C)
    with pytest.raises(ReplayError):
        run("replay", "dummy", C, D, D)


def test_an_id_is_bound_in_a_field_whose_dates_are_not(cassette):
    for mode, id in (("record", A), ("replay", B)):
        with GraphMind(cassette=cassette, mode=mode, volatile=ALL) as gm:
            assert gm.tool("get", lambda version: {"model": version}, replay=True)(id) == {"model": id}


def test_a_failed_recording_is_paid_once_although_its_values_are_new(project, server):
    source = """
        import uuid, anthropic, pytest

        @pytest.mark.graphmind(volatile=["uuid"])
        def test_ticket():
            id = uuid.uuid4()
            for words in (f"Open {{id}}", f"Close {{id}}"):
                message = {{"role": "user", "content": words}}
                said = anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=[message])
                assert said.content[0].text == f"You said: {{words}}" and {}
        """
    project.makeini("[pytest]\n")
    project.makepyfile(test_ticket=source.format(False))
    project.runpytest("--graphmind-record").assert_outcomes(failed=1)
    project.makepyfile(test_ticket=source.format("True or 0"))
    project.runpytest("--graphmind-record").assert_outcomes(passed=1)
    project.runpytest().assert_outcomes(passed=1)
    assert len(server.requests) == 2
