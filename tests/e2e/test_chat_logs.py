"""Importing the public chat logs with `skillops import`, into a running server."""

import io
import json
import re
from urllib.parse import parse_qsl

import pytest
from django.core.management import call_command

from skillops.core import times

ALL_TIME = {"from": "2000-01-01T00:00:00Z", "limit": 1000}


@pytest.mark.parametrize("name", ["agentdojo", "tau-bench-airline", "tau2-bench"])
def test_a_log_gives_its_true_counts_however_often_it_is_imported(server, shared_data, name, monkeypatch):
    log = shared_data / "conversations" / name / "conversations.jsonl"
    true_counts = json.loads(log.with_name("truth.json").read_text())
    conversations = [json.loads(line) for line in log.read_bytes().splitlines()]
    api = server.api(project=name)

    def import_log():
        output = io.StringIO()
        call_command("import", str(log), url=server.url, token=api.token, stdout=output)
        api.wait_until_stored()
        rows = api.read("metrics/skills", **ALL_TIME)["results"]
        return output.getvalue(), {row["skill"]: row for row in rows}

    # Date the first import earlier, so that a log without times gets other times when imported again.
    days_ago = times.now_us() - 3 * times.DAY
    with monkeypatch.context() as patch:
        patch.setattr(times, "now_us", lambda: days_ago)
        output, skills = import_log()
    assert {skill: (row["calls"], row["failed"]) for skill, row in skills.items()} == {
        skill: (row["calls"], row["errors"]) for skill, row in true_counts["per_tool"].items() if row["calls"]
    }
    assert f"({true_counts['totals']['conversations']} conversations)" in output
    assert {row["p50_ms"] is not None for row in skills.values()} == {"timestamps" in conversations[0]}

    period = dict(parse_qsl(re.search(rf"/p/{name}/?\??(\S*)", output)[1]))
    rows_in_linked_period = api.read("metrics/skills", limit=1000, **period)["results"]
    assert sum(row["calls"] for row in rows_in_linked_period) == true_counts["totals"]["calls"]

    skills_after_reimport = import_log()[1]
    assert skills_after_reimport.keys() == skills.keys()
    for skill, row in skills.items():
        assert skills_after_reimport[skill] == pytest.approx(row)
