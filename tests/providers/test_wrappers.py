import asyncio

import pytest
from anthropic import APIStatusError, BadRequestError, InternalServerError

from pytest_graphmind import (
    AbortError,
    CassetteError,
    ReplayError,
    RequestRefused,
    UnsupportedThinkingError,
    UnsupportedToolChoiceError,
    UsageError,
)
from pytest_graphmind.providers import (
    Agent,
    CircuitOpenError,
    Provider,
    ProviderError,
    Response,
    anthropic,
    forced_tool_choice_for,
    mock,
    with_circuit_breaker,
    with_fallback,
    with_retry,
)

from .samples import ADAPTIVE, BOUND, BUDGET, NO_THINKING, OVERLOADED, events, hi

DOWN = ProviderError("down")


class OtherVendor(Provider):
    def complete(self, request):
        return Response(content=[{"type": "text", "text": "from elsewhere"}])


def test_retry_is_not_multiplied_by_the_sdk(api, client, ask):
    api.answers, waits = [500] * 9, []
    with pytest.raises(InternalServerError):
        ask(with_retry(anthropic(client), sleep=waits.append), hi())
    assert (len(api.bodies), waits, client.max_retries) == (3, [0.2, 0.4], 2)


def test_retry_waits_the_longer_of_schedule_and_retry_after_up_to_the_cap(api):
    stated = [{"retry-after": "3"}, {"retry-after-ms": "1"}, {"retry-after": "120"}, {"retry-after": "soon"}]
    api.answers, waits, heard = [(429, headers) for headers in stated], [], []
    hooks = {"on_retry": lambda error, *rest: heard.append((error.status_code, *rest)), "on_recovered": heard.append}
    assert with_retry(api.provider(), 5, sleep=waits.append, **hooks).complete(hi()).text == "ok"
    assert waits == [3, 0.4, 10, 1.6]
    assert heard == [(429, 1, 3), (429, 2, 0.4), (429, 3, 10), (429, 4, 1.6), 5]


def test_an_async_sleep_is_awaited():
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    asyncio.run(with_retry(mock(replies=[DOWN, "ok"]), sleep=sleep).acomplete(hi()))
    assert waits == [0.2]


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_client_error_is_not_retried_but_falls_back(api, status):
    api.answers = [status] * 3
    with pytest.raises(APIStatusError):
        with_retry(api.provider()).complete(hi())
    assert with_fallback(api.provider(), mock("second")).complete(hi()).text == "second"
    assert len(api.bodies) == 2


def test_an_error_that_says_so_is_not_retried():
    with pytest.raises(ProviderError):
        with_retry(mock(replies=[ProviderError("final", retryable=False), "ok"])).complete(hi())


def test_custom_policies(api):
    api.answers = [400, "ok", 400, 400]
    assert with_retry(api.provider(), should_retry=lambda error: True, initial_delay=0.001).complete(hi()).text == "ok"
    breaker = with_circuit_breaker(api.provider(), 1, should_count=lambda error: False)
    for _ in range(2):
        with pytest.raises(BadRequestError):
            with_fallback(breaker, mock(), should_fallback=lambda error: False).complete(hi())


@pytest.mark.parametrize(
    "ours",
    [
        AbortError("stop"),
        RequestRefused("no"),
        UnsupportedThinkingError("no", reason="budget"),
        UnsupportedToolChoiceError("no"),
        ReplayError("miss", reason="changed"),
        CassetteError("broken"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_our_own_errors_pass_through_untouched(ask, ours):
    primary, second = mock(ours), mock()
    breaker = with_circuit_breaker(primary, 1)
    with pytest.raises(type(ours)) as caught:
        ask(with_retry(with_fallback(breaker, second), should_retry=lambda error: True), hi())
    assert caught.value is ours
    assert (len(primary.requests), second.requests, breaker.state) == (1, [], "closed")


def test_each_side_of_a_fallback_gets_its_own_shape(api, ask):
    api.answers, heard = [400], []
    ask(with_fallback(api.provider(BOUND), api.provider(BUDGET), on_fallback=heard.append), hi(thinking_budget=2000))
    assert [(body["model"], body["thinking"]["type"]) for body in api.bodies] == [
        (BOUND, "adaptive"),
        (BUDGET, "enabled"),
    ]
    assert [type(error) for error in heard] == [BadRequestError]


def test_retry_around_a_fallback_to_another_vendor(api, ask):
    api.answers = [529]
    provider = with_retry(with_fallback(api.provider(), with_fallback(mock(DOWN), OtherVendor())), max_attempts=5)
    assert (ask(provider, hi()).text, len(api.bodies)) == ("from elsewhere", 1)


def test_when_both_sides_fail_both_errors_show():
    with pytest.raises(ProviderError, match="second") as caught:
        with_fallback(mock(DOWN), mock(ProviderError("second"))).complete(hi())
    assert caught.value.__context__ is DOWN


def test_a_stream_is_retried_only_before_its_first_chunk(api):
    api.answers = [[*events("One")[:2], OVERLOADED], [*events("One two")[:3], OVERLOADED]]
    breaker = with_circuit_breaker(api.provider(), 2)
    chunks = with_fallback(with_retry(breaker, initial_delay=0), mock("never")).stream(hi())
    assert next(chunks).text == "One"
    with pytest.raises(APIStatusError, match="Overloaded"):
        next(chunks)
    assert (len(api.bodies), breaker.state) == (2, "closed")


def test_closing_a_stream_early_closes_the_one_inside():
    closed = []

    class Endless(OtherVendor):
        def stream(self, request):
            try:
                yield from mock("a b c").stream(request)
            finally:
                closed.append(True)

    chunks = with_retry(with_fallback(with_circuit_breaker(Endless()), mock())).stream(hi())
    next(chunks)
    chunks.close()
    assert closed == [True]


def test_the_breaker_opens_probes_and_closes(ask):
    now = [0]
    inner = mock(replies=[*[DOWN] * 4, "ok", *[DOWN] * 5, "ok", DOWN, "ok", "ok", DOWN])
    breaker = with_circuit_breaker(inner, clock=lambda: now[0])

    def states_after(calls):
        for _ in range(calls):
            ask(with_fallback(breaker, mock()), hi())
            yield breaker.state

    assert list(states_after(10)) == ["closed"] * 9 + ["open"]
    now[0] = 29
    with pytest.raises(CircuitOpenError, match=r"1.0 s more.*down") as caught:
        ask(breaker, hi())
    assert (caught.value.retry_at, caught.value.__cause__, len(inner.requests)) == (30, DOWN, 10)
    now[0] = 30
    assert list(states_after(3)) == ["half-open", "open", "open"]
    now[0] = 60
    assert list(states_after(3)) == ["half-open", "closed", "closed"]


def test_a_retry_outlasts_an_open_breaker():
    now = [0]
    breaker = with_circuit_breaker(mock(replies=[DOWN, "ok"]), 1, cooldown=0.5, clock=lambda: now[0])
    provider = with_retry(breaker, sleep=lambda seconds: now.insert(0, now[0] + seconds))
    assert (provider.complete(hi()).text, len(now)) == ("ok", 3)


@pytest.mark.parametrize("wrap", [with_retry, with_circuit_breaker, lambda inner: with_fallback(inner, anthropic())])
def test_capabilities_are_forwarded(wrap):
    provider = wrap(anthropic())
    assert [provider.thinking_mode(model) for model in (BOUND, BUDGET, NO_THINKING)] == ["adaptive", "budget", "none"]
    assert [forced_tool_choice_for(provider, model) for model in (BOUND, "claude-haiku-5-5")] == [False, True]
    assert not forced_tool_choice_for(wrap(OtherVendor()), BUDGET)


def test_a_pair_declares_the_lesser_of_its_sides():
    def pair(*models):
        return with_fallback(*(anthropic(default_model=model) for model in models))

    assert pair(BUDGET, ADAPTIVE).thinking_mode() == pair(ADAPTIVE, BUDGET).thinking_mode() == "adaptive"
    assert [forced_tool_choice_for(pair(BUDGET, second)) for second in (ADAPTIVE, BOUND)] == [True, False]
    assert not forced_tool_choice_for(with_fallback(anthropic(), OtherVendor()))
    with pytest.raises(UnsupportedThinkingError, match="cannot think"):
        Agent(pair(BUDGET, NO_THINKING), thinking_budget=2000)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: with_retry(mock(), 0), "max_attempts"),
        (lambda: with_retry(mock(), max_delay=float("nan")), "max_delay"),
        (lambda: with_circuit_breaker(mock(), cooldown="30"), "cooldown"),
        (lambda: with_fallback(mock(), mock), "expected a provider"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
