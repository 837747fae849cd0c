"""From a user's request to the reply."""

import secrets
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import replace

from skillops_sdk import spans, threads
from skillops_sdk.agent import replies
from skillops_sdk.agent.flows import Flow
from skillops_sdk.agent.gates import ENDINGS, Halt, Limits, Reply
from skillops_sdk.agent.offline_router import OfflineRouter
from skillops_sdk.agent.routing import Choice, Router, RouterError, Situation
from skillops_sdk.agent.session import Pending, Session
from skillops_sdk.agent.task import Task
from skillops_sdk.background import log
from skillops_sdk.runtime import Runtime
from skillops_sdk.spans import Span

HISTORY_TURNS = 6
UNFINISHED_CHARACTERS = 2000
LONGEST_ROUTING_S = 3600


class Agent:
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
        """By the router, or by the named flow. Whatever waited for a confirmation is dropped.

        `hand_off` is the application's reason to fetch a person. `request_id` becomes the trace's id, and a
        request that is delivered twice with it makes its writes once.
        """
        if flow and flow not in self._flows:
            raise ValueError(f"there is no flow named {flow!r}")
        work = Pending(request, flow, str(request_id or "") or secrets.token_hex(16), [], 0)
        return self._serve(request, session, work, hand_off, request_id)

    def confirm(self, session: Session, question: str, *, said: str = "", request_id: str = "") -> Reply:
        """Run the call that the user has agreed to, and carry on. No model can say so in their place.

        `question` is that of the reply which they saw, so that a second click cannot confirm the next one.
        """
        work = session.pending
        if (
            not work
            or work.question != question
            or time.time() - work.asked_at > self.limits.confirm_within_s
        ):
            with spans.trace(said, caller=session.caller, trace_id=request_id) as trace:
                trace.reply(text := self.runtime._say("nothing_to_confirm"))
            return Reply(text, trace_id=trace.trace_id)
        return self._serve(said, session, work, "", request_id)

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

    def _serve(self, said: str, session: Session, work: Pending, hand_off: str, trace_id: str) -> Reply:
        task = Task(self.runtime, session, work.request, work.key, self.limits, work.steps)
        unfinished, session.unfinished, session.pending = session.unfinished, "", None
        with spans.trace(said or work.request, caller=session.caller, trace_id=trace_id) as trace:
            try:
                reply = Reply(self._answer(task, session, work, unfinished, hand_off))
            except Halt as halt:
                reply = self._halted(halt, task, session, work, unfinished)
            trace.next(reply.action, text=reply.text)
            if threads.should_stop():
                trace.fail(CancelledError())
        session.history = [*session.history, (said or "✓", reply.text)][-HISTORY_TURNS:]
        return replace(reply, trace_id=trace.trace_id, steps=task.steps)

    def _answer(self, task: Task, session: Session, work: Pending, unfinished: str, hand_off: str) -> str:
        if hand_off:
            raise Halt("signal", why=str(hand_off))
        try:
            if work.flow:
                return replies.flow_ended(self.runtime._say, self._flows[work.flow](task), work.flow)
            for step in work.steps:
                task._choose(step.skill, step.params)
            while (choice := self._route(task, session, unfinished)).skill:
                task._choose(choice.skill, choice.params)
            return choice.reply
        except Exception as error:  # the user must still hear what has been done
            task._check_time()
            log.warning("SkillOps: a request failed: %r", error, exc_info=not isinstance(error, RouterError))
            raise Halt("error", why=repr(error)) from error

    def _halted(self, halt: Halt, task: Task, session: Session, work: Pending, unfinished: str) -> Reply:
        skills, action = {one.name: one for one in self.runtime.available(session.caller)}, ENDINGS[halt.gate]
        text = halt.text or replies.halted(self.runtime._say, halt, task.steps, skills, self.limits)
        if halt.paused:
            session.pending = replace(work, steps=[*task.steps, halt.paused], asked_at=time.time())
        elif action == "ask_user":
            session.unfinished = f"{unfinished}\n{work.request}".strip()[-UNFINISHED_CHARACTERS:]
        elif action == "handoff":
            session.failures = 0
        with Span("other", f"gate: {halt.gate}") as gate:
            gate.next(action, text=text).set(why=halt.why or None)
        return Reply(
            text, action=action, gate=halt.gate, question=session.pending.question if session.pending else ""
        )

    def _route(self, task: Task, session: Session, unfinished: str) -> Choice:
        task._check_time()
        timeout_s = min(task.left_s, LONGEST_ROUTING_S)
        situation = Situation(
            task.request,
            self.runtime.available(session.caller),
            history=session.history,
            unfinished=unfinished,
            steps=tuple(task.steps),
            timeout_s=timeout_s,
        )
        with Span("route", type(self._router).__name__) as span:
            routing = threads.spawn(
                lambda: threads.result_of(self._router.route(situation), timeout_s, cancellable=True)
            )
            choice: Choice = routing.result(timeout_s)
            span.set(confidence=choice.confidence, candidates=list(choice.candidates) or None)
            if halt := self._doubt(choice, situation):
                span.next(ENDINGS[halt.gate], text=halt.text)
            else:
                span.next("call_skill" if choice.skill else "respond", skill=choice.skill, text=choice.reply)
        if halt:
            raise halt
        return choice

    def _doubt(self, choice: Choice, situation: Situation) -> Halt | None:
        say, skills = self.runtime._say, {one.name: one for one in situation.skills}
        unsure = choice.confidence is not None and choice.confidence < self.limits.confidence
        if unsure or not (choice.skill or choice.reply):
            if not skills:  # no other wording would help
                return Halt("error", why="no skill is released and permitted to this caller")
            why = f"confidence {choice.confidence}" if unsure else "the router chose nothing"
            return Halt("low_confidence", replies.ask_which_skill(say, choice, skills), why=why)
        if choice.missing and choice.skill in skills:
            text = replies.ask_for_params(say, skills[choice.skill], choice.missing)
            return Halt("missing_params", text, why=choice.skill)
        return None
