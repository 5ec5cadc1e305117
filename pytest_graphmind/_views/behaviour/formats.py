"""An overview as text for a terminal, as Markdown for a pull request, and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator

from ..._base.diff import count, first_few
from ..._base.json_values import JsonObject
from ..._wire.prices import Bill, money
from .comparison import Comparison
from .overview import Overview

_CHANGES, _SETTINGS, _NAMES = 8, 5, 20
# GitHub refuses a comment of more than 65,536 characters.
_MARKDOWN_ROOM = 60_000
_LINES_OF_ONE_CASSETTE = 60


def verdict_lines(overview: Overview, names_added: bool = True) -> Iterator[str]:
    """The changed cassettes are named first, and all of them. The reworded and the unchanged are only counted."""
    width = max(len(str(len(names))) for names in overview.names.values())
    for verdict, names in overview.names.items():
        head = f"{len(names):>{width}} {verdict}"
        if verdict == "changed" and names:
            told = [f"{'; '.join(first_few(it.changes, _CHANGES))} ({', '.join(it.names)})" for it in overview.groups]
            yield from [f"{head}: {told[0]}"] if len(told) == 1 else [f"{head}:", *_indented(told, width)]
        elif names:
            is_named = verdict == "removed" or (verdict == "added" and names_added)
            yield f"{head}: {', '.join(first_few(names, _NAMES))}" if is_named else head


def cost_lines(overview: Overview) -> list[str]:
    old, new = overview.old, overview.new
    if old == new or not old.calls:
        return [f"in all: {new}"] if new.calls else []
    # With a price missing, the difference of the sums is not that of the costs.
    step = new.dollars - old.dollars
    is_known = not (old.unpriced or new.unpriced) and abs(step) >= 0.00005
    return [f"before: {old}", f"now:    {new}" + f", {money(abs(step))} {'more' if step > 0 else 'less'}" * is_known]


def text(comparisons: Iterable[Comparison]) -> Iterator[str]:
    overview = Overview(comparisons)
    yield from verdict_lines(overview)
    if overview.settings:
        yield "the requests differ in:"
        settings = [f"{change} ({count(number, 'cassette')})" for change, number in overview.settings]
        yield from _indented(first_few(settings, _SETTINGS), 1)
    yield from cost_lines(overview)


def _indented(lines: Iterable[str], width: int) -> list[str]:
    return [f"{' ' * width} {line}" for line in lines]


def markdown(comparisons: Iterable[Comparison]) -> Iterator[str]:
    """Whatever comes from a cassette stands in code, where it can be no markup, link or mention."""
    overview = Overview(comparisons)
    counts = [f"{len(names):,} {verdict}" for verdict, names in overview.names.items() if names]
    yield from (f"### Agent behaviour: {', '.join(counts)}", "", "| | Calls | Tokens in | Tokens out | Cost |")
    yield "|---|--:|--:|--:|---|"
    for when, bill in (("Before", overview.old), ("Now", overview.new)):
        cost = _code(bill.cost).replace("|", r"\|") if bill.unpriced else bill.cost
        yield f"| {when} | {bill.calls:,} | {bill.tokens_in:,} | {bill.tokens_out:,} | {cost} |"
    room = _MARKDOWN_ROOM
    for part in _markdown_parts(overview):
        if (room := room - sum(len(line) + 1 for line in part)) < 0:
            yield from ("", "The rest would not fit in a comment. `--format json` has every cassette.")
            return
        yield from part


def _markdown_parts(overview: Overview) -> Iterator[list[str]]:
    if overview.groups:
        yield ["", "**Changed**", ""]
    for group in overview.groups:
        names = ", ".join(first_few(group.names, _NAMES, _code))
        yield [f"- {'; '.join(first_few(group.changes, _CHANGES, _code))}", f"  - {names}"]
    for verdict in ("added", "removed"):
        if listed := overview.names[verdict]:
            yield ["", f"**{verdict.capitalize()}:** {', '.join(first_few(listed, _NAMES, _code))}"]
    if overview.settings:
        settings = [f"{_code(change)} in {count(number, 'cassette')}" for change, number in overview.settings]
        yield ["", "**The requests differ in**", "", *(f"- {line}" for line in first_few(settings, _SETTINGS))]
    for item in overview.comparisons:
        if item.verdict == "changed" and item.lines:
            # Each line begins with words of ours, so none can close the fence.
            lines = first_few([line.removeprefix("  ") for line in item.lines[1:]], _LINES_OF_ONE_CASSETTE)
            opening = ["", "<details><summary>", "", _code(item.name), "", "</summary>", ""]
            yield [*opening, "```diff", *lines, "```", "", "</details>"]


def _code(words: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    gap = " " * ("`" in words)
    return f"{fence}{gap}{words}{gap}{fence}"


def as_json(comparisons: Iterable[Comparison]) -> list[str]:
    overview = Overview(comparisons)
    cassettes = [
        {
            "path": item.name,
            "verdict": item.verdict,
            "changes": [change.text for change in item.changes],
            "settings": item.settings,
            "old": _sums(item.old),
            "new": _sums(item.new),
        }
        for item in overview.comparisons
    ]
    document = {
        "cassettes": cassettes,
        "counts": {verdict: len(names) for verdict, names in overview.names.items()},
        "groups": [{"changes": group.changes, "paths": group.names} for group in overview.groups],
        "old": _sums(overview.old),
        "new": _sums(overview.new),
    }
    return [json.dumps(document, indent=2, ensure_ascii=False)]


def _sums(bill: Bill) -> JsonObject:
    return {**bill._asdict(), "dollars": None if bill.unpriced else round(bill.dollars, 6)}


FORMATS: dict[str, Callable[[Iterable[Comparison]], Iterable[str]]] = {
    "text": text,
    "markdown": markdown,
    "json": as_json,
}
