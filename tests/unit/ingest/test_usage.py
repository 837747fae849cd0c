"""Usage and its price. List prices are those of the pinned genai-prices, in dollars per million tokens."""

import json
from datetime import UTC

import pytest
from genai_prices.data_snapshot import get_snapshot

from ingest.receive import events
from ingest.receive.otlp import conversion
from ingest.receive.otlp import json as otlp_json
from skillops.telemetry.models import Price
from skillops.telemetry.pricing.price_book import PriceBook
from tests.support.assembly import START_US, rows
from tests.support.members import T0
from tests.support.otel import JSON, chat, encode, request, span


def from_event(**usage):
    event = {"trace_id": "t", "span_id": "1", "start_time": T0.isoformat(), "kind": "llm", "usage": usage}
    (stored,), _ = events.read(json.dumps(event).encode(), UTC)
    return stored


def from_otlp(otel):
    return conversion.convert(otlp_json.groups(encode(request(otel), JSON)), UTC).spans[0]


def priced(stored):
    (row,) = rows([stored]).model_calls
    return None if row.cost_usd is None else round(row.cost_usd * 1e6, 6), row.uncertain


# Each has 1,000 input tokens, of which 300 were read from the cache, and 100 output tokens.
PROVIDER_OBJECTS = {
    "openai": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    | {
        "prompt_tokens_details": {"cached_tokens": 300},
        "completion_tokens_details": {"reasoning_tokens": 60},
    },
    "responses": {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 300}},
    "anthropic": {"input_tokens": 700, "output_tokens": 100, "cache_read_input_tokens": 300},
    "litellm": {"prompt_tokens": 1000, "completion_tokens": 100, "cache_read_input_tokens": 300},
    "bedrock": {"inputTokens": 700, "outputTokens": 100, "cacheReadInputTokens": 300, "totalTokens": 1100},
    "strands": {"inputTokens": 1000, "outputTokens": 100, "cacheReadInputTokens": 300, "totalTokens": 1100},
    "deepseek": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 300}
    | {"prompt_cache_miss_tokens": 700},
    "gemini": {"promptTokenCount": 1000, "candidatesTokenCount": 40, "thoughtsTokenCount": 60}
    | {"cachedContentTokenCount": 300, "totalTokenCount": 1100},
    "gemini, no total": {"prompt_token_count": 1000, "candidates_token_count": 70, "thoughts_token_count": 30}
    | {"cached_content_token_count": 300},
    "xai": {"prompt_tokens": 1000, "completion_tokens": 70, "total_tokens": 1100}
    | {
        "prompt_tokens_details": {"cached_tokens": 300},
        "completion_tokens_details": {"reasoning_tokens": 30},
    },
    "langchain": {"input_tokens": 1000, "output_tokens": 100, "input_token_details": {"cache_read": 300}},
    "ollama": {"prompt_eval_count": 1000, "eval_count": 100, "cached_input_tokens": 300},
    "langfuse": {"input": 700, "input_cache_read": 300, "output": 40, "output_reasoning": 60, "total": 1100},
}


@pytest.mark.parametrize("usage", PROVIDER_OBJECTS.values(), ids=PROVIDER_OBJECTS)
def test_a_providers_own_usage_object(usage):
    response = {"output.value": json.dumps({"role": "assistant", "content": "hi", "usage": usage})}
    for stored in (from_event(**usage), from_otlp(span({"openinference.span.kind": "LLM"} | response))):
        assert (stored.input_tokens, stored.cached_input_tokens, stored.output_tokens) == (1000, 300, 100)
        assert stored.usage_details == ""


def test_a_total_shows_that_the_cache_is_beside_the_input():
    extra = {"gen_ai.usage.cache_read.input_tokens": 300, "gen_ai.usage.total_tokens": 1100}
    assert from_otlp(chat(700, 100, extra)).input_tokens == 1000


def test_cache_writes_cost_by_their_lifetime():
    writes = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    stored = from_event(
        model="claude-sonnet-4-5", input_tokens=10, cache_creation_input_tokens=300, cache_creation=writes
    )
    assert priced(stored) == (10 * 3 + 100 * 3.75 + 200 * 6, "")


@pytest.mark.parametrize(
    "stated",
    [
        {"gen_ai.usage.cost": 0.5},
        {"llm.cost.total": "0.5", "llm.cost.prompt": 0.1},
        {"cost_usd": 0.5},
        {"llm.cost.prompt": 0.25, "llm.cost.completion": 0.25},
    ],
)
def test_a_stated_cost_wins(stated):
    assert priced(from_otlp(chat(1000, 0, stated))) == (500_000, "")


def test_a_zero_that_stands_for_no_price_is_not_a_cost():
    assert priced(from_otlp(chat(1000, 0, {"gen_ai.usage.cost": 0.0}))) == (150, "")
    own_key = {"cost": 0, "cost_details": {"upstream_inference_cost": 0.5}}
    assert priced(from_event(model="m", prompt_tokens=1, **own_key)) == (500_000, "")
    assert priced(from_event(model="gpt-4o", input_tokens=1000, cost_usd=0, total_tokens=1000)) == (0, "")


def test_a_providers_web_searches_cost_a_cent_each():
    stored = from_event(
        model="claude-sonnet-4-5", input_tokens=10, server_tool_use={"web_search_requests": 5}
    )
    assert priced(stored) == (30 + 50_000, "")


def test_ai_sdk_5_counts_anthropics_cache_beside_the_input_and_the_total():
    counts = {"inputTokens": 5000, "outputTokens": 10, "totalTokens": 5010, "cachedInputTokens": 2000}
    attributes = {"ai.operationId": "ai.streamText.doStream", "ai.model.provider": "anthropic.messages"}
    assert (
        from_otlp(span(attributes | {f"ai.usage.{key}": n for key, n in counts.items()})).input_tokens == 7000
    )


def test_a_frameworks_estimate_gives_way_to_the_projects_own_price():
    stored = from_otlp(chat(1_000_000, 0, {"operation.cost": 0.5}))
    own_price = Price(model="gpt-4o-mini", input=2, output=2, units_per_dollar=1)
    assert [PriceBook(prices).cost(stored, stored.model)[0] for prices in ([], [own_price])] == [0.5, 2]


@pytest.mark.parametrize(
    ("attributes", "cost", "uncertain"),
    [
        ({}, 1250, ""),
        ({"openai.response.service_tier": "default"}, 1250, ""),
        ({"openai.response.service_tier": "flex"}, 625, ""),
        ({"openai.response.service_tier": "scale"}, 1250, "tier"),
        ({"gen_ai.usage.total_tokens": 1900}, 1250, "tokens"),
        ({"gen_ai.provider.name": "groq"}, 1250, "provider"),
        ({"gen_ai.provider.name": "azure.ai.openai"}, 1250, ""),
    ],
)
def test_tiers_and_doubts(attributes, cost, uncertain):
    assert priced(from_otlp(chat(1000, 0, {"gen_ai.request.model": "gpt-5"} | attributes))) == (
        cost,
        uncertain,
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.system": "ollama"},
        {"metadata": '{"ls_provider": "ollama"}'},
        {"gen_ai.system": "openai", "server.address": "localhost", "server.port": 11434},
        {"llm.invocation_parameters": '{"base_url": "http://gpu-box:11434/v1"}'},
        {"gen_ai.request.model": "ollama_chat/deepseek-r1"},
        {"gen_ai.request.model": "deepseek-r1:8b"},
    ],
)
def test_a_local_model_does_not_cost_what_the_api_does(attributes):
    model = {"gen_ai.request.model": "deepseek-r1"}
    assert priced(from_otlp(chat(1000, 0, model)))[0] > 0
    assert priced(from_otlp(chat(1000, 0, model | attributes))) == (None, "")


def test_the_endpoint_says_whose_price_applies():
    attributes = {"gen_ai.request.model": "llama-3.3-70b-versatile", "gen_ai.system": "openai"}
    assert priced(from_otlp(chat(1000, 0, attributes | {"server.address": "api.groq.com"}))) == (590, "")


@pytest.mark.parametrize(
    ("model", "provider", "name"),
    [
        ("gpt-4o", "azure", "gpt-4o"),
        ("deepseek-r1", "ollama", "self-hosted/deepseek-r1"),
        ("openai/gpt-oss-120b", "groq", "groq/openai/gpt-oss-120b"),
    ],
)
def test_a_models_name_has_its_provider_if_that_changes_the_price(model, provider, name):
    (row,) = rows([from_event(model=model, provider=provider, input_tokens=1000)]).model_calls
    rates = PriceBook().rates(row.model, row.start_us)
    assert (row.model, row.uncertain) == (name, "")
    assert row.cost_usd == (rates and pytest.approx(rates.input / 1000))


def test_every_bedrock_model_with_token_prices_is_priced():
    (aws,) = [provider for provider in get_snapshot().providers if provider.id == "aws"]
    ids = [model.id.replace("regional.", "us.") for model in aws.models]
    assert [model for model in ids if not PriceBook().rates(model, START_US)] == []
