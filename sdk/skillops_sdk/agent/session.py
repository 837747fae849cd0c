"""A conversation's state. The application stores it, so any process can take the next request."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from skillops_sdk import files, payloads
from skillops_sdk.results import Result
from skillops_sdk.spans import Caller

FORMAT = 1  # the version of a saved session's JSON
_REFERENCE = re.compile(r"\$([^\W\d]\w*)((?:\.\w+)*)")  # such as `$step1.items.0.id`
_INDEX = re.compile(r"\[(\d+)\]")
MAX_OUTLINE_KEYS = 20


@dataclass(frozen=True)
class Step:
    """One call that a request made."""

    skill: str
    params: Any
    result: Result
    id: str  # stays the same when the request resumes after a confirmation


@dataclass(frozen=True)
class Pending:
    """A request in progress. A session keeps it while it waits for the user to confirm its last step."""

    request: str
    flow: str  # its name, or "" if the router chooses the calls
    key: str  # the request's idempotency key
    steps: list[Step]
    asked_at: float  # when the user was asked to confirm, in Unix time

    @property
    def question(self) -> str:  # not text: the id of the question that asks for confirmation
        return files.hashed_name(self.key, self.steps[-1].id)


@dataclass
class Session:
    caller: Caller
    variables: dict[str, Any] = field(default_factory=dict)  # about this user; they outlast a request
    history: list[tuple[str, str]] = field(default_factory=list)  # the latest requests and their replies
    unfinished: str = ""  # an earlier request that the agent asked a question about
    failures: int = 0  # failed calls in a row
    pending: Pending | None = None

    def to_json(self) -> str:
        fields = {name: value for name, value in vars(self).items() if name != "caller"}
        return payloads.strict_json({"format": FORMAT, "user_id": self.caller.user_id, **fields})

    @classmethod
    def from_json(cls, text: str | bytes, caller: Caller) -> "Session":
        """Restore a session. The caller is passed again, since their permissions may have changed."""
        fields = json.loads(text)
        if fields.pop("format") > FORMAT:
            raise ValueError("this session was saved by a newer skillops-sdk")
        if fields.pop("user_id") != caller.user_id:
            raise ValueError("this session is another user's")
        if pending := fields["pending"]:
            steps = [Step(**step | {"result": Result(step["result"])}) for step in pending["steps"]]
            fields["pending"] = Pending(**pending | {"steps": steps})
        return cls(caller, **fields | {"history": [tuple(turn) for turn in fields["history"]]})


@dataclass
class Workspace:
    """The variables that hold a request's results, so that a model or a flow can refer to them by name."""

    task: dict[str, Any] = field(default_factory=dict)  # variables of this request only
    user: dict[str, Any] = field(default_factory=dict)  # the session's variables

    def __getitem__(self, name: str) -> Any:
        return self.task[name]

    def resolve(self, value: Any, *, user_too: bool = True) -> Any:
        """Replace `$name.key.0` with that part of a task variable, and `$user.key` with a session variable.

        Other text is unchanged. Raises LookupError if a variable has no such part.
        """
        if isinstance(value, dict):
            return {key: self.resolve(item, user_too=user_too) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item, user_too=user_too) for item in value]
        variables = self.task | {"user": self.user} if user_too else self.task
        match = _REFERENCE.fullmatch(_INDEX.sub(r".\1", value)) if isinstance(value, str) else None
        if not match or not (match[1] in variables or re.fullmatch(r"step\d+", match[1])):
            return value
        try:
            part = variables[match[1]]
            for key in match[2].split(".")[1:]:
                part = part[int(key)] if isinstance(part, list) else part[key]
        except (LookupError, TypeError, ValueError):
            raise LookupError(f"there is no {value}") from None
        return part


def outline(value: Any, max_characters: int, depth: int = 3) -> Any:
    """Return the value if it is short enough, or else an outline of its structure."""
    if len(payloads.snapshot(value)) <= max_characters:
        return value
    if isinstance(value, dict) and depth:
        outlined = {key: outline(item, 60, depth - 1) for key, item in list(value.items())[:MAX_OUTLINE_KEYS]}
        return outlined | ({"…": f"{len(value)} keys in all"} if len(value) > MAX_OUTLINE_KEYS else {})
    if isinstance(value, list) and value and depth:
        return [outline(value[0], 60, depth - 1), f"… {len(value)} items in all"]
    return f"{value[:60]}… {len(value)} characters" if isinstance(value, str) else "…"
