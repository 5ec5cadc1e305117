"""A node's errors, holds and decisions, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..graph.nodes import Node, Raised, Wait
from .texts import Item, item, shortened

_DECIDERS = {"script": "The script", "debugger": "The debugger"}
_DECISIONS = {"continue": "proceed"}
_CAUSES = {"cancelled": "the caller was cancelled", "run-aborted": "its run was aborted", "disposed": "the test ended"}


def incidents(node: Node, held: Mapping[str, str]) -> Iterator[tuple[float, Item]]:
    """Each with the number of its event. `held` has the results that waited at a gate, by the id of the pause."""
    for each in node.incidents:
        if isinstance(each, Raised):
            yield each.event["seq"], _of_error(node, each)
        else:
            yield from _of_wait(each, held.get(str(each.event["payload"]["pauseId"])))


def _of_error(node: Node, error: Raised) -> Item:
    inner = (each for child in node.walk() for each in child.incidents if isinstance(each, Raised))
    if any((each.name, each.message) == (error.name, error.message) for each in inner):
        return item("incident", tone="bad", title=f"That {error.name} ended {node.name}")
    title, text = f"Raised {error.name}", shortened(error.message)
    return item("incident", tone="bad", title=title, text=text, planted=error.planted)


def _of_wait(wait: Wait, result: str | None) -> Iterator[tuple[float, Item]]:
    began, events = wait.event["seq"], wait.event["payload"].get("afterEvents")
    place = f"at the {wait.point} gate" if events is None else f"after {events} events of its stream"
    cause = wait.ended and wait.ended["payload"].get("cause")
    if result is not None and (wait.action != "continue" or cause or not wait.ended):
        yield began, item("outcome", title="Held result", text=result)
    if wait.by == "order":
        yield began, item("incident", tone="hold", title="Waited for its turn to finish", planted="finish_in_order")
        return
    if wait.by != "script":
        yield began, item("incident", tone="hold", title=f"Held {place}")
    if wait.by == "script" and (cause or not wait.ended):  # Any other script decides at once.
        yield began, item("incident", tone="choice", title=f"Cancelled {place}", planted=True)
    elif wait.ended and cause:
        yield wait.ended["seq"], item("incident", title=f"Released, because {_CAUSES.get(str(cause), cause)}")
    elif wait.ended and (wait.by, wait.action) != ("script", "inject"):  # What was injected is marked itself.
        who, action = _DECIDERS.get(str(wait.by), "The test"), _DECISIONS.get(wait.action, wait.action)
        title = f"{who} decided to {action}{f' {place}' if wait.by == 'script' else ''}"
        yield (
            wait.ended["seq"],
            item("incident", tone="choice", title=title, planted=(wait.by, action) == ("script", "abort")),
        )
