"""Oversized, deeply nested and highly compressed bodies are refused within bounded memory.

The dicts of `oversized_bodies` hold functions that build a body, by name. Setting FUZZ makes a long run,
which uses the full limits and adds the SLOW bodies.
"""

import gzip
import io
import json
import re
import time
from pathlib import Path

import pytest
from django.test.client import MULTIPART_CONTENT
from drf_spectacular.generators import EndpointEnumerator
from hypothesis import given
from hypothesis import strategies as st

from ingest.common import json_text
from ingest.receive import limits
from skillops.core import json_limits
from tests.support import otel, oversized_bodies
from tests.support.fuzzing import FUZZ_MULTIPLIER, examples
from tests.support.members import event
from tests.support.oversized_bodies import MIB, OversizedBody

pytestmark = pytest.mark.slow


class EndlessStream(io.RawIOBase):
    def __init__(self):
        self.bytes_read = 0

    def read(self, size):
        self.bytes_read += size
        assert self.bytes_read < 100 * MIB
        return b" " * size


def resident_mib(status_field):
    return int(re.search(rf"{status_field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def send(client, oversized, method="POST", stream=None, length=None):
    environ = {
        "REQUEST_METHOD": method,
        "PATH_INFO": oversized.path,
        "CONTENT_TYPE": oversized.content_type,
        "CONTENT_LENGTH": str(length or len(oversized.body)),
        "HTTP_CONTENT_ENCODING": oversized.encoding,
        "wsgi.input": stream or io.BytesIO(oversized.body),
    }
    return client.request(**environ)


def assert_refused_within_memory(member, name, oversized, max_mib):
    """Check resident memory, since parsers in C allocate where tracemalloc cannot see."""
    member.get("status")
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        pytest.skip("peak memory cannot be reset here")
    before, started = resident_mib("VmRSS"), time.process_time()
    response = send(member.api, oversized)
    growth_mib, cpu_s = resident_mib("VmHWM") - before, time.process_time() - started  # the peak
    print(f"\n{name}: {response.status_code} in {cpu_s:.2f} s, +{growth_mib} MiB; {response.content[:110]}")
    assert response.status_code in (400, 413)
    assert len(response.content) < MIB
    assert growth_mib < max_mib
    assert member.get("status")["pending"] == 0


@pytest.mark.parametrize("name", oversized_bodies.INTAKE | oversized_bodies.OTLP)
def test_intake_refuses(admin, settings, name):
    if not FUZZ_MULTIPLIER:
        for limit in ("MAX_REQUEST_BYTES", "MAX_REQUEST_SPANS", "MAX_REQUEST_VALUES"):
            setattr(settings, limit, getattr(settings, limit) // 16)
    size = settings.MAX_REQUEST_BYTES
    assert_refused_within_memory(
        admin, name, (oversized_bodies.INTAKE | oversized_bodies.OTLP)[name](size), max_mib=10 * size // MIB
    )


@pytest.mark.parametrize("name", oversized_bodies.OTHERS | (oversized_bodies.SLOW if FUZZ_MULTIPLIER else {}))
def test_other_routes_refuse(admin, name):
    assert_refused_within_memory(
        admin,
        name,
        (oversized_bodies.OTHERS | oversized_bodies.SLOW)[name](),
        max_mib=640 if name in oversized_bodies.SLOW else 160,
    )


def routes_with_a_body():
    for path, _pattern, method, _view in EndpointEnumerator().get_api_endpoints():
        if method in ("POST", "PUT", "PATCH"):
            yield method, re.sub(r"\{\w+\}", "1", path)


@pytest.mark.parametrize("content_type", [otel.JSON, MULTIPART_CONTENT, "application/x-www-form-urlencoded"])
def test_no_route_reads_a_body_that_declares_a_gigabyte(admin, content_type):
    statuses = set()
    for method, path in routes_with_a_body():
        stream = EndlessStream()
        response = send(admin.api, OversizedBody(path, b"", content_type), method, stream, length=2**30)
        assert (response.status_code < 500, stream.bytes_read) == (True, 0), path
        statuses.add(response.status_code)
    assert 413 in statuses


@pytest.mark.parametrize("content_type", [MULTIPART_CONTENT, "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("path", ["/sign-in", "/language", "/password"])
def test_no_form_reads_a_body_that_declares_a_gigabyte(admin, path, content_type):
    stream = EndlessStream()
    response = send(admin.browser, OversizedBody(path, b"", content_type), "POST", stream, length=2**30)
    assert (response.status_code, stream.bytes_read) == (400, 0)


@pytest.mark.parametrize("depth", [300, 15_000])
def test_no_route_fails_on_deep_nesting_or_compression(admin, depth):
    nested = b'{"a":' * depth + b"1" + b"}" * depth
    for method, path in routes_with_a_body():
        for oversized in (
            OversizedBody(path, nested),
            OversizedBody(path, gzip.compress(nested, 1), encoding="gzip"),
        ):
            assert send(admin.api, oversized, method).status_code < 500, path
    assert "nested too deep" in admin.post("feedback", nested).json()["detail"]
    assert send(admin.api, oversized_bodies.packed("/api/v1/feedback", b"{}")).status_code == 415


def test_a_request_may_hold_as_many_spans_as_the_limit_says(admin, settings):
    settings.MAX_REQUEST_SPANS = 3
    events = [event(number) for number in range(4)]
    for encode in (json.dumps, lambda items: "\n\n".join(map(json.dumps, items))):
        assert admin.post("events", encode(events[:3])).json()["accepted"] == 3
        assert (
            admin.post("events", encode(events)).json()["detail"].startswith("the request holds more than 3")
        )


def test_text_that_only_looks_like_many_values_is_accepted(admin, settings):
    settings.MAX_REQUEST_VALUES = 1000
    text = '\\",{[jJzZ*2\n' * 20_000
    admin.send(event(context=text))
    assert admin.calls()["s1"]["context"] == text
    limits.check_protobuf(otel.encode(otel.request(otel.tool(attributes={"a": [text, 0.5]})), otel.PROTOBUF))


def test_json_in_a_string_stays_text_when_it_holds_too_many_values(settings):
    text = "[" + "{}," * settings.MAX_FIELD_BYTES + "{}]"
    assert json_text.parse_if_structured(text) is text


texts = st.text('\\",[]{}a好', max_size=6)


@examples(count=60)
@given(st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8))
def test_values_are_counted_whatever_the_chunk_length(value):
    def count(value):
        if isinstance(value, str):
            return 0
        return sum(map(count, value.values() if isinstance(value, dict) else value)) + max(len(value), 1)

    for chunk_length in (1, 2, 3, 1000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_limits, "_CHUNK_LENGTH", chunk_length)
            assert json_limits.count_values(json.dumps(value), 10**6) == count(value)
