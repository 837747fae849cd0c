"""Code that analyses stored text treats a mask like a number."""

import pytest

from skillops.masking.masker import DEFAULT_MASKER
from skillops.quality.text import follow_ups, quoting, tokeniser
from skillops.telemetry import failures
from tests.support.members import event


@pytest.mark.parametrize("text", ["号码13800138000不存在", "No member 4111111111111111 here", "13800138000"])
def test_masked_and_plain_text_are_grouped_tokenised_and_quoted_alike(text):
    masked = DEFAULT_MASKER.text(text)
    assert masked != text
    assert failures.error_group("", masked) == failures.error_group("", text)
    assert tokeniser.split_normalised(masked) == tokeniser.split_normalised(text)
    assert follow_ups.needs_history(masked) == follow_ups.needs_history(text)
    assert quoting.as_example(masked) == quoting.as_example(text)


def test_the_masking_note_is_not_shown_among_the_details_of_a_call(admin):
    admin.send(event(params={"phone": "13800138000"}, attributes={"region": "north"}))  # in the trace t1
    page = admin.page("traces/t1")
    assert ">region<" in page
    assert ">skillops.masked<" not in page
