"""The tools that a harness has heard of, and how."""

from __future__ import annotations


class KnownTools:
    def __init__(self) -> None:
        # Those whose calls pass a gate, because they were wrapped or because an adapter has seen them listed.
        self.gated: set[str] = set()
        # What the test has wrapped, under each name.
        self.wrapped: dict[str, list[object]] = {}
        # Those of `gated` that a framework has only offered to the model, and that something else may run.
        self.presumed: set[str] = set()
        # Those that an adapter let pass, because a wrapper has their name. It may never have been reached.
        self.left_to_wrappers: set[str] = set()
        # The wrapper's name, for those that the model knows by another.
        self.renamed: dict[str, str] = {}
        # The tools of each toolset, by the name that a request has for it.
        self.members: dict[str, list[str]] = {}
        # A framework's own ways to steer its run, such as a handoff or the final answer. They have no gates.
        self.steering: set[str] = set()

    def note(self, name: str, presumed: bool = False) -> None:
        if not presumed:
            self.presumed.discard(name)
        elif name not in self.gated:
            self.presumed.add(name)
        self.gated.add(name)
