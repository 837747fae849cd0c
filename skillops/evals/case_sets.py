"""A project's cases, by skill."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.evals.models import Case


@dataclass(frozen=True)
class Set:
    skill: str
    registered: bool
    positive: int
    negative: int


def sets(project: Project) -> list[Set]:
    """One for each skill that is registered or that a case names."""
    answers = list(project.cases.values_list("expected_skill", "negative_for"))
    positive, negative = (Counter(answer[side] for answer in answers) for side in (0, 1))
    registered = set(project.skills.values_list("name", flat=True))
    skills = sorted({*registered, *positive, *negative} - {""})
    return [Set(skill, skill in registered, positive[skill], negative[skill]) for skill in skills]


def search(project: Project, *, skill: str = "", kind: str = "", q: str = "") -> QuerySet[Case]:
    """Newest first. `kind` is "positive", "negative" or "none", which expects no skill."""
    if kind not in ("", "positive", "negative", "none"):
        raise InvalidRequest(_("The kind of a case is positive, negative or none."), field="kind")
    if "\0" in skill + q:
        raise InvalidRequest(_("%s holds a NUL character.") % ("q" if "\0" in q else "skill"))
    found = project.cases.select_related("created_by").order_by("-id")
    if skill:
        sides = {"positive": Q(expected_skill=skill), "negative": Q(negative_for=skill)}
        found = found.filter(sides.get(kind, sides["positive"] | sides["negative"]))
    if kind == "positive":
        found = found.exclude(expected_skill="")
    elif kind == "negative":
        found = found.exclude(negative_for="")
    elif kind == "none":
        found = found.filter(expected_skill="")
    return found.filter(Q(request__icontains=q) | Q(note__icontains=q)) if q else found
