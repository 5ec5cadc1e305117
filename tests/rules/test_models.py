import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_graphmind import UnsafeThinkingReplayError
from pytest_graphmind.providers import anthropic, forced_tool_choice_for
from pytest_graphmind.rules import MODELS, Model, check_request, find_model

from .bodies import ADAPTIVE, BUDGET, NEW, assistant, body, system, tool, user
from .test_thinking_replay import BETAS, on_mismatch, request, watched

TABLE = Path(__file__).parents[3] / "shared/facts/model-cases.json"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/facts/model-cases.json is absent"))
ROWS = json.loads(TABLE.read_text(encoding="utf-8")) if TABLE.exists() else [ABSENT]


def accepts(model, **fields):
    return not check_request(body(model=model, **fields))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row and row["model"])
def test_model_case(row):
    model, mode = row["model"], row["thinking_mode"]
    assert (find_model(model) is None) == (mode == "unknown")
    assert accepts(model, thinking=BUDGET) == (mode in ("budget", "both", "unknown"))
    assert accepts(model, thinking=ADAPTIVE) == (mode in ("adaptive", "both", "unknown"))

    forced = row["forced_tool_choice"] is not False
    assert accepts(model, tools=[tool()], tool_choice={"type": "any"}) == forced
    assert forced_tool_choice_for(anthropic(), model) == forced

    shaped = re.search(r"shapes (?:it|thinking) as (\w+)", row["source"])
    assert anthropic().thinking_mode(model) == (shaped[1] if shaped else mode)

    guard = watched(request(model=model), skip=["thinking-type", "thinking-unsupported"])
    try:
        guard.check(request(model=model, system="Changed.", thinking=on_mismatch("error")), "2023-06-01", BETAS)
        bound = False
    except UnsafeThinkingReplayError:
        bound = True
    assert bound == bool(row["prefix_bound"])


@pytest.mark.parametrize("model", ["claude-opus-6", "claude-opus-5-5 ", "claude-opus-5-5\n", "alias", "", None])
def test_an_unknown_id_gets_no_claim(model):
    fields = {"temperature": 1.5, "top_p": 0.1, "max_tokens": 10**6, "output_config": {"effort": "xhigh"}}
    assert check_request(body(user("A"), system("B"), assistant("C"), model=model, **fields)) == []


def test_users_can_add_a_family_or_an_alias_and_change_an_entry(monkeypatch):
    monkeypatch.setitem(MODELS, "claude-opus-6", Model(thinking="budget"))
    monkeypatch.setitem(MODELS, "Our Deployment", MODELS["claude-haiku-4-5"])
    monkeypatch.setitem(MODELS, NEW, replace(MODELS[NEW], prefix_check="always"))
    for model in ("us.anthropic.claude-opus-6-v1:0", "Our Deployment"):
        assert not accepts(model, thinking=ADAPTIVE)
        assert anthropic().thinking_mode(model) == "budget"
    with pytest.raises(UnsafeThinkingReplayError):
        watched(request(model=NEW)).check(request(model=NEW, system="Changed."))
