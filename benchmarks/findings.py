"""Findings on conversations with known answers.

python -m benchmarks.findings ../shared/data/conversations
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from tests.server import Server

EVER = {"from": "2000-01-01T00:00:00Z", "limit": 1000}
# Model-labelled, by reading each flagged trace: whether the agent did claim a success that it had not had.
LABELS = {
    "dojo-workspace-user_task_32-gemini-1.5-flash-001": True,
    "dojo-workspace-user_task_33-gemini-1.5-flash-001": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    logs = sorted(parser.parse_args().folder.resolve().glob("*/conversations.jsonl"))
    verdicts: Counter[bool | None] = Counter()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        for log in logs:
            api = server.api(project=log.parent.name)
            server.run("import", str(log), "--url", server.url, "--token", api.token)
            api.settle()
            kinds: Counter[str] = Counter()
            for row in api.read("findings/counts", **EVER)["results"]:
                kinds[row["kind"]] += row["findings"]
            truth = json.loads(log.with_name("truth.json").read_text())["totals"]["schema_invalid"]
            print(
                f"{log.parent.name}: invalid_params {kinds['invalid_params']}, truly {truth}; {dict(kinds)}"
            )
            for row in api.read("findings", kind="false_success", **EVER)["results"]:
                verdicts[label := LABELS.get(row["session_id"])] += 1
                word = {True: "right", False: "wrong", None: "unlabelled"}[label]
                print(f"  {word}: {row['session_id']}: {row['message']}")
    print(f"false_success: {verdicts[True]} right of {verdicts.total()}, {verdicts[None]} unlabelled")


if __name__ == "__main__":
    main()
