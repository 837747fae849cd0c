"""The agent, which turns a user's request into calls and a reply, unless a gate (gates.py) ends it early."""

import secrets
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import replace

from skillops_sdk import spans, threads
from skillops_sdk.agent import gates
from skillops_sdk.agent.flows import Flow
from skillops_sdk.agent.gates import GATE_ACTIONS, Halt, Limits, Reply
from skillops_sdk.agent.routing import Choice, OfflineRouter, Router, RouterError, Situation
from skillops_sdk.agent.session import Pending, Session
from skillops_sdk.agent.task import Task
from skillops_sdk.background import log
from skillops_sdk.runtime import Runtime
from skillops_sdk.spans import Span

HISTORY_TURNS = 6
CLICK_TEXT = "✓"  # stands in the history for a confirmation without words
MAX_UNFINISHED_CHARACTERS = 2000  # of `Session.unfinished`: requests that the agent asked a question about
MAX_ROUTING_S = 3600


class Agent:
    """Answers requests with a runtime's skills, which a router or a fixed flow chooses."""

    def __init__(
        self,
        runtime: Runtime,
        router: Router | None = None,
        *,
        flows: Mapping[str, Flow] | None = None,
        limits: Limits = Limits(),  # noqa: B008 - frozen
    ) -> None:
        self.runtime, self.limits = runtime, limits
        self._router, self._flows = router or OfflineRouter(), dict(flows or {})

    def run(
        self, request: str, session: Session, *, flow: str = "", hand_off: str = "", request_id: str = ""
    ) -> Reply:
        """Answer a request by the router, or by the named flow. A call that awaits confirmation is dropped.

        `hand_off` is the application's reason to pass the user to a person. `request_id` becomes the trace's
        id. A request that is delivered twice with the same id makes its writes only once.
        """
        if flow and flow not in self._flows:
            raise ValueError(f"there is no flow named {flow!r}")
        idempotency_key = str(request_id or "") or secrets.token_hex(16)
        pending = Pending(request, flow, idempotency_key, steps=[], asked_at=0)  # a new request has no steps
        return self._serve(request, session, pending, hand_off, request_id)

    def confirm(self, session: Session, question: str, *, said: str = "", request_id: str = "") -> Reply:
        """Run the call that the user has confirmed, and continue. A model cannot confirm for the user.

        Pass the `Reply.question` id that the user saw, so that a second click cannot confirm the next call.
        `said` is the user's words of confirmation, if they typed any.
        """
        pending = session.pending
        oldest_valid = time.time() - self.limits.confirm_within_s
        if not pending or pending.question != question or pending.asked_at < oldest_valid:
            with spans.trace(said, caller=session.caller, trace_id=request_id) as trace:
                trace.reply(text := self.runtime._say("nothing_to_confirm"))
            return Reply(text, trace_id=trace.trace_id)
        return self._serve(said, session, pending, hand_off="", trace_id=request_id)

    async def arun(
        self, request: str, session: Session, *, flow: str = "", hand_off: str = "", request_id: str = ""
    ) -> Reply:
        return await threads.offload(
            lambda: self.run(request, session, flow=flow, hand_off=hand_off, request_id=request_id)
        )

    async def aconfirm(
        self, session: Session, question: str, *, said: str = "", request_id: str = ""
    ) -> Reply:
        return await threads.offload(
            lambda: self.confirm(session, question, said=said, request_id=request_id)
        )

    def _serve(
        self, user_text: str, session: Session, pending: Pending, hand_off: str, trace_id: str
    ) -> Reply:
        task = Task(self.runtime, session, pending.request, pending.key, self.limits, pending.steps)
        unfinished, session.unfinished, session.pending = session.unfinished, "", None
        with spans.trace(user_text or pending.request, caller=session.caller, trace_id=trace_id) as trace:
            try:
                reply = Reply(self._answer(task, session, pending, unfinished, hand_off))
            except Halt as halt:  # a gate has ended the request
                reply = self._reply_at_gate(halt, task, session, pending, unfinished)
            trace.next(reply.action, text=reply.text)
            if threads.should_stop():
                trace.fail(CancelledError())
        session.history = [*session.history, (user_text or CLICK_TEXT, reply.text)][-HISTORY_TURNS:]
        return replace(reply, trace_id=trace.trace_id, steps=task.steps)

    def _answer(self, task: Task, session: Session, pending: Pending, unfinished: str, hand_off: str) -> str:
        if hand_off:
            raise Halt("signal", reason=str(hand_off))  # the gate for a hand-off that the application wants
        try:
            if pending.flow:
                result, say = self._flows[pending.flow](task), self.runtime._say
                return result.user_message or say("done" if result.ok else "FAILED", skill=pending.flow)
            for step in pending.steps:  # resume: finished steps are replayed, and the confirmed one runs
                task._call_for_router(step.skill, step.params)
            while (choice := self._route(task, session, unfinished)).skill:
                task._call_for_router(choice.skill, choice.params)
            return choice.reply
        except Exception as error:  # the user must still hear what has been done
            task._check_time()
            log.warning("SkillOps: a request failed: %r", error, exc_info=not isinstance(error, RouterError))
            raise Halt("error", reason=repr(error)) from error

    def _reply_at_gate(
        self, halt: Halt, task: Task, session: Session, pending: Pending, unfinished: str
    ) -> Reply:
        skills = {skill.name: skill for skill in self.runtime.available(session.caller)}
        action = GATE_ACTIONS[halt.gate]
        text = halt.text or gates.describe_halt(self.runtime._say, halt, task.steps, skills, self.limits)
        if halt.paused_step:
            session.pending = replace(pending, steps=[*task.steps, halt.paused_step], asked_at=time.time())
        elif action == "ask_user":
            session.unfinished = f"{unfinished}\n{pending.request}".strip()[-MAX_UNFINISHED_CHARACTERS:]
        elif action == "handoff":
            session.failures = 0
        with Span("other", f"gate: {halt.gate}") as span:
            span.next(action, text=text).set(why=halt.reason or None)
        question = session.pending.question if session.pending else ""
        return Reply(text, action=action, gate=halt.gate, question=question)

    def _route(self, task: Task, session: Session, unfinished: str) -> Choice:
        task._check_time()
        timeout_s = min(task.left_s, MAX_ROUTING_S)
        situation = Situation(
            task.request,
            self.runtime.available(session.caller),
            history=session.history,
            unfinished=unfinished,
            steps=tuple(task.steps),
            timeout_s=timeout_s,
        )
        with Span("route", type(self._router).__name__) as span:
            future = threads.spawn(
                lambda: threads.result_of(self._router.route(situation), timeout_s, cancellable=True)
            )
            choice: Choice = future.result(timeout_s)
            span.set(confidence=choice.confidence, candidates=list(choice.candidates) or None)
            if halt := self._check_choice(choice, situation):
                span.next(GATE_ACTIONS[halt.gate], text=halt.text)
            else:
                span.next("call_skill" if choice.skill else "respond", skill=choice.skill, text=choice.reply)
        if halt:
            raise halt
        return choice

    def _check_choice(self, choice: Choice, situation: Situation) -> Halt | None:
        say, skills = self.runtime._say, {skill.name: skill for skill in situation.skills}
        is_unsure = choice.confidence is not None and choice.confidence < self.limits.confidence
        if is_unsure or not (choice.skill or choice.reply):
            if not skills:  # asking the user again would not help
                return Halt("error", reason="no skill is released and permitted to this caller")
            reason = f"confidence {choice.confidence}" if is_unsure else "the router chose nothing"
            return Halt("low_confidence", gates.ask_which_skill(say, choice, skills), reason=reason)
        if choice.missing and choice.skill in skills:
            text = gates.ask_for_params(say, skills[choice.skill], choice.missing)
            return Halt("missing_params", text, reason=choice.skill)
        return None
