"""Data folders that earlier commits wrote, each with the API's answers at that commit."""

import json
import tarfile
from pathlib import Path

FOLDER = Path(__file__).parent
WHOLE_PERIOD = {"from": "2026-01-01", "to": "2036-01-01"}
ROUTES_WITH_PERIOD = ("metrics/skills", "lineage", "costs/models", "calls", "findings", "suspects")
# Percentiles may rise: commit 844657a computed them one rank too low, from the same durations.
PERCENTILES = ("/p50_ms", "/p95_ms", "/p99_ms")
# Fields that the worker writes each time it checks an alert rule, which it may do before the rule is read.
# `hindrance` is why the check could not judge the rule.
LAST_CHECK = ("/checked_until", "/hindrance")


def read(api, route):
    return api.read(route, **WHOLE_PERIOD if route in ROUTES_WITH_PERIOD else {})


def unpack(archive, folder):
    """Unpack a recorded data folder into `folder`/data. Returns its token, and the answers by route."""
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # which came with Python 3.11.4
        tar.extractall(folder)
    recorded = json.loads((folder / "answers.json").read_text("utf-8"))
    return recorded["token"], recorded["answers"]


def differences(recorded, current, where=""):
    """Describe what `current` lacks or has changed from `recorded`. New fields are allowed."""
    if isinstance(recorded, dict) and isinstance(current, dict):
        return [
            line
            for key in recorded
            for line in differences(recorded[key], current.get(key, "absent"), f"{where}/{key}")
        ]
    if isinstance(recorded, list) and isinstance(current, list) and len(recorded) == len(current):
        pairs = enumerate(zip(recorded, current, strict=True))
        return [line for index, (old, new) in pairs for line in differences(old, new, f"{where}/{index}")]
    if where.endswith(LAST_CHECK) or (
        where.endswith(PERCENTILES) and recorded and current and current >= recorded
    ):
        return []
    is_close = (
        isinstance(recorded, float)
        and isinstance(current, float)
        and abs(recorded - current) <= 1e-9 * abs(recorded)
    )
    return [] if is_close or recorded == current else [f"{where}: {recorded!r:.200} is now {current!r:.200}"]


def changes(api, answers):
    """Ask each recorded route again, and describe how its answer differs."""
    return [
        line for route, recorded in answers.items() for line in differences(recorded, read(api, route), route)
    ]
