"""How likely each choice was wrong: the second opinion and the agent's behaviour, added up as log-odds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skillops.quality.suspects.classifier import Classifier
from skillops.quality.suspects.queries import RoutingChoice
from skillops.quality.suspects.training_data import NO_SKILL, RoutingRecord, TrainingData, not_offered
from skillops.quality.text import follow_ups

Reason = dict[str, Any]

# Log-odds. These are judgements of how much each sign tells, and were not fitted.
BASE_LOG_ODDS = (
    -4.5
)  # with no request to go by. Behaviour adds to no less, however sure the text makes the opinion
NOT_OFFERED = 100
FEEDBACK = 2.5
SWITCHED = 2.0
ALTERNATE = 1.0
UNSURE_BELOW, UNSURE_SLOPE, UNSURE_MOST = 0.7, 8, 3
VERDICT = 8
MAJORITY = 2  # times the log of how much more often the same text went elsewhere

BATCH_SIZE = 2000
MIN_SIMILARITY = 0.1
EXAMPLE_LENGTH = 120


class ScoredChoice(NamedTuple):
    heard: RoutingRecord
    odds: float
    text_odds: float
    suggested: str | None
    signs: Sequence[Reason]


class Scorer:
    def __init__(self, syllabus: TrainingData, complaints: Mapping[str, str]) -> None:
        self.syllabus, self.traffic, self.complaints = syllabus, syllabus.traffic, complaints
        self.opinion = Classifier(syllabus.descriptions, syllabus.lessons)

    def judge(self, page: Sequence[RoutingRecord]) -> Iterator[ScoredChoice]:
        readable = []
        for heard in page:
            if heard.text and heard.choice.skill in self.syllabus.numbers:
                readable.append(heard)
            else:
                yield self._with_behaviour(heard, BASE_LOG_ODDS, None)
        for first in range(0, len(readable), BATCH_SIZE):
            chunk = readable[first : first + BATCH_SIZE]
            for heard, odds, other in zip(chunk, *self._doubt(chunk), strict=True):
                yield self._with_behaviour(heard, odds, self.syllabus.skills[other] if other >= 0 else None)

    def _doubt(self, chunk: Sequence[RoutingRecord]) -> tuple[list[float], list[int]]:
        syllabus, rows = self.syllabus, np.arange(len(chunk))
        chosen = np.array([syllabus.numbers[heard.choice.skill] for heard in chunk])
        places = np.array([syllabus.places.get(heard.key, -1) for heard in chunk])
        logits = np.empty((len(chunk), len(syllabus.skills)), np.float32)
        logits[places >= 0] = self.opinion.left_out[places[places >= 0]]
        if (new := np.flatnonzero(places < 0)).size:
            logits[new] = self.opinion.logits([chunk[row].text.split() for row in new.tolist()])

        # Copies count against a choice that they outnumber, and never for one: a router repeats its mistakes.
        copies = syllabus.went_to([heard.key for heard in chunk])
        own = np.maximum(copies[rows, chosen, None], 1)
        if (split := np.flatnonzero((copies > own).any(axis=1))).size:
            ahead, theirs = np.log(np.maximum(copies[split] / own[split], 1)), logits[split]
            level = np.maximum(theirs, logits[split, chosen[split], None])
            logits[split] = np.where(ahead > 0, level + MAJORITY * ahead, theirs)

        offered = syllabus.offered([heard.choice.candidates for heard in chunk])
        offered[rows, chosen] = True
        for row, (choice, _, key) in enumerate(chunk):
            if key in syllabus.settled:
                expected = syllabus.numbers.get(syllabus.settled[key][1].expected_skill, chosen[row])
                logits[row, expected] = logits[row].max() + VERDICT
            for later in choice.plan[1:]:
                # A usual first step towards the skill that the request is about is no mistake.
                if later in syllabus.numbers and (habit := self.traffic.habit(choice.skill, later)):
                    goal = logits[row, syllabus.numbers[later]] + np.log(habit)
                    logits[row, chosen[row]] = np.logaddexp(logits[row, chosen[row]], goal)
        odds, others = self.opinion.doubt(logits, chosen, offered)
        return odds.tolist(), others.tolist()

    def _with_behaviour(self, heard: RoutingRecord, odds: float, suggested: str | None) -> ScoredChoice:
        if not (signs := list(self._signs(heard.choice))):
            return ScoredChoice(heard, odds, odds, suggested, ())
        total = float(np.logaddexp(odds, BASE_LOG_ODDS)) + sum(weight for weight, _ in signs)
        if odds <= BASE_LOG_ODDS and heard.choice.switched_to:
            suggested = heard.choice.switched_to
        return ScoredChoice(heard, total, odds, suggested, [reason for _, reason in signs])

    def _signs(self, choice: RoutingChoice) -> Iterator[tuple[float, Reason]]:
        if choice.candidates and not_offered(choice) and self.traffic.offers_include_choice:
            yield NOT_OFFERED, {"code": "not_offered"}
        if choice.step == 1 and choice.trace_id in self.complaints:
            comment = self.complaints[choice.trace_id]
            yield (
                FEEDBACK,
                {"code": "feedback_comment", "comment": comment} if comment else {"code": "feedback"},
            )
        if choice.switched_to and (habit := self.traffic.habit(choice.skill, choice.switched_to)) < 1:
            yield SWITCHED * (1 - habit), {"code": "switched", "other": choice.switched_to}
        if choice.confidence is not None and choice.confidence < UNSURE_BELOW:
            weight = min(UNSURE_MOST, UNSURE_SLOPE * (UNSURE_BELOW - choice.confidence))
            yield weight, {"code": "low_confidence", "confidence": round(choice.confidence, 2)}
        if choice.replaced:
            yield ALTERNATE, {"code": "alternate"}

    def explain(self, judged: Sequence[ScoredChoice]) -> Iterator[list[Reason]]:
        for first in range(0, len(judged), BATCH_SIZE // 4):
            chunk = judged[first : first + BATCH_SIZE // 4]
            vectors = self.opinion.space.transform([one.heard.text.split() for one in chunk])
            for one, likeness in zip(chunk, (vectors @ self.opinion.space.fitted.T).toarray(), strict=True):
                choice = one.heard.choice
                reasons = [] if choice.skill else [{"code": "no_call"}]
                if one.heard.text and one.suggested in self.syllabus.numbers:
                    if one.text_odds > BASE_LOG_ODDS:
                        reasons += self._from_text(one, likeness)
                    if follow_ups.needs_history(choice.request):
                        reasons.append({"code": "history"})
                yield [*reasons, *one.signs]

    def _from_text(self, one: ScoredChoice, likeness: Any) -> list[Reason]:
        """`likeness` is the text's cosine to each lesson, and then to each description."""
        syllabus, key, size = self.syllabus, one.heard.key, len(self.syllabus.requests)
        chosen, other = (
            syllabus.numbers.get(one.heard.choice.skill),
            syllabus.numbers[one.suggested or NO_SKILL],
        )
        found: list[Reason] = []

        def say(code: str, **figures: Any) -> None:
            found.append(
                {"code": code if one.suggested else f"{code}_none", "other": one.suggested, **figures}
            )

        if key in syllabus.settled and syllabus.settled[key][1].expected_skill == one.suggested:
            say("verdict")
        copies = syllabus.went_to([key])[0]
        if copies[other] > max(1, copies[chosen]):
            say("same_request", count=int(copies[other]), total=int(copies.sum()))
        if key in syllabus.places:
            likeness[syllabus.places[key]] = 0
        if size:
            shares = syllabus.lessons.shares
            theirs, ours = (likeness[:size] * (shares[:, skill] > 0.5) for skill in (other, chosen))
            if theirs.max() > MIN_SIMILARITY and (theirs**4).sum() > (ours**4).sum():
                example = syllabus.requests[theirs.argmax()]
                say(
                    "similar_requests",
                    example=example[:EXAMPLE_LENGTH] + "…" * (len(example) > EXAMPLE_LENGTH),
                )
        if syllabus.described.get(one.suggested or NO_SKILL) and likeness[size + other] > max(
            likeness[size:][chosen], MIN_SIMILARITY / 2
        ):
            say("description")
        if not found:
            say("close_call")
        return found
