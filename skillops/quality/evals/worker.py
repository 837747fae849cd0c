"""Carries out evals. A remote router's answers are stored as they arrive, so a restart loses none."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from django.db import OperationalError, transaction
from django.db.models import Max, Min

from skillops import clock
from skillops.accounts import projects
from skillops.quality.evals import catalogues, offline_router, remote_router, scoring
from skillops.quality.evals.catalogues import Tools
from skillops.quality.evals.models import Answer, Case, Outcome, Router, Run
from skillops.quality.evals.scoring import Kind, Reply

logger = logging.getLogger(__name__)

Result = Run.Result
# Each project's run gets this long at a time, so that one slow model does not hold up other projects.
TIME_SLICE_S = 5
# Cached answers expire, because a provider may change a model without renaming it.
ANSWER_LIFETIME = timedelta(days=7)
# A router that fails this many questions in a row is not asked the rest.
MAX_CONSECUTIVE_ERRORS = 8


def run_due() -> None:
    """Give each project's oldest run a time slice in turn, until none is left."""
    running = Run.due()
    while oldest := list(running.values("project").annotate(first=Min("id")).values_list("first", flat=True)):
        for run in running.filter(pk__in=oldest):
            try:
                _advance(run)
            except OperationalError:
                raise
            except Exception as error:  # one bad run must not stop the rest, or stay pending for ever
                logger.exception("%s failed", run)
                run.fail(f"{type(error).__name__}; see the server's log")
    delete_unused_keys()


def delete_unused_keys() -> None:
    """Blank the API keys of replaced routers that no unfinished run needs."""
    newest = Router.objects.values("project").annotate(last=Max("id")).values("last")
    running = Run.unfinished()
    stale = Router.objects.exclude(key="").exclude(pk__in=newest)
    stale = stale.exclude(pk__in=running.values("router")).exclude(pk__in=running.values("old_router"))
    if stale.exists():  # an update would take SQLite's write lock every second
        stale.update(key="")


def _advance(run: Run) -> None:
    if run.started_at is None:
        run.started_at = clock.now()
        run.save(update_fields=["started_at"])
        Answer.objects.filter(project=run.project, at__lt=clock.now() - ANSWER_LIFETIME).delete()
    cases, deadline = list(run.project.cases.all()), time.monotonic() + TIME_SLICE_S
    run.to_ask, sides = 0, []  # requests left for a later slice; the replies before and after the change
    for router, tools in ((run.old_router, run.old.tools), (run.router, run.new.tools)):
        if router.is_approximation:  # the built-in offline router
            offline = offline_router.OfflineRouter(tools)
            sides.append([offline.route(case) for case in cases])
        else:
            sides.append(_ask(run, router, tools, cases, deadline))
    if run.to_ask:
        run.save(update_fields=["to_ask", "failures"])
    else:
        _finish(run, cases, *sides)


def _ask(run: Run, router: Router, tools: Tools, cases: Sequence[Case], deadline: float) -> list[Reply]:
    """The reply to every case. If time runs out, return [] and add what is left to `run.to_ask`."""
    questions = dict(zip(remote_router.question_keys(router, tools, cases), cases, strict=True))
    stored = Answer.objects.filter(project=run.project).values_list("question", "skill", "params", "ms")
    by_key = {row[0]: Reply(*row[1:]) for row in stored.iterator() if row[0] in questions}
    by_key |= {key: Reply(error=error) for key, error in run.failures.items() if key in questions}
    pending = [key for key in questions if key not in by_key]
    size = max(MAX_CONSECUTIVE_ERRORS, 2 * router.concurrency)
    while pending and (time.monotonic() < deadline or not run.to_ask):
        chunk, pending = pending[:size], pending[size:]
        answers = remote_router.ask(router, tools, [questions[key] for key in chunk])
        replies = dict(zip(chunk, answers, strict=True))
        if all(reply.error for reply in replies.values()):  # the router is down, so the rest fail unasked
            replies |= dict.fromkeys(pending, replies[chunk[0]])
            pending = []
        _store_replies(run, replies)
        by_key |= replies
        if time.monotonic() >= deadline:
            break
    run.to_ask += len(pending)
    return [] if pending else [by_key[key] for key in questions]


def _store_replies(run: Run, replies: dict[str, Reply]) -> None:
    run.failures |= {key: reply.error for key, reply in replies.items() if reply.error}
    answers = (
        Answer(project=run.project, question=key, skill=reply.skill, params=reply.params, ms=reply.ms or 0)
        for key, reply in replies.items()
        if not reply.error
    )
    Answer.objects.bulk_create(answers, ignore_conflicts=True)


def _finish(run: Run, cases: list[Case], before: list[Reply], after: list[Reply]) -> None:
    outcomes = []
    for case, old, new in zip(cases, before, after, strict=True):
        if kind := scoring.outcome_kind(case, old, new, run.changed):
            expected = {"expected_skill": case.expected_skill, "expected_params": case.expected_params}
            replies = {"before": scoring.graded_reply(case, old), "after": scoring.graded_reply(case, new)}
            outcomes.append(Outcome(run=run, case=case, kind=kind, **expected, **replies))
    outcomes.sort(key=lambda outcome: Kind.values.index(outcome.kind))
    counts = Counter(outcome.kind for outcome in outcomes)
    run.cases, run.fixed, run.errors = len(cases), counts[Kind.FIXED], counts[Kind.ERROR]
    run.stolen, run.broken = counts[Kind.STOLEN], counts[Kind.STOLEN] + counts[Kind.BROKEN]
    run.error = next((reply.error for reply in (*after, *before) if reply.error), "")
    scored = [[getattr(case, name) for name in catalogues.SCORED_FIELDS] for case in cases]
    run.cases_digest = catalogues.digest(scored)
    if cases:
        run.before, run.after = scoring.summarise(cases, before), scoring.summarise(cases, after)
    run.result, run.finished_at, run.failures = _result(run), clock.now(), {}
    with transaction.atomic():
        projects.lock(run.project)
        # Another worker may have finished this run already, and cases may have been deleted meanwhile.
        if Run.unfinished().filter(pk=run.pk).exists():
            run.save()
            case_ids = set(run.project.cases.values_list("id", flat=True))
            Outcome.objects.bulk_create((row for row in outcomes if row.case_id in case_ids), batch_size=500)


def _result(run: Run) -> Result:
    if not run.cases:
        return Result.NOT_EVALUATED
    if run.broken:
        return Result.REGRESSED
    if run.errors:
        return Result.INCOMPLETE
    return Result.PASSED if run.compares else Result.MEASURED  # MEASURED: there was no change to judge
