"""No body breaks the check, however odd. Both generators are seeded."""

import copy
import json
import random

import pytest

from pytest_graphmind import RequestRefused
from pytest_graphmind.rules import RULES, check_request

from .bodies import assistant, call, thought
from .test_check_request import ACCEPTED, CASES
from .test_thinking_replay import SCENARIOS, request, watched

SEEDS = [*(each for case in CASES for each in case[2:]), *(scenario[-1] for scenario in SCENARIOS), *ACCEPTED]
ODD = [None, True, False, 0, -1.5, 10**400, float("nan"), float("inf"), "", " ", "\ud800", "\x1b[2J\n", [], {}, [[]]]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


# Names and pieces of real bodies, since random ones would never reach a rule.
KEYS = sorted({key for _, key in places(SEEDS) if isinstance(key, str)})
PIECES = [parent[key] for parent, key in places(SEEDS)]


def any_json(rng, depth):
    match rng.randrange(4 if depth else 2):
        case 0:
            return copy.deepcopy(rng.choice(ODD))
        case 1:
            return copy.deepcopy(rng.choice(PIECES))
        case 2:
            return [any_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {rng.choice(KEYS): any_json(rng, depth - 1) for _ in range(rng.randrange(8))}


def damaged(rng):
    holder = [copy.deepcopy(rng.choice(SEEDS))]
    for _ in range(rng.randint(1, 4)):
        parent, key = rng.choice(list(places(holder)))
        parent[rng.choice([key, rng.choice(KEYS)]) if isinstance(parent, dict) else key] = any_json(rng, 1)
    return holder[0]


@pytest.mark.filterwarnings("ignore::pytest_graphmind.GraphMindWarning")
@pytest.mark.parametrize(
    ("generate", "reach"), [(damaged, 45), (lambda rng: any_json(rng, 3), 10)], ids=["damaged", "arbitrary"]
)
def test_any_json_gets_a_verdict(generate, reach, seed=0, count=1500):
    rng, fired = random.Random(seed), set()
    for _ in range(count):
        body = generate(rng)
        before = json.dumps(body)
        found = check_request(body, rng.choice(["2023-06-01", "2026-10-21"]))
        fired |= {each.rule for each in found}
        assert all(str(each).isprintable() for each in found), before

        guard = watched(request())
        guard.observe(body, rng.choice([assistant(thought(9), call()), {"content": any_json(rng, 2)}]))
        try:
            guard.check(body)
        except RequestRefused as refusal:
            assert refusal.violations
        assert json.dumps(body) == before
    assert len(set(RULES) & fired) >= reach  # The bodies get past the first checks.


def test_deep_nesting_gets_a_verdict():
    deep = json.loads("[" * 900 + "]" * 900)
    body = {"messages": [{"role": deep, "content": [call(id=deep, input=deep)]}], "tools": [{"name": deep}]}
    assert {"message-role", "tool-use-id", "tool-name"} <= {each.rule for each in check_request(body)}
