"""Suggesting real requests as cases: a random sample to start from, and requests like a given case."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from django.db import transaction

from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.core import times
from skillops.core.errors import Conflict, InvalidRequest
from skillops.quality.evals import case_fields, cases
from skillops.quality.evals.models import Case
from skillops.quality.suspects import choices
from skillops.quality.text import follow_ups, quoting, tokeniser

SAMPLE_SIZE = 100
POOL_SIZE = 1000  # how many of each skill's requests are compared with the case
MAX_SIMILAR = 10
MIN_SIMILARITY = 0.3  # a cosine
MAX_COMPARED_LENGTH = 2000
RECENT_DAYS = 7

Suggestion = dict[str, Any]  # the fields of `suspects.models.Choice`


def sample(project: Project) -> list[Suggestion]:
    """The requests of today's sample that are not yet cases, so that labelling can be resumed."""
    return _not_yet_cases(project, _random_calls(project, SAMPLE_SIZE))


def label(*, actor: Actor, trace_id: str, span_id: str, expected_skill: str) -> Case:
    """Make a case of a recorded choice. A wrong choice becomes `negative_for`: the skill to avoid."""
    choice = choices.get(actor.project, trace_id, span_id)
    cases.require_known_skill(actor.project, expected_skill, [choice["skill"], *choice["candidates"]])
    avoid = choice["skill"] if choice["skill"] != expected_skill else ""
    return cases.add(actor=actor, **case_fields.from_choice(choice, expected_skill), negative_for=avoid)


def similar(case: Case) -> list[Suggestion]:
    """Requests like the case's, the most similar first, each with its `similarity`."""
    from skillops.quality.text import tfidf  # loads numpy and scipy, which few web requests need

    skills = [skill for skill in (case.negative_for, case.expected_skill) if skill]
    pool = [choice for skill in skills or [""] for choice in _random_calls(case.project, POOL_SIZE, skill)]
    question = follow_ups.with_history(case.request, case.history)
    distinct: dict[tuple[str, ...], tuple[str, Suggestion]] = {}
    for choice in _not_yet_cases(case.project, pool):
        text = follow_ups.with_history(choice["request"], choice["history"])[:MAX_COMPARED_LENGTH]
        distinct.setdefault(_duplicate_key(text), (text, choice))
    for request in case.project.cases.values_list("request", flat=True):
        distinct.pop(_duplicate_key(request[:MAX_COMPARED_LENGTH]), None)
    if not (distinct and tokeniser.split(question)):
        return []
    vectors = tfidf.vectors([question, *(text for text, _choice in distinct.values())])
    scores = (vectors[1:] @ vectors[0].T).toarray().ravel()
    matches = [
        choice | {"similarity": min(1.0, float(score))}
        for (_text, choice), score in zip(distinct.values(), scores, strict=True)
        if score >= MIN_SIMILARITY
    ]
    return sorted(matches, key=lambda choice: -choice["similarity"])[:MAX_SIMILAR]


def add_similar(*, actor: Actor, case_id: int, chosen: Iterable[Mapping[str, str]]) -> list[Case]:
    """Add these choices as cases, with the given case's skills but not its params.

    If that case came from the actor's own verdict, undoing the verdict removes the new cases too.
    """
    picks = [choices.get(actor.project, ids["trace_id"], ids["span_id"]) for ids in chosen]
    added = []
    with transaction.atomic():
        cases.lock_for_edit(actor)
        case = cases.get(actor.project, case_id)
        first_batch = case.contributions.values("batch")[:1]  # the verdict that first added the case, if any
        verdict = actor.project.verdicts.filter(batch__in=first_batch, by=actor.user, undone_at=None).first()
        batch = verdict.batch if verdict else ""
        for choice in picks:
            fields = case_fields.from_choice(choice, case.expected_skill)
            with suppress(Conflict):  # someone made it a case meanwhile, and that answer stays
                added.append(cases.add(actor=actor, batch=batch, negative_for=case.negative_for, **fields))
    return added


def _duplicate_key(text: str) -> tuple[str, ...]:
    """A key that is equal for requests that differ only in numbers or greetings."""
    return tuple(tokeniser.split_normalised(quoting.strip_pleasantries(text)))


def _random_calls(project: Project, size: int, skill: str = "") -> list[Suggestion]:
    """A random sample of recent calls, or of all calls if too few are recent. It changes daily."""
    end_us = (times.now_us() // times.DAY + 1) * times.DAY
    recent = choices.sample(project, end_us - (RECENT_DAYS + 1) * times.DAY, end_us, size, skill)
    return recent if len(recent) == size else choices.sample(project, 0, end_us, size, skill)


def _not_yet_cases(project: Project, suggestions: list[Suggestion]) -> list[Suggestion]:
    digests = set(project.cases.values_list("digest", flat=True))
    unlabelled = []
    for choice in suggestions:
        with suppress(InvalidRequest):  # its request was not recorded
            fields = case_fields.validate(case_fields.from_choice(choice, expected_skill=""))
            if not digests & {case_fields.digest(fields), case_fields.digest(fields | {"candidates": []})}:
                unlabelled.append(choice)
    return unlabelled
