"""One scan, from reading its period to storing its suspects."""

import hashlib
import heapq
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.conf import settings
from django.db import transaction
from scipy.special import expit

from skillops.accounts import projects
from skillops.core.times import DAY, to_us
from skillops.quality.suspects import choices, feedback, queries, sample
from skillops.quality.suspects.models import Scan, Suspect
from skillops.quality.suspects.scoring import ScoredChoice, Scorer
from skillops.quality.suspects.training_data import MAX_EXAMPLES, Label, Traffic, TrainingData
from skillops.quality.text import follow_ups, tfidf

MAX_SUSPECTS = 2000
MAX_DUPLICATES = 100  # of one text with one choice, so that one common mistake leaves room for the others
MIN_LOG_ODDS = -3.9  # a chance of 2%
SAMPLE_SIZE = 30
NEAR_DUPLICATE_COSINE = 0.75  # the cosine from which two requests are near-duplicates


def _call_id(one: ScoredChoice) -> tuple[str, str]:
    return one.heard.choice.trace_id, one.heard.choice.span_id


class Shortlist:
    def __init__(self, pinned: Collection[tuple[str, str]]) -> None:
        self.pinned = pinned
        self.suspects: list[ScoredChoice] = []
        self.sample: list[ScoredChoice] = []
        self.held: list[ScoredChoice] = []
        self.calls = self.turns_without_call = 0

    def add(self, judged: Iterable[ScoredChoice]) -> None:
        page = list(judged)
        calls = [one for one in page if one.heard.choice.skill]
        self.calls += len(calls)
        self.turns_without_call += len(page) - len(calls)
        self.sample = heapq.nsmallest(SAMPLE_SIZE, self.sample + calls, key=lambda one: one.heard.choice.lot)
        self.held += [one for one in page if _call_id(one) in self.pinned]

        ranked = self.suspects + [one for one in page if one.odds > MIN_LOG_ODDS]
        ranked.sort(key=lambda one: (-one.odds, one.heard.choice.lot))
        copies: Counter[tuple[int, str]] = Counter()
        self.suspects = []
        for one in ranked:
            copies[kind := (one.heard.key, one.heard.choice.skill)] += 1
            if (copies[kind] <= MAX_DUPLICATES or not one.heard.text) and len(self.suspects) < MAX_SUSPECTS:
                self.suspects.append(one)


def _assign_groups(suspects: Sequence[Suspect]) -> None:
    """Each joins the first before it that has the same choice and suggestion, and nearly the same words."""
    said = [follow_ups.with_history(suspect.request, suspect.history) for suspect in suspects]
    vectors = tfidf.vectors(said)
    pairs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, suspect in enumerate(suspects):
        pairs[suspect.skill, suspect.suggested_skill].append(row)
    for rows in pairs.values():
        likeness, free = (vectors[rows] @ vectors[rows].T).toarray(), set(range(len(rows)))
        for place, row in enumerate(rows):
            if place not in free:
                continue
            leader = suspects[row]
            # A bare "OK" says nothing of what it agreed to, so two of them are not alike.
            alone = follow_ups.needs_history(said[row])
            members = {place} | {
                n for n in (likeness[place] >= NEAR_DUPLICATE_COSINE).nonzero()[0] if n in free and not alone
            }
            free -= members
            name = hashlib.sha256(f"{leader.trace_id}\0{leader.span_id}".encode()).hexdigest()[:32]
            for member in members:
                suspects[rows[member]].group = name


# A period with little traffic, such as a week on its Monday, also learns from this long before it.
LOOKBACK_US = 28 * DAY

CallId = tuple[str, str]


def run(scan: Scan, previous: Scan | None) -> None:
    project = scan.project
    verdicts = [Label(*row) for row in project.verdicts.filter(undone_at=None).values_list(*Label._fields)]
    judged = {(verdict.trace_id, verdict.span_id) for verdict in verdicts}
    kept_from_us = min(max(scan.start_us, projects.expired_before_us(project.id)), scan.end_us)
    # Not in the system's folder, which may be kept in memory.
    with tempfile.TemporaryFile(dir=settings.DATA_DIR) as spool:
        traffic = Traffic(project.id, spool, judged)
        for page in queries.pages(project.id, kept_from_us, scan.end_us):
            traffic.add(page, in_period=True)
        if 0 < len(traffic.keys) < MAX_EXAMPLES:
            earlier = queries.sample_page(project.id, max(0, scan.start_us - LOOKBACK_US), scan.start_us)
            traffic.add(earlier, in_period=False)
        judge = Scorer(TrainingData(project, traffic, verdicts), feedback.thumbs_down(project, scan.start_us))
        kept = Shortlist(judged)
        for heard in traffic.pages():
            kept.add(judge.judge(heard))
        expired_calls, expired_turns = (
            _expired_counts(previous, traffic) if kept_from_us > scan.start_us else (0, 0)
        )
    suspects = _build_suspects(scan, judge, kept)
    with transaction.atomic():
        counts = {
            "calls": kept.calls + expired_calls,
            "turns_without_call": kept.turns_without_call + expired_turns,
            "expired_sample": _judged_and_expired(previous, judged),
        }
        if scan.finish(state=Scan.State.DONE, **counts):
            Suspect.objects.bulk_create(suspects)


def _expired_counts(last: Scan | None, traffic: Traffic) -> tuple[int, int]:
    """The calls and the turns without one that the period's last scan counted, and that have since expired.

    The weekly report shows these counts, and must keep them when its traces are gone.
    """
    if last is None or last.finished_at is None:
        return 0, 0
    seen_until_us = to_us(last.finished_at)
    stored = (one.choice for page in traffic.pages() for one in page)
    still_stored = Counter(bool(one.skill) for one in stored if one.start_us < seen_until_us)
    return max(0, last.calls - still_stored[True]), max(0, last.turns_without_call - still_stored[False])


def _judged_and_expired(last: Scan | None, judged: Collection[CallId]) -> list[str]:
    """A new sample keeps the last one's calls that have verdicts, also those that can no longer be read."""
    return (
        sorted({sample.sort_key(*call) for call in judged}.intersection(last.expired_sample)) if last else []
    )


def _build_suspects(scan: Scan, judge: Scorer, kept: Shortlist) -> list[Suspect]:
    before = _previous_suspects(scan, {_call_id(one) for one in kept.held})
    ranked, sampled = set(map(_call_id, kept.suspects)), set(map(_call_id, kept.sample))
    held = [one for one in kept.held if _call_id(one) in before]
    judged = {_call_id(one): one for one in (*kept.suspects, *kept.sample, *held)}
    reasons = dict(zip(judged, judge.explain(list(judged.values())), strict=True))

    suspects, listed = [], []
    for fields in choices.find(scan.project, list(judged)):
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
    _assign_groups(sorted(suspects, key=lambda suspect: (suspect.rank is None, suspect.rank)))
    return suspects


def _previous_suspects(scan: Scan, keys: Collection[CallId]) -> dict[CallId, Suspect]:
    """These choices as the last scan of the same period had them, or else the last scan of another."""
    traces = scan.project.verdicts.filter(undone_at=None).values("trace_id")
    rows = Suspect.objects.filter(scan__project=scan.project, trace_id__in=traces).select_related("scan")
    window = scan.start_us, scan.end_us
    ordered = sorted(rows, key=lambda row: ((row.scan.start_us, row.scan.end_us) == window, row.scan_id))
    return {key: row for row in ordered if (key := (row.trace_id, row.span_id)) in keys}
