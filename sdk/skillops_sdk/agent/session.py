"""A conversation's state. The application stores it, so any process can take the next request."""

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
    id: str  # stays the same when the request resumes after a confirmation


@dataclass(frozen=True)
class Pending:
    """A request that waits for the user to confirm its last step."""

    request: str
    flow: str
    key: str  # the request's idempotency key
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
    unfinished: str = ""  # an earlier request that the agent asked a question about
    failures: int = 0  # in a row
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
