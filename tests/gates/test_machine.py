"""Drives the gate machine at random, against a model of what each pause must end with."""

import threading
from collections import Counter
from types import SimpleNamespace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from pytest_graphmind._engine.gates.machine import ABORT, CANCELLED, PROCEED, RETRY, Decision, GateMachine, GateVisit


class Gates(RuleBasedStateMachine):
    stops = Bundle("stops")

    def __init__(self):
        super().__init__()
        self.runs = [SimpleNamespace(aborted=threading.Event()) for _ in range(3)]
        self.machine = GateMachine(threading.RLock(), self.on_pause, self.on_resume)
        self.log = []
        self.waiters, self.wakeups = Counter(), Counter()
        # The model: each pause, with the action that must have ended it, or None while it lasts.
        self.expected = {}
        self.final = None

    def on_pause(self, stop):
        self.log.append((stop, "paused"))

    def on_resume(self, stop):
        self.log.append((stop, "resumed"))
        if stop.decision == ABORT:  # As the session does, which enters the machine again.
            stop.call.run.aborted.set()
            self.machine.release_aborted()

    def expect(self, action, which):
        self.expected |= {stop: action for stop, ended in self.expected.items() if not ended and which(stop)}

    @rule(target=stops, run=st.integers(0, 2), point=st.sampled_from(["before", "after", "error"]))
    def call(self, run, point):
        stop = GateVisit(SimpleNamespace(run=self.runs[run]), point)
        self.expected[stop] = "abort" if self.runs[run].aborted.is_set() else self.final
        self.machine.pause(stop, "test")
        return stop

    @rule(stop=stops)
    def wait(self, stop):
        """A waiter may turn up before or after the decision, and must find it written when it wakes."""
        self.waiters[stop] += 1
        stop.released.subscribe(lambda: self.wakeups.update([stop] if stop.decision else []))

    @rule(stop=stops, decision=st.sampled_from([PROCEED, RETRY, ABORT, CANCELLED, Decision("inject", 1)]))
    def decide_or_cancel(self, stop, decision):
        was_paused = self.expected[stop] is None
        assert self.machine.resume(stop, decision) == was_paused
        self.expect(decision.action, lambda other: other is stop)
        if was_paused and decision == ABORT:
            self.expect("abort", lambda other: other.call.run is stop.call.run)

    @rule(action=st.sampled_from(["continue", "abort"]))
    def dispose(self, action):
        self.machine.dispose(action)
        self.final = self.final or action
        self.expect(self.final, lambda stop: True)

    @invariant()
    def each_pause_ends_once_and_wakes_its_waiters(self):
        assert set(self.machine.paused.values()) == {stop for stop, action in self.expected.items() if not action}
        for stop, action in self.expected.items():
            assert (stop.decision and stop.decision.action) == action
            assert [entry for other, entry in self.log if other is stop] == ["paused", "resumed"][: 2 if action else 1]
            assert self.wakeups[stop] == (self.waiters[stop] if action else 0)

    def teardown(self):
        self.machine.dispose("abort")
        assert all(stop.released.is_set for stop in self.expected)


TestGates = Gates.TestCase
TestGates.settings = settings(derandomize=True, database=None, deadline=None, max_examples=80, stateful_step_count=25)
