"""The server's rule set, polled and evaluated locally."""

import hashlib
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skillops_sdk import files
from skillops_sdk.background import PeriodicThread, PerProcess, StandingWarning
from skillops_sdk.transport import Endpoint, Unreachable

FORMAT = 1
BUCKETS = 10_000
EVERY_S = 2
TIMEOUT_S = 5
# A process that has just started waits this long for current rules, before it uses the last known.
FIRST_WAIT_S = 2


@dataclass(frozen=True)
class Rule:
    skill: str
    risk: str
    stable: str  # empty if there is none, or the skill is offline
    candidate: str
    users: frozenset[str]
    threshold: int
    uses_default: bool = False  # with no stable version yet, other users keep the caller's default

    def version_for(self, user_id: str, default: str = "") -> str:
        others = default if self.uses_default else self.stable
        if not (self.candidate and user_id):
            return others
        digest = hashlib.sha256(f"{self.skill}:{user_id}".encode(errors="replace")).digest()
        chosen = user_id in self.users or int.from_bytes(digest[:8]) % BUCKETS < self.threshold
        return self.candidate if chosen else others


def parse(body: bytes) -> dict[str, Rule]:
    """Raises ValueError for anything but a rule set."""
    try:
        document = json.loads(body)
        if document["format"] != FORMAT:
            raise ValueError(f"they have format {document['format']}; upgrade skillops-sdk")
        return {name: _rule(name, one, document["groups"]) for name, one in document["skills"].items()}
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError("the answer is no rule set") from error


def _rule(name: str, rule: Mapping[str, Any], members: Mapping[str, list[str]]) -> Rule:
    if rule["state"] == "offline":
        return Rule(name, rule["risk"], "", "", frozenset(), 0)
    groups = filter(None, [rule["internal_group"], *rule["groups"]])
    users = frozenset(rule["whitelist"]).union(*(members[group] for group in groups))
    stable, candidate = rule["stable_version"] or "", rule["candidate_version"] or ""
    return Rule(
        name, rule["risk"], stable, candidate, users, rule["threshold"], rule.get("uses_default", False)
    )


class RulePoller:
    def __init__(self, server: Endpoint, saved: Path) -> None:
        self._server, self._saved = server, saved
        self._rules: Mapping[str, Rule] | None = None
        self._tag = ""
        self._away, self._unsaved = StandingWarning(), StandingWarning()
        self._poller = PerProcess(self._start)

    def rules(self) -> Mapping[str, Rule] | None:
        """None if the server has never answered, now or in an earlier run."""
        ticker, patient_until = self._poller.get()
        if not ticker.first_turn.is_set():
            ticker.first_turn.wait(max(0, patient_until - time.monotonic()))
        return self._rules

    def close(self) -> None:
        if poller := self._poller.if_made():
            poller[0].stop()

    def _start(self) -> tuple[PeriodicThread, float]:
        self._tag = ""
        with suppress(OSError, ValueError):
            self._rules = parse(self._saved.read_bytes())
        return PeriodicThread("rules", EVERY_S, self._fetch), time.monotonic() + FIRST_WAIT_S

    def _fetch(self) -> None:
        known = {"If-None-Match": self._tag} if self._tag else {}
        try:
            answer = self._server.request("/api/v1/rollouts", None, known, timeout_s=TIMEOUT_S)
            if answer.status == 200:
                self._rules, self._tag = parse(answer.body), answer.headers.get("ETag", "")
                self._save(answer.body)
            elif answer.status != 304:
                raise Unreachable(str(answer))
        except (Unreachable, ValueError) as error:
            self._away.set(f"rollout rules cannot be fetched from {self._server.url}: {error}")
        else:
            self._away.set("")

    def _save(self, body: bytes) -> None:
        try:
            files.write_atomically(self._saved, body)
        except OSError as error:
            self._unsaved.set(f"rollout rules cannot be kept in {self._saved.parent}: {error.strerror}")
