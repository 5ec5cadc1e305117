"""What really happened in a harness: its events, calls and requests."""

from __future__ import annotations

import threading
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from ..._base.clock import monotonic
from ..._base.event_log import EventLog
from ..._base.io import unboxed
from ..._base.json_values import JsonObject
from ..._base.jsonable import error_text
from ..._wire.dialects import dialect_of
from ..._wire.meaning import ModelReply, ToolRequest
from ..._wire.request import Request
from ...errors import AbortError, InvariantError
from .calls import Call, Run, ToolCall
from .failures import Failures, Runaway, observer
from .jobs import Job
from .known_tools import KnownTools
from .lanes import Lanes
from .policy import Policy
from .records import SentRequest, Source, Status
from .steps import ServerToolCall, StepAttempt, StepCall
from .tally import Tally
from .writes import Writes

_LISTED_CALLS = 8


class Journal:
    def __init__(self, lock: threading.RLock, policy: Policy, failures: Failures) -> None:
        self._lock, self.failures = lock, failures
        self.lanes = Lanes()
        self.log = EventLog(lock, policy.memory, failures.forgives)
        self.requests: deque[SentRequest] = deque(maxlen=policy.memory)
        self.calls: deque[Call] = deque(maxlen=policy.memory)
        # Told of each call as it starts, in its own thread and under the lock.
        self.on_start: list[Callable[[Call], None]] = []
        self.jobs: list[Job] = []
        self.writes = Writes()
        # Those whose results have not come, by id.
        self._server_tools: dict[str, ServerToolCall] = {}
        self.tools = KnownTools()
        # A Counter is slower to add to, and every call does.
        self.stats: dict[str, int] = defaultdict(int)
        self.tool_sources: dict[Source, int] = defaultdict(int)
        # How many gated calls each node and each kind of node has had.
        self.call_numbers: dict[str, int] = defaultdict(int)
        self.usage = Tally()
        # All calls that have tried to start. The limit ends an agent that never stops calling.
        self.call_count = 0
        self.call_limit: int | None = None
        self.offline = not policy.only_watches
        # Only a debugger has a use for the stack of an error.
        self.keeps_stacks = False

    @property
    def tool_names(self) -> set[str]:
        """The tools whose calls pass a gate. `checks.unseen_tools` tells which others the agent has run."""
        return self.tools.gated

    @property
    def steps(self) -> list[StepCall]:
        return [call for call in list(self.calls) if isinstance(call, StepCall)]

    # Any call

    @property
    def ran_away(self) -> bool:
        return self.call_limit is not None and self.call_count > self.call_limit

    def runaway(self) -> Runaway:
        return Runaway(f"the agent made more than {self.call_limit} calls without stopping")

    def start(self, call: Call) -> None:
        __tracebackhide__ = True
        with self._lock:
            self.call_count = call.id = self.call_count + 1
            self.failures.check_alive(call.run)
            if self.call_limit is not None and call.id > self.call_limit:
                raise self.runaway()
            if call.gated:
                numbers = self.call_numbers
                call.number = numbers[call.node] = numbers[call.node] + 1
                call.number_of_kind = numbers[call.kind] = numbers[call.kind] + 1
            call.began = monotonic()
            self.calls.append(call)
            self.log.emit(call.run.id, "node.started", Call.started, call, self.lanes.enter(call.id))
            for tell in self.on_start:
                tell(call)

    @observer
    def report_error(self, call: Call, error: BaseException, is_planted: bool = False) -> None:
        call.error = error
        payload = {**call.event(), "error": self.describe(error), **({"fault": True} if is_planted else {})}
        self.log.emit(call.run.id, "node.error", payload)

    def describe(self, error: BaseException) -> JsonObject:
        info: JsonObject = {"name": type(error).__name__, "message": error_text(error)}
        if self.keeps_stacks:
            info["stack"] = "".join(traceback.format_tb(error.__traceback__, limit=-20))
        return info

    @observer
    def finish(self, call: Call, status: Status) -> None:
        with self._lock:
            if call.status:
                return
            if isinstance(call, StepCall):
                self._end_step(call)
            call.status = status
            if has_recovered := status == "ok" and bool(call.error):
                call.error = None
            self.log.emit(call.run.id, "node.finished", Call.finished, call, monotonic(), has_recovered)

    def end_with(self, call: Call, error: BaseException, keep_output: bool = False) -> None:
        """Finishes a call that is raising."""
        if call.status:
            return
        error = unboxed(error)
        aborted = isinstance(error, AbortError) or not isinstance(error, Exception)
        if error is not call.error and not aborted:
            self.report_error(call, error)
        call.error, call.output = error, call.output if keep_output else None
        self.finish(call, "aborted" if aborted else "error")

    def note_request(self, request: Request, source: Source, call: StepCall | None = None) -> SentRequest:
        __tracebackhide__ = True
        with self._lock:
            self.failures.check_alive(call.run if call else None)
            self.stats["requests"] += 1
            self.stats[source] += 1
            self.requests.append(sent := SentRequest(self.stats["requests"], request, source))
            if call:
                call.sources += (source,)
                call.attempts.append(StepAttempt(self.log.seq, source))
        return sent

    def note_effect(self, call: ToolCall, source: Source) -> None:
        """The tool's body is about to run, or the cassette or a fault to stand in for it."""
        __tracebackhide__ = True
        with self._lock:
            self.failures.check_alive(call.run)
            call.sources += (source,)
            self.tool_sources[source] += 1

    # A model step

    def begin_reply(self, step: StepCall) -> None:
        """Whatever an earlier attempt announced no longer stands."""
        step.output, step.reply, step.complete, step.streaming = None, None, False, False
        if step.announced:
            with self._lock:
                step.announced.clear()
                step.run.awaited = [use for use in step.run.awaited if use.step_id != step.id]

    @observer
    def flush_tokens(self, step: StepCall) -> None:
        with self._lock:
            batch, step.tokens = step.tokens, []
            joined = [(channel, "".join(map(itemgetter(1), run))) for channel, run in groupby(batch, itemgetter(0))]
            deltas = [{"t": channel, "v": text} for channel, text in joined if text]
            if deltas and not step.status:
                self.log.emit(step.run.id, "node.token", {**step.event(), "deltas": deltas})

    @observer
    def announce(self, step: StepCall, request: ToolRequest, reply_id: str) -> None:
        """For a call that is whole before its stream ends."""
        with self._lock:
            step.announce(request, reply_id)

    @observer
    def take_reply(self, step: StepCall, body: JsonObject, complete: bool, reply: ModelReply | None) -> None:
        """`reply` is what the body says, if that is known."""
        with self._lock:
            if step.tokens:
                self.flush_tokens(step)
            step.output, step.complete = body, complete
            step.reply = reply = reply or dialect_of(step.request).reply(body)
            for attempt in step.attempts[-1:]:
                attempt.reply, attempt.complete = reply, complete
                attempt.after = self.log.seq if complete else attempt.after
            step.run.conversations.note_reply(reply.id, step.invocation)
            step.run.usage.add(reply)
            for request in reply.requests if complete else ():
                step.announce(request, reply.id)

    @observer
    def _end_step(self, step: StepCall) -> None:
        if step.tokens:
            self.flush_tokens(step)
        if step.reply and step.output is not None and not step.run.aborted.is_set():
            for request in step.reply.server_requests:
                self._start_server_tool(step, request)
            for result in step.reply.server_results:
                if call := self._server_tools.get(result.id):
                    # The run that began it may be over.
                    call = self._start_server_tool(step, call.request) if call.status else call
                    del self._server_tools[result.id]
                    call.output = result.output
                    self.finish(call, "error" if result.failed else "ok")

    def _start_server_tool(self, step: StepCall, request: ToolRequest) -> ServerToolCall:
        if earlier := self._server_tools.get(request.id):
            self.finish(earlier, "aborted")
        self.start(call := ServerToolCall(step, request))
        self._server_tools[request.id] = call
        return call

    def end_server_tools(self, run: Run) -> None:
        """The run is over, and has not heard how these ended."""
        for call in self._server_tools.values():
            if call.run is run:
                self.finish(call, "aborted")

    # Telling

    def history(self) -> Iterator[str]:
        """What the run did, one line for each of the latest calls."""
        calls = [call for call in list(self.calls) if call.kind != "agent"]
        if len(calls) > _LISTED_CALLS:
            yield f"({len(calls) - _LISTED_CALLS} earlier calls)"
        for call in calls[-_LISTED_CALLS:]:
            yield f"{call}: {f'held at {call.held_at}' if call.held_at else call.status or 'running'}"
        if not calls:
            yield "no model or tool call was made; are the client and the tools wrapped?"

    def explain(self, problem: str) -> InvariantError:
        """An error that also says what did happen."""
        lines = [problem, "What did happen:", *(f"  {line}" for line in self.history())]
        lines += [f"  the job {job.name} raised {self.failures.one_line(job.error)}" for job in self.jobs if job.error]
        return InvariantError("\n".join(lines))
