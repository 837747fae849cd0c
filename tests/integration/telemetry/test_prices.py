"""Built-in prices, and a project's own."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from skillops.core.errors import InvalidRequest, NotFound
from skillops.core.times import to_us
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.spans import Span
from tests.support.members import event

MILLION = 1_000_000  # prices are per million tokens: gpt-4o-mini's input is $0.15, or $0.075 if cached


def call_cost(admin, model, trace_id="t1", **tokens):
    """Send a call of the skill "weather", by default with a million input tokens, and return its cost."""
    admin.send(event(trace_id=trace_id, usage={"model": model, **(tokens or {"input_tokens": MILLION})}))
    return admin.trace(trace_id)["usage"]["cost_usd"]


def built_in_cost(model, at=datetime(2026, 6, 1, tzinfo=UTC), **tokens):
    return PriceBook().cost(Span("t", "s", to_us(at), **tokens), model)[0]


@pytest.mark.parametrize(
    "model",
    ["gpt-4o-mini", "gpt-4o-2024-08-06", "o3", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"],
)
def test_the_built_in_table_agrees_with_its_library(model):
    # Prices differ by date, by time of day, and on either side of 200,000 input tokens.
    for at in (datetime(2025, 5, 1, 12, tzinfo=UTC), datetime(2025, 7, 1, 16, 45, tzinfo=UTC)):
        for tokens in (100, 200_000, 200_001):
            usage = Usage(input_tokens=tokens, output_tokens=70, cache_read_tokens=40)
            expected = float(calc_price(usage, model, genai_request_timestamp=at).total_price)
            actual = built_in_cost(model, at, input_tokens=tokens, output_tokens=70, cached_input_tokens=40)
            assert actual == pytest.approx(expected)


def test_a_model_is_found_despite_a_gateway_prefix_or_capitals():
    for model in ("openai/gpt-4o-mini", "my-proxy/openai/gpt-4o-mini", "GPT-4o-mini"):
        assert built_in_cost(model, input_tokens=MILLION) == pytest.approx(0.15)


def test_what_cannot_be_priced_is_none():
    for model in ("", "home-made", "ollama/deepseek-chat", "/"):
        assert built_in_cost(model, input_tokens=10) is None
    assert built_in_cost("gpt-4o-mini") is None


def test_more_cached_tokens_than_input_tokens_never_give_a_negative_cost():
    assert built_in_cost(
        "gpt-4o-mini", input_tokens=MILLION, cached_input_tokens=2 * MILLION
    ) == pytest.approx(0.075)


def test_a_price_overrides_one_model_in_one_project_until_it_is_removed(admin, member, make_project):
    outsider = member("admin", "outsider", make_project())
    assert admin.post("prices", {"model": " GPT-4o-mini", "input": 2, "output": 3}).status_code == 200

    assert call_cost(admin, "openai/gpt-4o-mini", input_tokens=MILLION, output_tokens=MILLION) == 5
    assert call_cost(admin, "gpt-4o", trace_id="other model") == 2.5
    assert call_cost(outsider, "gpt-4o-mini") == pytest.approx(0.15)

    assert admin.api.delete("/api/v1/prices/gpt-4o-mini").status_code == 204
    assert call_cost(admin, "gpt-4o-mini", trace_id="later") == pytest.approx(0.15)
    assert admin.trace("t1")["usage"]["cost_usd"] == 5  # the first trace keeps the cost that it was given
    assert admin.api.delete("/api/v1/prices/gpt-4o-mini").status_code == 404


def test_a_price_in_yuan_keeps_the_rate_at_which_it_was_set(admin, settings):
    settings.YUAN_PER_DOLLAR = 8
    yuan = {"input": 4, "output": 16, "currency": "CNY"}
    admin.post("prices", {"model": "通义/qwen-plus", **yuan})
    admin.post("prices", {"model": "glm", "yuan_per_dollar": 4, **yuan})
    settings.YUAN_PER_DOLLAR = 5

    assert call_cost(admin, "通义/qwen-plus") == 0.5
    # With no price of their own, cached tokens cost what other input does.
    assert (
        call_cost(admin, "glm", "t2", input_tokens=MILLION, cached_input_tokens=10, output_tokens=MILLION)
        == 5
    )
    assert [price["yuan_per_dollar"] for price in admin.get("prices")["results"]] == [4, 8]
    assert admin.api.delete("/api/v1/prices/通义/qwen-plus").status_code == 204


def test_a_trace_that_is_sent_again_takes_the_new_price(admin):
    assert call_cost(admin, "home-made") is None
    admin.post("prices", {"model": "home-made", "input": 3, "output": 0})

    assert call_cost(admin, "home-made") == 3
    assert (admin.skills()["weather"]["calls"], admin.skills()["weather"]["cost_usd"]) == (1, 3)


def test_a_price_of_zero_is_free_and_not_unpriced(admin):
    admin.post("prices", {"model": "local", "input": 0, "output": 0})

    assert call_cost(admin, "local") == 0


def test_setting_a_price_again_replaces_all_of_it(admin):
    admin.post("prices", {"model": "m", "input": 1, "output": 2, "cached_input": 0.5, "currency": "CNY"})
    # As a page's form sends it.
    admin.api.post("/api/v1/prices", {"model": "M", "input": "3", "output": "4", "cached_input": ""})

    [price] = admin.get("prices")["results"]
    expected = {"model": "m", "input": 3, "output": 4, "cached_input": None, "currency": "USD"}
    assert {name: price[name] for name in expected} == expected
    assert admin.post("prices", price).status_code == 200


def test_a_bad_price_names_its_field(admin):
    for field, value in [
        ("model", " "),
        ("model", "m" * 257),
        ("input", -1),
        ("input", "NaN"),
        ("output", "1,5"),
        ("output", None),
        ("cached_input", 1e7),
        ("currency", "EUR"),
        ("yuan_per_dollar", 7),  # beside a price in dollars
    ]:
        answer = admin.post("prices", {"model": "m", "input": 1, "output": 1, field: value})
        assert answer.status_code == 400
        assert field == answer.json().get("field") or field in answer.json()["errors"]
    for body in ("[]", "{", "[" * 10_000, {"currency": "\ud83d"}, '{"model": "通义"}'.encode("gbk")):
        assert admin.post("prices", body).status_code == 400
    assert admin.get("prices")["results"] == []


def test_the_price_command_sets_lists_and_removes_prices(admin, command):
    def price(*arguments):
        return command("price", *arguments, "--project", admin.project.name)

    price("set", "gpt-4o", "--input", "1", "--output", "2.5")
    yuan = ["--currency", "cny", "--yuan-per-dollar", "8"]
    price("set", "Qwen-Plus", "--input", "0.8", "--output", "2", "--cached-input", "0.16", *yuan)

    qwen = "qwen-plus: 0.8 in, 2 out, 0.16 cached (CNY at 8 to the dollar)"
    assert price("list").splitlines() == ["gpt-4o: 1 in, 2.5 out (USD)", qwen]
    assert call_cost(admin, "qwen-plus") == pytest.approx(0.1)
    assert price("remove", "GPT-4o") == qwen
    with pytest.raises(NotFound, match="no price of its own for gpt-4o"):
        price("remove", "gpt-4o")
    with pytest.raises(InvalidRequest, match="exchange rate"):
        price("set", "m", "--input", "1", "--output", "1", "--currency", "CNY", "--yuan-per-dollar", "0")
    with pytest.raises(NotFound, match=f"known: {admin.project.name}"):
        command("price", "list", "--project", "typo")
