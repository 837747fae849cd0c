"""Finds the release that governs each environment, the calls that it covers, and whether it needs approval.

Production's release is stored on the skill, and governs every environment that has none of its own.
"""

from collections.abc import Iterable

from django.db.models import QuerySet

from skillops.accounts.models import Project
from skillops.core.environment_names import PRODUCTION
from skillops.registry.models import Catalogue, EnvironmentRelease, Skill
from skillops.telemetry.scope import Scope, is_production


def bind(skills: Iterable[Skill], environment: str) -> list[Skill]:
    """These skills, as loaded for production, in another environment. It takes one query."""
    skills = list(skills)
    if environment == PRODUCTION:
        return skills
    rows = {row.skill_id: row for row in EnvironmentRelease.named(environment).filter(skill__in=skills)}
    return [skill.bound_to(environment, rows.get(skill.pk)) for skill in skills]


def own_releases(**filters: object) -> list[Skill]:
    """A skill for each release that an environment has of its own. `filters` are `EnvironmentRelease`'s."""
    rows = _separate().filter(**filters).select_related("skill__project")
    return [row.skill.bound_to(row.environment, row) for row in rows.order_by("skill__name", "environment")]


def every_release(project: Project) -> list[Skill]:
    """Each skill in production, then in each environment that has its own release of it."""
    return [*project.skills.all(), *own_releases(skill__project=project)]


def in_progress(project: Project) -> list[Skill]:
    """Like `every_release`, for the releases that have a candidate."""
    has_candidate = {"stored_release__has_key": "candidate"}
    return [*project.skills.filter(**has_candidate), *own_releases(skill__project=project, **has_candidate)]


def with_own_release(**filters: object) -> tuple[str, ...]:
    """The sorted names of the environments that have a release of their own, such as of `skill=…`."""
    names = _separate().filter(**filters).values_list("environment", flat=True)
    return tuple(names.order_by("environment").distinct())


def known(project: Project) -> list[str]:
    """Production, then each environment that has a release, a live token or a setting."""
    of_tokens = project.tokens.filter(revoked_at=None).values_list("environment", flat=True)
    names = {*with_own_release(skill__project=project), *of_tokens, *_protected(project.pk)}
    return [PRODUCTION, *sorted(names - {"", PRODUCTION})]


def needs_approval(project_id: int, environment: str) -> bool:
    """Whether high-risk changes wait there. They always do wherever real users may be, as in `cn-north`."""
    return is_production(environment) or environment in _protected(project_id)


def governed_calls(skill: Skill) -> Scope:
    """The filters for the calls that the skill's release governs and its guard counts. Set the period."""
    scope = Scope(skill.project_id, 0, 0, skill.name)
    if skill.governed_by != PRODUCTION:
        return scope.replace(own_environment=skill.environment)
    return scope.replace(production_only=True, separate_environments=with_own_release(skill=skill))


def _separate() -> QuerySet[EnvironmentRelease]:
    return EnvironmentRelease.objects.filter(stored_release__isnull=False)


def _protected(project_id: int) -> list[str]:
    catalogues = Catalogue.objects.filter(pk=project_id)
    return catalogues.values_list("protected_environments", flat=True).first() or []
