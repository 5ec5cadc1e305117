"""What changed between two graphs, in the agent's terms."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._base.diff import ABSENT, Difference, clip, differences, first_few, printable, shared_length, show
from ..._base.json_values import Json
from . import outline
from .outline import GraphEntry, label, worded

_CALLS = ("tool", "server tool", "asks for", "node", "request")
# Best first: the decision that was made explains the result that follows from it, and wording matters least.
_RANKS = {"decision": 0, "fault": 0, "raises as planted": 0, "call": 1, "says": 3}
_OTHER_RANK = 2
_LISTED_CHANGES, _LISTED_FIELDS = 10, 4
_MAX_COMPARISONS = 10_000
_EXCERPT = 60
_VERBS = {
    **{fact: fact for fact in ("says", "returns", "raises", "reports")},
    "raises as planted": "raises the planted",
    "reports error": "reports the error",
    "stops": "stops for",
    "fails": "fails with",
}


class Change(NamedTuple):
    rank: int
    text: str
    # Without its place, so that it reads the same in every test that shares it. `detail` is what they need not share.
    brief: str = ""
    detail: str = ""
    is_of_order: bool = False


def changes(old: list[GraphEntry], new: list[GraphEntry]) -> list[str]:
    return [change.text for change in between(old, new)]


def between(old: list[GraphEntry], new: list[GraphEntry]) -> list[Change]:
    # The one run that holds everything goes without saying.
    alone = len(old) == len(new) == 1 and old[0].kind == new[0].kind == "run"
    found = _compare(old[0], new[0], "", "", alone=True) if alone else _compare_children(old, new, "", "")
    return sorted(found, key=lambda change: change.rank)


def summarise(stored: str, received: str) -> list[str]:
    """The changes between two graphs' texts. Never empty."""
    try:
        found = changes(outline.loads(stored), outline.loads(received))
    except ValueError as error:
        return [f"the stored graph cannot be read: {error}"]
    return first_few(found, _LISTED_CHANGES, noun="change") or ["the graph's text has changed"]


def explain(stored: str, received: str) -> list[str]:
    """The changes, then the lines that differ."""
    old, new = outline.tidy(stored).split("\n"), outline.tidy(received).split("\n")
    hunks = list(difflib.unified_diff(old, new, n=1, lineterm=""))[3:]
    diff = ["  ..." if line.startswith("@@") else f"{line[0]} {printable(line[1:])}" for line in hunks]
    return summarise(stored, received) + diff


def _compare_children(old: list[GraphEntry], new: list[GraphEntry], caller: str, place: str) -> Iterator[Change]:
    """`caller` names their parent, and `place` says where that is."""
    pairs = _pair(old, new)
    within = _within(caller, place)
    kept = set(pairs.values())
    times = Counter(map(_identity, old)), Counter(map(_identity, new))
    for index, entry in enumerate(old):
        if index not in kept:
            yield from (_counted(change, entry, *times) for change in _gone(entry, within))
    for index, entry in enumerate(new):
        if index in pairs:
            yield from _compare(old[pairs[index]], entry, caller, place)
        else:
            added = _added(entry, caller, place, also=any(other.kind in _CALLS for other in old))
            yield from (_counted(change, entry, *times) for change in added)
    order = [pairs[index] for index in sorted(pairs)]
    for index, now, before in zip(sorted(pairs), order, sorted(order), strict=True):
        if now != before:
            first, second = new[index], old[before]
            names = (clip(it.call, 80) if first.name == second.name else _title(it) for it in (first, second))
            text = f"{_title(first)} now comes before {_title(second)}{within}"
            yield Change(_RANKS["call"], text, "now calls {} before {}".format(*names), is_of_order=True)
            break


def _counted(change: Change, entry: GraphEntry, old: Counter[tuple[str, str]], new: Counter[tuple[str, str]]) -> Change:
    """With the brief form of a call that came or went."""
    if entry.kind not in _CALLS:
        return change
    title, before, now = _title(entry), old[_identity(entry)], new[_identity(entry)]
    if not now:
        return change._replace(brief=f"no longer calls {title}")
    if before or now > 1:
        return change._replace(brief=f"now calls {title} {'once' if now == 1 else f'{now} times'}, was {before}")
    return change._replace(brief=f"now calls {title}", detail=clip(entry.call.removeprefix(label(entry.name)), 160))


def _pair(old: list[GraphEntry], new: list[GraphEntry]) -> dict[int, int]:
    """For each new entry that has one, its old counterpart: the same entry if possible, else the most similar."""
    before, after = ([tuple(entry.lines(numbered=False)) for entry in side] for side in (old, new))
    blocks = difflib.SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    pairs = {block.b + step: block.a + step for block in blocks for step in range(block.size)}
    free = set(range(len(old))) - set(pairs.values())
    loose = [index for index in range(len(new)) if index not in pairs]
    reach = _MAX_COMPARISONS // max(1, len(loose))
    candidates = [
        (before[a] != after[b], -len(_traits(old[a]) & _traits(new[b])), abs(a - b), b, a)
        for b in loose
        for a in sorted(free, key=lambda a: abs(a - b))[: max(1, reach)]
        if _identity(old[a]) == _identity(new[b])
    ]
    for *_, b, a in sorted(candidates):
        if a in free and b not in pairs:
            free.remove(a)
            pairs[b] = a
    return pairs


def _identity(entry: GraphEntry) -> tuple[str, str]:
    return "tool" if entry.kind in _CALLS else entry.kind, "" if entry.kind == "step" else entry.name


def _traits(entry: GraphEntry) -> set[str]:
    below = [child for child in entry.walk() if child.kind != "step"]
    arguments = (f"{name}={value}" for child in below for name, value in (child.arguments or {}).items())
    ends = ["ends"] if entry.kind == "step" and not below else []
    return {*(child.name for child in below), *arguments, *ends, *map(str, entry.facts)}


def _title(entry: GraphEntry) -> str:
    if entry.kind == "request":
        return printable(clip(entry.name, 160))
    return label(entry.name) if entry.kind in _CALLS else f"{entry.kind} {label(entry.name)}"


def _within(caller: str, place: str) -> str:
    return f" in {caller}{place}" if caller else ""


def _gone(entry: GraphEntry, within: str) -> Iterator[Change]:
    if entry.kind in _CALLS:
        verb = "asked for" if entry.kind == "asks for" else "called"
        yield Change(_RANKS["call"], f"{_title(entry)} is no longer {verb}{within}")
        return
    for child in entry.children if entry.kind == "step" else ():
        yield from _gone(child, f" in {_title(entry)}{within}")
    yield Change(_RANKS["call"], f"the former {_title(entry)}{within} is gone")


def _added(entry: GraphEntry, caller: str, place: str, also: bool = False) -> Iterator[Change]:
    within = _within(caller, place)
    if entry.kind in _CALLS:
        verb = "also " * also + ("asks for" if entry.kind == "asks for" else "calls")
        yield Change(_RANKS["call"], f"{caller or 'the agent'}{place} now {verb} {clip(entry.call, 160)}")
        return
    for child in entry.children if entry.kind == "step" else ():
        yield from _added(child, _title(entry), within)
    yield Change(_RANKS["call"], f"{_title(entry)}{within} is new")


def _compare(old: GraphEntry, new: GraphEntry, caller: str, place: str, alone: bool = False) -> Iterator[Change]:
    title, within = _title(new), _within(caller, place)
    if old.kind != new.kind:
        if new.kind == "asks for":
            yield Change(_RANKS["call"], f"{title} is no longer called{within}, though the model still asks for it")
        elif (old.kind, new.kind) == ("asks for", "tool"):
            why = "it now runs, or is now seen, as the unwrapped tools of frameworks and MCP are"
            yield Change(_RANKS["call"], f"{title}{within} is now a tool node, and was only asked for: {why}")
        else:
            yield Change(_RANKS["call"], f"{title}{within} is now a {new.kind} call, and was {old.kind!r}")
        return
    if old.kind == "run" and old.name != new.name:
        yield Change(_RANKS["call"], f"{_title(old)} is now named {label(new.name)}")
    if (old.arguments is None) != (new.arguments is None):
        state = "hidden" if new.arguments is None else "shown"
        yield Change(_OTHER_RANK, f"the arguments of {title}{within} are now {state}")
    elif fields := _fields(old.arguments, new.arguments):
        verb = "asks for" if new.kind == "asks for" else "calls"
        brief = f"{title} {_fields(old.arguments, new.arguments, _brief_field, ', ')}"
        yield Change(_RANKS["call"], f"{caller or 'the agent'}{place} now {verb} {title} with {fields}", brief)
    if old.opens_conversation != new.opens_conversation and old.name == new.name:
        when = "now" if new.opens_conversation else "no longer"
        yield Change(_OTHER_RANK, f"{title}{within} {when} starts a conversation")
    for fact in dict(new.facts + old.facts):
        before, after = ([value for name, value in side.facts if name == fact] for side in (old, new))
        if outline.literal(before) != outline.literal(after):
            brief = _fact("the model" if alone else title, fact, before, after)
            yield Change(_RANKS.get(fact, _OTHER_RANK), _fact(title + within, fact, before, after), brief)
    yield from _compare_children(old.children, new.children, "" if alone else title, within)


def _fact(subject: str, fact: str, before: list[Json], after: list[Json]) -> str:
    was, now = (clip(", then ".join(worded(fact, value) for value in side), 120) or "none" for side in (before, after))
    if fact == "effects":
        # The line is left out for a plain call.
        return f"the count of effects of {subject} is now {now if after else 'as usual'}" + f", was {was}" * bool(
            before
        )
    if fact not in _VERBS:
        return f"the {printable(fact)} of {subject} is now {now}, was {was}"
    verb = _VERBS[fact]
    if not before or not after:
        return f"{subject} now {verb} {now}" if after else f"{subject} no longer {verb} {was}"
    if len(before) == len(after) == 1 and fact not in ("stops", "fails"):
        return f"{subject} now {verb} {_fields(before[0], after[0]) or f'{now}, was {was}'}"
    return f"{subject} now {verb} {now}, was {was}"


def _fields(old: Json, new: Json, word: Callable[[Difference], str] | None = None, comma: str = "; ") -> str:
    return comma.join(first_few([*map(word or _field, differences(old, new))], _LISTED_FIELDS))


def _brief_field(difference: Difference) -> str:
    """A short value is given whole, since "19.99" and "19.50" differ by more than their last word says."""
    _, old, new = difference
    is_prose = isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _EXCERPT
    was, now = _excerpts(str(old), str(new)) if is_prose else (show(old, 80), show(new, 80))
    return f"{difference.where} {was} -> {now}"


def _field(difference: Difference) -> str:
    _, old, new = difference
    was, now = _excerpts(old, new) if isinstance(old, str) and isinstance(new, str) else difference.sides(80)
    if difference.new is ABSENT:
        return f"no {difference.where}, was {was}"
    name = f"{difference.where}=" if difference.path else ""
    return f"{name}{now}, was {'absent' if difference.old is ABSENT else was}"


def _excerpts(old: str, new: str) -> tuple[str, str]:
    """Both texts around their first difference, if the graph has kept that part."""
    (before, old_length), (after, new_length) = outline.unclipped(old), outline.unclipped(new)
    shared = shared_length(before, after)
    if shared == len(before) < old_length or shared == len(after) < new_length:
        start = _excerpt(after[: _EXCERPT // 2], new_length, 0)
        return f"{old_length} characters", f"{start} ({new_length} characters, changed after the first {shared})"
    skipped = max(0, shared - _EXCERPT // 3) if max(old_length, new_length) > _EXCERPT else 0
    return _excerpt(before, old_length, skipped), _excerpt(after, new_length, skipped)


def _excerpt(text: str, length: int, start: int) -> str:
    part = text[start : start + _EXCERPT]
    return printable(outline.literal("..." * (start > 0) + part + "..." * (start + len(part) < length)))
