"""Counting what intake accepts and does not store: metrics, and log records of no known kind."""

import re
import time

from ingest.receive.otlp.logs import LogExport
from skillops.masking import policies
from skillops.operations import counters
from skillops.operations.models import Signal

# Some exporters log each warning as an error, so a web process gives a project at most one in this time.
WARN_EVERY_S = 3600
MAX_KEYS = 20

# What is stored here outlives an erasure, so it must be a name from someone's code, and not their data.
_NAME = re.compile(r"(?!.*\d{4})[A-Za-z][\w./-]{0,79}", re.A)
_warned_at: dict[tuple[int, Signal], float] = {}


def count_logs(project_id: int, export: LogExport) -> str:
    """Count the export's discarded records. Return a warning for the sender, if one is due."""
    if not export.discarded:
        return ""
    for position, (name, count) in enumerate(export.discarded.most_common()):
        if position < counters.MAX_DISCARD_NAMES:
            keys = _safe_names(project_id, export.discarded_keys[name][:MAX_KEYS])
            safe_name = "".join(_safe_names(project_id, [name]))
            counters.add_discard(project_id, Signal.LOGS, safe_name, count, ", ".join(keys))
        else:
            counters.add_discard(project_id, Signal.LOGS, "", count, "")
    warning = (
        f"log records discarded: {export.discarded.total()}. SkillOps stores only GenAI messages and what "
        "coding agents report of prompts, calls and model calls"
    )
    return _if_due(project_id, Signal.LOGS, warning)


def count_metrics(project_id: int, user_agent: str) -> str:
    """Count an export of metrics. Return a warning for the sender, if one is due."""
    exporter = "".join(_safe_names(project_id, [user_agent.partition(" ")[0]]))
    counters.add_discard(project_id, Signal.METRICS, "", 1, exporter)
    return _if_due(
        project_id, Signal.METRICS, "metrics discarded: SkillOps computes its own from traces and logs"
    )


def _safe_names(project_id: int, names: list[str]) -> list[str]:
    masker = policies.current_masker(project_id)
    return [name for name in names if _NAME.fullmatch(name) and not (masker and masker.text(name) != name)]


def _if_due(project_id: int, signal: Signal, warning: str) -> str:
    now = time.monotonic()
    if now < _warned_at.get((project_id, signal), -WARN_EVERY_S) + WARN_EVERY_S:
        return ""
    _warned_at[project_id, signal] = now
    return f"{warning}. The set-up page has the counts"
