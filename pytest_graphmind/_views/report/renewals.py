"""A re-recording: an entry for each cassette that differs, and one for them all."""

from __future__ import annotations

from collections.abc import Iterable

from ..._base.diff import count
from ..._base.json_values import Json, JsonObject
from ..._base.names import without_file
from ..._cassettes.recording import Recording
from ..._cassettes.scrub import Scrubber
from ..._wire.prices import Bill, money
from ..behaviour.comparison import Comparison
from ..behaviour.overview import Overview
from . import pairs, recordings
from .texts import Item, link, table

_DRAWN = ("changed", "reworded")
_GROUP = "Recorded again"
_ONLY_WORDS = "The agent does what it did before. Only the prompt or the model's words differ."


def entries(comparison: Comparison, old: Recording, new: Recording, scrubber: Scrubber) -> list[JsonObject]:
    if comparison.verdict not in _DRAWN:
        return []
    changes: list[list[Json]] = [[{"text": "behaviour", "tone": "changed"}, each.text] for each in comparison.changes]
    changes += [[{"text": "request", "tone": "reworded"}, text] for text in comparison.settings]
    changed = table("What changed", [], changes, "" if comparison.changes else _ONLY_WORDS)
    sections = [each | {"half": True} for each in (changed, _cost(comparison.old, comparison.new))]
    rows = pairs.rows(*(recordings.of_recording(side, scrubber) for side in (old, new)))
    return [
        {
            "name": _name(comparison.name),
            "title": without_file(comparison.name),
            "group": _GROUP,
            "facts": [comparison.name.partition("::")[0]],
            "outcome": comparison.verdict,
            "sections": [*sections],
            "pair": {"names": ["Before", "Now"], "rows": rows},
        }
    ]


def summary(comparisons: Iterable[Comparison]) -> list[JsonObject]:
    """Nothing for a run that only made new cassettes."""
    overview = Overview(comparisons)
    if all(each.verdict == "added" for each in overview.comparisons):
        return []
    groups: list[list[Json]] = [
        [[*group.changes], [link(without_file(name), _name(name)) for name in group.names]] for group in overview.groups
    ]
    settings: list[list[Json]] = [[text, count(number, "cassette")] for text, number in overview.settings]
    cassettes: list[list[Json]] = [
        [
            {"text": each.verdict},
            link(without_file(each.name), _name(each.name) if each.verdict in _DRAWN else each.name),
            *_differences(each.old, each.new),
        ]
        for each in sorted(overview.comparisons, key=lambda each: (each.verdict != "changed", each.verdict))
    ]
    sections = [
        table(
            "What changed", ["Change", "In"], groups, "" if groups else "In each of them, the agent does what it did."
        ),
        *[table("The requests differ in", [], settings)] * bool(settings),
        _cost(overview.old, overview.new),
        table("The change in each cassette", ["Verdict", "Test", *_FIGURES], cassettes),
    ]
    counts: list[Json] = [f"{len(names):,} {verdict}" for verdict, names in overview.names.items() if names]
    entry: JsonObject = {"name": "re-recording", "title": "All changes", "group": _GROUP, "outcome": "re-recording"}
    return [entry | {"facts": counts, "sections": [*sections]}]


def _name(test: str) -> str:
    return f"{test} (recorded again)"


_FIGURES = ("Calls", "Tokens in", "Tokens out", "Cost")


def _cost(old: Bill, new: Bill) -> Item:
    rows: list[list[Json]] = [
        [when, *(f"{number:,}" for number in bill[:3]), "unknown" if bill.unpriced else money(bill.dollars)]
        for when, bill in (("Before", old), ("Now", new))
    ]
    unpriced = Bill(unpriced=Bill.total([old, new]).unpriced)
    note = f"There is {unpriced.cost}." if unpriced.unpriced else ""
    return table("Cost", ["", *_FIGURES], [*rows, ["Change", *_differences(old, new)]], note)


def _differences(old: Bill, new: Bill) -> list[Json]:
    counts = [f"{now - before:+,}" if now != before else "0" for before, now in zip(old[:3], new[:3], strict=True)]
    step = round(new.dollars - old.dollars, 9)
    return [
        *counts,
        "unknown" if old.unpriced or new.unpriced else "+" * (step > 0) + "-" * (step < 0) + money(abs(step)),
    ]
