"""Gates, which are the conditions that end a request early. Also their limits, and the agent's replies."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from skillops_sdk import payloads
from skillops_sdk.agent.routing import Choice
from skillops_sdk.agent.session import Step
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.runtime import identity, params
from skillops_sdk.runtime.messages import Messages

Gate = Literal[
    "low_confidence",
    "missing_params",
    "confirmation",  # a high-risk call waits for the user's consent
    "failures",  # too many calls failed in a row
    "signal",  # the application asked for a hand-off
    "step_limit",
    "time_limit",
    "error",  # the router or the flow raised an exception
]
ReplyAction = Literal["respond", "ask_user", "handoff", "stop"]
GATE_ACTIONS: dict[Gate, ReplyAction] = {
    "low_confidence": "ask_user",
    "missing_params": "ask_user",
    "confirmation": "ask_user",
    "failures": "handoff",
    "signal": "handoff",
    "step_limit": "stop",
    "time_limit": "stop",
    "error": "stop",
}
Skills = Mapping[str, Definition]  # by name
MAX_SKILLS_SUGGESTED = 3


@dataclass(frozen=True, kw_only=True)
class Limits:
    confidence: float = 0.5  # if the router is less sure, the user is asked what they mean
    failures: int = 2  # after this many failed calls in a row, the agent hands off to a person
    steps: int = 6  # the most calls in one request
    seconds: float = 60  # the longest that one request may take
    confirm_within_s: float = 900  # how long the user has to confirm a high-risk call


@dataclass(frozen=True)
class Reply:
    text: str
    _: KW_ONLY
    action: ReplyAction = "respond"
    gate: Gate | None = None  # what ended the request early
    question: str = ""  # the id to pass to `Agent.confirm`
    trace_id: str = ""
    steps: Sequence[Step] = ()


class Halt(BaseException):
    """Raised at a gate. Not an Exception, so that a flow's own `except Exception` cannot swallow it.

    `text` is for the user and `reason` for the trace. `paused` is the call that awaits confirmation.
    """

    def __init__(self, gate: Gate, text: str = "", *, reason: str = "", paused: Step | None = None) -> None:
        super().__init__(gate)
        self.gate, self.text, self.reason, self.paused_step = gate, text, reason, paused


def ask_which_skill(say: Messages, choice: Choice, skills: Skills) -> str:
    # Suggest the candidates only if they are ranked, which shows in the chosen skill coming first.
    ranked = choice.candidates if choice.candidates and choice.candidates[0] == choice.skill else ()
    titles = [skills[name].title for name in dict.fromkeys([choice.skill, *ranked]) if name in skills]
    return say("which", skills=say.join(titles[:MAX_SKILLS_SUGGESTED])) if titles else say("unclear")


def ask_for_params(say: Messages, skill: Definition, names: Sequence[str]) -> str:
    return say("missing", params=say.join([_param_label(skill, name) for name in names]))


def describe_halt(say: Messages, halt: Halt, steps: Sequence[Step], skills: Skills, limits: Limits) -> str:
    def title(step: Step) -> str:
        return skills[step.skill].title if step.skill in skills else step.skill

    if step := halt.paused_step:
        skill = skills.get(step.skill)
        param_texts = [
            f"{_param_label(skill, name)}: {value if isinstance(value, str) else payloads.strict_json(value)}"
            for name, value in step.result.data.items()  # a paused call's data is its params
            if not identity.is_identity(skill, name)  # leave out the caller's own user id
        ]
        return say("confirm", skill=title(step), params=say.join(param_texts) or "–")
    text = say("handoff" if halt.gate in ("failures", "signal") else halt.gate, steps=limits.steps)
    for key, ok in (("succeeded", True), ("failed", False)):
        if titles := list(dict.fromkeys(title(step) for step in steps if step.result.ok is ok)):
            text += say(key, skills=say.join(titles))
    # The user must hear that a write may have happened.
    codes = ("OUTCOME_UNKNOWN", "ALREADY_STARTED")
    warnings = [step.result.user_message for step in steps if step.result.error_code in codes]
    return " ".join([text, *dict.fromkeys(warnings)])


def _param_label(skill: Definition | None, name: str) -> str:
    field = params.declared_schema(skill)["properties"].get(name) if skill else None
    label = field.get("title") or field.get("description") if isinstance(field, dict) else ""
    return label if label and len(label) <= 40 else name
