"""Whether accepted spans are getting stored."""

import shlex
from collections.abc import Iterator

from django.conf import settings

from skillops.accounts.models import Project
from skillops.core import formatting
from skillops.core.errors import Unavailable
from skillops.operations import stores
from skillops.operations.doctor.results import FAIL, OK, WARN, Result
from skillops.operations.pipeline_status import age_s

SLOW_S, STUCK_S = 60, 600


def worker() -> Iterator[Result]:
    silence_s = stores.worker_silence_s()
    found = "none has run" if silence_s is None else f"one ran {formatting.duration(silence_s * 1000)} ago"
    programs = "`skillops worker` and `skillops beat`" if settings.REDIS_URL else "`skillops serve`"
    yield Result(OK if stores.worker_alive(silence_s) else FAIL, found, f"Start {programs}, or read the log.")


def backlog() -> Iterator[Result]:
    slugs = dict(Project.objects.values_list("id", "slug"))
    queue = stores.start_queue(list(slugs))()
    if not queue.up:
        raise Unavailable(queue.problem)
    catch_up = "If the worker and ClickHouse are up, more arrives than they can store: add workers or cores."
    if queue.full:
        yield Result(FAIL, "the queue is full, so intake answers 429", catch_up)
    spans = sum(one.pending for one in queue.backlogs.values())
    oldest_s = max((age_s(one.oldest_pending_us) for one in queue.backlogs.values()), default=0)
    waited = f", the oldest for {formatting.duration(oldest_s * 1000)}" if spans else ""
    level = FAIL if oldest_s > STUCK_S else WARN if oldest_s > SLOW_S else OK
    yield Result(level, f"spans waiting: {spans:,}{waited}", catch_up)
    parked = {slugs[project_id]: one.parked for project_id, one in queue.backlogs.items() if one.parked}
    for slug, count in parked.items():
        advice = (
            f"`skillops parked --project {shlex.quote(slug)}` says why; add --replay once that is mended."
        )
        yield Result(FAIL, f"parked batches in {slug}: {count}", advice)
    if not parked:
        yield Result(OK, "no batch is parked")
