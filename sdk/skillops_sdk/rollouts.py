"""The server's rollout rules, which are polled in the background and evaluated locally."""

import hashlib
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from skillops_sdk import files
from skillops_sdk.background import PeriodicThread, PerProcess, StandingWarning
from skillops_sdk.transport import Endpoint, Unreachable

FORMAT = 1  # the version of the rule set's JSON
BUCKETS = 10_000  # each user is hashed to one bucket for each skill
POLL_EVERY_S = 2
TIMEOUT_S = 5
FIRST_WAIT_S = 2  # a new process waits this long for current rules, and then uses the cached rules


@dataclass(frozen=True)
class Rule:
    skill: str
    risk: str
    stable: str  # the stable version; "" if there is none, or the skill is switched off
    candidate: str
    users: frozenset[str]  # whitelisted, directly or through a group
    threshold: int  # a user whose bucket is below this number gets the candidate
    uses_default: bool = False  # with no stable version yet, other users get what the agent already ran

    def version_for(self, user_id: str, default: str = "") -> str:
        non_candidate = default if self.uses_default else self.stable
        if not (self.candidate and user_id):
            return non_candidate
        digest = hashlib.sha256(f"{self.skill}:{user_id}".encode(errors="replace")).digest()
        gets_candidate = user_id in self.users or int.from_bytes(digest[:8]) % BUCKETS < self.threshold
        return self.candidate if gets_candidate else non_candidate


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What a version says about its tool. None is a part that it leaves as the tool has it."""

    description: str | None = None
    parameters: dict[str, Any] | None = None
    result_schema: dict[str, Any] | None = None
    hints: dict[str, Any] | None = None  # MCP's annotations
    upstream: str | None = None  # the server in a gateway's file that runs this version
    rewords: list[str] | None = None  # the versions whose code it runs, since only its description is new


@dataclass(frozen=True)
class Definitions:
    versions: Mapping[str, Definition] = field(default_factory=dict)
    default_version: str = ""  # with no stable version: the one that its upstream was first reported with
    high_risk: bool = False


class RuleSet(dict[str, Rule]):
    """The rules by skill. The definitions come with them, so that the two never disagree."""

    definitions: Mapping[str, Definitions] = {}


def parse(body: bytes) -> RuleSet:
    """Parse the body of `GET /api/v1/rollouts`. Raises ValueError for anything else."""
    try:
        document = json.loads(body)
        if document["format"] != FORMAT:
            raise ValueError(f"they have format {document['format']}; upgrade skillops-sdk")
        rules = RuleSet(
            {name: _rule(name, rule, document["groups"]) for name, rule in document["skills"].items()}
        )
        rules.definitions = {name: _definitions(tool) for name, tool in document.get("tools", {}).items()}
        return rules
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError("the answer is no rule set") from error


def _rule(name: str, rule: Mapping[str, Any], members: Mapping[str, list[str]]) -> Rule:
    if rule["state"] == "offline":
        return Rule(name, rule["risk"], "", "", frozenset(), 0)
    groups = filter(None, [rule["internal_group"], *rule["groups"]])
    users = frozenset(rule["whitelist"]).union(*(members[group] for group in groups))
    stable, candidate = rule["stable_version"] or "", rule["candidate_version"] or ""
    uses_default = rule.get("uses_default", False)
    return Rule(name, rule["risk"], stable, candidate, users, rule["threshold"], uses_default)


def _definitions(tool: Mapping[str, Any]) -> Definitions:
    versions = {
        label: Definition(**{part.name: version.get(part.name) or None for part in fields(Definition)})
        for label, version in tool["versions"].items()
    }
    return Definitions(versions, tool.get("default_version") or "", tool.get("high_risk", False))


class RulePoller:
    def __init__(self, server: Endpoint, environment: str, folder: Path) -> None:
        query = {"definitions": "true"} | ({"environment": environment} if environment else {})
        self._server, self._path = server, f"/api/v1/rollouts?{urlencode(query, errors='replace')}"
        # Processes of two environments may share a token and a state folder.
        self._cache_file = folder / (
            f"rules-{files.hashed_name(environment)}.json" if environment else "rules.json"
        )
        self._rules = RuleSet()
        self._etag = ""
        self._fetch_problem, self._save_problem = StandingWarning(), StandingWarning()
        self._poller = PerProcess(self._start)

    def rules(self) -> RuleSet:
        """Return the rules by skill. They are empty if the server never answered, in this or any run."""
        thread, wait_until = self._poller.get()
        if not thread.first_run.is_set():
            thread.first_run.wait(max(0, wait_until - time.monotonic()))
        return self._rules

    def close(self) -> None:
        if poller := self._poller.if_created():
            poller[0].stop()

    def _start(self) -> tuple[PeriodicThread, float]:
        self._etag = ""
        with suppress(OSError, ValueError):
            self._rules = parse(self._cache_file.read_bytes())
        return PeriodicThread("rules", POLL_EVERY_S, self._fetch), time.monotonic() + FIRST_WAIT_S

    def _fetch(self) -> None:
        headers = {"If-None-Match": self._etag} if self._etag else {}
        try:
            response = self._server.request(self._path, None, headers, timeout_s=TIMEOUT_S)
            if response.status == 200:
                self._rules, self._etag = parse(response.body), response.headers.get("ETag", "")
                self._save(response.body)
            elif response.status != 304:  # 304: the rules have not changed
                raise Unreachable(str(response))
        except (Unreachable, ValueError) as error:
            self._fetch_problem.set(f"rollout rules cannot be fetched from {self._server.url}: {error}")
        else:
            self._fetch_problem.set("")

    def _save(self, body: bytes) -> None:
        try:
            files.write_atomically(self._cache_file, body)
        except OSError as error:
            folder = self._cache_file.parent
            self._save_problem.set(f"rollout rules cannot be kept in {folder}: {error.strerror}")
