"""What the model has been shown at each step of a run."""

from __future__ import annotations

from .._base.json_values import as_object
from .._cassettes.arguments import fingerprint
from .._engine.state.journal import Journal
from .._engine.state.steps import StepCall
from .._wire.dialects import dialect_of
from .._wire.meaning import ToolRequest, Turn
from .._wire.request import Part, Request

# A tool's name and arguments, which tell a call whatever its id.
Likeness = tuple[str, bytes]


def likeness(request: ToolRequest) -> Likeness:
    return request.name, fingerprint(as_object(request.input))


class Histories:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._turns: dict[Part, Turn] = {}

    @property
    def steps(self) -> list[StepCall]:
        return [call for call in list(self._journal.calls) if isinstance(call, StepCall)]

    def own_turns(self, request: Request) -> list[Turn]:
        dialect, known = dialect_of(request), self._turns
        for part in request.messages or ():
            if part not in known:
                known[part] = dialect.turn(part.value)
        return [known[part] for part in request.messages or ()]

    def turns(self, request: Request) -> list[Turn]:
        """With those that the server holds."""
        turns = self.own_turns(request)
        if previous := dialect_of(request).continued_reply(request):
            for step in reversed(self.steps):
                if step.reply and step.reply.id == previous:
                    turns = [
                        *self.own_turns(step.request),
                        Turn(True, step.reply.text, step.reply.requests, []),
                        *turns,
                    ]
                    previous = dialect_of(step.request).continued_reply(step.request) or ""
        return turns

    def reported(self, request: Request) -> set[str]:
        """The ids of the calls whose outcome it shows."""
        return {report.id for turn in self.turns(request) for report in turn.reports}


def prompt_of(turns: list[Turn]) -> str:
    """What the user said last."""
    return next(
        (turn.text for turn in reversed(turns) if turn.text and not (turn.by_model or turn.reports or turn.instructs)),
        "",
    )
