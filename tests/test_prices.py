"""Prices, from the table that genai-prices ships."""

import pytest

from pytest_graphmind._wire.meaning import Usage
from pytest_graphmind._wire.prices import Bill, money, price

SONNET = "claude-sonnet-4-5"


def test_cached_tokens_have_prices_of_their_own():
    assert price(SONNET, Usage(1000, 100)) == pytest.approx(0.003 + 0.0015)
    assert price(SONNET, Usage(1000, 100, 10_000, 2000)) == pytest.approx(0.0045 + 0.003 + 0.0075)


@pytest.mark.parametrize(
    ("model", "host"),
    [
        ("gpt-4o", "api.openai.com"),
        ("gpt-4o", "127.0.0.1"),
        ("openai/gpt-4o", "gateway.test"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock-runtime.us-east-1.amazonaws.com"),
        ("claude-sonnet-4-5@20250929", "us-east5-aiplatform.googleapis.com"),
    ],
)
def test_a_model_is_found_at_its_vendor_a_cloud_or_a_gateway(model, host):
    assert 0.002 < price(model, Usage(1000, 0), host) < 0.004


def test_what_has_no_price_is_said_and_never_free():
    known, unknown = Bill.of(SONNET, Usage(60_000, 6000)), Bill.of("homemade", Usage(1000, 10))
    assert price("homemade", Usage(1, 1)) is price(None, Usage(1, 1)) is price(SONNET, Usage()) is None
    assert str(known) == "1 call (60k tokens in, 6k out, about $0.27)"
    assert str(unknown) == "1 call (1k tokens in, 10 out, no known price for homemade)"
    assert Bill.total([known, unknown, unknown]).cost == "over $0.27: no known price for homemade"
    assert Bill.of(SONNET, Usage()).cost == f"no known price for {SONNET} without token counts"
    assert Bill.total([]) == Bill()


def test_a_small_sum_does_not_look_like_none():
    assert [money(sum) for sum in (0, 1e-9, 0.0042, 1234.5)] == ["$0.00", "$0.0001", "$0.0042", "$1,234.50"]
