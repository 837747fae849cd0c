"""Scoring how likely each choice was wrong: the classifier's log-odds, plus signals from what followed.

A rival is the likeliest skill other than the chosen one. `habit(a, b)` is how usual it is to call a before b.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skillops.quality.suspects.classifier import Classifier
from skillops.quality.suspects.queries import RoutingChoice
from skillops.quality.suspects.training_data import NO_SKILL, RoutingRecord, TrainingData, was_not_offered
from skillops.quality.text import follow_ups

Reason = dict[str, Any]

# The log-odds for a choice with no usable request, and the floor to which signals are added.
BASE_LOG_ODDS = -4.5
# The log-odds that each signal adds. They were chosen by judgement, not fitted.
NOT_OFFERED_ODDS = 100
THUMBS_DOWN_ODDS = 2.5
SWITCHED_ODDS = 2.0
ALTERNATE_ODDS = 1.0
# A router's confidence below 0.7 adds 8 times the shortfall, up to 3.
LOW_CONFIDENCE, LOW_CONFIDENCE_SLOPE, MAX_LOW_CONFIDENCE_ODDS = 0.7, 8, 3
VERDICT_ODDS = 8  # the lead of the skill that a verdict names for the same text
MAJORITY_ODDS = 2  # multiplied by the log of how many times as often the same text went to another skill

CHUNK_SIZE = 2000  # choices scored at a time
MIN_SIMILARITY = 0.1  # the cosine from which a request counts as similar in a reason
EXAMPLE_LENGTH = 120  # characters of a similar request that a reason quotes


class ScoredChoice(NamedTuple):
    """The fields of a `RoutingRecord`, and its score."""

    choice: RoutingChoice
    text: str  # the normalised request; empty if it names no subject
    digest: int  # the text's hash
    odds: float  # the log-odds that the choice is wrong
    text_odds: float  # the log-odds from the request alone, without signals
    suggested: str | None  # "" for no skill; None if there is no suggestion
    signals: Sequence[Reason]  # evidence other than the request, such as a thumbs down


class Scorer:
    def __init__(self, data: TrainingData, thumbs_down: Mapping[str, str]) -> None:
        self.data, self.traffic, self.thumbs_down = data, data.traffic, thumbs_down
        self.classifier = Classifier(data.skill_words, data.examples)

    def score(self, page: Sequence[RoutingRecord]) -> Iterator[ScoredChoice]:
        with_text = []
        for record in page:
            if record.text and record.choice.skill in self.data.skill_index:
                with_text.append(record)
            else:
                yield self._add_signals(record, BASE_LOG_ODDS, None)
        for first in range(0, len(with_text), CHUNK_SIZE):
            chunk = with_text[first : first + CHUNK_SIZE]
            for record, odds, rival in zip(chunk, *self._text_odds(chunk), strict=True):
                yield self._add_signals(record, odds, self.data.skills[rival] if rival >= 0 else None)

    def _text_odds(self, chunk: Sequence[RoutingRecord]) -> tuple[list[float], list[int]]:
        """For each record, the log-odds from its text, and the index of the likeliest other skill or -1."""
        data, rows = self.data, np.arange(len(chunk))
        chosen = np.array([data.skill_index[record.choice.skill] for record in chunk])
        example_rows = np.array([data.example_rows.get(record.digest, -1) for record in chunk])
        logits = np.empty((len(chunk), len(data.skills)), np.float32)
        logits[example_rows >= 0] = self.classifier.leave_one_out[example_rows[example_rows >= 0]]
        if (unseen := np.flatnonzero(example_rows < 0)).size:
            logits[unseen] = self.classifier.logits([chunk[row].text.split() for row in unseen.tolist()])

        # A choice is more suspect if the same text went to another skill more often. Being the majority
        # does not make a choice less suspect, since a router repeats its mistakes.
        counts = data.choice_counts([record.digest for record in chunk])
        chosen_counts = np.maximum(counts[rows, chosen, None], 1)
        if (outvoted := np.flatnonzero((counts > chosen_counts).any(axis=1))).size:
            lead = np.log(np.maximum(counts[outvoted] / chosen_counts[outvoted], 1))
            level = np.maximum(logits[outvoted], logits[outvoted, chosen[outvoted], None])
            logits[outvoted] = np.where(lead > 0, level + MAJORITY_ODDS * lead, logits[outvoted])

        offered = data.offered([record.choice.candidates for record in chunk])
        offered[rows, chosen] = True
        for row, (choice, _, digest) in enumerate(chunk):
            if digest in data.expected_skills:
                expected = data.skill_index.get(data.expected_skills[digest], chosen[row])
                logits[row, expected] = logits[row].max() + VERDICT_ODDS
            for skill in choice.plan[1:]:  # the skills that were called later for this request
                # It is no mistake to call a skill that usually comes before the one that the request needs.
                if skill in data.skill_index and (habit := self.traffic.habit(choice.skill, skill)):
                    later_logit = logits[row, data.skill_index[skill]] + np.log(habit)
                    logits[row, chosen[row]] = np.logaddexp(logits[row, chosen[row]], later_logit)
        odds, rivals = self.classifier.error_odds(logits, chosen, offered)
        return odds.tolist(), rivals.tolist()

    def _add_signals(self, record: RoutingRecord, odds: float, suggested: str | None) -> ScoredChoice:
        if not (signals := list(self._signals(record.choice))):
            return ScoredChoice(*record, odds, odds, suggested, ())
        total = float(np.logaddexp(odds, BASE_LOG_ODDS)) + sum(weight for weight, _ in signals)
        if odds <= BASE_LOG_ODDS and record.choice.switched_to:
            suggested = record.choice.switched_to
        return ScoredChoice(*record, total, odds, suggested, [reason for _, reason in signals])

    def _signals(self, choice: RoutingChoice) -> Iterator[tuple[float, Reason]]:
        if choice.candidates and was_not_offered(choice) and self.traffic.candidates_include_choice:
            yield NOT_OFFERED_ODDS, {"code": "not_offered"}
        if choice.step == 1 and choice.trace_id in self.thumbs_down:
            comment = self.thumbs_down[choice.trace_id]
            reason = {"code": "feedback_comment", "comment": comment} if comment else {"code": "feedback"}
            yield THUMBS_DOWN_ODDS, reason
        if choice.switched_to and (habit := self.traffic.habit(choice.skill, choice.switched_to)) < 1:
            yield SWITCHED_ODDS * (1 - habit), {"code": "switched", "other": choice.switched_to}
        if choice.confidence is not None and choice.confidence < LOW_CONFIDENCE:
            weight = min(MAX_LOW_CONFIDENCE_ODDS, LOW_CONFIDENCE_SLOPE * (LOW_CONFIDENCE - choice.confidence))
            yield weight, {"code": "low_confidence", "confidence": round(choice.confidence, 2)}
        if choice.replaced:  # it failed, and an alternate skill took over
            yield ALTERNATE_ODDS, {"code": "alternate"}

    def explain(self, scored_choices: Sequence[ScoredChoice]) -> Iterator[list[Reason]]:
        for first in range(0, len(scored_choices), CHUNK_SIZE // 4):
            chunk = scored_choices[first : first + CHUNK_SIZE // 4]
            vectoriser = self.classifier.vectoriser
            vectors = vectoriser.transform([scored.text.split() for scored in chunk])
            for scored, cosines in zip(chunk, (vectors @ vectoriser.fitted_vectors.T).toarray(), strict=True):
                reasons = [] if scored.choice.skill else [{"code": "no_call"}]
                if scored.text and scored.suggested in self.data.skill_index:
                    if scored.text_odds > BASE_LOG_ODDS:
                        reasons += self._text_reasons(scored, cosines)
                    if follow_ups.needs_history(scored.choice.request):
                        reasons.append({"code": "history"})
                yield [*reasons, *scored.signals]

    def _text_reasons(self, scored: ScoredChoice, cosines: Any) -> list[Reason]:
        """Reasons from the request's text. `cosines` covers each example, then each description."""
        data, digest, size = self.data, scored.digest, len(self.data.requests)  # `size` counts the examples
        chosen = data.skill_index.get(scored.choice.skill)
        rival = data.skill_index[scored.suggested or NO_SKILL]
        reasons: list[Reason] = []

        def add(code: str, **values: Any) -> None:
            code = code if scored.suggested else f"{code}_none"
            reasons.append({"code": code, "other": scored.suggested, **values})

        if data.expected_skills.get(digest) == scored.suggested:
            add("verdict")
        counts = data.choice_counts([digest])[0]
        if counts[rival] > max(1, counts[chosen]):
            add("same_request", count=int(counts[rival]), total=int(counts.sum()))
        if digest in data.example_rows:
            cosines[data.example_rows[digest]] = 0
        if size:
            shares = data.examples.shares
            to_rival, to_chosen = (cosines[:size] * (shares[:, skill] > 0.5) for skill in (rival, chosen))
            # The fourth power lets a few close examples outweigh many distant ones.
            if to_rival.max() > MIN_SIMILARITY and (to_rival**4).sum() > (to_chosen**4).sum():
                example = data.requests[to_rival.argmax()]
                ellipsis = "…" if len(example) > EXAMPLE_LENGTH else ""
                add("similar_requests", example=example[:EXAMPLE_LENGTH] + ellipsis)
        is_described = data.descriptions.get(scored.suggested or NO_SKILL)
        if is_described and cosines[size + rival] > max(cosines[size:][chosen], MIN_SIMILARITY / 2):
            add("description")
        if not reasons:
            add("close_call")
        return reasons
