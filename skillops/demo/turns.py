"""Builds the events of one trace while the simulated agent serves a request."""

from datetime import datetime, timedelta
from random import Random
from typing import Any, NamedTuple

from skillops.demo import systems
from skillops.demo.catalogue import SKILLS
from skillops.demo.customers import Customer
from skillops.demo.story import Story
from skillops.demo.systems import Failure

Event = dict[str, Any]

ROUTER_MODEL = "gpt-4o-mini"
ANSWER_MODELS = {"member": "gpt-4.1-mini", "vip": "gpt-4.1"}
# The shop's own fine-tune, which no price table knows.
UNPRICED_MODEL = "shop-faq-7b"
# The error code of a call whose dependency failed. It is not retried, since the dependency already was.
PASSED_UP = "DEPENDENCY_FAILED"


class Attempt(NamedTuple):
    event: Event
    failure: Failure | None


class Turn:
    """One trace. `intent` is what the customer wanted and `mistake` names a planted one; neither is sent."""

    def __init__(
        self, rng: Random, story: Story, customer: Customer, at: datetime, request: str, intent: str
    ) -> None:
        self.rng, self.story, self.customer, self.request = rng, story, customer, request
        self.intent, self.mistake = intent, ""
        self.trace_id = f"{rng.getrandbits(128):032x}"
        self.clock = at
        self.confirmed = True
        self.events: list[Event] = []
        # The calls whose `next_decision` is filled in when the model next acts.
        self.undecided: list[Event] = []
        self.root = self._open(None, kind="agent", name="support_agent", context=request)

    def route(self, skill: str, *, rival: str = "", unsure: bool = False, **changes: Any) -> Attempt:
        """The model chooses a skill, which runs once. `changes` are as for `attempt`."""
        again = bool(self.undecided) and self.undecided[-1]["skill"] == skill
        failed = again and self.undecided[-1]["status"] == "failed"
        decision = {"action": "retry" if failed else "call_skill", "skill": skill}
        self._decide(decision)
        self._model(self.root, "route", ROUTER_MODEL, 1500, 30)["next_decision"] = decision
        attempt = self.attempt(skill, self.root, **changes)
        confidence = self.rng.uniform(0.45, 0.85) if unsure else 1 - 0.6 * self.rng.betavariate(1.5, 8)
        attempt.event["confidence"] = round(confidence, 2)
        candidates = dict.fromkeys((skill, rival, "faq_search"))
        attempt.event["candidates"] = [name for name in candidates if name in SKILLS]
        self.undecided = [attempt.event]
        return attempt

    def attempt(
        self,
        skill: str,
        parent: Event,
        *,
        params: dict[str, Any] | None = None,
        outcome: Failure | dict[str, Any] | None = None,
    ) -> Attempt:
        """Run a skill. `outcome` forces its failure or its data; otherwise the systems decide."""
        rng, customer = self.rng, self.customer
        params = params or systems.params(skill, customer, self.request)
        event = self._open(parent, skill=skill, context=self.request, params=params)
        failure = outcome if isinstance(outcome, Failure) else None
        if skill in SKILLS:
            version = event["version"] = self.story.version(skill, self.clock, customer.user_id)
            if SKILLS[skill].risk == "high":
                event["confirmed"] = self.confirmed
            if outcome is None:
                failure = systems.failure(rng, self.story, skill, version, self.clock)
            event["external_ms"] = round(systems.wait_ms(rng, skill, version, failure), 1)
            self._advance_clock(event["external_ms"])
            if failure is None and outcome is None:
                failure = self._downstream(skill, event)
        if failure:
            message = failure.message.format(**customer.facts)
            event |= {"status": "failed", "error_class": failure.error_class, "retryable": failure.retryable}
            event["result"] = {"result": "failed", "error_code": failure.code, "error_message": message}
        else:
            event["status"] = "success"
            event["result"] = {"result": "success", "data": outcome or systems.data(rng, skill, customer)}
        self._close(event)
        return Attempt(event, failure)

    def recover(self, first: Attempt, parent: Event) -> Attempt:
        """The runtime's three tiers after a system failure: retry, use the alternate, give up."""
        skill, last = SKILLS[first.event["skill"]], first
        if not (first.failure and first.failure.retryable):
            return first
        tiers = [("retry", skill.name)] if skill.retry_on_timeout and first.failure.code != PASSED_UP else []
        tiers += [("alternate", skill.alternate)] if skill.alternate else []
        for tier, name in tiers:
            action = "retry" if tier == "retry" else "call_skill"
            last.event["next_decision"] = {"action": action, "skill": name}
            self._advance_clock(200)
            # What failed a moment ago is likely to fail again.
            fails_again = tier == "retry" and self.rng.random() < 0.4
            last = self.attempt(name, parent, outcome=first.failure if fails_again else None)
            last.event.update(fallback=tier, fallback_of=first.event["span_id"])
            if not (last.failure and last.failure.retryable):
                break
        else:
            if tiers:
                self._open(parent, skill=skill.name, fallback="exhausted", fallback_of=first.event["span_id"])
        if parent is self.root:
            self.undecided = [last.event]
        return last

    def reply(self, text: str, action: str = "respond") -> None:
        decision = {"action": action, "text": text}
        self._decide(decision)
        model = ANSWER_MODELS[self.customer.permission]
        answer = self._model(self.root, "answer", model, 700, 20 + len(text))
        answer |= {"result": text, "next_decision": decision}
        self.root |= {"result": text, "next_decision": decision}
        self._close(self.root)

    def _downstream(self, skill: str, event: Event) -> Failure | None:
        """Run what a skill depends on, and return the failure that it passes up."""
        if skill == "faq_search":
            self._model(event, "summarise", UNPRICED_MODEL, 1100, 70)
        elif skill == "product_search":
            self._model(event, "rewrite_query", ROUTER_MODEL, 180, 12)
        # An unpaid order has nothing to refund.
        needed = () if skill == "order_cancel" and self.rng.random() < 0.6 else SKILLS[skill].depends_on
        for name, following in zip(needed, (*needed[1:], ""), strict=False):
            last, failure = self.recover(self.attempt(name, event), event)
            # The caller can do without stock levels or a text message.
            if failure and name not in ("inventory_check", "sms_notify"):
                last["next_decision"] = {"action": "stop", "text": f"Return the failure to {skill}"}
                code = PASSED_UP if failure.retryable else failure.code
                return failure._replace(code=code, message=f"{name}: {failure.message}")
            if following:
                last["next_decision"] = {"action": "call_skill", "skill": following}
            else:
                last["next_decision"] = {"action": "stop", "text": f"Return to {skill}"}
        return None

    def _model(self, parent: Event, name: str, model: str, input_tokens: int, output_tokens: int) -> Event:
        event = self._open(parent, kind="llm", name=name)
        written = round(output_tokens * self.rng.uniform(0.8, 1.4))
        event["usage"] = {
            "model": model,
            "input_tokens": round(input_tokens * self.rng.uniform(0.9, 1.3)) + len(self.request),
            "output_tokens": written,
            "cached_input_tokens": 1024 if name == "route" and self.rng.random() < 0.7 else 0,
        }
        self._advance_clock((220 + 9 * written) * self.rng.lognormvariate(0, 0.3))
        self._close(event)
        return event

    def _decide(self, decision: dict[str, str]) -> None:
        for event in self.undecided:
            event["next_decision"] = decision

    def _open(self, parent: Event | None, **fields: Any) -> Event:
        customer = self.customer
        self._advance_clock(self.rng.uniform(1, 4))
        event = {
            "trace_id": self.trace_id,
            "span_id": f"s{len(self.events) + 1}",
            "parent_span_id": parent and parent["span_id"],
            "start_time": self.clock,
            "environment": customer.environment,
            "caller": {
                "user_id": customer.user_id,
                "session_id": customer.session_id,
                "permission": customer.permission,
                "channel": customer.channel,
            },
            "attributes": {"language": "en" if customer.english else "zh"},
            **fields,
        }
        self.events.append(event)
        return event

    def _close(self, event: Event) -> None:
        self._advance_clock(self.rng.uniform(2, 9))
        event["duration_ms"] = round((self.clock - event["start_time"]).total_seconds() * 1000, 1)

    def _advance_clock(self, milliseconds: float) -> None:
        self.clock += timedelta(milliseconds=milliseconds)
