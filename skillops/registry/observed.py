"""Observed definitions: what models were shown of each skill, and when that changed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet

from skillops.core import times
from skillops.definitions.diff import Diff
from skillops.masking.masks import MASK
from skillops.registry.models import Sighting, Skill
from skillops.registry.tool_definition import ToolDefinition
from skillops.telemetry.scope import Scope, is_production

CALL_DELAY = timedelta(minutes=10)  # the most from a model call's start to the call that it chose
# With this many new definitions so close in time, the text varies by itself, as it does if it holds the date.
VARYING_COUNT, VARYING_WITHIN = 12, timedelta(days=14)


@dataclass(eq=False)
class ObservedDefinition:
    skill: str
    content: ToolDefinition
    digest: str
    first_seen: datetime
    last_seen: datetime
    previous: "ObservedDefinition | None" = None
    varies: bool = False  # it is one of many in a short time, so nobody's edit explains it
    version: str = ""  # the registered version that it matches; set by `match_versions`

    @cached_property
    def diff(self) -> Diff | None:
        return self.content.diff_from(self.previous.content) if self.previous else None

    @property
    def is_change(self) -> bool:
        return self.previous is not None and not self.varies

    @property
    def changes_description(self) -> bool:
        old = self.previous.content.text if self.previous and self.is_change else None
        return old is not None and not ToolDefinition(old).agrees_with(self.content)

    def widen(self, other: "ObservedDefinition") -> None:
        self.first_seen = min(self.first_seen, other.first_seen)
        self.last_seen = max(self.last_seen, other.last_seen)


def history(project_id: int, name: str, environment: str | None = None) -> list[ObservedDefinition]:
    """A skill's distinct definitions, oldest first, in one environment or in all."""
    return [] if "\0" in name else _merge(_in_environment(_rows(project_id).filter(skill=name), environment))


def production_history(project_id: int, name: str) -> list[ObservedDefinition]:
    """Like `history`, but only in production if the skill was ever shown there."""
    return _merge(_prefer_production(list(_rows(project_id).filter(skill=name))))


def histories(scope: Scope) -> dict[str, list[ObservedDefinition]]:
    """The whole history of each skill that was shown in the scope's period and environment."""
    by_skill = _rows_by_skill(scope, _in_period(_rows(scope.project_id), scope))
    if scope.production_only:
        by_skill = {name: _in_production(rows) for name, rows in by_skill.items()}
    return {name: _merge(rows) for name, rows in by_skill.items()}


def changes(scope: Scope) -> list[ObservedDefinition]:
    """The definitions that replaced another in the period: in the scope's environment, or in production."""
    with_several = _rows(scope.project_id).values("skill").annotate(count=Count("digest", distinct=True))
    new_rows = _rows(scope.project_id).filter(first_us__gte=scope.start_us, first_us__lt=scope.end_us)
    new_rows = new_rows.filter(skill__in=with_several.filter(count__gt=1).values("skill"))
    return [
        definition
        for rows in _rows_by_skill(scope, new_rows).values()
        for definition in _merge(_prefer_production(rows))
        if definition.is_change and scope.start_us <= times.to_us(definition.first_seen) < scope.end_us
    ]


def offered_skills(scope: Scope) -> dict[str, int]:
    """The skills that models were offered in the period, each with the latest time of any offer."""
    offers = _in_period(Sighting.objects.filter(project=scope.project_id, offered=True), scope)
    return dict(offers.values_list("skill").annotate(Max("last_us")))


def shown_at(definitions: Sequence[ObservedDefinition], moment: datetime) -> ObservedDefinition | None:
    """The newest definition that was in use at `moment`, or else the last one seen before it."""
    earlier = (definition for definition in definitions if definition.first_seen <= moment)
    return max(earlier, key=lambda each: (min(each.last_seen, moment), each.first_seen), default=None)


def match_versions(definitions: Iterable[ObservedDefinition], skill: Skill | None) -> None:
    """Set each `version`. Of versions that models cannot tell apart, prefer the stable, then the latest."""
    if skill is None:
        return
    release = skill.release
    versions = sorted(
        skill.versions.all(),
        key=lambda row: (row.label != release.stable, row.label != release.candidate, -row.pk),
    )
    contents = {version.label: ToolDefinition.of(version.behaviour) for version in versions}
    for definition in definitions:
        matches = [label for label, each in contents.items() if each.matches(definition.content)]
        definition.version = max(matches, key=lambda label: contents[label].known_parts, default="")


def _rows(project_id: int) -> QuerySet[Sighting]:
    """The sightings that have more than a name."""
    rows = Sighting.objects.filter(project=project_id)
    # A model's list names no servers, so a second server's tool is filed under the first's until called.
    elsewhere = rows.filter(server_tool=OuterRef("skill"), digest=OuterRef("digest"))
    is_misfiled = Q(server_tool="") & Exists(elsewhere.exclude(skill=OuterRef("skill")))
    return rows.exclude(description=None, parameters=None).exclude(is_misfiled)


def _in_environment(rows: QuerySet[Sighting], environment: str | None) -> QuerySet[Sighting]:
    return rows if environment is None else rows.filter(environment=environment.replace("\0", ""))


def _in_period(rows: QuerySet[Sighting], scope: Scope) -> QuerySet[Sighting]:
    if scope.skill is not None:
        rows = rows.filter(skill=scope.skill) if "\0" not in scope.skill else rows.none()
    return _in_environment(rows, scope.environment).filter(
        first_us__lt=scope.end_us, last_us__gte=scope.start_us
    )


def _rows_by_skill(scope: Scope, some_rows: QuerySet[Sighting]) -> dict[str, list[Sighting]]:
    """Every sighting of the skills that have one of `some_rows` in the scope."""
    rows = _rows(scope.project_id).filter(skill__in=_in_period(some_rows, scope).values("skill"))
    by_skill = defaultdict(list)
    for row in _in_environment(rows, scope.environment):
        by_skill[row.skill].append(row)
    return by_skill


def _in_production(rows: list[Sighting]) -> list[Sighting]:
    return [row for row in rows if is_production(row.environment)]


def _prefer_production(rows: list[Sighting]) -> list[Sighting]:
    return _in_production(rows) or rows


def _merge(sightings: Iterable[Sighting]) -> list[ObservedDefinition]:
    """Turn one skill's sightings into its distinct definitions, oldest first."""
    rows = sorted(sightings, key=lambda row: (not row.offered, row.first_us, row.digest))
    # A tool's own span may word its definition differently, so it counts only until models' lists begin.
    offers = [row for row in rows if row.offered]
    lists_begin_us = offers[0].first_us - times.MINUTE if offers else None
    by_digest: dict[str, ObservedDefinition] = {}
    for row in rows:
        if row.offered or lists_begin_us is None or row.last_us < lists_begin_us or row.digest in by_digest:
            content = ToolDefinition(row.description, row.parameters)
            seen = times.to_datetime(row.first_us), times.to_datetime(row.last_us)
            definition = ObservedDefinition(row.skill, content, row.digest, *seen)
            by_digest.setdefault(row.digest, definition).widen(definition)

    # A copy with a part missing or masked is not a definition of its own.
    definitions: list[ObservedDefinition] = []
    for copy in sorted(by_digest.values(), key=lambda each: _gaps(each.content)):
        has_gaps = any(_gaps(copy.content))
        originals = [each for each in definitions if has_gaps and each.content.matches(copy.content)]
        if not originals:
            definitions.append(copy)
        elif len(originals) == 1:
            originals[0].widen(copy)

    definitions.sort(key=lambda each: (each.first_seen, each.last_seen, each.digest))
    for previous, definition in pairwise(definitions):
        neighbours = sum(
            abs(each.first_seen - definition.first_seen) <= VARYING_WITHIN for each in definitions
        )
        definition.previous, definition.varies = previous, neighbours >= VARYING_COUNT
    return definitions


def _gaps(content: ToolDefinition) -> tuple[int, bool]:
    """How many parts are missing, and whether any text is masked."""
    return 2 - content.known_parts, bool(MASK.search(f"{content.description} {content.parameters_json}"))
