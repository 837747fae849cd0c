"""Removing an end user from eval cases, and from what runs have made of those."""

from collections.abc import Callable, Collection, Mapping

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.evals import case_fields, catalogues, remote
from skillops.evals.models import Answer, Case, Outcome
from skillops.telemetry import ids, traces

History = list[dict[str, str]]

RECENT_RUNS = 20
AT_ONCE = 5000


def shortened(
    project: Project, is_theirs: Callable[[str], bool], was_in: Callable[[str], bool]
) -> dict[int, History]:
    """By case, the histories that quote the user from a session of theirs, without those turns."""
    found = {}
    for key, trace_id, history in project.cases.exclude(trace_id="").values_list("pk", "trace_id", "history"):
        if (rest := [turn for turn in history if not is_theirs(turn["content"])]) != history:
            turn = traces.turn_of(project.id, trace_id)
            if turn is None or was_in(turn.session_id):  # in doubt, the words go
                found[key] = rest
    return found


def erase(
    project: Project, user_id: str, trace_ids: Collection[str], histories: Mapping[int, History]
) -> int:
    """Returns how many cases were deleted. The caller holds the project's lock."""
    doomed = {
        key
        for key, said_by, trace_id in project.cases.values_list("pk", "user_id", "trace_id")
        if (user_id and said_by == user_id) or ids.canonical(trace_id) in trace_ids
    }
    for case in project.cases.filter(pk__in=histories.keys() - doomed):
        case.history = histories[case.pk]
        case.digest = case_fields.digest(audit.state(case, case_fields.QUESTION))
        if project.cases.filter(digest=case.digest).exists():
            doomed.add(case.pk)
        else:
            case.save()
    # A router's complaint may repeat what it was asked.
    failed = Outcome.objects.filter(case__in=doomed | histories.keys(), kind=Outcome.Kind.ERROR)
    project.eval_runs.filter(pk__in=failed.values("run")).update(error="")
    Outcome.objects.filter(case__in=histories).delete()  # the router read the turns that are now gone
    project.cases.filter(pk__in=doomed).delete()
    _forget_answers(project)
    return len(doomed)


def _forget_answers(project: Project) -> None:
    """An answer does not say whose case it was for. Its params stay only if a present case asks for it."""
    answers = dict(Answer.objects.filter(project=project).exclude(params="").values_list("question", "pk"))
    if not answers:
        return
    cases = list(project.cases.only("project", "candidates", "digest"))
    runs = project.eval_runs.select_related("old", "new", "old_router", "router")[:RECENT_RUNS]
    for router, snapshot in {
        side for run in runs for side in ((run.old_router, run.old), (run.router, run.new))
    }:
        for question in _questions(router.identity, snapshot.tools, cases):
            answers.pop(question, None)
    stray = list(answers.values())
    for first in range(0, len(stray), AT_ONCE):
        Answer.objects.filter(pk__in=stray[first : first + AT_ONCE]).delete()


def _questions(router: tuple[str, ...], tools: catalogues.Tools, cases: list[Case]) -> list[str]:
    """As `evals.running` names them."""
    digests = {name: catalogues.digest(one) for name, one in tools.items()}
    offers = {
        candidates: catalogues.digest([router, remote.offered(digests, candidates)])
        for candidates in {tuple(case.candidates) for case in cases}
    }
    return [catalogues.digest([offers[tuple(case.candidates)], case.digest]) for case in cases]
