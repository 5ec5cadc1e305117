"""Waits and cooldowns take real time under freezegun. Each case has its own process, so that a hang is a failure."""

import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("freezegun")


def run(code):
    head = "import anyio, time\nfrom freezegun import freeze_time\n"
    done = subprocess.run([sys.executable, "-c", head + textwrap.dedent(code)], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()


def test_retries_and_slow_streams_end():
    run("""
        from pytest_graphmind import GraphMind
        from pytest_graphmind.providers import Agent, ProviderError, mock, with_retry

        def agent():
            return Agent(with_retry(mock(replies=[ProviderError("down"), "Up"], chunk_delay=0.01), initial_delay=0.06))

        async def answer():
            return await agent().arun("Go", on_text=print)

        def answers():
            return [agent().run("Go", on_text=print), *(anyio.run(answer, backend=b) for b in ("asyncio", "trio"))]

        with freeze_time("2024-01-01"):
            assert answers() == ["Up"] * 3
            with GraphMind(mode="live"):
                assert answers() == ["Up"] * 3
    """)


def test_a_cooldown_ends_even_if_the_providers_were_imported_under_a_freeze():
    run("""
        def recovers():
            breaker = with_circuit_breaker(mock(ProviderError("down")), 1, cooldown=0.05)
            try:
                Agent(breaker).run("Go")
            except ProviderError:
                time.sleep(0.1)
            return breaker.state == "half-open"

        import pytest_graphmind
        with freeze_time("2024-01-01"):
            from pytest_graphmind.providers import Agent, ProviderError, mock, with_circuit_breaker
            assert recovers()
        assert recovers()
    """)
