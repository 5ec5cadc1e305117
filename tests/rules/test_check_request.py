import copy
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_graphmind import UnsupportedThinkingError, UsageError
from pytest_graphmind.rules import RULES, check_request
from pytest_graphmind.rules._guard import Guard

from .bodies import ADAPTIVE, BOTH, BUDGET, NEW, OLD, assistant, body, call, result, system, text, thought, tool, user
from .test_openai import CASES as OPENAI_CASES
from .test_thinking_replay import SCENARIOS

HI, CALLED = user("Hi"), assistant(call())
ANY = {"type": "any"}
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SEARCHING = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
IMAGE, DOCUMENT = {"type": "image", "source": {}}, {"type": "document", "source": {}}
BINDING = {**ADAPTIVE, "block_binding": {"prefix_mismatch_behavior": "error"}}
BINDING_BETA = ["thinking-binding-controls-2026-08-01"]
OFF = {"type": "disabled"}
LATEST = {"anthropic_version": "2026-10-21"}
FALLBACK = {"type": "fallback", "from": {"model": NEW}, "to": {"model": BOTH}}
RESUMABLE = {"anthropic_beta": ["resumption-2026-10-08"]}
CONTINUE = {"type": "continue", "previous_message_id": "msg_1"}


def marked(*marks):
    return user(*(text("x", cache_control=mark) for mark in marks))


def effort(level):
    return {"output_config": {"effort": level}}


def taking(name, **schema):
    return body(tools=[tool(input_schema={"type": "object", "properties": {name: schema}})])


def image(media_type):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": "AAAA"}}


def answered(*blocks):
    return body(HI, CALLED, user(*blocks))


# fmt: off
# The rule, where it points, a body that breaks it and nothing else, and a near miss.
CASES = [
    ("thinking-unsupported", "thinking", body(model="claude-3-haiku-20240307", thinking=BUDGET),
     body(model="claude-3-haiku-20240307", thinking=OFF)),
    ("thinking-type", "thinking.type", body(model=NEW, thinking=BUDGET), body(model=BOTH, thinking=BUDGET)),
    ("thinking-type", "thinking.type", body(thinking=ADAPTIVE), body(model=BOTH, thinking=ADAPTIVE)),
    ("thinking-type", "thinking.type", body(model=NEW, thinking=OFF), body(model="claude-haiku-5-5", thinking=OFF)),
    ("thinking-type", "thinking.type", body(model=NEW, thinking={"type": "between_tools"}),
     body(model="claude-sonnet-5-5", thinking={"type": "between_tools"})),
    ("thinking-budget", "thinking.budget_tokens", body(thinking={**BUDGET, "budget_tokens": 1023}),
     body(thinking=BUDGET)),
    ("thinking-budget", "thinking.budget_tokens", body(thinking={**BUDGET, "budget_tokens": 2000.5}),
     body(thinking={**BUDGET, "budget_tokens": 2000})),
    ("thinking-budget-max-tokens", "thinking.budget_tokens", body(thinking=BUDGET, max_tokens=1024),
     body(thinking=BUDGET, max_tokens=1025)),
    ("thinking-sampling", "temperature", body(thinking=BUDGET, temperature=0), body(thinking=BUDGET, temperature=1)),
    ("thinking-sampling", "top_p", body(thinking=BUDGET, top_p=0.9), body(thinking=BUDGET, top_p=0.95)),
    ("thinking-sampling", "top_k", body(thinking=BUDGET, top_k=5), body(thinking=OFF, top_k=5)),
    ("thinking-forced-tool", "tool_choice", body(model=BOTH, thinking=BUDGET, tools=[tool()], tool_choice=ANY),
     body(model=BOTH, thinking=ADAPTIVE, tools=[tool()], tool_choice=ANY)),
    ("thinking-off-effort", "output_config.effort", body(model="claude-opus-5", thinking=OFF, **effort("max")),
     body(model="claude-opus-5", thinking=OFF, **effort("high"))),
    ("thinking-block-binding", "thinking.block_binding", body(model=NEW, thinking=BINDING, anthropic_beta=["other"]),
     body(model=NEW, thinking=BINDING, anthropic_beta=BINDING_BETA)),
    ("thinking-block-binding", "thinking.block_binding", body(thinking={**BINDING, **OFF}, anthropic_beta=BINDING_BETA),
     body(thinking={**OFF, "block_binding": None})),
    ("thinking-stray-field", "thinking.budget_tokens", body(model=NEW, thinking={**BUDGET, **ADAPTIVE}),
     body(model=NEW, thinking={**ADAPTIVE, "display": "summarized"})),
    ("sampling-removed", "temperature", body(temperature=1, **LATEST), body(temperature=1)),
    ("sampling-fixed", "temperature", body(model=NEW, temperature=0.5), body(model=NEW, temperature=1.0)),
    ("sampling-fixed", "top_p", body(model=NEW, top_p=0.95), body(model=NEW, top_p=0.99)),
    ("sampling-fixed", "top_k", body(model=NEW, top_k=5), body(model=BOTH, top_k=5)),
    ("temperature-range", "temperature", body(temperature=1.5), body(temperature=0)),
    ("temperature-with-top-p", "top_p", body(temperature=0.5, top_p=0.5),
     body(model="claude-sonnet-4-0", temperature=0.5, top_p=0.5)),
    ("max-tokens-limit", "max_tokens", body(max_tokens=64_001), body(max_tokens=64_000)),
    ("effort-unsupported", "output_config.effort", body(model=BOTH, **effort("xhigh")),
     body(model=BOTH, **effort("max"))),
    ("effort-unsupported", "output_config.effort", body(**effort("low")),
     body(model="claude-opus-4-5", **effort("low"))),
    ("null-field", "system", body(system=None), body(system="")),
    ("null-field", "tools", body(tools=None), body(tools=[], cache_control=None, container=None)),
    ("stop-sequence-blank", "stop_sequences[1]", body(stop_sequences=["END", "\n\n"]), body(stop_sequences=["\nQ:"])),
    ("stop-sequence-blank", "stop_sequences[0]", body(stop_sequences=[""]), body(stop_sequences=[])),
    ("tool-property-name", "tools[0].input_schema.properties", taking("$filter"), taking("a.B-c_9")),
    ("tool-property-name", "tools[0].input_schema.properties", taking("ids[]"), taking("a", properties={"b c": {}})),
    ("tool-property-name", "tools[0].input_schema.properties", taking("a" * 65), taking("a" * 64)),
    ("tool-property-name", "tools[0].input_schema.properties", taking("é é"), taking("0")),
    ("image-media-type", "messages[0].content[0].source.media_type", body(user(image("image/jpg"))),
     body(user(image("image/jpeg"), {**image("application/pdf"), "type": "document"}))),
    ("image-media-type", "messages[2].content[0].content[0].source.media_type",
     answered(result(content=[image("image/svg+xml")])), answered(result(content=[image("image/webp")]))),
    ("sdk-only-field", "messages[1].content[0].parsed_output", body(HI, assistant(text("x", parsed_output=None)), HI),
     body(HI, assistant(call(input={"parsed_output": None})), user(result()))),
    ("sdk-only-field", "messages[1].content[0].parsed_output", body(HI, assistant(text("1", parsed_output=1)), HI),
     body(HI, assistant(call(caller=None, toolset_name=None)), user(result()))),
    ("message-shape", "messages[0].content[0]", body(user({"text": "Hi"})), body(user({"type": "of_next_year"}))),
    ("message-shape", "system[0]", body(system=[{"text": "Hi"}]), body(system=[text("Hi")])),
    ("message-shape", "system[0]", body(system=["Hi"]), body(system="Hi")),
    ("parameter-type", "max_tokens", body(max_tokens=10.0), body(max_tokens=0)),
    ("forced-tool-unsupported", "tool_choice", body(model=NEW, tools=[tool()], tool_choice=ANY),
     body(model=NEW, tools=[tool()], tool_choice={"type": "auto"})),
    ("tool-choice-undeclared", "tool_choice.name", body(tools=[tool()], tool_choice={"type": "tool", "name": "x"}),
     body(tools=[tool(), {"type": "mcp_toolset"}], tool_choice={"type": "tool", "name": "x"})),
    ("tool-choice-undeclared", "tool_choice", body(tool_choice=ANY), body(tool_choice=ANY, thread=CONTINUE)),
    ("tool-choice-without-tools", "tool_choice", body(tool_choice={"type": "auto"}),
     body(tools=[tool()], tool_choice={"type": "none"})),
    ("tool-name", "tools[0].name", body(tools=[tool("a.b")]), body(tools=[tool("a-B_9")])),
    ("tool-name", "tools[0].name", body(tools=[tool("a" * 129)]), body(tools=[tool("a" * 128)])),
    ("tool-name", "tools[0].name", body(tools=[tool("a\n")]), body(tools=[{"type": "mcp_toolset"}] * 2)),
    ("tool-name-duplicate", "tools[1].name", body(tools=[tool(), tool()]), body(tools=[tool(), tool("Look")])),
    ("tool-schema", "tools[0].input_schema", body(tools=[{"name": "a"}]), body(tools=[SEARCH])),
    ("tool-schema", "tools[0].input_schema.anyOf", body(tools=[tool(input_schema={"type": "object", "anyOf": []})]),
     body(tools=[tool(input_schema={"type": "object", "properties": {"anyOf": {"anyOf": [{}]}}})])),
    ("tools-all-deferred", "tools", body(tools=[tool(defer_loading=True)]),
     body(tools=[tool(defer_loading=True), SEARCH])),
    ("tool-result-missing", "messages[1].content[1]", body(HI, assistant(call(), call("b")), user(result())),
     body(HI, CALLED, assistant(call("b")), user(result("b")), user(result()))),
    ("tool-result-missing", "messages[1].content[0]", body(HI, CALLED), answered(result())),
    ("tool-result-missing", "messages[1].content[2]", body(HI, assistant(call(), FALLBACK, call("b")), HI, **RESUMABLE),
     body(HI, assistant(call(), FALLBACK, "So"), HI, **RESUMABLE)),
    ("tool-result-not-first", "messages[2].content[0]", answered("Here", result()), answered(result(), "Here")),
    ("tool-result-orphan", "messages[0].content[0].tool_use_id", body(user(result())),
     body(user(result()), thread=CONTINUE)),
    ("tool-result-duplicate", "messages[2].content[1]", answered(result(), result()),
     body(HI, assistant(call(), call("b")), user(result("b"), result()))),
    ("tool-error-empty", "messages[2].content[0].content", answered(result(is_error=True, content="")),
     answered(result(is_error=False, content=""))),
    ("tool-error-not-text", "messages[2].content[0].content", answered(result(is_error=True, content=[IMAGE])),
     answered(result(is_error=True, content=[text("no")]))),
    ("tool-use-id", "messages[1].content[0].id", body(HI, assistant(call("a:1")), user(result("a:1"))),
     body(HI, assistant(call("call_1-x")), user(result("call_1-x")))),
    ("tool-use-id-duplicate", "messages[1].content[1].id", body(HI, assistant(call(), call()), user(result())),
     body(HI, assistant(call(), call("A")), user(result(), result("A")))),
    ("tool-use-input", "messages[1].content[0].input", body(HI, assistant(call(input="{}")), user(result())),
     answered(result())),
    ("server-tool-unanswered", "messages[1].content[0]", body(HI, assistant(SEARCHING), HI, tools=[SEARCH]),
     body(HI, assistant(SEARCHING, call()), user(result()), tools=[SEARCH])),
    ("server-tool-unanswered", "messages[1].content[0]", body(HI, assistant(SEARCHING)),
     body(HI, assistant(SEARCHING, FOUND), HI)),
    ("server-tool-result-orphan", "messages[1].content[0].tool_use_id", body(HI, assistant(FOUND), HI),
     body(HI, assistant(SEARCHING, call()), user(result()), assistant(FOUND), HI)),
    ("messages-empty", "messages", body(messages=[]), body(messages=[], thread=CONTINUE)),
    ("message-shape", "messages[0]", body("Hi"), body(HI, HI)),
    ("message-shape", "messages[0].content", body({"role": "user", "content": None}),
     body({"role": "system", **effort("low")}, HI, model=NEW)),
    ("message-shape", "messages[0].content[0]", body({"role": "user", "content": ["Hi"]}), body(user(text("Hi")))),
    ("message-shape", "messages[2].content[0].content", answered(result(content={"error": "x"})),
     answered(result(content=None))),
    ("message-shape", "messages[2].content[0].content", answered(result(content=0)), answered(result(content=[]))),
    ("message-shape", "messages[2].content[0].content[0]", answered(result(content=["a", "b"])),
     answered(result(content=[text("a"), IMAGE]))),
    ("message-shape", "messages[2].content[0].content[0]", answered(result(content=[{"id": 1}])),
     answered(result(content=[{"type": "of_next_year"}]))),
    ("message-shape", "tool_choice", body(tools=[tool()], tool_choice="auto"),
     body(tools=[tool()], tool_choice=ANY)),
    ("message-role", "messages[0].role", body({"role": "tool", "content": "x"}), body(assistant("Hello"), HI)),
    ("message-is-response", "messages[1]", body(HI, {**assistant("x"), "id": "m", "model": OLD}, HI),
     body(HI, assistant(text("x", citations=None, cache_control=None)), HI)),
    ("user-content-empty", "messages[0].content", body(user("")), body(HI, user())),
    ("assistant-content-empty", "messages[1].content", body(HI, assistant(), HI), body(HI, assistant(), model=NEW)),
    ("text-empty", "messages[1].content[0].text", body(HI, assistant("", call()), user(result())), body(system=[])),
    ("text-whitespace", "messages[0].content", body(user(" \n")), body(HI, assistant("\n\n", call()), user(result()))),
    ("text-whitespace", "system", body(system=" "), body(system=" x ")),
    ("prefill-unsupported", "messages[1]", body(HI, assistant("{"), model=BOTH), body(HI, assistant("{"))),
    ("prefill-unsupported", "messages[1]", body(HI, assistant("So"), model=NEW, tools=[SEARCH]),
     body(HI, assistant("So", SEARCHING), model=NEW, tools=[SEARCH])),
    ("prefill-whitespace", "messages[1].content", body(HI, assistant("It is ")), body(HI, assistant("It is "), HI)),
    ("prefill-with-thinking", "messages[1]", body(HI, assistant("{"), thinking=BUDGET),
     body(HI, assistant("{"), thinking=OFF)),
    ("system-role-unsupported", "messages[1]", body(HI, system("x")), body(HI, system("x"), system("y"), model=NEW)),
    ("system-role-position", "messages[0]", body(system("x"), HI, model=NEW),
     body(system("x"), model=NEW, thread=CONTINUE)),
    ("system-role-position", "messages[1]", body(HI, system("x"), HI, model=NEW),
     body(HI, system("x"), assistant("y"), HI, model=NEW)),
    ("system-role-position", "messages[2]", body(HI, assistant("y"), system("x"), model=NEW),
     body(HI, assistant(SEARCHING, FOUND), system("x"), model=NEW)),
    ("assistant-document", "messages[1].content[0]", body(HI, assistant(DOCUMENT), HI, **LATEST),
     body(HI, assistant(DOCUMENT), HI)),
    ("user-citations", "messages[0].content[0].citations", body(user(text("x", citations=[{}])), **LATEST),
     body(user(text("x", citations=[])), **LATEST)),
    ("cache-too-many", "messages[0].content[4].cache_control", body(marked(*[SHORT] * 5)),
     body(marked(*[SHORT] * 4, None))),
    ("cache-too-many", "cache_control", body(marked(*[SHORT] * 4, None), cache_control=SHORT),
     body(marked(*[SHORT] * 3, None), cache_control=SHORT)),
    ("cache-ttl-order", "messages[0].content[0].cache_control", body(marked(LONG), tools=[tool(cache_control=SHORT)]),
     body(marked(SHORT), tools=[tool(cache_control=LONG)])),
    ("cache-ttl-conflict", "cache_control", body(marked(LONG), cache_control=SHORT),
     body(marked(SHORT), cache_control={**SHORT, "ttl": "5m"})),
    ("cache-deferred-tool", "tools[1].cache_control",
     body(tools=[SEARCH, tool(defer_loading=True, cache_control=LONG)]),
     body(tools=[SEARCH, tool(defer_loading=False, cache_control=LONG)])),
    ("cache-empty-text", "system[0].cache_control", body(system=[text("", cache_control=SHORT)]),
     body(system=[text("x", cache_control=SHORT)])),
    ("cache-misplaced", "messages[2].content[0].content[0].cache_control",
     answered(result(content=[text("x", cache_control=SHORT)])), answered(result(cache_control=SHORT))),
    ("thinking-in-user-turn", "messages[0].content[0]", body(user(thought(1), "x")),
     body(HI, assistant("x", thought(1), "y"), HI)),
    ("thinking-last-block", "messages[1].content[0]", body(HI, assistant(thought(1)), HI),
     body(HI, assistant(thought(1)), assistant("x"), HI)),
    ("thinking-signature-missing", "messages[1].content[0].signature",
     body(HI, assistant(thought(1, signature=""), "x"), HI), body(HI, assistant(thought(1, thinking=""), "x"), HI)),
]
# fmt: on
each_case = pytest.mark.parametrize(("rule", "path", "broken", "near_miss"), CASES, ids=[case[0] for case in CASES])


@each_case
def test_a_rule_fires_alone_and_can_be_skipped(rule, path, broken, near_miss):
    before = copy.deepcopy(broken)
    also = ["text-empty"] if rule == "cache-empty-text" else []  # One cannot be broken without the other.
    found = check_request(broken, skip=also)
    assert [(each.rule, each.path, each.severity) for each in found] == [(rule, path, RULES[rule].severity)]
    assert "SECRET" not in str(found[0])
    assert check_request(broken, skip=[rule, *also]) == []
    assert broken == before


@each_case
def test_a_near_miss_passes(rule, path, broken, near_miss):
    assert check_request(near_miss) == []


def test_every_rule_is_tested_and_documented():
    assert {case[0] for case in CASES} | {case[0] for case in (*SCENARIOS, *OPENAI_CASES)} == set(RULES)
    page = (Path(__file__).parents[2] / "docs/reference/rules.md").read_text(encoding="utf-8")
    for name, rule in RULES.items():
        assert f"| `{name}` | {rule.severity} | {rule.description} | {rule.source} |" in page


@pytest.mark.parametrize(
    "doubtful",
    [
        body(HI, CALLED, user(result()), CALLED, user(result())),
        body(user("Hi", " ")),
        body(marked(*[SHORT] * 4), cache_control=SHORT),
        body(thinking={**BUDGET, "budget_tokens": 2048.0}),
        body(HI, assistant(thought(1, signature=""), "x"), HI, model="another-vendors-model"),
        {"model": OLD, "messages": [HI, CALLED]},
        body(model=NEW, thinking=BINDING),
        body(tools=[tool(defer_loading=True)], mcp_servers=[{"name": "docs"}]),
        body(assistant({"type": "compaction", "content": "S"}), user(result()), tools=[{"type": "wait_20261101"}]),
        body(model="deepseek-chat", thinking={"type": "enabled"}),
        body(model="Qwen/Qwen3-Coder", temperature=0.2, **LATEST),
        body(model="smollm2", temperature=0.2, **LATEST),
        body(model="smollm2", stop_sequences=["\n"]),
        body(model="smollm2", system=None),
        body(user(image("image/bmp")), model="smollm2"),
        body(HI, assistant(text("x", parsed_output=None)), HI, model="smollm2"),
        {**taking("$filter"), "model": "smollm2"},
        taking("größe"),
        body(tools=[tool()], tool_choice=None),
        body(temperature=None),
        answered(result(is_error=None)),
        body(HI, assistant(call(), FALLBACK, "So"), HI),
    ],
)
def test_a_case_that_the_sources_leave_open_only_warns(doubtful):
    assert [each.severity for each in check_request(doubtful)] == ["warn"]


WAIT = {"tools": [tool(), {"type": "wait_20261101", "name": "wait"}], "model": NEW}
RUNNING = (HI, CALLED, user(result(status="running")))
RESUMING = {"resumption": {"type": "enabled", "token": "t"}, "model": NEW}
SUMMARY = {"type": "compaction", "content": "Summary"}
ACCEPTED = [
    body(HI, assistant("So"), model=NEW, fallback_credit_token="t"),
    body(HI, assistant("So"), model=NEW, compaction={"type": "summarize"}),
    body(HI, assistant(SUMMARY), model=NEW),
    body(user(result("gone")), assistant(SUMMARY, "x"), HI),
    body(HI, assistant(FOUND), HI, assistant(SUMMARY, "x"), HI),
    body(HI, CALLED, {"role": "system", **effort("low")}, user(result()), model=NEW),
    body(*RUNNING, assistant(call("w", name="wait")), user(result("w"), result(status="completed")), **WAIT),
    body(*RUNNING, assistant("Soon"), user(result(status="running"), "Well?"), assistant("No"), user(result()), **WAIT),
    body(*RUNNING, user(result(status="failed")), **WAIT),
    body(HI, assistant("It was a dark and "), **RESUMING),
    body(HI, assistant(thought(1)), **RESUMING),
    body(HI, CALLED, tools=[tool()], **RESUMING),
    body(HI, assistant(call(), FALLBACK, call("b")), user(result(), result("b"))),
    body(HI, assistant(call(), FALLBACK, call("b")), user(result("b")), **RESUMABLE),
    body(HI, assistant(call(), FALLBACK), assistant(call("b"), FALLBACK, "So"), HI, **RESUMABLE),
    body(HI, assistant(SEARCHING, FALLBACK, "So"), HI, **RESUMABLE),
    body(max_tokens=128_000, anthropic_beta=["output-128k-2025-02-19"]),
    body(user({"type": "next_years_block"}), next_years_field=1),
    {"prompt": "\n\nHuman: Hi\n\nAssistant:", "max_tokens_to_sample": 5, "model": "claude-2"},
    {"requests": [{"custom_id": "a", "params": body()}]},
]


@pytest.mark.parametrize("accepted", ACCEPTED)
def test_unusual_requests_that_the_api_takes(accepted):
    assert check_request(accepted) == []


def test_a_call_that_has_ended_takes_no_more_results():
    late = body(*RUNNING, assistant("Soon"), user(result()), assistant("Done"), user(result()), **WAIT)
    assert [(each.rule, each.path) for each in check_request(late)] == [
        ("tool-result-orphan", "messages[6].content[0].tool_use_id")
    ]


def test_resumption_allows_a_prefill_only_with_its_token():
    found = check_request(body(HI, assistant("So"), model=NEW, resumption={"type": "enabled"}))
    assert [each.rule for each in found] == ["prefill-unsupported"]


def test_a_harness_sees_the_headers_and_so_is_sure_that_a_beta_is_missing():
    with pytest.raises(UnsupportedThinkingError, match="needs the beta"):
        Guard("refuse").check(body(model=NEW, thinking=BINDING), "2023-06-01", ())


@pytest.mark.parametrize("model", ["support-bot", "gpt-gateway/claude-haiku-4-5", "grokking-agent"])
def test_an_id_that_may_be_claude_is_held_to_the_conversation_rules(model):
    assert [each.severity for each in check_request(body(user(result()), model=model))] == ["refuse"]


def test_the_version_comes_from_the_header_unless_the_body_has_one():
    unknown = body(model="alias", top_k=1)
    assert [each.rule for each in check_request(unknown, "2026-10-21")] == ["sampling-removed"]
    assert check_request({**unknown, "anthropic_version": "bedrock-2023-05-31"}, "2026-10-21") == []


@pytest.mark.parametrize("betas", [["interleaved-thinking-2025-05-14"], "a, interleaved-thinking-2025-05-14"])
def test_interleaved_thinking_lifts_the_budget_limit(betas):
    assert check_request(body(thinking=BUDGET, max_tokens=100), betas=betas) == []


def test_refusals_come_first():
    assert [each.severity for each in check_request(body(user(""), max_tokens=1.0))] == ["refuse", "warn"]


def test_a_misspelt_rule_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'tool-result-missing'"):
        check_request(body(), skip=["tool-results-missing"])


def test_importing_the_rules_is_light():
    code = "import sys, pytest_graphmind.rules._guard; print({'anthropic', 'pydantic', 'anyio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
