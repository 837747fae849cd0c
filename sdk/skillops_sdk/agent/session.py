"""What a conversation remembers. The application stores it, so any process can take the next request."""

import json
from dataclasses import dataclass, field
from typing import Any

from skillops_sdk import files, payloads
from skillops_sdk.results import Result
from skillops_sdk.spans import Caller

FORMAT = 1


@dataclass(frozen=True)
class Step:
    """One call that a request made."""

    skill: str
    params: Any
    result: Result
    id: str  # the same when the request is carried on after a confirmation


@dataclass(frozen=True)
class Pending:
    """A request that waits for the user to confirm its last step."""

    request: str
    flow: str
    key: str
    steps: list[Step]
    asked_at: float

    @property
    def question(self) -> str:
        return files.hashed_name(self.key, self.steps[-1].id)


@dataclass
class Session:
    caller: Caller
    variables: dict[str, Any] = field(default_factory=dict)  # the user's own, which outlast a request
    history: list[tuple[str, str]] = field(default_factory=list)  # the latest requests and their replies
    unfinished: str = ""  # the request that the agent has asked back about
    failures: int = 0  # in a row
    pending: Pending | None = None

    def to_json(self) -> str:
        kept = {name: value for name, value in vars(self).items() if name != "caller"}
        return payloads.strict_json({"format": FORMAT, "user_id": self.caller.user_id, **kept})

    @classmethod
    def from_json(cls, text: str | bytes, caller: Caller) -> "Session":
        """The caller is given anew, since a stored permission may have been taken away."""
        kept = json.loads(text)
        if kept.pop("format") > FORMAT:
            raise ValueError("this session was saved by a newer skillops-sdk")
        if kept.pop("user_id") != caller.user_id:
            raise ValueError("this session is another user's")
        if pending := kept["pending"]:
            steps = [Step(**step | {"result": Result(step["result"])}) for step in pending["steps"]]
            kept["pending"] = Pending(**pending | {"steps": steps})
        return cls(caller, **kept | {"history": [tuple(turn) for turn in kept["history"]]})
