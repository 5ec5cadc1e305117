"""What model calls cost, by the list prices that come with genai-prices. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._base.diff import count, printable
from .dialects import dialect_of, reply_in
from .meaning import Usage
from .request import Request
from .response import Response

_NAMED = 3


def price(model: str | None, usage: Usage, host: str = "") -> float | None:
    """In dollars. None is not free: the model has no known price, or the reply did not count its tokens."""
    if not model or not usage.counts():
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=_tokens_in(usage),
        output_tokens=usage.output_tokens or 0,
        cache_read_tokens=usage.cache_read_input_tokens or 0,
        cache_write_tokens=usage.cache_creation_input_tokens or 0,
    )
    try:
        return float(genai_prices.calc_price(tokens, model, provider_api_url=f"https://{host}/").total_price)
    except LookupError:
        pass
    try:
        # Behind a gateway only the name is left to go by, which may be `vendor/model`.
        return float(genai_prices.calc_price(tokens, model, provider_id="litellm").total_price)
    except LookupError:
        return None


def has_price(model: str | None, host: str) -> bool:
    return price(model, Usage(1, 1), host) is not None


def _tokens_in(usage: Usage) -> int:
    return (usage.input_tokens or 0) + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)


class Bill(NamedTuple):
    """The sum of some model calls. `dollars` leaves out those of the `unpriced` models, so show it by `cost`."""

    calls: int = 0
    # With the cached ones.
    tokens_in: int = 0
    tokens_out: int = 0
    dollars: float = 0.0
    unpriced: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: str | None, usage: Usage, host: str = "") -> Bill:
        dollars = price(model, usage, host)
        name = (model or "an unnamed model") + ("" if usage.counts() else " without token counts")
        return cls(1, _tokens_in(usage), usage.output_tokens or 0, dollars or 0.0, (name,) if dollars is None else ())

    @classmethod
    def of_exchange(cls, request: Request, response: Response) -> Bill:
        """What was answered is charged for, if it is a step or counts its tokens as one does, like an embedding."""
        counts_tokens = request.model and isinstance(response.json, dict) and "usage" in response.json
        if request.is_plain or not (request.is_step or counts_tokens) or response.status >= 300:
            return cls(calls=1)
        reply = reply_in(response, dialect_of(request))
        bill = cls.of(request.model, reply.usage if reply else Usage(), request.host)
        # A deployment or an alias has a name of its own, and the reply says which model it stands for.
        if bill.unpriced and reply and isinstance(reply.model, str):
            other = cls.of(reply.model, reply.usage, request.host)
            return bill if other.unpriced else other
        return bill

    @classmethod
    def total(cls, bills: Iterable[Bill]) -> Bill:
        calls, tokens_in, tokens_out, dollars, unpriced = zip(cls(), *bills, strict=True)
        names = tuple(sorted({name for each in unpriced for name in each}))
        return cls(sum(calls), sum(tokens_in), sum(tokens_out), sum(dollars), names)

    @property
    def tokens(self) -> str:
        return f"{_rounded(self.tokens_in)} tokens in, {_rounded(self.tokens_out)} out"

    @property
    def cost(self) -> str:
        """Such as `about $0.27`, or `no known price for my-model`."""
        names = [printable(name) for name in self.unpriced[:_NAMED]]
        names += [count(len(self.unpriced) - _NAMED, "other")] * (len(self.unpriced) > _NAMED)
        unknown = f"no known price for {', '.join(names)}"
        if not self.unpriced:
            return f"about {money(self.dollars)}"
        return f"over {money(self.dollars)}: {unknown}" if self.dollars else unknown

    def __str__(self) -> str:
        return f"{count(self.calls, 'call')} ({self.tokens}, {self.cost})"


def money(dollars: float) -> str:
    """A sum below a cent does not look like none."""
    return f"${dollars:,.2f}" if dollars >= 0.01 or not dollars else f"${max(dollars, 0.0001):.4f}"


def _rounded(tokens: int) -> str:
    if tokens < 1000:
        return str(tokens)
    return f"{round(tokens / 1000)}k" if tokens < 999_500 else f"{tokens / 1e6:.1f}M"
