"""Readable names for versions whose label is a hash, as it is when a definition declares no version."""

import re

from skillops.registry.models import Skill

_HEX = re.compile(r"[0-9a-f]{7,64}")


def title(skill: Skill, label: str) -> str:
    """The label or, for a hash, the version's number and day too: `#3 · 2026-12-31 (4be1c07d9a52)`."""
    if not _HEX.fullmatch(label):
        return label
    versions = skill.versions.values_list("label", "digest", "created_at")
    for number, (other, digest, created_at) in enumerate(versions, 1):
        # A commit id is a hash too, but a date such as 20261231 is not.
        if other == label and (digest.startswith(label) or not label.isdigit()):
            return f"#{number} · {created_at.astimezone(skill.project.zone).date()} ({label[:12]})"
    return label
