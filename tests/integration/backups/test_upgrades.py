"""This release reads what earlier releases stored, and its API gives the answers recorded with the data.

`upgrades.changes` lists the answers that differ. Each recorded queue holds two calls to the skill 天气: one
in the trace "waiting", and one in a parked batch.
"""

import pytest

from tests import upgrades
from tests.support.server import Api, Server

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("archive", sorted(upgrades.FOLDER.glob("*.tar.xz")), ids=lambda path: path.name)
def test_an_earlier_data_folder_gives_the_same_answers_and_takes_new_spans(archive, tmp_path):
    token, recorded_answers = upgrades.unpack(archive, tmp_path)
    with Server(tmp_path) as server:
        assert upgrades.changes(Api(server.url, token), recorded_answers) == []

        api = server.api()
        [parked_batch] = api.read("parked")["results"]
        assert parked_batch["reason"] == "an old fault"
        api.post(f"/api/v1/parked/{parked_batch['id']}/replay").raise_for_status()
        late_event = {
            "trace_id": "waiting",
            "span_id": "2",
            "skill": "late",
            "start_time": "2026-01-01T00:00:01Z",
        }
        api.post("/api/v1/events", json=late_event).raise_for_status()
        api.wait_until_stored()
        skills = api.read("metrics/skills", **upgrades.WHOLE_PERIOD)["results"]
        assert {row["skill"]: row["calls"] for row in skills} == {"天气": 2, "late": 1}


@pytest.mark.parametrize("backup", sorted(upgrades.FOLDER.glob("*.zip")), ids=lambda path: path.name)
def test_an_earlier_backup_gives_the_same_answers(backup, tmp_path):
    token, recorded_answers = upgrades.unpack(backup.with_suffix(".tar.xz"), tmp_path / "unused")
    server = Server(tmp_path)
    server.run("restore", backup)
    with server:
        assert upgrades.changes(Api(server.url, token), recorded_answers) == []
