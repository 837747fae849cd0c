"""One scenario on real frameworks, as `python -m benchmarks.frameworks capture` recorded it."""

import pytest

from benchmarks.frameworks.comparison import compare
from benchmarks.frameworks.replay import EVER, read_expected, replay
from tests.support.paths import CAPTURES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("folder", sorted((CAPTURES / "scenario").iterdir()), ids=lambda folder: folder.name)
def test_the_answers_are_what_the_tools_and_the_model_logged(server, folder):
    expected, api = read_expected(folder), server.api(project=f"scenario-{folder.name}")
    calls, traces = replay(api, folder)
    scores = compare(expected, calls, traces)
    assert [mistake for score in scores.values() for mistake in score.mistakes] == []
    assert [call["version"] for call in calls] == [expected["version"]] * len(expected["calls"])
    assert api.read("metrics/unrecognised", **{"from": EVER["from"]})["results"] == []
