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
# The error code of a call whose dependency failed. Only the dependency is retried, not this call.
PASSED_UP = "DEPENDENCY_FAILED"

# The MCP server of each skill that has one. The other skills run in the agent's own process.
SERVERS = {
    **dict.fromkeys(("order_query", "order_cancel", "address_update", "invoice_request"), "orders"),
    **dict.fromkeys(("product_search", "inventory_check"), "catalogue"),
}


class Attempt(NamedTuple):
    event: Event
    failure: Failure | None


class Turn:
    """One trace. `intent` is what the customer wanted and `mistake` the agent's error; neither is sent."""

    def __init__(
        self, rng: Random, story: Story, customer: Customer, at: datetime, request: str, intent: str
    ) -> None:
        self.rng, self.story, self.customer, self.request = rng, story, customer, request
        self.intent, self.mistake = intent, ""
        self.trace_id = f"{rng.getrandbits(128):032x}"
        self.clock = at  # simulated time, which each step advances
        self.confirmed = True  # whether the customer confirms high-risk calls
        self.events: list[Event] = []
        self.awaiting_decision: list[Event] = []  # calls that get a `next_decision` when the model next acts
        agent = "wechat_agent" if customer.channel == "wechat" else "support_agent"
        self.root = self._start(None, kind="agent", name=agent, agent=agent, context=request)

    def route(self, skill: str, *, runner_up: str = "", unsure: bool = False, **overrides: Any) -> Attempt:
        """The model chooses a skill, which runs once. `overrides` are passed to `attempt`."""
        is_same_skill = bool(self.awaiting_decision) and self.awaiting_decision[-1]["skill"] == skill
        is_retry = is_same_skill and self.awaiting_decision[-1]["status"] == "failed"
        decision = {"action": "retry" if is_retry else "call_skill", "skill": skill}
        self._set_next_decision(decision)
        self._ask_model(self.root, "route", ROUTER_MODEL, 1500, 30)["next_decision"] = decision
        attempt = self.attempt(skill, self.root, **overrides)
        confidence = self.rng.uniform(0.45, 0.85) if unsure else 1 - 0.6 * self.rng.betavariate(1.5, 8)
        attempt.event["confidence"] = round(confidence, 2)
        candidates = dict.fromkeys((skill, runner_up, "faq_search"))
        attempt.event["candidates"] = [name for name in candidates if name in SKILLS]
        self.awaiting_decision = [attempt.event]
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
        event = self._start(
            parent, skill=skill, server=SERVERS.get(skill), context=self.request, params=params
        )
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
                failure = self._run_dependencies(skill, event)
        if failure:
            message = failure.message.format(**customer.facts)
            event |= {"status": "failed", "error_class": failure.error_class, "retryable": failure.retryable}
            event["result"] = {"result": "failed", "error_code": failure.code, "error_message": message}
        else:
            event["status"] = "success"
            event["result"] = {"result": "success", "data": outcome or systems.data(rng, skill, customer)}
        self._finish(event)
        return Attempt(event, failure)

    def recover(self, first: Attempt, parent: Event) -> Attempt:
        """After a system failure, retry, then try the alternate, then give up. Return the last attempt."""
        skill, first_id, last = SKILLS[first.event["skill"]], first.event["span_id"], first
        if not (first.failure and first.failure.retryable):
            return first
        can_retry = skill.retry_on_timeout and first.failure.code != PASSED_UP
        fallbacks = [("retry", skill.name)] if can_retry else []
        fallbacks += [("alternate", skill.alternate)] if skill.alternate else []
        for fallback, name in fallbacks:
            action = "retry" if fallback == "retry" else "call_skill"
            last.event["next_decision"] = {"action": action, "skill": name}
            self._advance_clock(200)
            # What failed a moment ago is likely to fail again.
            fails_again = fallback == "retry" and self.rng.random() < 0.4
            last = self.attempt(name, parent, outcome=first.failure if fails_again else None)
            last.event.update(fallback=fallback, fallback_of=first_id)
            if not (last.failure and last.failure.retryable):
                break
        else:
            if fallbacks:
                self._start(parent, skill=skill.name, fallback="exhausted", fallback_of=first_id)
        if parent is self.root:
            self.awaiting_decision = [last.event]
        return last

    def reply(self, text: str, action: str = "respond") -> None:
        decision = {"action": action, "text": text}
        self._set_next_decision(decision)
        model = ANSWER_MODELS[self.customer.permission]
        answer = self._ask_model(self.root, "answer", model, 700, 20 + len(text))
        answer |= {"result": text, "next_decision": decision}
        self.root |= {"result": text, "next_decision": decision}
        self._finish(self.root)

    def _run_dependencies(self, skill: str, event: Event) -> Failure | None:
        """Run what a skill depends on, and return the failure that it passes up."""
        if skill == "faq_search":
            self._ask_model(event, "summarise", UNPRICED_MODEL, 1100, 70)
        elif skill == "product_search":
            self._ask_model(event, "rewrite_query", ROUTER_MODEL, 180, 12)
        # An unpaid order has nothing to refund.
        dependencies = () if skill == "order_cancel" and self.rng.random() < 0.6 else SKILLS[skill].depends_on
        for name, next_skill in zip(dependencies, (*dependencies[1:], ""), strict=False):
            last, failure = self.recover(self.attempt(name, event), event)
            # The caller can do without stock levels or a text message.
            if failure and name not in ("inventory_check", "sms_notify"):
                last["next_decision"] = {"action": "stop", "text": f"Return the failure to {skill}"}
                code = PASSED_UP if failure.retryable else failure.code
                return failure._replace(code=code, message=f"{name}: {failure.message}")
            if next_skill:
                last["next_decision"] = {"action": "call_skill", "skill": next_skill}
            else:
                last["next_decision"] = {"action": "stop", "text": f"Return to {skill}"}
        return None

    def _ask_model(self, parent: Event, name: str, model: str, tokens_in: int, tokens_out: int) -> Event:
        event = self._start(parent, kind="llm", name=name)
        reply_tokens = round(tokens_out * self.rng.uniform(0.8, 1.4))
        event["usage"] = {
            "model": model,
            "input_tokens": round(tokens_in * self.rng.uniform(0.9, 1.3)) + len(self.request),
            "output_tokens": reply_tokens,
            "cached_input_tokens": 1024 if name == "route" and self.rng.random() < 0.7 else 0,
        }
        self._advance_clock((220 + 9 * reply_tokens) * self.rng.lognormvariate(0, 0.3))
        self._finish(event)
        return event

    def _set_next_decision(self, decision: dict[str, str]) -> None:
        for event in self.awaiting_decision:
            event["next_decision"] = decision

    def _start(self, parent: Event | None, **fields: Any) -> Event:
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

    def _finish(self, event: Event) -> None:
        self._advance_clock(self.rng.uniform(2, 9))
        event["duration_ms"] = round((self.clock - event["start_time"]).total_seconds() * 1000, 1)

    def _advance_clock(self, milliseconds: float) -> None:
        self.clock += timedelta(milliseconds=milliseconds)
