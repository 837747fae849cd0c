"""Record an agent's skill calls in SkillOps, and obey its rollouts. This part needs no other package.

`skillops_sdk.runtime` runs skills from folders, and `skillops_sdk.agent` answers requests with them.
"""

from skillops_sdk.client import configure, flush, stats
from skillops_sdk.decorator import skill
from skillops_sdk.handlers import acall_skill, call_skill, idempotency_key
from skillops_sdk.results import Result, SkillError
from skillops_sdk.sender import Stats
from skillops_sdk.spans import (
    Caller,
    Span,
    caller,
    carry,
    current,
    decide,
    external,
    model_call,
    record_call,
    trace,
    version_for,
)

__all__ = [
    "Caller",
    "Result",
    "SkillError",
    "Span",
    "Stats",
    "acall_skill",
    "call_skill",
    "caller",
    "carry",
    "configure",
    "current",
    "decide",
    "external",
    "flush",
    "idempotency_key",
    "model_call",
    "record_call",
    "skill",
    "stats",
    "trace",
    "version_for",
]
