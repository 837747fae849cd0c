"""Data folders that earlier commits wrote, each with the answers that its commit gave."""

import json
import tarfile
from pathlib import Path

FOLDER = Path(__file__).parent
ALWAYS = {"from": "2026-01-01", "to": "2036-01-01"}
TAKE_A_PERIOD = ("metrics/skills", "lineage", "costs/models", "calls", "findings", "suspects")
# Percentiles may rise: release 844657a took the rank below the nearest one. The durations are the same.
PERCENTILES = ("/p50_ms", "/p95_ms", "/p99_ms")
# The worker writes these each time that it checks an alert rule, which it may do before the rule is read.
LAST_CHECK = ("/checked_until", "/hindrance")


def read(api, route):
    return api.read(route, **ALWAYS if route in TAKE_A_PERIOD else {})


def unpack(archive, folder):
    """Unpack a recorded data folder into `folder`/data. Returns its token, and the answers by route."""
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # which came with Python 3.11.4
        tar.extractall(folder)
    recorded = json.loads((folder / "answers.json").read_text("utf-8"))
    return recorded["token"], recorded["answers"]


def differences(then, now, where=""):
    """What `now` lacks or has changed. It may have more fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [d for key in then for d in differences(then[key], now.get(key, "absent"), f"{where}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [d for at, (a, b) in pairs for d in differences(a, b, f"{where}/{at}")]
    if where.endswith(LAST_CHECK) or (where.endswith(PERCENTILES) and then and now and now >= then):
        return []
    close = isinstance(then, float) and isinstance(now, float) and abs(then - now) <= 1e-9 * abs(then)
    return [] if close or then == now else [f"{where}: {then!r:.200} is now {now!r:.200}"]


def changes(api, answers):
    return [d for route, then in answers.items() for d in differences(then, read(api, route), route)]
