"""One scan, from reading its period to storing its suspects."""

import tempfile
from collections import Counter
from collections.abc import Collection

from django.conf import settings
from django.db import transaction
from scipy.special import expit

from skillops import clock
from skillops.core.times import DAY, to_us
from skillops.lifetime import retention
from skillops.review.models import Verdict
from skillops.suspects import choices, feedback, sample, scans, shortlist
from skillops.suspects.judging import Judge
from skillops.suspects.lessons import MOST_TEXTS, Syllabus
from skillops.suspects.models import Scan, Suspect
from skillops.suspects.shortlist import Shortlist, identity
from skillops.suspects.traffic import Traffic
from skillops.telemetry.queries import routing

# A period with little traffic, such as a week on its Monday, also learns from this long before it.
EARLIER_US = 28 * DAY

Key = tuple[str, str]


def run(scan: Scan) -> None:
    project = scan.project
    verdicts = list(Verdict.objects.filter(project=project, undone_at=None))
    judged = {(verdict.trace_id, verdict.span_id) for verdict in verdicts}
    kept_from_us = min(max(scan.start_us, retention.earliest_us(project.id)), scan.end_us)
    # Not in the system's folder, which may be kept in memory.
    with tempfile.TemporaryFile(dir=settings.DATA_DIR) as spool:
        traffic = Traffic(project.id, spool, judged)
        for page in routing.pages(project.id, kept_from_us, scan.end_us):
            traffic.add(page, in_period=True)
        if 0 < len(traffic.keys) < MOST_TEXTS:
            earlier = routing.sample_page(project.id, max(0, scan.start_us - EARLIER_US), scan.start_us)
            traffic.add(earlier, in_period=False)
        judge = Judge(Syllabus(project, traffic, verdicts), feedback.complaints(project, scan.start_us))
        kept = Shortlist(judged)
        for heard in traffic.pages():
            kept.add(judge.judge(heard))
        expired_calls, expired_turns = _expired(scan, traffic) if kept_from_us > scan.start_us else (0, 0)
    suspects = _suspects(scan, judge, kept)
    with transaction.atomic():
        done = {"state": Scan.State.DONE, "finished_at": clock.now()}
        counts = {
            "calls": kept.calls + expired_calls,
            "turns_without_call": kept.turns_without_call + expired_turns,
            "expired_sample": _judged_and_expired(scan, judged),
        }
        if scans.pending().filter(pk=scan.pk).update(**done, **counts):
            Suspect.objects.bulk_create(suspects)


def _expired(scan: Scan, traffic: Traffic) -> tuple[int, int]:
    """The calls and the turns without one that the period's last scan counted, and that have since expired.

    The weekly report shows these counts, and must keep them when its traces are gone.
    """
    last = scans.latest(scan.project, scan.start_us, scan.end_us)
    if last is None or last.finished_at is None:
        return 0, 0
    seen_until_us = to_us(last.finished_at)
    stored = (one.choice for page in traffic.pages() for one in page)
    still_stored = Counter(bool(one.skill) for one in stored if one.start_us < seen_until_us)
    return max(0, last.calls - still_stored[True]), max(0, last.turns_without_call - still_stored[False])


def _judged_and_expired(scan: Scan, judged: Collection[Key]) -> list[str]:
    """A new sample keeps the last one's calls that have verdicts, also those that can no longer be read."""
    last = scans.latest(scan.project, scan.start_us, scan.end_us)
    return sorted({sample.place(*call) for call in judged}.intersection(last.expired_sample)) if last else []


def _suspects(scan: Scan, judge: Judge, kept: Shortlist) -> list[Suspect]:
    before = _as_judged(scan, {identity(one) for one in kept.held})
    ranked, sampled = set(map(identity, kept.suspects)), set(map(identity, kept.sample))
    held = [one for one in kept.held if identity(one) in before]
    judged = {identity(one): one for one in (*kept.suspects, *kept.sample, *held)}
    reasons = dict(zip(judged, judge.explain(list(judged.values())), strict=True))

    suspects, listed = [], []
    for fields in choices.several(scan.project, list(judged)):
        one = judged[key := (fields["trace_id"], fields["span_id"])]
        suspect = Suspect(scan=scan, **fields, sampled=key in sampled, score=float(expit(one.odds)))
        if key in ranked:
            suspect.suggested_skill, suspect.reasons = one.suggested or "", reasons[key]
        # The verdict has changed the opinion, but the queue still shows what was judged, and where.
        if old := before.get(key):
            suspect.score, suspect.suggested_skill, suspect.reasons = (
                old.score,
                old.suggested_skill,
                old.reasons,
            )
            same_period = (old.scan.start_us, old.scan.end_us) == (scan.start_us, scan.end_us)
            suspect.sampled |= old.sampled and same_period
        if old.rank is not None if old else key in ranked:
            listed.append(suspect)
        elif not suspect.sampled:
            continue
        suspects.append(suspect)
    listed.sort(key=lambda suspect: -suspect.score)
    for rank, suspect in enumerate(listed, 1):
        suspect.rank = rank
    shortlist.group(sorted(suspects, key=lambda suspect: (suspect.rank is None, suspect.rank)))
    return suspects


def _as_judged(scan: Scan, keys: Collection[Key]) -> dict[Key, Suspect]:
    """These choices as the last scan of the same period had them, or else the last scan of another."""
    traces = Verdict.objects.filter(project=scan.project, undone_at=None).values("trace_id")
    rows = Suspect.objects.filter(scan__project=scan.project, trace_id__in=traces).select_related("scan")
    window = scan.start_us, scan.end_us
    ordered = sorted(rows, key=lambda row: ((row.scan.start_us, row.scan.end_us) == window, row.scan_id))
    return {key: row for row in ordered if (key := (row.trace_id, row.span_id)) in keys}
