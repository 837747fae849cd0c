"""The `revision` of an exported case, by which an import tells edits in the file from later ones here.

It holds the case's id and a short digest of each field that an import can change.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import Conflict
from skillops.evals import case_fields, cases
from skillops.evals.models import Case

FIELDS = (*case_fields.ANSWER, "note", "trace_id", "user_id")


def of(case: Case) -> str:
    # It starts with a letter, so that no spreadsheet reads it as a number or a date.
    return "-".join([f"c{case.pk}", *(_digest(getattr(case, name)) for name in FIELDS)])


def merged(case: Case, revision: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` without what the file left as it was exported. Refuses if both sides changed a field."""
    key, *digests = revision.split("-")
    if key != f"c{case.pk}" or len(digests) != len(FIELDS):
        return dict(given)  # written by hand, or exported from another project
    exported = dict(zip(FIELDS, digests, strict=True))
    mine = {name: value for name, value in given.items() if _digest(value) != exported.get(name)}
    decided = cases.decided_by(mine)
    for name in FIELDS:
        now = getattr(case, name)
        if name in decided and _digest(now) != exported[name] and (name not in given or given[name] != now):
            raise Conflict(
                _(
                    "Case %(case)d was changed after this file was exported, and now has %(value)s. "
                    "Export it again, or empty the row's revision to overwrite that."
                )
                % {"case": case.pk, "value": case_fields.one_line(now)[:200]},
                field=name,
            )
    return mine


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:6]
