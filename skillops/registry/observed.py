"""Observed definitions: what models were shown of each skill, and when that changed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from django.db.models import Count, QuerySet

from skillops.core import times
from skillops.definitions.diff import Diff
from skillops.masking.masks import MASK
from skillops.registry import periods
from skillops.registry.models import Sighting, Skill
from skillops.registry.owners import Owners
from skillops.registry.periods import Period
from skillops.registry.tool_definition import ToolDefinition
from skillops.storage.relational import query_batches
from skillops.telemetry.scope import Scope, is_production

CALL_DELAY = timedelta(minutes=10)  # the most from a model call's start to the call that it chose
# With this many new definitions so close in time, the text varies by itself, as it does if it holds the date.
VARYING_COUNT, VARYING_WITHIN = 12, timedelta(days=14)
STILL_IN_USE = timedelta(hours=1)  # of two definitions in use at once, how long one may go unseen


@dataclass(eq=False)
class ObservedDefinition:
    skill: str
    content: ToolDefinition
    digest: str
    periods: list[Period]  # sorted
    previous: "ObservedDefinition | None" = None
    varies: bool = False  # it is one of many in a short time, so nobody's edit explains it
    version: str = ""  # the registered version that it matches; set by `match_versions`
    is_current: bool = False
    is_return: bool = False  # it is one of another's `returns`
    # For each time that it came back, a copy that begins then, and whose `previous` is what it replaced.
    returns: "list[ObservedDefinition]" = field(default_factory=list)

    @property
    def first_seen(self) -> datetime:
        return times.to_datetime(self.periods[0][0])

    @property
    def last_seen(self) -> datetime:
        return times.to_datetime(self.periods[-1][1])

    @property
    def returned_at(self) -> datetime | None:
        return self.returns[-1].first_seen if self.returns else None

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
        self.periods = periods.joined(self.periods + other.periods)


def history(project_id: int, name: str, environment: str | None = None) -> list[ObservedDefinition]:
    """A skill's distinct definitions, the last seen first, in one environment or in all."""
    rows = _in_environment(sightings_of(project_id, [name], Owners(project_id)).get(name, []), environment)
    return sorted(_merge(name, rows), key=lambda each: (each.last_seen, each.first_seen), reverse=True)


def production_history(project_id: int, name: str) -> list[ObservedDefinition]:
    """A skill's distinct definitions, oldest first, and only in production if it was ever shown there."""
    return _merge(
        name, _prefer_production(sightings_of(project_id, [name], Owners(project_id)).get(name, []))
    )


def histories(scope: Scope) -> dict[str, list[ObservedDefinition]]:
    """The whole history, oldest first, of each skill that may have been shown in the scope."""
    by_skill = _rows_by_skill(scope, _rows(scope.project_id))
    return {
        name: _merge(name, [row for row in rows if scope.covers(row.environment)])
        for name, rows in by_skill.items()
    }


def changes(scope: Scope) -> list[ObservedDefinition]:
    """The definitions that replaced another in the period: in the scope's environment, or in production."""
    rows = _rows(scope.project_id)
    with_several = rows.values("tool").annotate(count=Count("digest", distinct=True)).filter(count__gt=1)
    return [
        definition
        for name, its_rows in _rows_by_skill(scope, rows.filter(tool__in=with_several.values("tool"))).items()
        for definition in with_returns(_merge(name, _prefer_production(its_rows)))
        if definition.is_change and scope.start_us <= times.to_us(definition.first_seen) < scope.end_us
    ]


def with_returns(definitions: Iterable[ObservedDefinition]) -> list[ObservedDefinition]:
    return [each for definition in definitions for each in (definition, *definition.returns)]


def offered_skills(scope: Scope) -> dict[str, int]:
    """The skills that models were offered in the period, each with the latest time of any offer."""
    offers = Sighting.objects.filter(project=scope.project_id, offered=True).defer("periods")
    in_period = set(_in_period(offers, scope).values_list("pk", flat=True))
    by_skill = Owners(scope.project_id).by_skill(
        offers.filter(tool__in=_in_period(offers, scope).values("tool"))
    )
    last_us = {name: [row.last_us for row in rows if row.pk in in_period] for name, rows in by_skill.items()}
    return {name: max(moments) for name, moments in last_us.items() if moments}


def shown_at(definitions: Sequence[ObservedDefinition], moment: datetime) -> ObservedDefinition | None:
    """The definition that was seen last up to `moment`, or the newest of those in use then."""
    earlier, moment_us = (each for each in definitions if each.first_seen <= moment), times.to_us(moment)
    return max(
        earlier, key=lambda each: (periods.last_until(each.periods, moment_us), each.first_seen), default=None
    )


def sightings_of(project_id: int, skills: Collection[str], owners: Owners) -> dict[str, list[Sighting]]:
    """Each of these skills' sightings that have more than a name."""
    batches = query_batches(list(owners.names_of(skills)))
    by_skill = owners.by_skill([row for names in batches for row in _rows(project_id).filter(tool__in=names)])
    return {name: rows for name, rows in by_skill.items() if name in skills}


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
    return Sighting.objects.filter(project=project_id).exclude(description=None, parameters=None)


def _in_environment(rows: list[Sighting], environment: str | None) -> list[Sighting]:
    return [row for row in rows if environment in (None, row.environment)]


def _in_period(rows: QuerySet[Sighting], scope: Scope) -> QuerySet[Sighting]:
    if scope.environment is not None:
        rows = rows.filter(environment=scope.environment.replace("\0", ""))
    return rows.filter(first_us__lt=scope.end_us, last_us__gte=scope.start_us)


def _rows_by_skill(scope: Scope, some_rows: QuerySet[Sighting]) -> dict[str, list[Sighting]]:
    """Every sighting of the skills that may have one of `some_rows` in the scope."""
    owners, tools = Owners(scope.project_id), _in_period(some_rows, scope).values_list("tool", flat=True)
    skills = {
        name for tool in tools.distinct() for name in owners.namesakes(tool) if scope.skill in (None, name)
    }
    by_skill = sightings_of(scope.project_id, skills, owners)
    return {name: _in_environment(rows, scope.environment) for name, rows in by_skill.items()}


def _in_production(rows: list[Sighting]) -> list[Sighting]:
    return [row for row in rows if is_production(row.environment)]


def _prefer_production(rows: list[Sighting]) -> list[Sighting]:
    return _in_production(rows) or rows


def _merge(skill: str, sightings: Iterable[Sighting]) -> list[ObservedDefinition]:
    """Turn one skill's sightings into its distinct definitions, oldest first."""
    rows = sorted(sightings, key=lambda row: (not row.offered, row.first_us, row.digest))
    # A tool's own span may word its definition differently, so it counts only until models' lists begin.
    offers = [row for row in rows if row.offered]
    lists_begin_us = offers[0].first_us - times.MINUTE if offers else None
    by_digest: dict[str, ObservedDefinition] = {}
    for row in rows:
        if row.offered or lists_begin_us is None or row.last_us < lists_begin_us or row.digest in by_digest:
            content = ToolDefinition(row.description, row.parameters)
            definition = ObservedDefinition(skill, content, row.digest, periods.from_text(row.periods))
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
    _link(definitions)
    return definitions


def _link(definitions: list[ObservedDefinition]) -> None:
    """Find what each definition replaced, when it came back, and which are current."""
    starts = [each.first_seen for each in definitions]
    for index, definition in enumerate(definitions[1:], 1):
        definition.previous = shown_at(definitions[:index], starts[index])
        definition.varies = sum(abs(at - starts[index]) <= VARYING_WITHIN for at in starts) >= VARYING_COUNT
    turns = {each: periods.turns(each.periods) for each in definitions if not each.varies}
    for definition in turns:
        rivals = [each for each in turns if each is not definition]
        rival_turns = (turn for each in rivals for turn in turns[each])
        for back_us in sorted(set(periods.returns(definition.periods, rival_turns))):
            later = [period for period in definition.periods if period[0] >= back_us]
            previous = shown_at(rivals, times.to_datetime(back_us))
            again = ObservedDefinition(
                definition.skill, definition.content, definition.digest, later, previous, is_return=True
            )
            definition.returns.append(again)
    if latest := max(definitions, key=lambda each: (each.last_seen, each.first_seen), default=None):
        since = max(latest.returned_at or latest.first_seen, latest.last_seen - STILL_IN_USE)
        for definition in definitions:
            definition.is_current = definition.last_seen >= since


def _gaps(content: ToolDefinition) -> tuple[int, bool]:
    """How many parts are missing, and whether any text is masked."""
    return 2 - content.known_parts, bool(MASK.search(f"{content.description} {content.parameters_json}"))
