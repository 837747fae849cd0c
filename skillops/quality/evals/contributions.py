"""Records what each verdict, import and edit added to a case, so that each can be taken back alone.

A case is one request, however many users made it. Undoing a verdict or erasing a user removes some of its
contributions, and the case is then rebuilt from the remaining parts. An origin is a contribution that
brought the request itself. An answer is the expected skill, the expected params and the skill to avoid.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from skillops.accounts import audit
from skillops.core import ids
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import case_fields
from skillops.quality.evals.case_fields import ANSWER_FIELDS, FIELDS
from skillops.quality.evals.models import Case, Contribution


def new_origin(
    case: Case, fields: Mapping[str, Any], raw: Mapping[str, Any], batch: str = ""
) -> Contribution:
    """An unsaved origin of the case. `fields` is `raw` after `case_fields.validate`.

    The ids come from `raw`, since validation trims them, and `u1 ` is a different user from `u1`.
    """
    answer = {name: fields[name] for name in ANSWER_FIELDS if fields[name] or name == "expected_skill"}
    return Contribution(
        case=case,
        is_origin=True,
        batch=batch,
        trace_id=ids.canonical(raw.get("trace_id") or ""),
        user_id=raw.get("user_id") or "",
        answer=answer,
        note=fields["note"],
    )


def for_duplicate(new: Contribution, existing: Sequence[Contribution]) -> Contribution | None:
    """What to record when `new` brings a request that is a case already, or None if it adds nothing."""
    active = [earlier for earlier in existing if not earlier.undone]
    if new.batch:  # `new` comes from a verdict, and `batch` is shared by the verdicts of one action
        return None if _ids(new) in (_ids(part) for part in active if part.batch == new.batch) else new
    if any(_ids(new)) and _ids(new) not in map(_ids, existing):
        return new
    if active and not active[-1].batch:  # the latest is no verdict's, so no undo can remove the answer
        return None
    # Record no origin, since this may be only a copy, such as an exported row, and not a new request.
    return Contribution(case=new.case, answer=new.answer)


def record_edit(case: Case, changed: Sequence[str]) -> None:
    """Record that a person has changed these fields of the case."""
    # Drop the replaced params and note everywhere: an edit may be removing personal data, for good.
    for earlier in case.contributions.all():
        if "expected_params" in changed:
            earlier.answer.pop("expected_params", None)
        if "note" in changed:
            earlier.note = ""
        earlier.save()
    answer = audit.snapshot(case, ANSWER_FIELDS) if set(changed) & set(ANSWER_FIELDS) else {}
    case.contributions.create(answer=answer, note=case.note if "note" in changed else "")


def update_origin_ids(case: Case, before: Mapping[str, Any]) -> None:
    """Copy an edit of the case's trace or user id to its origins.

    A cleared id is not copied, so that an erasure still finds the case.
    """
    origins = list(case.contributions.filter(is_origin=True))
    for origin in [origin for origin in origins if matches_ids(origin, before)] or origins[:1]:
        if case.trace_id not in ("", before["trace_id"]):
            origin.trace_id = ids.canonical(case.trace_id)
        if case.user_id not in ("", before["user_id"]):
            origin.user_id = case.user_id
        origin.save()


def matches_ids(part: Contribution, fields: Mapping[str, Any]) -> bool:
    """Whether the contribution is an origin with the trace id and user id of these case fields."""
    case_ids = ids.canonical(fields["trace_id"]), fields["user_id"]
    return part.is_origin and (part.trace_id.strip(), part.user_id.strip()) == case_ids


def rebuild_fields(case: Case, remaining: Sequence[Contribution]) -> dict[str, Any]:
    """The case's fields as these contributions, oldest first, would have left them."""
    active = [part for part in remaining if not part.undone]
    fields: dict[str, Any] = audit.snapshot(case, FIELDS)
    if all(part.answer.get("expected_params") != case.expected_params for part in remaining):
        fields["expected_params"] = ""
    # If all its verdicts are undone but someone edited it, a case keeps its answer and note.
    if any(part.answer for part in active) or all(part.note != case.note for part in remaining):
        fields["note"] = next((part.note for part in active if part.note), "")
    origins = [part for part in active if part.is_origin] or [part for part in remaining if part.is_origin]
    if origins and (case.trace_id or case.user_id) and not any(matches_ids(part, fields) for part in origins):
        fields |= {"trace_id": origins[0].trace_id, "user_id": origins[0].user_id}
    answer: dict[str, str] = {}
    for part in active:
        if part.answer and part.answer["expected_skill"] != answer.get("expected_skill"):
            answer = dict.fromkeys(ANSWER_FIELDS, "")
        answer |= part.answer
    with suppress(InvalidRequest):  # the candidates may have been edited, and no longer allow that skill
        return case_fields.validate(fields | answer)
    return case_fields.validate(fields)


def _ids(contribution: Contribution) -> tuple[str, str]:
    return contribution.trace_id, contribution.user_id
