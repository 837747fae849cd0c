"""Checks one rollout's routing against its stored calls, its eval and the reviewers' verdicts."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from skillops.guard.routing import misroutes, queries, samples
from skillops.guard.routing.arms import PAST_US, WITH_CANDIDATE, Arms, Role
from skillops.guard.routing.misroutes import Judged
from skillops.guard.routing.results import NO_SKILL, Expected, Flow, Misroutes, Mix, Routing, Shift
from skillops.quality.evals import catalogues, runs
from skillops.quality.evals.models import Outcome, Run
from skillops.quality.review import verdicts
from skillops.registry import skills
from skillops.registry.assignment import BUCKETS
from skillops.registry.history import Rollout
from skillops.registry.models import Skill
from skillops.telemetry.scope import Scope

# After reading this many calls, a process reuses the result for a time that grows with them: up to 5 minutes.
MANY_CALLS = 10_000
REUSE_US_PER_CALL = 300
MAX_VERDICTS = 5000  # the latest


class _Traffic(NamedTuple):
    mix: Mix
    since_everyone: Shift | None = None
    listed_share: float = 0  # the listed users' part of the choices made during the rollout
    lacks_users: bool = False


class _Kept(NamedTuple):
    traffic: _Traffic
    expected: Expected
    read_us: int
    until_us: int


_kept: dict[tuple[int, str, int], _Kept] = {}  # by project, environment and rollout


@dataclass
class RoutingCheck:
    skill: Skill
    rollout: Rollout
    scope: Scope  # the calls that the release governs, from the start of the rollout
    accepted: frozenset[str] = frozenset()  # the skills of the shifts that a person accepted
    stamped_share: float = 0  # the candidate's part of the skill's users, by the versions on their calls

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.skill, self.rollout, self.scope.start_us)

    @cached_property
    def periods(self) -> tuple[queries.Period, queries.Period]:
        """What is read of the time before the rollout, and of the rollout."""
        start_us = self.scope.start_us
        return queries.latest(
            self.scope.replace(start_us=start_us - PAST_US, end_us=start_us)
        ), queries.latest(self.scope)

    def run(self) -> Routing:
        if not any(phase.role == Role.CONTROL for phase in self.arms.phases):
            return Routing(Mix(), self._misroutes())
        return Routing(self._traffic.mix, self._misroutes(), self._traffic.lacks_users)

    def gained_requests(self, shift: Shift) -> list[samples.Gained]:
        return samples.gained_requests(self.periods, self.arms, shift)

    @cached_property
    def _traffic(self) -> _Traffic:
        key = self.skill.project_id, self.skill.governed_by, self.rollout.first_event
        expected, now_us = self._expected(), self.scope.end_us
        kept = _kept.get(key)
        if kept and kept.expected == expected and kept.read_us <= now_us < kept.until_us:
            return kept.traffic
        traffic = self._read_traffic(expected)
        if traffic.mix.status == "unknown" and self._alters_tool:
            during = self.periods[1].scope
            traffic = traffic._replace(lacks_users=queries.has_anonymous_choices(during, self.skill.name))
        if (calls := sum(period.calls for period in self.periods)) >= MANY_CALLS:
            _kept[key] = _Kept(traffic, expected, now_us, now_us + calls * REUSE_US_PER_CALL)
        return traffic

    def _read_traffic(self, expected: Expected) -> _Traffic:
        past, during = (period.scope for period in self.periods)
        rows = []
        # Listed users come first, so that their numbers are the same from one check to the next.
        users = queries.by_user(past, during, self.arms)
        users.sort(key=lambda row: (row[0] not in self.arms.listed, row[0]))
        for number, (user_id, times_us, chosen) in enumerate(users):
            role_at = self.arms.of(user_id)
            rows += [(number, name, *role_at(at_us)) for at_us, name in zip(times_us, chosen, strict=True)]
        if len({name for _user, name, _role, _step in rows}) < 2:
            return _Traffic(Mix())
        from skillops.guard.routing import mixes  # loads numpy, which a project with no rollout never needs

        # Each period of the length that was read is a new chance of a false alarm, so each gets less.
        nth = (self.scope.end_us - self.scope.start_us) / max(during.end_us - during.start_us, 1)
        requests, own = mixes.Requests.of(rows), self.skill.name
        roles = Counter(role for _user, _name, role, _step in rows)
        compared = roles[Role.LISTED] + roles[Role.CANDIDATE] + roles[Role.CONTROL]
        needed_ratio = mixes.NEEDED_RATIO * max(nth, 1) ** 2
        mix = mixes.assess(requests, own, expected, needed_ratio)
        if roles[Role.LISTED] and mix.status != "shifted":
            newcomers = mixes.assess_newcomers(requests, own, expected, needed_ratio)
            if newcomers.status == "shifted" and newcomers.shift:
                mix = newcomers if samples.show_a_move(self.gained_requests(newcomers.shift)) else mix
            elif mix.status == "unknown" and newcomers.status != "suspect":
                mix = newcomers
        return _Traffic(
            mix,
            mixes.since_everyone(requests, own) if roles[Role.EVERYONE] and self._alters_tool else None,
            roles[Role.LISTED] / max(compared, 1),
        )

    @property
    def _alters_tool(self) -> bool:
        """Whether a router sees the version as different from the one that it replaces."""
        labels = filter(None, (self.rollout.version, self.rollout.replaces))
        new, *old = (catalogues.as_tool(skills.version(self.skill, label).behaviour) for label in labels)
        return [new] != old

    def _expected(self) -> Expected:
        """The moves that the version's latest eval predicted. A new skill is also meant to fill a gap."""
        is_new = not (self.rollout.replaces or self.skill.release.already_running)
        flows = [Flow(NO_SKILL, self.skill.name, 1)] if is_new else []
        finished = runs.for_project(self.skill.project).filter(
            result__in=[Run.Result.PASSED, Run.Result.REGRESSED]
        )
        if run := finished.filter(versions=skills.version(self.skill, self.rollout.version)).first():
            flows += _predicted_flows(run)
        return Expected(tuple(flows), self.accepted)

    def _misroutes(self) -> Misroutes:
        rows = verdicts.active(self.skill.project).filter(start_us__gte=self.scope.start_us).order_by("-id")
        rows = rows.only("trace_id", "span_id", "start_us", "user_id", "skill", "version", "expected_skill")
        own, given = self.skill.name, list(rows[:MAX_VERDICTS])
        if not any(
            row.skill != row.expected_skill and own in (row.skill, row.expected_skill) for row in given
        ):
            return Misroutes()
        counted, judged = queries.counted(self.scope, {row.start_us for row in given}), []
        traffic = self._traffic
        for row in given:
            role, threshold = self.arms.of(row.user_id)(row.start_us)
            if row.call_id not in counted or role == Role.IGNORED:
                continue
            # A call's own version outranks the assignment, which its runtime may not have obeyed.
            is_stamped = row.skill == own and row.version
            has_candidate = row.version == self.rollout.version if is_stamped else role in WITH_CANDIDATE
            share = max(threshold / BUCKETS + traffic.listed_share, self.stamped_share)
            share = 1 if role == Role.EVERYONE else min(share, 1)
            user = row.user_id or row.trace_id
            judged.append(Judged(user, row.trace_id, row.skill, row.expected_skill, has_candidate, share))
        is_proven = traffic.mix.status in ("shifted", "expected")
        return misroutes.weigh(judged, own, traffic.mix.shift if is_proven else traffic.since_everyone)


def _predicted_flows(run: Run) -> list[Flow]:
    """How the eval's cases moved between skills. A case with no outcome went where it should, both times."""
    routed_before = Counter(run.project.cases.values_list("expected_skill", flat=True))
    moved = Counter[tuple[str, str]]()
    for expected, before, after in run.outcomes.exclude(kind=Outcome.Kind.ERROR).values_list(
        "expected_skill", "before", "after"
    ):
        routed_before[expected] -= 1
        routed_before[before["skill"]] += 1
        if before["skill"] != after["skill"]:
            moved[before["skill"], after["skill"]] += 1
    return [
        Flow(source, target, cases / max(routed_before[source], cases), cases / max(run.cases, cases))
        for (source, target), cases in sorted(moved.items())
    ]
