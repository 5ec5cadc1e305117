"""What a test can look at: requests, calls and counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ..._base.diff import printable
from ..._base.json_values import as_object, private_copy
from ..._wire.request import Request

Source = Literal["live", "recorded", "scripted", "fault"]
Status = Literal["ok", "error", "aborted"]


class SentRequest:
    """One HTTP attempt. `source` says what answered it."""

    def __init__(self, number: int, request: Request, source: Source) -> None:
        self.number = number
        self.source = source
        self.method = request.method
        self.host = request.host
        self.endpoint = request.endpoint
        self._request = request

    @cached_property
    def body(self) -> dict[str, Any]:
        return as_object(private_copy(self._request.body))

    def __str__(self) -> str:
        return printable(f"request {self.number} ({self.method} {self.endpoint}, {self.source}) was sent")

    def __repr__(self) -> str:
        return printable(f"<request {self.number}: {self.method} {self.endpoint}, {self.source}>")


@dataclass(frozen=True)
class CallRecord:
    """One logical call. Its `status` is None while it is still under way."""

    node: str
    instance_id: str
    input: Any
    output: Any
    error: BaseException | None
    status: Status | None
    injected: bool
    executions: int


class Counts(Mapping[str, int]):
    """Numbers by name, as attributes or as items."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        vars(self).update(counts)

    def __getattr__(self, name: str) -> int:
        raise AttributeError(f"there is no count named {name!r}")

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))
