"""Real requests that could become cases: a sample to start from, and those like a given case."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from django.db import transaction

from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.core import times
from skillops.core.errors import Conflict, InvalidRequest
from skillops.descriptions import quoting
from skillops.evals import case_fields, cases
from skillops.evals.models import Case
from skillops.review import answers
from skillops.suspects import choices, texts

SAMPLE = 100
POOL = 1000  # of each skill's requests, among which the similar ones are sought
SIMILAR = 10
ALIKE = 0.3  # the least cosine
RECENT_DAYS = 7

Offer = dict[str, Any]  # the fields of `suspects.models.Choice`


def sample(project: Project) -> list[Offer]:
    """What is left of the sample, so that labelling can be taken up again."""
    return _new(project, _drawn(project, SAMPLE))


def label(*, actor: Actor, trace_id: str, span_id: str, expected_skill: str) -> Case:
    choice = choices.of(actor.project, trace_id, span_id)
    answers.require_known(actor.project, expected_skill, [choice["skill"], *choice["candidates"]])
    wrong = choice["skill"] if choice["skill"] != expected_skill else ""
    return cases.add(actor=actor, **case_fields.from_traffic(choice, expected_skill), negative_for=wrong)


def similar(case: Case) -> list[Offer]:
    """The most alike first, each with its `similarity`. A number or a greeting makes no other request."""
    skills: list[str | None] = [skill for skill in (case.negative_for, case.expected_skill) if skill]
    pool = [one for skill in skills or [None] for one in _drawn(case.project, POOL, skill)]
    asked = texts.in_context(case.request, case.history)
    distinct: dict[tuple[str, ...], tuple[str, Offer]] = {}
    for one in _new(case.project, pool):
        text = texts.in_context(one["request"], one["history"])[:2000]
        distinct.setdefault(_gist(text), (text, one))
    for request in case.project.cases.values_list("request", flat=True):
        distinct.pop(_gist(request[:2000]), None)
    if not (distinct and texts.tokens(asked)):
        return []
    vectors = texts.vectors([asked, *(text for text, _one in distinct.values())])
    scores = (vectors[1:] @ vectors[0].T).toarray().ravel()
    found = [
        one | {"similarity": min(1.0, float(score))}
        for (_text, one), score in zip(distinct.values(), scores, strict=True)
        if score >= ALIKE
    ]
    return sorted(found, key=lambda one: -one["similarity"])[:SIMILAR]


def add_like(*, actor: Actor, case_id: int, chosen: Iterable[Mapping[str, str]]) -> list[Case]:
    """They get the case's skills but not its params.

    If the case came from the actor's own verdict, undoing that verdict takes these back too.
    """
    found = [choices.of(actor.project, one["trace_id"], one["span_id"]) for one in chosen]
    added = []
    with transaction.atomic():
        cases.begin(actor)
        case = cases.numbered(actor.project, case_id)
        made_by = case.contributions.values("batch")[:1]
        verdict = actor.project.verdicts.filter(batch__in=made_by, by=actor.user, undone_at=None).first()
        batch = verdict.batch if verdict else ""
        for choice in found:
            given = case_fields.from_traffic(choice, case.expected_skill)
            with suppress(Conflict):  # labelled meanwhile, and that answer stands
                added.append(cases.add(actor=actor, batch=batch, negative_for=case.negative_for, **given))
    return added


def _gist(text: str) -> tuple[str, ...]:
    return tuple(texts.shape(quoting.plain(text)))


def _drawn(project: Project, size: int, skill: str | None = None) -> list[Offer]:
    """From the last days, or from all that is kept where they have too few. The same all day."""
    end_us = (times.now_us() // times.DAY + 1) * times.DAY
    recent = choices.sample(project, end_us - (RECENT_DAYS + 1) * times.DAY, end_us, size, skill=skill)
    return recent if len(recent) == size else choices.sample(project, 0, end_us, size, skill=skill)


def _new(project: Project, offers: list[Offer]) -> list[Offer]:
    taken = set(project.cases.values_list("digest", flat=True))
    found = []
    for one in offers:
        with suppress(InvalidRequest):  # its request was not recorded
            fields = case_fields.checked(case_fields.from_traffic(one, ""))
            if not taken & {case_fields.digest(fields), case_fields.digest(fields | {"candidates": []})}:
                found.append(one)
    return found
