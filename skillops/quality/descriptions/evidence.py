"""The requests whose right skill a member has confirmed, in a verdict or a case."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Q

from skillops.accounts.models import Project
from skillops.quality.evals import routers, runs
from skillops.quality.review import verdicts
from skillops.quality.review.models import MISROUTES
from skillops.quality.text import quoting

MAX_VERDICTS = 2000
MAX_REQUEST_LENGTH = 500


@dataclass(frozen=True)
class ConfirmedRequest:
    request: str
    expected: str  # the right skill; "" if no skill should be called
    chosen: str  # the skill that was called; equals `expected` if the choice was right or is unknown
    case_id: int | None = None  # a case with this wording


@dataclass(frozen=True)
class Quote:
    request: str
    case_id: int | None


def confirmed_requests(project: Project, name: str) -> list[ConfirmedRequest]:
    """The distinct requests that the skill should get, wrongly got, or must not get, newest first."""
    verdict_rows = verdicts.active(project).filter(Q(skill=name) | Q(expected_skill=name)).order_by("-id")
    rows = list(verdict_rows.values_list("request", "expected_skill", "skill")[:MAX_VERDICTS])
    if not routers.current(project).is_approximation:  # the offline router's mistakes prove nothing
        rows += [(case.request, case.expected_skill, chosen) for case, chosen in runs.failing_cases(project)]
    cases = list(project.cases.order_by("-id").values_list("pk", "request", "expected_skill", "negative_for"))
    rows += [(request, expected, avoided or expected) for _pk, request, expected, avoided in cases]
    case_ids = {_words_to_match(request): pk for pk, request, _expected, _avoided in cases}
    distinct: dict[tuple[str, str], ConfirmedRequest] = {}
    for request, expected, chosen in rows:
        if name in (expected, chosen) and request.strip():
            case_id = case_ids.get(_words_to_match(request))
            current = ConfirmedRequest(request[:MAX_REQUEST_LENGTH], expected, chosen, case_id)
            earlier = distinct.setdefault((current.request, expected), current)
            if earlier.chosen == expected:  # of two rows for one request, keep the mis-routed row
                distinct[current.request, expected] = current
    return list(distinct.values())


def misroute_counts(project: Project) -> Counter[str]:
    """For each skill, how many calls to it were judged to be mis-routes."""
    return Counter(verdicts.active(project).filter(kind__in=MISROUTES).values_list("skill", flat=True))


def new_quotes(project: Project, confirmed: Iterable[ConfirmedRequest], old: str, new: str) -> list[Quote]:
    """The confirmed requests and cases that the `new` description quotes, and the `old` did not."""
    before, after = quoting.comparable(old), quoting.comparable(new)
    pairs = [*project.cases.values_list("request", "pk"), *((row.request, row.case_id) for row in confirmed)]
    quotes: dict[str, Quote] = {}
    for request, case_id in pairs:
        words = _words_to_match(request)
        if len(words.split()) > 1 and words in after and words not in before:
            quotes.setdefault(words, Quote(request, case_id))
    return list(quotes.values())


def _words_to_match(request: str) -> str:
    """The request as a description would quote it, without greetings or identifiers."""
    request = request[:MAX_REQUEST_LENGTH]
    return quoting.comparable(quoting.as_example(request) or request)
