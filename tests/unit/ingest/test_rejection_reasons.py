"""Each rejected event carries its reason, and an example that holds none of the sender's text."""

import json
from datetime import UTC

import pytest

from ingest.receive import events
from skillops.core.times import now_us

DEEP_LIST = json.loads("[" * 300 + "]" * 300)


def event_json(**fields):
    return json.dumps({"trace_id": "t", "span_id": "1", "start_time": now_us(), "skill": "a", **fields})


@pytest.mark.parametrize(
    ("line", "reason", "example"),
    [
        (event_json(span_id=""), "missing_field", "span_id is required"),
        (event_json(trace_id=["secret"]), "invalid_id", "trace_id must be a string"),
        (event_json(fallback_of=["secret"]), "invalid_value", "fallback_of must be a string"),
        (event_json(retryable="secret"), "invalid_value", "retryable must be true or false"),
        (event_json(params=DEEP_LIST), "too_deep", "params is nested more than 200 deep"),
        (event_json(secret=DEEP_LIST), "too_deep", "nested more than 200 deep"),
        (
            event_json(start_time=1),
            "time_out_of_range",
            "start_time is in 1970; times before the year 2000 are not accepted",
        ),
        ('"secret"', "not_an_event", "an event must be a JSON object"),
        ("{secret", "not_an_event", "the line is not valid JSON"),
    ],
    ids=range(9),
)
def test_the_reason_and_its_example(line, reason, example):
    spans, errors = events.read(f"{event_json()}\n{line}".encode(), UTC)
    assert (len(spans), errors[1].reason, errors[1].example) == (1, reason, example)
