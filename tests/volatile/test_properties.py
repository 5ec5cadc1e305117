"""Whatever the values and the words around them, a renaming matches, and nothing else does."""

import datetime
import itertools
import json
import re
import uuid

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_graphmind._cassettes.match import Matcher
from pytest_graphmind._cassettes.recording import Exchange, Recording
from pytest_graphmind._cassettes.replay_state import IndexedCassette, ReplayState
from pytest_graphmind._cassettes.scrub import Scrubber
from pytest_graphmind._cassettes.volatile_values.finder import Finder
from pytest_graphmind._wire.reader import RequestReader
from pytest_graphmind._wire.response import Response

seeded = settings(derandomize=True, max_examples=120, deadline=None, database=None)
KINDS = ["uuid", "date", "timestamp", "duration", "tmp_path", re.compile(r"job-\d+")]
DAY = datetime.date(2026, 1, 1)
# From a number to a value, for the kinds that are held to one to one.
MAKERS = [
    lambda number: str(uuid.UUID(int=number * 7919**5, version=4)),
    lambda number: uuid.UUID(int=number * 7919**5, version=4).hex,
    lambda number: str(DAY + datetime.timedelta(number)),
    lambda number: f"{DAY + datetime.timedelta(number):%A, %B %d, %Y}",
    "/tmp/pytest-of-ann/pytest-{}/test_it0".format,
    "job-{}".format,
]
WORDS = ["pay", "refund", "19", "1999", "4.5", "é", '"', "\\", "<uuid>", "<mask>", "30 days", "v2", "/etc/x", "abc123"]
# A turn is words and slots. A slot is a kind, and which of three things of that kind is meant.
slots = st.tuples(st.integers(0, len(MAKERS) - 1), st.integers(0, 2))
turns = st.lists(st.lists(slots | st.sampled_from(WORDS), min_size=1, max_size=6), min_size=1, max_size=4)
paths = st.sampled_from(["/v1/messages", "/v1/chat/completions", "/v1/responses"])
# By how much this run's numbers are ahead. Small ones make days and jobs run into the recorded ones.
shifts = st.sampled_from([0, 1, 2, 50])


def written(script, shift):
    def word(item):
        if isinstance(item, str):
            return item
        kind, thing = item
        # Random ids do not run into each other.
        return MAKERS[kind](1 + thing + shift * (1 if kind in (2, 3, 5) else 100))

    return [" ".join(map(word, turn)) for turn in script]


def requests(path, texts):
    reader, field = RequestReader(), "input" if "responses" in path else "messages"
    for end in range(1, len(texts) + 1):
        body = {"model": "m", field: [{"role": "user", "content": text} for text in texts[:end]]}
        yield reader.read("POST", f"https://example.invalid{path}", json.dumps(body).encode(), {})


def replayed(path, recorded, now):
    """The replies, each of which repeats its turn, or None after a miss."""
    replies = (Response(200, {}, json={"said": text}) for text in recorded)
    recording = Recording([*map(Exchange, requests(path, recorded), replies)])
    matcher = Matcher(Scrubber().for_matching(), (), Finder(KINDS))
    state = ReplayState(IndexedCassette(None, recording, matcher), IndexedCassette(None, None, matcher), matcher)
    said = []
    for request in requests(path, now):
        if (exchange := state.play(state.key(request))) is None:
            return None
        said.append(state.volatile.reply(exchange, exchange.response, request).json["said"])
    return said


def places(script):
    return [(turn, at) for turn, items in enumerate(script) for at in range(len(items))]


@seeded
@given(paths, turns, shifts)
def test_a_renaming_matches_and_is_echoed(path, script, shift):
    assert replayed(path, written(script, 0), written(script, shift)) == written(script, shift)


@seeded
@given(paths, turns, st.integers(0, len(MAKERS) - 1), shifts, st.data())
def test_two_known_values_never_change_places(path, script, kind, shift, data):
    one, other = data.draw(st.permutations([(kind, 0), (kind, 1), (kind, 2)]))[:2]
    # With the recorded values a swap shows at once, and with fresh ones once both have been seen.
    script = [[one, other]] * bool(shift) + script
    at = data.draw(st.integers(bool(shift), len(script)))
    recorded, now = ([*script[:at], [a, "to", b], *script[at:]] for a, b in ((one, other), (other, one)))
    assert replayed(path, written(recorded, 0), written(now, shift)) is None


@seeded
@given(paths, turns, shifts, slots | st.sampled_from(WORDS), st.data())
def test_no_other_change_matches(path, script, shift, item, data):
    turn, at = data.draw(st.sampled_from(places(script)))
    old, changed = script[turn][at], [list(items) for items in script]
    changed[turn][at : at + 1] = data.draw(st.sampled_from([[item], [item, old], []]))
    assume(changed != script)
    if [item] == changed[turn][at : at + 1] and isinstance(old, tuple) and item[0] == old[0]:
        # Another value in a thing's only place is a renaming, unless it is that of another thing.
        everything = [each for items in script for each in items]
        assume(everything.count(old) > 1 or item in everything)
    assert replayed(path, written(script, 0), written(changed, shift)) is None


@seeded
@given(turns, st.lists(st.integers(0, 200), max_size=30))
def test_a_text_is_changed_alike_wherever_it_is_cut(script, cuts):
    old, new = (" ".join(written(script, shift)) for shift in (0, 500))
    finder, ends = Finder(KINDS), [0, *sorted(cuts), len(old) + 200]
    values = dict(zip(finder.values(old), finder.values(new), strict=True))
    pieces = [old[start:end] for start, end in itertools.pairwise(ends)]
    changed = finder.pieces(pieces, lambda value: values[value].text)
    assert ("".join(changed), len(changed)) == (new, len(pieces))
