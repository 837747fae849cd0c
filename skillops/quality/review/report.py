"""The weekly report: the mis-route rate, the confusion matrix, and the most confused pairs of skills."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from skillops.accounts.models import Project
from skillops.core import times
from skillops.quality.review import onsets, rate, verdicts
from skillops.quality.review.models import MISROUTES, Verdict
from skillops.quality.suspects.weeks import Week

TREND_WEEKS = 12
MAX_PAIRS = 10


@dataclass(frozen=True)
class MatrixCell:
    """How many judged calls had this chosen and this expected skill."""

    chosen: str  # here and in `expected`, empty means no skill
    expected: str
    calls: int


@dataclass(frozen=True)
class ConfusedPair(MatrixCell):
    example: str  # the request of one of the pair's mis-routes
    onset: onsets.Onset | None  # the description change after which the confusion began


@dataclass(frozen=True)
class CauseCount:
    cause: str  # why the choice was wrong: a `Verdict.Cause`, or empty where none was recorded
    calls: int


@dataclass(frozen=True)
class WeeklyReport:
    week: Week
    estimate: rate.Estimate
    trend: list[rate.Estimate]  # oldest first, ending with this week
    judged: int  # how many calls have a verdict
    wrong_params: int  # how many judged calls had the right skill with the wrong params
    matrix: list[MatrixCell]
    pairs: list[ConfusedPair]  # the commonest cells whose chosen and expected skills differ
    causes: list[CauseCount]  # of the calls judged anything but correct
    cases_corrected: int  # cases whose answer a verdict changed this week

    @property
    def changes(self) -> list[list[tuple[ConfusedPair, onsets.Onset]]]:
        """The confused pairs that have an onset, grouped by its description change."""
        by_change = defaultdict(list)
        for pair in self.pairs:
            if pair.onset:
                by_change[pair.onset.change].append((pair, pair.onset))
        return list(by_change.values())

    @property
    def axes(self) -> tuple[list[str], list[str]]:
        """The matrix's rows (chosen skills) and columns (every confused skill), the most confused first."""
        chosen, expected = Counter[str](), Counter[str]()
        for cell in self.matrix:
            if cell.chosen != cell.expected:
                chosen[cell.chosen] += cell.calls
                expected[cell.expected] += cell.calls
        all_skills = [name for name, _calls in (chosen + expected).most_common()]
        return [name for name in all_skills if name in chosen], all_skills

    @property
    def counts(self) -> dict[tuple[str, str], int]:
        return {(cell.chosen, cell.expected): cell.calls for cell in self.matrix}


def build(project: Project, week: Week) -> WeeklyReport:
    active = verdicts.active(project, week)
    rows = list(active.values_list("skill", "expected_skill", "kind", "cause"))
    counts = Counter((chosen, expected) for chosen, expected, _kind, _cause in rows)
    matrix = [MatrixCell(*pair, calls) for pair, calls in counts.items()]
    matrix.sort(key=lambda cell: (-cell.calls, cell.chosen, cell.expected))

    def pair(cell: MatrixCell) -> ConfusedPair:
        example = active.filter(kind__in=MISROUTES, skill=cell.chosen, expected_skill=cell.expected)[0]
        onset = onsets.find(project, week, cell.chosen, cell.expected)
        return ConfusedPair(cell.chosen, cell.expected, cell.calls, example.request, onset)

    trend = [rate.estimate(project, week.shifted(-ago)) for ago in reversed(range(TREND_WEEKS))]
    causes = Counter(cause for *_pair, kind, cause in rows if kind != Verdict.Kind.CORRECT)
    corrections = project.case_verdicts.filter(undone_at=None).exclude(corrected={})
    start, end = times.to_datetime(week.start_us), times.to_datetime(week.end_us)
    return WeeklyReport(
        week=week,
        estimate=trend[-1],
        trend=trend,
        judged=len(rows),
        wrong_params=sum(kind == Verdict.Kind.WRONG_PARAMS for *_pair, kind, _cause in rows),
        matrix=matrix,
        pairs=[pair(cell) for cell in [cell for cell in matrix if cell.chosen != cell.expected][:MAX_PAIRS]],
        causes=[CauseCount(cause, calls) for cause, calls in causes.most_common()],
        cases_corrected=corrections.filter(at__gte=start, at__lt=end).count(),
    )
