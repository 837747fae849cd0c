"""A small export cannot decode into a large amount of data, and a rejected span does not affect others."""

import tracemalloc
from datetime import UTC

import pytest

from ingest.common import json_text
from ingest.receive.otlp import conversion, json, protobuf
from skillops.core.errors import TooLarge
from tests.support import otel
from tests.support.otel import request, span, tool

pytestmark = pytest.mark.slow


@pytest.fixture(params=[protobuf, json], ids=["protobuf", "json"])
def convert(request):
    codec = request.param
    return lambda export: conversion.convert(codec.groups(otel.encode(export, codec.CONTENT_TYPE)), UTC)


def spans(count):
    return [span(id=number + 1) for number in range(count)]


def with_empty_scopes(export, count):
    export["resourceSpans"][0]["scopeSpans"] += [{}] * count
    return export


def test_spans_are_counted_whether_usable_or_not(convert, settings):
    settings.MAX_REQUEST_SPANS = 3
    assert len(convert(request(*spans(3))).spans) == 3
    for export in (request(*spans(4)), request({}, {}, {}, {}), with_empty_scopes(request(), 3)):
        with pytest.raises(TooLarge, match="more than 3 spans"):
            convert(export)


def test_a_resources_size_counts_once_for_each_span(convert, settings):
    settings.MAX_REQUEST_BYTES = 10_000
    assert len(convert(request(*spans(30), resource={"note": "x" * 1000})).spans) == 30
    with pytest.raises(TooLarge, match="resource is too large"):
        convert(request(*spans(50), resource={"note": "x" * 1000}))


def test_a_truncated_resource_counts_in_full_if_it_has_defaults(convert, settings):
    settings.MAX_REQUEST_BYTES, settings.MAX_FIELD_BYTES = 10_000, 100
    assert len(convert(request(*spans(50), resource={"note": "x" * 1000})).spans) == 50
    for export in (
        request(*spans(50), resource={"skillops.context": "x" * 1000}),
        with_empty_scopes(request(resource={"note": "x" * 1000}), 50),
    ):
        with pytest.raises(TooLarge, match="resource is too large"):
            convert(export)


def test_a_resources_attributes_are_counted_for_each_scope(convert, settings):
    settings.MAX_REQUEST_VALUES = 1000
    with pytest.raises(TooLarge, match="resource is too large"):
        convert(with_empty_scopes(request(resource={f"k{n}": n for n in range(50)}), 30))


def test_too_many_values_are_refused_before_parsing(convert, settings):
    settings.MAX_REQUEST_VALUES = 1000
    with pytest.raises(TooLarge, match="more than 1000 values"):
        convert(request(span({f"k{n}": n for n in range(3000)})))


def test_an_attribute_of_too_many_values_stays_text(convert, settings):
    settings.MAX_FIELD_BYTES = 1000
    # If this result were parsed, the call would count as failed.
    result = '{"result":"failed","rows":[' + "{}," * json_text.SAFE_LENGTH + "{}]}"
    (call,) = convert(request(tool(attributes={"gen_ai.tool.call.result": result}))).spans
    assert call.status == "success"
    assert call.result.endswith(f'[cut from {len(result)} bytes]"')


def test_only_one_parsed_result_is_held_at_a_time(convert):
    result = "[" + "{}," * 10_000 + "{}]"
    export = request(*[tool(attributes={"gen_ai.tool.call.result": result}, id=n + 1) for n in range(30)])
    tracemalloc.start()
    try:
        assert len(convert(export).spans) == 30
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A parsed result takes 24 times its length in memory, so holding all 30 would exceed this.
    assert peak < 8 * 30 * len(result)


def test_rejections_at_any_step_keep_their_order_and_spare_the_rest(convert, settings):
    settings.MAX_NESTING = 5
    sent_spans = spans(2 * conversion.CHUNK_SPANS + 1)
    sent_spans[0] = span({"deep": [[[[[[[1]]]]]]]}, id=1)
    sent_spans[1]["traceId"] = "0" * 32
    sent_spans[-1] = tool(attributes={"gen_ai.tool.call.arguments": "[" * 9 + "]" * 9}, id=len(sent_spans))
    result = convert(request(*sent_spans))
    assert [stored.span_id for stored in result.spans] == [sent["spanId"] for sent in sent_spans[2:-1]]
    assert result.rejections.total() == 3
    assert [reason.partition(": ")[2] for reason in result.messages] == [
        "a value is nested more than 5 deep",
        "trace and span ids must be 32 and 16 hex digits, and not all zeros",
        "a value is nested more than 5 deep",
    ]
