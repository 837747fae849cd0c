"""Compares the calls since a rule last changed with what their users should have got, agent by agent.

The worker stores the result as `Evidence`, so that no page waits for ClickHouse to show enforcement.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import msgspec

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import Unavailable
from skillops.gateways import reported_tools
from skillops.registry import assignment, environments, skills
from skillops.registry.models import Sighting, Skill
from skillops.registry.release import Stage
from skillops.registry.tool_definition import ToolDefinition
from skillops.rollouts import enforcement, queries, rule_sets
from skillops.rollouts.enforcement import AgentEvidence, Example
from skillops.rollouts.models import Evidence
from skillops.rollouts.queries import Calls, Rule
from skillops.rollouts.rule_sets import RuleSet
from skillops.telemetry.scope import Scope

WINDOW_US = times.DAY
MAX_AGENTS = 50  # kept for one skill, those that disobey first
# An agent that has stopped calling a withheld tool leaves no call to show it.
QUIET_US = times.HOUR
# An agent that obeyed only at times, as when one replica is old, must obey for this long to recover.
PROBATION_US = 5 * times.MINUTE
REST_FACTOR = 20  # a project's check takes at most a twentieth of the worker's time

FAULTS = ("wrong_version", "wrong_definition", "ran_while_withheld")
Verdict = Literal[
    "obeyed", "unverified", "ignored", "wrong_version", "wrong_definition", "ran_while_withheld"
]
Judged = list[tuple[Verdict, Calls]]

_resting_until: dict[int, float] = {}  # by project id


def check_due() -> None:
    for project in Project.objects.filter(pk__in=Skill.objects.values("project")):
        if (start := time.monotonic()) >= _resting_until.get(project.pk, 0):
            check(project)
            _resting_until[project.pk] = start + REST_FACTOR * (time.monotonic() - start)


def check(project: Project) -> None:
    """Store each skill's evidence in each environment."""
    registered = list(project.skills.all())
    stored = {(row.skill_id, row.environment): row for row in Evidence.objects.filter(skill__project=project)}
    for environment in environments.known(project):
        bound = environments.bind(registered, environment)
        changed_at = enforcement.change_times(project, bound)
        rule_set = rule_sets.current(project, environment)
        judges = {skill.name: _Judge(skill, rule_set, times.to_us(changed_at[skill.name])) for skill in bound}
        try:
            found = _find(project, environment, judges)
        except Unavailable:
            found = None
        for skill in bound:
            agents = None if found is None else msgspec.json.decode(msgspec.json.encode(found[skill.name]))
            row = stored.pop((skill.pk, environment), None)
            if agents == [] and row:
                row.delete()
            elif agents != [] and (
                not row or (row.changed_at, row.agents) != (changed_at[skill.name], agents)
            ):
                fields = {"changed_at": changed_at[skill.name], "agents": agents}
                Evidence.objects.update_or_create(skill_id=skill.pk, environment=environment, defaults=fields)
    for row in stored.values():
        row.delete()


def _find(project: Project, environment: str, judges: dict[str, "_Judge"]) -> dict[str, list[AgentEvidence]]:
    now_us = times.to_us(clock.now())
    scope = Scope(project.pk, now_us - WINDOW_US, now_us + times.HOUR)
    is_production = environment == PRODUCTION
    scope = scope.replace(production_only=is_production, own_environment="" if is_production else environment)
    judged: dict[str, Judged] = {name: [] for name in judges}

    def add(groups: list[Calls]) -> None:
        for calls in groups:
            if not is_production or judges[calls.skill].scope.covers(calls.environment):
                judged[calls.skill].append((judges[calls.skill].verdict(calls), calls))

    add(queries.calls(scope, [judge.rule for judge in judges.values()], with_excuses=False))
    suspects = [name for name, rows in judged.items() if any(verdict in FAULTS for verdict, _ in rows)]
    judged |= {name: [] for name in suspects}
    add(queries.calls(scope, [judges[name].rule for name in suspects], with_excuses=True))
    add(queries.refusals(scope, [judge.rule for judge in judges.values() if judge.refuses_some]))
    return {name: _by_agent(judges[name], rows) for name, rows in judged.items()}


class _Judge:
    """Decides whether one skill's calls obeyed its release."""

    def __init__(self, skill: Skill, rule_set: RuleSet, since_us: int) -> None:
        self.skill, self.release = skill, skill.release
        release, users, threshold = self.release, set[str](), 0
        if release.candidate and not (release.switched_off or release.paused):
            users |= rule_set.members.get(release.internal_group, set())
            if release.reaches(Stage.WHITELIST) and not release.whitelist_off:
                users = users.union(release.whitelist, *(rule_set.members.get(g, ()) for g in release.groups))
            threshold = assignment.threshold(release.percent)
        self.rule = Rule(skill.name, since_us, threshold, users)
        self.refuses_some = release.switched_off or bool(release.candidate and self.expected("other") == "")
        self._shown: dict[str, ToolDefinition | None] = {"": None}

    def expected(self, side: str) -> str | None:
        """The version for this side's users: "" if it is withheld, and None for the agent's default."""
        if side == "candidate":
            return self.release.candidate
        return None if self.release.uses_default else "" if self.release.switched_off else self.release.stable

    @cached_property
    def scope(self) -> Scope:
        return environments.governed_calls(self.skill)

    @cached_property
    def _definitions(self) -> dict[str, ToolDefinition]:
        """By label. One adopted from traffic is left out, since models may be shown other words."""
        versions = self.skill.versions.all()
        return {each.label: ToolDefinition.of(each.behaviour) for each in versions if not each.is_adopted}

    @cached_property
    def _gateway_defaults(self) -> set[str]:
        return reported_tools.default_versions(self.skill.project_id)[self.skill.name]

    @cached_property
    def _not_defaults(self) -> set[str]:
        """The versions that agents run only because they were rolled out."""
        return (skills.ever_released(self.skill) & self._definitions.keys()) - self._gateway_defaults

    def verdict(self, calls: Calls) -> Verdict:
        if calls.side == "unknown":  # the agent may know the user, and only not record them
            verdicts = [self._verdict(calls, side) for side in ("other", "candidate")]
            verdict = verdicts[0] if set(verdicts) <= set(FAULTS) else "unverified"
        else:
            verdict = self._verdict(calls, calls.side)
        return "ignored" if calls.is_early and verdict != "obeyed" else verdict

    def _verdict(self, calls: Calls, side: str) -> Verdict:
        expected = self.expected(side)
        if calls.ending in ("refused", "rejected"):
            return "obeyed" if calls.ending == "refused" and expected == "" else "ignored"
        if expected == "":
            # A failure with no version may be how an agent's own code refuses.
            return "ignored" if calls.ending == "failed" and not calls.version else "ran_while_withheld"
        if calls.version and (calls.version != expected if expected else calls.version in self._not_defaults):
            return "wrong_version"
        if (shown := self._definition_shown(calls.shown)) and self._is_wrong(shown, expected):
            return "wrong_definition"
        is_stamped = calls.version if expected else calls.version in self._gateway_defaults
        return "obeyed" if is_stamped else "unverified"

    def _definition_shown(self, digest: str) -> ToolDefinition | None:
        if digest not in self._shown:
            rows = Sighting.objects.filter(project=self.skill.project_id, digest=digest)
            parts = rows.values_list("description", "parameters").first()
            self._shown[digest] = ToolDefinition(*parts) if parts else None
        return self._shown[digest]

    def _is_wrong(self, shown: ToolDefinition, expected: str | None) -> bool:
        """Whether a model was shown another version's definition, or not the candidate's new description.

        Frameworks reword and cut definitions, so one that merely differs is left to drift.
        """
        release, known = self.release, self._definitions
        label = expected or min(self._gateway_defaults, default="")
        if (right := known.get(label)) is None or right.agrees_with(shown):
            return False
        others = [each for name, each in known.items() if expected or name == release.candidate]
        if any(other.matches(shown) for other in others):
            return True
        if not (shown.text and right.text) or ToolDefinition(right.text).agrees_with(shown):
            return False
        if any(ToolDefinition(other.text).matches(shown) for other in others):
            return True
        is_new = label == release.candidate and right.text != known.get(release.stable, ToolDefinition()).text
        return is_new and right.text not in shown.text and not right.text.startswith(shown.text.rstrip(".…"))


def _by_agent(judge: _Judge, judged: Judged) -> list[AgentEvidence]:
    by_agent = defaultdict[str, Judged](list)
    for verdict, calls in judged:
        if verdict != "ignored":
            by_agent[calls.agent].append((verdict, calls))
    agents = [_agent_evidence(judge, agent, rows) for agent, rows in by_agent.items()]
    order = ["disobeys", "unverified", "obeys"]
    return sorted(agents, key=lambda each: (order.index(each.status), -each.calls, each.agent))[:MAX_AGENTS]


def _agent_evidence(judge: _Judge, agent: str, judged: Judged) -> AgentEvidence:
    def count(is_counted: Callable[[Verdict, Calls], bool]) -> int:
        return sum(calls.calls for verdict, calls in judged if is_counted(verdict, calls))

    faults = [(verdict, calls) for verdict, calls in judged if verdict in FAULTS]
    open_faults = [row for row in faults if not _has_recovered(judge, row[1].side, judged)]
    example = None
    if faults:
        fault, calls = max(open_faults or faults, key=lambda row: row[1].last_us)
        at, expected = times.to_datetime(calls.last_us), judge.expected(calls.side)
        example = Example(fault, calls.last_trace_id, at, calls.version or None, expected or None)
    obeyed = count(lambda verdict, _: verdict == "obeyed")
    return AgentEvidence(
        agent=agent,
        status="disobeys" if open_faults else "obeys" if obeyed or faults else "unverified",
        calls=count(lambda *_: True),
        obeyed=obeyed,
        wrong_version=count(lambda verdict, _: verdict == "wrong_version"),
        wrong_definition=count(lambda verdict, _: verdict == "wrong_definition"),
        ran_while_withheld=count(lambda verdict, _: verdict == "ran_while_withheld"),
        # An agent that always runs the stable version is right about everyone outside the rollout.
        is_proof=any(
            verdict == "obeyed" and (calls.side == "candidate" or not judge.rule.has_audience)
            for verdict, calls in judged
        ),
        last_call_at=times.to_datetime(max(calls.last_us for _, calls in judged)),
        example=example,
    )


def _has_recovered(judge: _Judge, side: str, judged: Sequence[tuple[Verdict, Calls]]) -> bool:
    """Whether the agent has since done right by the same kind of user."""
    expected = judge.expected(side)
    wrong = [calls for verdict, calls in judged if calls.side == side and verdict in FAULTS]
    # The agent's default often has no version, and neither has a user who is not recorded.
    good = ("obeyed", "unverified") if expected is None or side == "unknown" else ("obeyed",)
    right = [calls for verdict, calls in judged if calls.side == side and verdict in good]
    first_us, last_us = min(calls.first_us for calls in wrong), max(calls.last_us for calls in wrong)
    if expected == "" and times.to_us(clock.now()) - last_us > QUIET_US:
        return True
    wait_us = 0
    if any(calls.first_us < last_us and calls.last_us > first_us for calls in right):
        wait_us = max(PROBATION_US, 3 * (last_us - first_us) // sum(calls.calls for calls in wrong))
    return any(calls.last_us > last_us + wait_us for calls in right)
