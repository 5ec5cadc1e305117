"""Two transcripts side by side: what belongs together stands in one row, and the words that differ are marked."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from ..._base.json_values import Json, JsonObject, objects_in
from . import sides
from .texts import Item

# Aligning is quadratic.
_MAX_CELLS = 250_000
_Row = tuple[Item | None, Item | None]


def rows(old: JsonObject, new: JsonObject) -> list[Json]:
    """Each has two lists, of one item or of none."""
    aligned = _marked([*_flat(old, "old")], [*_flat(new, "new")])
    return [[[each] if each else [] for each in row] for row in aligned]


def _flat(run: JsonObject, side: str) -> Iterator[Item]:
    for each in objects_in(run.get("items")) + objects_in(run.get("others")):
        parts = [each]
        if each["kind"] == "step":
            head = {name: value for name, value in each.items() if name not in ("sent", "items")}
            parts = [*objects_in(each.get("sent")), head, *objects_in(each.get("items"))]
        yield from ({**part, "id": f"{side}-{part['id']}"} if "id" in part else part for part in parts)


def _marked(old: list[Item], new: list[Item]) -> Iterator[_Row]:
    for before, after in _aligned(old, new):
        if before and after:
            one, other = str(before.get("text", "")), str(after.get("text", ""))
            if one != other:
                before["pieces"], after["pieces"] = ([*pieces] for pieces in sides.words(one, other))
            # Marks them in place.
            list(_marked(objects_in(before.get("items")), objects_in(after.get("items"))))
        elif lone := before or after:
            lone["lone"] = True
        yield before, after


def _aligned(old: list[Item], new: list[Item]) -> Iterator[_Row]:
    """The order that pairs the most items of one sort, and among those the most alike."""
    if len(old) * len(new) > _MAX_CELLS:
        yield from zip_longest(old, new)
        return
    left, right = ([(_sort(each), {*str(each.get("text", "")).split(), ""}) for each in side] for side in (old, new))
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]
    for i, (sort, words) in reversed([*enumerate(left)]):
        for j, (other, others) in reversed([*enumerate(right)]):
            paired = best[i + 1][j + 1] + 1 + len(words & others) / len(words | others) if sort == other else 0
            best[i][j] = max(paired, best[i + 1][j], best[i][j + 1])
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and best[i][j] == best[i + 1][j]:
            row: _Row = old[i], None
        else:
            row = None if best[i][j] == best[i][j + 1] else old[i], new[j]
        yield row
        i, j = i + bool(row[0]), j + bool(row[1])


def _sort(item: Item) -> tuple[Json, ...]:
    return item["kind"], item.get("who"), None if item["kind"] in ("step", "conversation") else item.get("title")
