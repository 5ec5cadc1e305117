"""What a miss says of volatile values: why they were not bound, or which option would bind them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..._base.diff import Difference, Path, places, printable
from ..._base.json_values import Json
from ..._options import VOLATILE_NAMES, VolatileKind
from ..._wire.request import Request
from ..recording import Exchange, ToolResult
from ..volatile_values.finder import Value
from .run import VolatileRun


def unbound(
    run: VolatileRun, old: Json, new: Json, recorded: Sequence[Value], now: Sequence[Value]
) -> tuple[list[Difference], list[str]]:
    """For two calls that are equal when masked: where a value may not stand for the recorded one, and why."""
    if (conflict := run.bindings.conflict(recorded, now)) is None:
        return [], []
    was, sent = conflict.recorded.text, conflict.now.text
    before = dict(_texts(old))
    paths = (path for path, text in _texts(new) if sent in text and was in before.get(path, was))
    expected = run.bindings.current(conflict.recorded) if was == sent else was
    return [Difference(next(paths, ()), expected, sent)], [f"  volatile= does not cover this: {conflict.reason}"]


def _texts(whole: Json) -> Iterator[tuple[Path, str]]:
    for path, value in places(whole):
        yield path, " ".join(value) if isinstance(value, dict) else "" if isinstance(value, list) else str(value)


def cure_for_request(run: VolatileRun, request: Request, waiting: Iterable[Request]) -> list[str]:
    recorded = list(waiting)

    def matches(trial: VolatileRun) -> bool:
        keys = {*map(trial.matcher.form, recorded)}
        return trial.lookalikes[0].bind(trial.matcher.form(request), keys.__contains__) in keys

    return _cure(run, matches)


def cure_for_tool(run: VolatileRun, name: str, arguments: Json, waiting: Iterable[ToolResult]) -> list[str]:
    recorded = list(waiting)

    def matches(trial: VolatileRun) -> bool:
        keys = {trial.matcher.tool_key(result.name, result.arguments) for result in recorded}
        return trial.lookalikes[1].bind(trial.matcher.tool_key(name, arguments), keys.__contains__) in keys

    return _cure(run, matches)


def _cure(run: VolatileRun, matches: Callable[[VolatileRun], bool]) -> list[str]:
    """It is tried before it is advised."""
    given = run.matcher.finder.kinds
    trial = _so_far(run, [*given, *(name for name in VOLATILE_NAMES if name not in given)])
    if not (trial and matches(trial)):
        return []
    changed = {trial.matcher.finder.forms[old.mask].kind for old, new in trial.bindings.pairs if old != new}
    kinds = [*given, *(name for name in VOLATILE_NAMES if name in changed and name not in given)]
    if len(kinds) == len(given) or not ((trial := _so_far(run, kinds)) and matches(trial)):
        return []
    listed = ", ".join(f'"{kind}"' if isinstance(kind, str) else printable(repr(kind)) for kind in kinds)
    return [f"If that differs in every run, pass volatile=[{listed}]. With that, this call matches."]


def _so_far(run: VolatileRun, kinds: Iterable[VolatileKind]) -> VolatileRun | None:
    """The run as it would stand with these kinds, if it would have come this far."""
    trial = VolatileRun(matcher := run.matcher.with_volatile(kinds), *run.recordings)
    matcher.expect(request for recording in run.recordings for request in recording.requests)
    for played in run.history:
        match played:
            case (Exchange() as exchange, Request() as request):
                fits = trial.bindings.bind(matcher.form(exchange.request).values, matcher.form(request).values)
                trial.reply(exchange, exchange.response)
            case (ToolResult() as result, arguments) if not isinstance(arguments, Request):
                old, new = (matcher.tool_key(result.name, each).values for each in (result.arguments, arguments))
                fits = trial.bindings.bind(old, new)
                trial.result(result, arguments)
            case (None, value):
                trial.note_scripted(value)
                continue
        if not fits:
            return None
    return trial
