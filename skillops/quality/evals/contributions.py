"""What each verdict, import and edit added to a case, so that one can be taken back without the others.

A case is one request, however many users asked it. Undoing a verdict and erasing a user each remove some of
its contributions, and the case then gets the values of those that remain.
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
    """An unsaved contribution of the request itself. `fields` is `given` after `case_fields.checked`.

    The ids come from `given`, since checking trims them, and `u1 ` is another user than `u1`.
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
    """What to record when `new` brings a request that is a case already. None if it adds nothing."""
    standing = [one for one in known if not one.undone]
    if new.batch:
        return None if any((one.batch, *_ids(one)) == (new.batch, *_ids(new)) for one in standing) else new
    if any(_ids(new)) and all(_ids(one) != _ids(new) for one in known):
        return new
    if standing and not standing[-1].batch:
        return None
    # It may be a copy of the case, such as a row of an export, so it does not show that anyone else asked.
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
    """Follow an edit of the case's trace or user id. Clearing an id does not hide the case from erasure."""
    origins = list(case.contributions.filter(is_origin=True))
    for one in [one for one in origins if matches_ids(one, before)] or origins[:1]:
        if case.trace_id not in ("", before["trace_id"]):
            one.trace_id = ids.canonical(case.trace_id)
        if case.user_id not in ("", before["user_id"]):
            one.user_id = case.user_id
        one.save()


def matches_ids(one: Contribution, fields: Mapping[str, Any]) -> bool:
    """Whether a case with these fields shows the trace and user of this contribution."""
    shown = ids.canonical(fields["trace_id"]), fields["user_id"]
    return one.is_origin and (one.trace_id.strip(), one.user_id.strip()) == shown


def rebuild_fields(case: Case, remaining: Sequence[Contribution]) -> dict[str, Any]:
    """The case's fields as these contributions, oldest first, would have left them."""
    standing = [one for one in remaining if not one.undone]
    fields: dict[str, Any] = audit.snapshot(case, FIELDS)
    if all(one.answer.get("expected_params") != case.expected_params for one in remaining):
        fields["expected_params"] = ""
    # A case that outlives its verdicts, because someone edited it, keeps the answer and note that it has.
    if any(one.answer for one in standing) or all(one.note != case.note for one in remaining):
        fields["note"] = next((one.note for one in standing if one.note), "")
    origins = [one for one in standing if one.is_origin] or [one for one in remaining if one.is_origin]
    if origins and (case.trace_id or case.user_id) and not any(matches_ids(one, fields) for one in origins):
        fields |= {"trace_id": origins[0].trace_id, "user_id": origins[0].user_id}
    answer: dict[str, str] = {}
    for one in standing:
        if one.answer and one.answer["expected_skill"] != answer.get("expected_skill"):
            answer = dict.fromkeys(ANSWER, "")
        answer |= one.answer
    with suppress(InvalidRequest):  # the candidates may have been edited, and no longer allow that skill
        return case_fields.validate(fields | answer)
    return case_fields.validate(fields)


def _ids(one: Contribution) -> tuple[str, str]:
    return one.trace_id, one.user_id
