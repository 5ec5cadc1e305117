"""Shows a saved run in the debugger."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .._base import switches
from .._base.diff import count
from .._base.event_log import Envelope, RawEvent, new_run_id
from .._cassettes.event_file import with_whole_inputs
from .._cassettes.scrub import Scrubber
from ..errors import GraphMindError
from . import protocol
from .privacy import Censor


def push(envelopes: list[Envelope], url: str | None) -> str:
    """Sends stored events under fresh run ids, and returns a line that says so."""
    url = switches.address(url)
    protocol.check_address(url)
    if switch := switches.switched_off_by(enabled=True):
        raise GraphMindError(f"nothing was sent, because {switch} is set")
    censor = Censor(Scrubber(), switches.hidden())
    events = [ready for event in _as_new_runs(envelopes) for ready in censor.admit(event)]
    if not events:
        raise GraphMindError("nothing was sent, because there are no events of a run")
    with protocol.runner() as runner:
        runner.run(_send(events, url))
    runs = list(dict.fromkeys(event.run_id for event in events))
    named = runs[0] if len(runs) == 1 else f"{len(runs)} runs"
    return f"sent {count(len(events), 'event')} to {protocol.shown(url)} as {named}"


def _as_new_runs(envelopes: list[Envelope]) -> Iterator[RawEvent]:
    """The debugger refuses a run id that it has seen, and shows a step's input without looking at earlier ones."""
    fresh: dict[str, str] = defaultdict(new_run_id)
    for event in with_whole_inputs(envelopes):
        if event.run_id != "*" and event.type != "exec.resume":
            renamed = {"instanceId": fresh[event.run_id]} if event.payload.get("instanceId") == event.run_id else {}
            yield event._replace(run_id=fresh[event.run_id], payload={**event.payload, **renamed})


async def _send(events: list[RawEvent], url: str) -> None:
    app = next((event.payload["app"] for event in events if event.type == "run.started"), None)
    problem = f"no debugger answered at {protocol.shown(url)}; start one with `graphmind`, or give its address"
    try:
        # That source makes the viewer mark the run as recorded.
        async with protocol.attach(url, app=app, source="demo") as (socket, _):
            problem = f"the debugger at {protocol.shown(url)} did not take all of the events"
            for event in events:
                await protocol.send(socket, event)
            socket.close_timeout = protocol.SILENCE_SECONDS
            await socket.close()
            # Its answer to our closing frame is the only receipt that the protocol has.
            if socket.close_code != 1000:
                raise GraphMindError(problem)
    except (*protocol.NETWORK_ERRORS, protocol.Malformed):
        raise GraphMindError(problem) from None
