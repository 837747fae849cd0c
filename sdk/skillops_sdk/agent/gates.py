"""Gates: the conditions that end a request early, their limits, and the replies that the agent then words."""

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
    "confirmation",
    "failures",
    "signal",
    "step_limit",
    "time_limit",
    "error",
]
Ending = Literal["respond", "ask_user", "handoff", "stop"]
ENDINGS: dict[Gate, Ending] = {
    "low_confidence": "ask_user",
    "missing_params": "ask_user",
    "confirmation": "ask_user",
    "failures": "handoff",
    "signal": "handoff",
    "step_limit": "stop",
    "time_limit": "stop",
    "error": "stop",
}
Skills = Mapping[str, Definition]
MAX_OPTIONS = 3


@dataclass(frozen=True, kw_only=True)
class Limits:
    confidence: float = 0.5  # below it, the user is asked what they mean
    failures: int = 2  # this many in a row hand off to a person
    steps: int = 6
    seconds: float = 60
    confirm_within_s: float = 900


@dataclass(frozen=True)
class Reply:
    text: str
    _: KW_ONLY
    action: Ending = "respond"
    gate: Gate | None = None
    question: str = ""  # the id to pass to `Agent.confirm`
    trace_id: str = ""
    steps: Sequence[Step] = ()


class Halt(BaseException):
    """Raised at a gate. Not an Exception, so that a flow's own `except Exception` cannot swallow it."""

    def __init__(self, gate: Gate, text: str = "", *, reason: str = "", paused: Step | None = None) -> None:
        super().__init__(gate)
        self.gate, self.text, self.reason, self.paused = gate, text, reason, paused


def ask_which_skill(say: Messages, choice: Choice, skills: Skills) -> str:
    # A router that lists every skill has not ranked them.
    ranked = choice.candidates if choice.candidates and choice.candidates[0] == choice.skill else ()
    options = [skills[name].title for name in dict.fromkeys([choice.skill, *ranked]) if name in skills]
    return say("which", skills=say.listed(options[:MAX_OPTIONS])) if options else say("unclear")


def ask_for_params(say: Messages, skill: Definition, names: Sequence[str]) -> str:
    return say("missing", params=say.listed([_label(skill, name) for name in names]))


def describe_halt(say: Messages, halt: Halt, steps: Sequence[Step], skills: Skills, limits: Limits) -> str:
    def title(step: Step) -> str:
        return skills[step.skill].title if step.skill in skills else step.skill

    if step := halt.paused:
        skill = skills.get(step.skill)
        shown = [
            f"{_label(skill, name)}: {value if isinstance(value, str) else payloads.strict_json(value)}"
            for name, value in step.result.data.items()
            if not identity.is_identity(skill, name)
        ]
        return say("confirm", skill=title(step), params=say.listed(shown) or "–")
    text = say("handoff" if halt.gate in ("failures", "signal") else halt.gate, steps=limits.steps)
    for key, ok in (("succeeded", True), ("failed", False)):
        if titles := list(dict.fromkeys(title(step) for step in steps if step.result.ok is ok)):
            text += say(key, skills=say.listed(titles))
    # The user must hear that a write may have happened.
    unknown = [step.result.user_message for step in steps if step.result.error_code == "OUTCOME_UNKNOWN"]
    return " ".join([text, *dict.fromkeys(unknown)])


def _label(skill: Definition | None, name: str) -> str:
    field = params.declared_schema(skill)["properties"].get(name) if skill else None
    described = field.get("title") or field.get("description") if isinstance(field, dict) else ""
    return described if described and len(described) <= 40 else name
