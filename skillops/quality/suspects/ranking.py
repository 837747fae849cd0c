"""The work of one scan: read the period's choices, score them, and store the suspects and a random sample."""

import hashlib
import heapq
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter

from django.conf import settings
from django.db import transaction
from scipy.special import expit

from skillops.accounts import projects
from skillops.core.times import DAY, to_us
from skillops.quality.suspects import choices, feedback, queries
from skillops.quality.suspects.models import CallId, Scan, Suspect, sample_key
from skillops.quality.suspects.scoring import ScoredChoice, Scorer
from skillops.quality.suspects.training_data import MAX_EXAMPLES, Traffic, TrainingData, VerdictExample
from skillops.quality.text import follow_ups, tfidf

MAX_SUSPECTS = 2000
MAX_DUPLICATES = 100  # per request and chosen skill, so that one common mistake cannot fill the list
MIN_LOG_ODDS = -3.9  # a 2% chance of being wrong; a choice below this is not a suspect
SAMPLE_SIZE = 30  # calls drawn at random, from which the mis-route rate is estimated
NEAR_DUPLICATE_COSINE = 0.75
# A period with little traffic, such as a week that has just begun, also learns from this much before it.
LOOKBACK_US = 28 * DAY


class Shortlist:
    """The choices worth storing: the most suspect, a random sample, and those that have a verdict."""

    def __init__(self, judged_ids: Collection[CallId]) -> None:
        self.judged_ids = judged_ids
        self.suspects: list[ScoredChoice] = []
        self.sample: list[ScoredChoice] = []
        self.judged_choices: list[ScoredChoice] = []
        self.calls = self.turns_without_call = 0

    def add(self, page: list[ScoredChoice]) -> None:
        calls = [scored for scored in page if scored.choice.skill]
        self.calls += len(calls)
        self.turns_without_call += len(page) - len(calls)
        self.sample = heapq.nsmallest(SAMPLE_SIZE, self.sample + calls, key=attrgetter("choice.draw_order"))
        self.judged_choices += [scored for scored in page if scored.choice.call_id in self.judged_ids]

        ranked = self.suspects + [scored for scored in page if scored.odds > MIN_LOG_ODDS]
        ranked.sort(key=lambda scored: (-scored.odds, scored.choice.draw_order))
        repeats: Counter[tuple[int, str]] = Counter()
        self.suspects = []
        for scored in ranked:
            repeats[key := (scored.digest, scored.choice.skill)] += 1  # `digest` is the request's hash
            if repeats[key] <= MAX_DUPLICATES or not scored.text:
                self.suspects.append(scored)
        del self.suspects[MAX_SUSPECTS:]


def run(scan: Scan, last_scan: Scan | None) -> None:
    """Do the scan. `last_scan` is the last finished scan of the same period."""
    project = scan.project
    verdict_rows = project.verdicts.filter(undone_at=None).values_list(*VerdictExample._fields)
    verdicts = [VerdictExample(*row) for row in verdict_rows]
    judged_ids = {(verdict.trace_id, verdict.span_id) for verdict in verdicts}
    kept_from_us = min(max(scan.start_us, projects.expired_before_us(project.id)), scan.end_us)
    # Not in the system's temporary folder, which may be kept in memory.
    with tempfile.TemporaryFile(dir=settings.DATA_DIR) as choices_file:
        traffic = Traffic(project.id, choices_file, judged_ids)
        for page in queries.pages(project.id, kept_from_us, scan.end_us):
            traffic.add(page, in_period=True)
        if 0 < len(traffic.hashes) < MAX_EXAMPLES:  # there are few requests to learn from
            lookback = queries.sample_page(project.id, max(0, scan.start_us - LOOKBACK_US), scan.start_us)
            traffic.add(lookback, in_period=False)
        training_data = TrainingData(project, traffic, verdicts)
        scorer = Scorer(training_data, feedback.thumbs_down(project, scan.start_us))
        shortlist = Shortlist(judged_ids)
        for records in traffic.pages():
            shortlist.add(list(scorer.score(records)))
        partly_expired = kept_from_us > scan.start_us
        expired_calls, expired_turns = _expired_counts(last_scan, traffic) if partly_expired else (0, 0)
    suspects = _build_suspects(scan, scorer, shortlist)
    # The new sample keeps the previous sample's judged calls, even those that have expired.
    judged_keys = {sample_key(*call_id) for call_id in judged_ids}
    with transaction.atomic():
        if scan.finish(
            state=Scan.State.DONE,
            calls=shortlist.calls + expired_calls,
            turns_without_call=shortlist.turns_without_call + expired_turns,
            expired_sample=sorted(judged_keys.intersection(last_scan.expired_sample if last_scan else ())),
        ):
            Suspect.objects.bulk_create(suspects)


def _expired_counts(last_scan: Scan | None, traffic: Traffic) -> tuple[int, int]:
    """How many of the calls, and of the turns without a call, that the previous scan counted have expired.

    The weekly report shows these counts, and must keep them after the traces are deleted.
    """
    if last_scan is None or last_scan.finished_at is None:
        return 0, 0
    seen_until_us = to_us(last_scan.finished_at)
    stored_choices = (record.choice for page in traffic.pages() for record in page)
    remaining = Counter(bool(choice.skill) for choice in stored_choices if choice.start_us < seen_until_us)
    return max(0, last_scan.calls - remaining[True]), max(0, last_scan.turns_without_call - remaining[False])


def _build_suspects(scan: Scan, scorer: Scorer, shortlist: Shortlist) -> list[Suspect]:
    suspicious, sampled, judged = (
        {scored.choice.call_id: scored for scored in part}
        for part in (shortlist.suspects, shortlist.sample, shortlist.judged_choices)
    )
    old_suspects = _previous_suspects(scan, judged)
    scored = suspicious | sampled | {key: judged[key] for key in judged if key in old_suspects}
    reasons = dict(zip(scored, scorer.explain(list(scored.values())), strict=True))

    suspects, ranked = [], []
    for fields in choices.find_with_filters(scan.project, list(scored)):
        key = fields["trace_id"], fields["span_id"]
        suspect = Suspect(scan=scan, **fields, sampled=key in sampled, score=float(expit(scored[key].odds)))
        if is_ranked := key in suspicious:
            suspect.suggested_skill, suspect.reasons = scored[key].suggested or "", reasons[key]
        # Keep the score and reasons that the member saw when judging, although the verdict changes them.
        if old := old_suspects.get(key):
            suspect.score, suspect.reasons = old.score, old.reasons
            suspect.suggested_skill, is_ranked = old.suggested_skill, old.rank is not None
            suspect.sampled |= old.sampled and _same_period(old.scan, scan)
        if is_ranked:
            ranked.append(suspect)
        if is_ranked or suspect.sampled:
            suspects.append(suspect)
    for rank, suspect in enumerate(sorted(ranked, key=lambda suspect: -suspect.score), 1):
        suspect.rank = rank
    _assign_groups(sorted(suspects, key=lambda suspect: (suspect.rank is None, suspect.rank)))
    return suspects


def _previous_suspects(scan: Scan, call_ids: Collection[CallId]) -> dict[CallId, Suspect]:
    """The stored suspect for each of these judged choices, preferring the latest scan of the same period."""
    judged_traces = scan.project.verdicts.filter(undone_at=None).values("trace_id")
    rows = Suspect.objects.filter(
        scan__project=scan.project, scan__by_guard=False, trace_id__in=judged_traces
    )
    preferred_last = sorted(
        rows.select_related("scan"), key=lambda row: (_same_period(row.scan, scan), row.scan_id)
    )
    return {row.call_id: row for row in preferred_last if row.call_id in call_ids}


def _assign_groups(suspects: Sequence[Suspect]) -> None:
    """Group each suspect with the first earlier suspect that has the same skills and similar words."""
    texts = [follow_ups.with_history(suspect.request, suspect.history) for suspect in suspects]
    vectors = tfidf.vectors(texts)
    rows_by_skills: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, suspect in enumerate(suspects):
        rows_by_skills[suspect.skill, suspect.suggested_skill].append(row)
    for rows in rows_by_skills.values():
        cosines, ungrouped = (vectors[rows] @ vectors[rows].T).toarray(), set(range(len(rows)))
        for index, row in enumerate(rows):
            if index not in ungrouped:
                continue
            leader, members = suspects[row], {index}
            # A bare "OK" says nothing of what it agreed to, so two of them are not duplicates.
            if not follow_ups.needs_history(texts[row]):
                members |= ungrouped.intersection((cosines[index] >= NEAR_DUPLICATE_COSINE).nonzero()[0])
            ungrouped -= members
            group = hashlib.sha256(f"{leader.trace_id}\0{leader.span_id}".encode()).hexdigest()[:32]
            for member in members:
                suspects[rows[member]].group = group


def _same_period(scan: Scan, other_scan: Scan) -> bool:
    return (scan.start_us, scan.end_us) == (other_scan.start_us, other_scan.end_us)
