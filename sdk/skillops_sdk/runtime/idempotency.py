"""Idempotency keys. The processes of one machine share them on disk, and replicas claim them on the server.

The server stores no result. What it must still be told waits in an outbox beside the keys.
"""

import hashlib
import json
import math
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from skillops_sdk import client, files, payloads, threads
from skillops_sdk.background import StandingWarning
from skillops_sdk.client import ConnectedClient
from skillops_sdk.results import Result, SkillError
from skillops_sdk.transport import Unreachable

KEEP_KEYS_S = 30 * 24 * 3600
POLL_EVERY_S = 0.05
SERVER_TIMEOUT_S = 2  # the longest that a call waits for the server, before it runs and again after
REPORT_EVERY_S = 2
MAX_REPORTS = 200  # in one request
FILE_NAME = "keys.sqlite3"
FORMAT = 1  # the version of the database's schema

# A key's row is written before its call starts. With no result by `due`, the outcome is unknown.
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS keys (
        id TEXT PRIMARY KEY, params TEXT NOT NULL, due REAL NOT NULL, result TEXT
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS keys_by_due ON keys (due)",
    """CREATE TABLE IF NOT EXISTS outbox (
        holder TEXT PRIMARY KEY, server TEXT NOT NULL, key TEXT NOT NULL, due REAL NOT NULL,
        report TEXT NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS outbox_by_key ON outbox (server, key)",
    "CREATE INDEX IF NOT EXISTS outbox_by_due ON outbox (due)",
    # The server's last answer for each key that another replica holds, which stands while it is away.
    """CREATE TABLE IF NOT EXISTS refusals (
        id TEXT PRIMARY KEY, params TEXT NOT NULL, due REAL NOT NULL, answer TEXT NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS refusals_by_due ON refusals (due)",
)

_server_problem = StandingWarning()

State = Literal["running", "unknown", "released", "finished"]


class KeyRecord:
    """One call's use of an idempotency key, which is for one user and one skill in any version."""

    def __init__(self, state_dir: Path, skill: str, user_id: str, key: str) -> None:
        self._path, self._server = state_dir / FILE_NAME, KeyServer.configured(state_dir)
        self._key, self._user_id = files.hashed_name(skill, user_id, key), user_id
        self._id = files.hashed_name(self._key, self._server.environment if self._server else "")
        self._claim: dict[str, str] = {}  # how the server knows this call
        self._due = 0.0
        self.is_local_only = False  # the server was away, so another replica may run the key too

    def claim(self, call_params: dict[str, Any], within_s: float, *, again_if_unknown: bool) -> Result | None:
        """Claim the key and return None, or return the result to give in place of running the call."""
        digest = files.hashed_name(payloads.canonical_json(call_params))
        within_s += SERVER_TIMEOUT_S if self._server else 0
        first_result = self._claim_on_disk(digest, within_s, again_if_unknown)
        if first_result is not None or not self._server:
            return first_result
        self._claim = {
            "holder": secrets.token_hex(16),
            "key_digest": self._key,
            "user_digest": hashlib.sha256(self._user_id.encode(errors="replace")).hexdigest(),
            "params_digest": files.hashed_name(self._key, digest),  # the key makes them hard to guess
        }
        claim = {**self._claim, "due_in_s": _seconds_until(self._due), "repeatable": again_if_unknown}
        try:
            answer = self._server.claim(claim)
        except Unreachable:
            answer = self._answer_locally(digest)
        with _transaction(self._path) as db:
            if answer == "granted":
                db.execute("DELETE FROM refusals WHERE id = ?", [self._id])
                return None
            # The next repeat must ask the server again, since the other replica may free the key.
            db.execute("DELETE FROM keys WHERE id = ? AND result IS NULL", [self._id])
            db.execute("REPLACE INTO refusals VALUES (?, ?, ?, ?)", [self._id, digest, self._due, answer])
        if answer == "other_params":
            raise _key_reused()
        if answer == "unknown":
            raise outcome_unknown("another replica's call with this key timed out, or its process died")
        return Result.failure(SkillError("ALREADY_STARTED", error_class="business"))

    def finish(self, result: Result) -> None:
        with _transaction(self._path) as db:
            db.execute("UPDATE keys SET result = ? WHERE id = ?", [json.dumps(result), self._id])
            self._report(db, "finished")

    def release(self) -> None:
        """Free the key of a call that changed nothing, so that a repeat may run."""
        with _transaction(self._path) as db:
            db.execute("DELETE FROM keys WHERE id = ? AND result IS NULL", [self._id])
            self._report(db, "released")

    def mark_unknown(self) -> None:
        """Stop repeats from waiting for this call. A result that still arrives is kept."""
        with _transaction(self._path) as db:
            db.execute("UPDATE keys SET due = ? WHERE id = ?", [time.time(), self._id])
            self._report(db, "unknown")

    def tell_server(self) -> None:
        """Report how the call ended before it returns, since its repeat may go to another replica at once."""
        if self._server and not self.is_local_only:
            with suppress(Unreachable):
                self._server.report(self._key)

    def _answer_locally(self, digest: str) -> str:
        """While the server is away, grant any key that it has not refused to this machine."""
        with _transaction(self._path) as db:
            if row := db.execute("SELECT params, answer FROM refusals WHERE id = ?", [self._id]).fetchone():
                return row[1] if row[0] == digest else "running"
            self.is_local_only = True
            self._report(db, "running")
            return "granted"

    def _claim_on_disk(self, digest: str, within_s: float, again_if_unknown: bool) -> Result | None:
        """Claim the key and return None, or wait for the call that holds the key and return its result."""
        while True:
            with _transaction(self._path) as db:
                expired = (now := time.time()) - KEEP_KEYS_S
                for table in ("keys", "outbox", "refusals"):
                    db.execute(f"DELETE FROM {table} WHERE due < ?", [expired])
                # A key that was stored without an environment goes to the first one that repeats it.
                db.execute("UPDATE OR IGNORE keys SET id = ? WHERE id = ?", [self._id, self._key])
                row = db.execute("SELECT params, due, result FROM keys WHERE id = ?", [self._id]).fetchone()
                params, due, result = row or (digest, 0, None)
                if params != digest:
                    raise _key_reused()
                if result:
                    return Result(json.loads(result))
                if due <= now:
                    if row and not again_if_unknown:
                        raise outcome_unknown("an earlier call with this key timed out, or its process died")
                    self._due = now + within_s
                    db.execute("REPLACE INTO keys VALUES (?, ?, ?, NULL)", [self._id, digest, self._due])
                    return None
            time.sleep(POLL_EVERY_S)

    def _report(self, db: sqlite3.Connection, state: State) -> None:
        if self._server:
            report = json.dumps({**self._claim, "state": state})
            # A handler may end just as its caller times out, and "unknown" must not replace how it ended.
            db.execute(
                "INSERT INTO outbox VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (holder) DO UPDATE SET report = excluded.report WHERE ?",
                [self._claim["holder"], self._server.name, self._key, self._due, report, state != "unknown"],
            )


class KeyServer:
    """The configured server, with the reports that wait for it."""

    def __init__(self, state_dir: Path, connection: ConnectedClient) -> None:
        self._path, self._endpoint = state_dir / FILE_NAME, connection.server
        self.environment = connection.environment
        # With the token, so that one project's reports never reach another.
        self.name = files.hashed_name(self._endpoint.url, self._endpoint.token, self.environment)

    @classmethod
    def configured(cls, state_dir: Path) -> "KeyServer | None":
        return cls(state_dir, current) if isinstance(current := client.get(), ConnectedClient) else None

    def claim(self, claim: dict[str, Any]) -> str:
        """Return the server's answer. The key's reports go along, since one of them may free it."""
        return str(self._send(self._waiting(claim["key_digest"]), claim=claim))

    def report(self, key: str = "") -> None:
        """Send the waiting reports of one key, or of all."""
        while rows := self._waiting(key):
            self._send(rows)

    def _waiting(self, key: str) -> list[tuple[str, float, str]]:
        query = (
            f"SELECT holder, due, report FROM outbox WHERE server = ? AND key {'=' if key else '>'} ? LIMIT ?"
        )
        with _transaction(self._path) as db:
            return db.execute(query, [self.name, key, MAX_REPORTS]).fetchall()

    def _send(self, rows: list[tuple[str, float, str]], **fields: Any) -> str | None:
        reports = [json.loads(report) | {"due_in_s": _seconds_until(due)} for _, due, report in rows]
        body = json.dumps({"environment": self.environment, "reports": reports, **fields}).encode()
        # In a thread, since a socket's timeout limits neither a name's look-up nor an answer that trickles.
        request = threads.spawn(lambda: self._post(body))
        try:
            if not threads.wait(request, SERVER_TIMEOUT_S, cancellable=False):
                raise Unreachable("timed out")
            answer = request.result()
        except Unreachable as error:
            _server_problem.set(f"idempotency keys hold only on this machine: {self._endpoint.url}: {error}")
            raise
        _server_problem.set("")
        if rows:
            with _transaction(self._path) as db:  # a report that has changed meanwhile stays
                sent = [(holder, report) for holder, _, report in rows]
                db.executemany("DELETE FROM outbox WHERE holder = ? AND report = ?", sent)
        return answer

    def _post(self, body: bytes) -> str | None:
        """Try twice: the answer that was lost may have been a refusal, and asking again is safe."""
        problem = ""
        for _ in range(2):
            try:
                headers = {"Content-Type": "application/json"}
                response = self._endpoint.request(
                    "/api/v1/idempotency-keys", body, headers, timeout_s=SERVER_TIMEOUT_S
                )
            except Unreachable as error:
                problem = str(error)
                continue
            if response.status == 200 and "answer" in response.document:
                return response.document["answer"]
            problem = str(response)
        raise Unreachable(problem)


def report_waiting(state_dir: Path) -> None:
    """Send what the server has missed, including the reports of processes that have ended since."""
    if (server := KeyServer.configured(state_dir)) and (state_dir / FILE_NAME).exists():
        with suppress(Unreachable, sqlite3.Error, OSError):  # a call that needs the keys reports these
            server.report()


def outcome_unknown(detail: str) -> SkillError:
    return SkillError("OUTCOME_UNKNOWN", error_class="system", detail=detail)


def _key_reused() -> SkillError:
    return SkillError("KEY_REUSED", error_class="param", detail="the key was used with other params")


def _seconds_until(due: float) -> int:
    return max(-KEEP_KEYS_S, min(math.ceil(due - time.time()), KEEP_KEYS_S))


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    # Connect each time, because a connection must not be used across a fork.
    files.private_folder(path.parent)
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("BEGIN IMMEDIATE")
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise sqlite3.DatabaseError(f"{path} was written by a newer skillops-sdk")
        for statement in _SCHEMA:
            db.execute(statement)
        if not version:
            db.execute(f"PRAGMA user_version = {FORMAT}")
        yield db
        db.execute("COMMIT")
