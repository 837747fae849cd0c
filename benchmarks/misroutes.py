"""How many of the top R suspects are true mis-routes, R being their true number.

python -m benchmarks.misroutes [FOLDER]

Each set is a folder with calls.jsonl and skills.json. It goes through a real server's registry, intake and
scan, in a project of its own, without the right answers (`expected`) and with no verdicts.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from tests.support.server import Api, Server

DATA_FOLDER = Path(__file__).parents[2] / "shared" / "data" / "misroutes"
MEAN_TARGET, LOWEST_TARGET = 0.72, 0.45


def precision(api: Api, folder: Path) -> tuple[int, int, float]:
    """The number of calls, R, and the share of the top R that are wrong."""
    for skill in json.loads((folder / "skills.json").read_bytes()):
        manifest = {"version": "1.0.0", "description": skill["description"], "risk": "low"}
        api.post(f"/api/v1/skills/{quote(skill['name'], safe='')}/versions", json=manifest).raise_for_status()
    calls = [json.loads(line) for line in (folder / "calls.jsonl").read_bytes().splitlines()]
    began = time.time() - len(calls) - 60
    events = [
        {
            "trace_id": f"t{number}",
            "span_id": "call",
            "start_time": began + number,
            "context": call["request"],
            "skill": call["skill"],
            "candidates": call.get("candidates"),
        }
        for number, call in enumerate(calls)
    ]
    assert api.post("/api/v1/events", json=events).json()["accepted"] == len(events)
    api.post("/api/v1/suspects/scan").raise_for_status()
    api.wait_until_stored(timeout=600)
    misroutes = {f"t{number}" for number, call in enumerate(calls) if call["skill"] != call["expected"]}
    top = api.read("suspects", limit=len(misroutes))["results"]
    return len(calls), len(misroutes), sum(row["trace_id"] in misroutes for row in top) / len(misroutes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA_FOLDER)
    sets = sorted(path.parent for path in parser.parse_args().folder.glob("*/calls.jsonl"))
    if not sets:
        parser.error("the folder holds no set with a calls.jsonl")
    shares = []
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for path in sets:
            calls, wrong, share = precision(server.api(path.name), path)
            shares.append(share)
            print(f"{path.name:<14} {calls:>6} calls  R = {wrong:<4} {share:.3f}", flush=True)
    mean = statistics.mean(shares)
    print(f"mean {mean:.3f} (target {MEAN_TARGET}), lowest {min(shares):.3f} (target {LOWEST_TARGET})")
    raise SystemExit(mean < MEAN_TARGET or min(shares) < LOWEST_TARGET)


if __name__ == "__main__":
    main()
