"""Checks findings against conversations with known answers.

python -m benchmarks.findings ../shared/data/conversations
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.server import Server

ALL_TIME = {"from": "2000-01-01T00:00:00Z", "limit": 1000}
# Model-labelled, by reading each flagged trace: whether the agent really claimed a false success.
IS_FALSE_SUCCESS = {
    "dojo-workspace-user_task_32-gemini-1.5-flash-001": True,
    "dojo-workspace-user_task_33-gemini-1.5-flash-001": True,
}
# The benchmark fails unless this session's false success is found.
MUST_FIND = "dojo-workspace-user_task_33-gemini-1.5-flash-001"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    logs = sorted(parser.parse_args().folder.resolve().glob("*/conversations.jsonl"))
    if not logs:
        parser.error("the folder holds no set with a conversations.jsonl")
    tally: Counter[bool | None] = Counter()
    has_failed = False
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        for log in logs:
            api = server.api(project=log.parent.name)
            server.run("import", str(log), "--url", server.url, "--token", api.token)
            api.wait_until_stored()
            kinds: Counter[str] = Counter()
            for row in (counts := api.read("findings/counts", **ALL_TIME)["results"]):
                kinds[row["kind"]] += row["findings"]
            tools = json.loads(log.with_name("truth.json").read_text())["per_tool"]
            true_counts = Counter({name: tool["schema_invalid"] for name, tool in tools.items()})
            reported = Counter({r["skill"]: r["findings"] for r in counts if r["kind"] == "invalid_params"})
            print(
                f"{log.parent.name}: invalid_params {reported.total()}, truly {true_counts.total()}, "
                f"{'equal' if reported == true_counts else 'NOT equal'} for each tool; {dict(kinds)}"
            )
            false_successes = api.read("findings", kind="false_success", **ALL_TIME)["results"]
            has_failed |= reported != true_counts
            has_failed |= MUST_FIND in log.read_text("utf-8") and MUST_FIND not in {
                r["session_id"] for r in false_successes
            }
            for row in false_successes:
                tally[label := IS_FALSE_SUCCESS.get(row["session_id"])] += 1
                label_text = {True: "right", False: "wrong", None: "unlabelled"}[label]
                print(f"  {label_text}: {row['session_id']}: {row['message']}")
    print(f"false_success: {tally[True]} right of {tally.total()}, {tally[None]} unlabelled")
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
