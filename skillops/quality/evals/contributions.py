"""What each verdict, import and edit added to a case, so that one can be taken back without the others.

A case is one request, however many users made it. Undoing a verdict or erasing a user removes some of its
contributions, and the case is then rebuilt from the rest. An origin is a contribution that brought the
request itself.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from skillops.accounts import audit
from skillops.core import ids
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import case_fields
from skillops.quality.evals.case_fields import ANSWER, FIELDS
from skillops.quality.evals.models import Case, Contribution


def origin(case: Case, fields: Mapping[str, Any], given: Mapping[str, Any], batch: str = "") -> Contribution:
    """An unsaved origin of the case. `fields` is `given` after `case_fields.validate`.

    The ids come from `given`, since validation trims them, and `u1 ` is a different user from `u1`.
    """
    answer = {name: fields[name] for name in ANSWER if fields[name] or name == "expected_skill"}
    return Contribution(
        case=case,
        is_origin=True,
        batch=batch,
        trace_id=ids.canonical(given.get("trace_id") or ""),
        user_id=given.get("user_id") or "",
        answer=answer,
        note=fields["note"],
    )


def for_duplicate(new: Contribution, known: Sequence[Contribution]) -> Contribution | None:
    """What to record when `new` brings a request that is a case already, or None if it adds nothing."""
    active = [one for one in known if not one.undone]
    if new.batch:
        return None if any((one.batch, *_ids(one)) == (new.batch, *_ids(new)) for one in active) else new
    if any(_ids(new)) and all(_ids(one) != _ids(new) for one in known):
        return new
    if active and not active[-1].batch:
        return None
    # Not an origin: it may be a mere copy, such as an exported row, and not another user's request.
    return Contribution(case=new.case, answer=new.answer)


def record_edit(case: Case, changed: Sequence[str]) -> None:
    """Record that a person has changed these fields of the case."""
    # People edit a case to remove personal data, so what they replaced must not be kept, or come back.
    for one in case.contributions.all():
        if "expected_params" in changed:
            one.answer.pop("expected_params", None)
        if "note" in changed:
            one.note = ""
        one.save()
    answer = audit.snapshot(case, ANSWER) if set(changed) & set(ANSWER) else {}
    case.contributions.create(answer=answer, note=case.note if "note" in changed else "")


def update_origin_ids(case: Case, before: Mapping[str, Any]) -> None:
    """Copy an edit of the case's trace or user id to its origins.

    A cleared id is not copied, so that an erasure still finds the case.
    """
    origins = list(case.contributions.filter(is_origin=True))
    for one in [one for one in origins if matches_ids(one, before)] or origins[:1]:
        if case.trace_id not in ("", before["trace_id"]):
            one.trace_id = ids.canonical(case.trace_id)
        if case.user_id not in ("", before["user_id"]):
            one.user_id = case.user_id
        one.save()


def matches_ids(one: Contribution, fields: Mapping[str, Any]) -> bool:
    """Whether this is an origin, with the trace and user id that these fields have."""
    shown = ids.canonical(fields["trace_id"]), fields["user_id"]
    return one.is_origin and (one.trace_id.strip(), one.user_id.strip()) == shown


def rebuild_fields(case: Case, remaining: Sequence[Contribution]) -> dict[str, Any]:
    """The case's fields as these contributions, oldest first, would have left them."""
    active = [one for one in remaining if not one.undone]
    fields: dict[str, Any] = audit.snapshot(case, FIELDS)
    if all(one.answer.get("expected_params") != case.expected_params for one in remaining):
        fields["expected_params"] = ""
    # A case whose verdicts are all undone survives if someone edited it, and then keeps its answer and note.
    if any(one.answer for one in active) or all(one.note != case.note for one in remaining):
        fields["note"] = next((one.note for one in active if one.note), "")
    origins = [one for one in active if one.is_origin] or [one for one in remaining if one.is_origin]
    if origins and (case.trace_id or case.user_id) and not any(matches_ids(one, fields) for one in origins):
        fields |= {"trace_id": origins[0].trace_id, "user_id": origins[0].user_id}
    answer: dict[str, str] = {}
    for one in active:
        if one.answer and one.answer["expected_skill"] != answer.get("expected_skill"):
            answer = dict.fromkeys(ANSWER, "")
        answer |= one.answer
    with suppress(InvalidRequest):  # the candidates may have been edited, and no longer allow that skill
        return case_fields.validate(fields | answer)
    return case_fields.validate(fields)


def _ids(one: Contribution) -> tuple[str, str]:
    return one.trace_id, one.user_id
