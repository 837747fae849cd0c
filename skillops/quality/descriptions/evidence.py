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
    expected: str  # "" where no skill should be called
    chosen: str  # by the router or in an eval; equal to `expected` if the choice was right or is unknown
    case_id: int | None = None  # a case with this wording


@dataclass(frozen=True)
class Quote:
    request: str
    case_id: int | None


def confirmed_requests(project: Project, name: str) -> list[ConfirmedRequest]:
    """The requests that the skill should get, wrongly got, or must not get. Each once, newest first."""
    judged = verdicts.active(project).filter(Q(skill=name) | Q(expected_skill=name)).order_by("-id")
    found = list(judged.values_list("request", "expected_skill", "skill")[:MAX_VERDICTS])
    if not routers.current(project).is_approximation:
        found += [(case.request, case.expected_skill, chosen) for case, chosen in runs.failing_cases(project)]
    cases = list(project.cases.order_by("-id").values_list("pk", "request", "expected_skill", "negative_for"))
    found += [(request, expected, wrong or expected) for _pk, request, expected, wrong in cases]
    ids = {_quoted_form(request): pk for pk, request, _expected, _wrong in cases}
    distinct: dict[tuple[str, str], ConfirmedRequest] = {}
    for request, expected, chosen in found:
        if name in (expected, chosen) and request.strip():
            case_id = ids.get(_quoted_form(request))
            one = ConfirmedRequest(request[:MAX_REQUEST_LENGTH], expected, chosen, case_id)
            first = distinct.setdefault((one.request, expected), one)
            if first.chosen == expected:
                distinct[one.request, expected] = one
    return list(distinct.values())


def misroute_counts(project: Project) -> Counter[str]:
    """For each skill, how many calls to it were judged to be mis-routes."""
    return Counter(verdicts.active(project).filter(kind__in=MISROUTES).values_list("skill", flat=True))


def new_quotes(project: Project, confirmed: Iterable[ConfirmedRequest], old: str, new: str) -> list[Quote]:
    """The confirmed requests and the cases that `new` quotes and `old` did not."""
    before, after = quoting.comparable(old), quoting.comparable(new)
    known = [*project.cases.values_list("request", "pk"), *((one.request, one.case_id) for one in confirmed)]
    found: dict[str, Quote] = {}
    for request, case_id in known:
        words = _quoted_form(request)
        if len(words.split()) > 1 and words in after and words not in before:
            found.setdefault(words, Quote(request, case_id))
    return list(found.values())


def _quoted_form(request: str) -> str:
    request = request[:MAX_REQUEST_LENGTH]
    return quoting.comparable(quoting.as_example(request) or request)
