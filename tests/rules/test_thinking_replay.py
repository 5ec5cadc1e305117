import copy
import pickle
import warnings

import pytest

from pytest_graphmind import (
    GraphMindWarning,
    RequestRefused,
    UnsafeThinkingReplayError,
    UnsupportedThinkingError,
    UnsupportedToolChoiceError,
    UsageError,
)
from pytest_graphmind.rules._guard import Guard

from .bodies import ADAPTIVE, BOUND, BUDGET, NEW, OLD, assistant, body, call, result, text, thought, tool, user

pytestmark = pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")

REDACTED = {"type": "redacted_thinking", "data": "SECRET-data"}
FIRST, SECOND, LAST = assistant(thought(1), "One"), assistant(thought(2), "Two"), (thought(3), REDACTED, "So", call())
WHOLE = [user("A"), FIRST, user("B"), SECOND, user("C"), assistant(*LAST), user(result())]
BETAS = ["thinking-binding-controls-2026-08-01"]


def request(edits=(), model=BOUND, **fields):
    messages = [dict(edits).get(index, message) for index, message in enumerate(WHOLE)]
    return body(*messages, model=model, **{"system": "Be brief.", "tools": [tool(), tool("other")], **fields})


def watched(conversation, policy="refuse", **options):
    """A guard that saw each reply of the conversation arrive."""
    guard = Guard(policy, **options)
    for index, message in enumerate(conversation["messages"]):
        if message["role"] == "assistant":
            guard.observe({**conversation, "messages": conversation["messages"][:index]}, message)
    return guard


def last(*blocks, **fields):
    return request({5: assistant(*blocks)}, **fields)


def on_mismatch(behaviour):
    return {**ADAPTIVE, "block_binding": {"prefix_mismatch_behavior": behaviour}}


WITHOUT_FIRST = request({1: assistant("One")})
# The rule, the error's reason and message index, what the guard saw, and what is then sent.
SCENARIOS = [
    ("thinking-signature-missing", "missing-signature", 5, request(), last(thought(3, signature=""), *LAST[1:])),
    ("thinking-signature-changed", "content-changed", 5, request(), last(thought(3, signature="x"), call())),
    (
        "thinking-signature-changed",
        "content-changed",
        3,
        request(),
        request({3: assistant(thought(2, signature="x"), "Two")}),
    ),
    ("thinking-edited", "content-changed", 5, request(), last(thought(3, thinking="SECRET edit"), *LAST[1:])),
    ("thinking-edited", "content-changed", 5, request(model=OLD), last(thought(3, thinking=""), *LAST[1:], model=OLD)),
    ("thinking-rearranged", "content-changed", 5, request(), last(thought(3), "So", call())),
    ("thinking-rearranged", "content-changed", 5, request(), last(REDACTED, thought(3), "So", call())),
    ("thinking-rearranged", "content-changed", 5, request(), last(thought(3), *LAST)),
    ("thinking-rearranged", "content-changed", 5, last(thought(3), "So", REDACTED, call()), last(*LAST[:2], call())),
    ("thinking-removed", None, 5, request(), last("So", call())),
    ("thinking-reintroduced", "thinking-retired", 3, None, request()),
    ("thinking-sequence-changed", "sequence-changed", 5, request(), request({3: assistant("Two")})),
    ("thinking-prefix-changed", "prefix-changed", 1, request(), request(system="Be long.")),
    ("thinking-prefix-changed", "prefix-changed", 1, request(), request(tools=[tool()])),
    ("thinking-prefix-changed", "prefix-changed", 3, request(), request({2: user("b")})),
    ("thinking-prefix-changed", "prefix-changed", 5, request(), last("Well", *LAST)),
    ("thinking-prefix-changed", "prefix-changed", 1, request(), request(system="x", model="claude-fable-5-2")),
]


def saw_the_first_thinking_left_out(model=BOUND):
    guard = watched({**WITHOUT_FIRST, "model": model})
    guard.observe({**request(model=model), "messages": WHOLE[:1]}, FIRST)
    return guard


@pytest.mark.parametrize(("rule", "reason", "index", "seen", "sent"), SCENARIOS, ids=[each[0] for each in SCENARIOS])
def test_tampered_thinking_is_named_without_being_shown(rule, reason, index, seen, sent):
    guard = watched(seen) if seen else saw_the_first_thinking_left_out()
    guard.check(seen or WITHOUT_FIRST)
    before = copy.deepcopy(sent)
    with pytest.raises(UnsafeThinkingReplayError if reason else GraphMindWarning) as caught:
        guard.check(sent)
    error = caught.value
    assert f"[{rule}]" in str(error)
    assert f"messages[{index}]" in str(error)
    assert "SECRET" not in str(error) + repr(vars(error))
    assert sent == before
    if reason:
        assert (error.reason, error.message_index, error.model) == (reason, index, sent["model"])
        assert error.violations[0].rule == rule


@pytest.mark.parametrize(
    "sent",
    [
        WITHOUT_FIRST,
        request({1: assistant("One"), 3: assistant("Two")}),
        body(*WHOLE[:3], assistant("Two"), user("C"), model=BOUND, system="Be brief.", tools=[tool(), tool("other")]),
        request({0: user(text("A", cache_control={"type": "ephemeral"}))}),
        request({1: assistant(thought(1), text("On", citations=None), "e")}),
        request(system=[text("Be "), text("brief.")], max_tokens=7, thinking=ADAPTIVE),
        request(tools=[tool("other", type="custom"), tool(), tool("later", defer_loading=True)]),
        last(*LAST[:2], call(caller={"type": "direct"})),
        request(system="Be long.", model="claude-opus-5"),
        request(system="Be long.", model="a-deployment-name"),
        request(system="Be long.", thinking=on_mismatch("drop_block")),
        body(user("Z"), assistant(thought("from elsewhere"), "x"), user("Y"), model=BOUND),
        body(user("Z"), assistant({"type": "compaction", "content": "Summary"}), *WHOLE[4:], model=BOUND),
    ],
)
def test_changes_that_the_api_overlooks_pass(sent):
    with warnings.catch_warnings(record=True, action="always") as heard:
        watched(request()).check(sent, "2023-06-01", BETAS)
    assert [warning for warning in heard if warning.category is GraphMindWarning] == []


def test_thinking_of_an_unbound_model_has_no_prefix():
    guard = watched(request(model=OLD))
    guard.check(request({3: assistant("Two")}, model=OLD, system="Be long."))
    guard.check(request(system="Be long."))
    guard.check(last("So", call(), model=OLD, thinking={"type": "disabled"}))
    with pytest.warns(GraphMindWarning, match="thinking-reintroduced"):
        saw_the_first_thinking_left_out(OLD).check(request(model=OLD))


def test_where_only_new_accounts_are_checked_it_warns_unless_the_request_opts_in():
    guard = watched(request(model=NEW))
    with pytest.warns(GraphMindWarning, match="the system prompt changed.*accounts made since"):
        guard.check(request(model=NEW, system="x"))
    with pytest.raises(UnsafeThinkingReplayError):
        guard.check(request(model=NEW, system="x", thinking=on_mismatch("error")), "2023-06-01", BETAS)


def test_an_edit_in_a_finished_turn_only_warns():
    with pytest.warns(GraphMindWarning, match="thinking-edited"):
        watched(request()).check(request({1: assistant(thought(1, thinking="x"), "One")}))


def test_a_thread_can_be_made_again_from_its_whole_history():
    guard = watched({**request(thread={"type": "create"}), "messages": WHOLE[:2]})
    for index in (2, 4):
        continuation = body(WHOLE[index], model=BOUND, thread={"type": "continue", "previous_message_id": "m"})
        guard.check(continuation)
        guard.observe(continuation, WHOLE[index + 1])
    guard.check(request(thread={"type": "create"}))
    with pytest.raises(UnsafeThinkingReplayError):
        guard.check(last(thought(3, thinking="x"), *LAST[1:]))


def test_a_fake_that_repeats_one_signature_proves_nothing():
    same = request({3: assistant(thought(1, thinking="more"), "Two"), 5: assistant(thought(1), call())})
    assert watched(same).check(same) is None


def test_thinking_from_before_a_server_side_fallback_may_be_dropped():
    fallback = {"type": "fallback"}
    guard = watched(last(thought(3), "No", fallback, thought(4), call()))
    assert guard.check(last(fallback, thought(4), call())) is None


def test_a_paused_turn_may_go_on_with_more_thinking():
    paused = body(user("A"), assistant(thought(1)), assistant(thought(2), call()), user(result()), model=BOUND)
    assert watched(paused).check(paused) is None


@pytest.mark.parametrize(
    ("sent", "kind", "reason"),
    [
        (body(model="claude-3-haiku", thinking=BUDGET), UnsupportedThinkingError, "no-thinking"),
        (body(thinking={**BUDGET, "budget_tokens": 5}), UnsupportedThinkingError, "budget"),
        (body(thinking=BUDGET, temperature=0), UnsupportedThinkingError, "temperature"),
        (
            body(thinking=BUDGET, tools=[tool()], tool_choice={"type": "any"}),
            UnsupportedThinkingError,
            "forced-tool-choice",
        ),
        (body(model=NEW, thinking=BUDGET), UnsupportedThinkingError, "thinking-type"),
        (body(model=NEW, tools=[tool()], tool_choice={"type": "any"}), UnsupportedToolChoiceError, None),
        (body(user(result())), RequestRefused, None),
    ],
)
def test_a_refusal_has_the_fitting_class_and_says_how_to_switch_it_off(sent, kind, reason):
    with pytest.raises(RequestRefused) as caught:
        Guard("refuse").check(sent)
    error = pickle.loads(pickle.dumps(caught.value))
    (broken,) = error.violations
    assert (type(error), getattr(error, "reason", None)) == (kind, reason)
    assert (error.provider, error.model, error.retryable) == ("anthropic", sent["model"], False)
    assert f"{broken.path}: {broken.message}" in str(error)
    assert f"skip_rules=['{broken.rule}']" in str(error)
    Guard("refuse", skip=[broken.rule]).check(sent)


def test_many_violations_make_a_short_message():
    with pytest.raises(RequestRefused, match="and 95 more") as caught:
        Guard("refuse").check(body(user(*map(result, map(str, range(100))))))
    assert len(str(caught.value).splitlines()) == 8


def test_the_warn_policy_warns_once_and_lets_the_request_go():
    guard = Guard("warn")
    with pytest.warns(GraphMindWarning, match=r"would refuse.*\n.*skip_rules=\['user-content-empty'\]"):
        guard.check(body(user("")))
    guard.check(body(user("")))


def test_skipping_an_unknown_rule_is_an_error():
    with pytest.raises(UsageError, match="'thinking-edited'"):
        Guard("refuse", skip=["thinking_edited"])


def linked(kind, url):
    return {"type": kind, "source": {"type": "url", "url": url}}


@pytest.mark.parametrize(
    "opening",
    [
        lambda url: [user(linked("image", url))],
        lambda url: [user(linked("document", url))],
        lambda url: [user({"type": "document", "source": {"type": "content", "content": [linked("image", url)]}})],
        lambda url: [user("A"), assistant(call()), user(result(content=[linked("image", url)]))],
    ],
    ids=["image", "document", "in a document", "in a result"],
)
def test_thinking_is_bound_to_a_files_bytes_and_not_to_its_url(opening):
    def sent(url):
        return body(*opening(url), FIRST, user("B"), model=BOUND)

    guard = watched(sent("https://files.test/a?sig=1"))
    guard.check(sent("https://files.test/a?sig=2"))
    with pytest.warns(GraphMindWarning, match="address of an image or document.*thinking-prefix-changed"):
        guard.check(sent("https://files.test/b?sig=1"))


def test_a_url_in_a_tools_input_is_bound_like_any_text():
    def sent(url):
        return body(
            user("A"), assistant(call(input=linked("image", url))), user(result()), FIRST, user("B"), model=BOUND
        )

    with pytest.raises(UnsafeThinkingReplayError):
        watched(sent("https://files.test/a?sig=1")).check(sent("https://files.test/a?sig=2"))


def test_thinking_that_came_unsigned_may_go_back_to_the_model_that_wrote_it():
    def sent(model, label=1):
        return body(user("A"), assistant(thought(label, signature=""), call()), user(result()), model=model)

    guard = watched(sent("smollm2"))
    guard.check(sent("smollm2"))
    with pytest.warns(GraphMindWarning, match="thinking-signature-missing"):
        guard.check(sent("smollm2", label=2))
    with pytest.raises(UnsafeThinkingReplayError):
        guard.check(sent(OLD))
