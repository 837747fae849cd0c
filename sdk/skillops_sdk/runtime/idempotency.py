"""Idempotency keys, on disk and shared by the processes of one machine."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from skillops_sdk import files, payloads
from skillops_sdk.results import Result, SkillError

KEEP_KEYS_S = 30 * 24 * 3600
POLL_EVERY_S = 0.05
FORMAT = 1  # the version of the database's schema

# A row is written before its call starts. With no result by `due`, the outcome is unknown.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS keys (
    id TEXT PRIMARY KEY, params TEXT NOT NULL, due REAL NOT NULL, result TEXT
) WITHOUT ROWID
"""


class KeyRecord:
    """The record of one idempotency key, for one user and one skill in any version."""

    def __init__(self, state_dir: Path, skill: str, user_id: str, key: str) -> None:
        self._path, self._id = state_dir / "keys.sqlite3", files.hashed_name(skill, user_id, key)

    def claim(self, call_params: dict[str, Any], within_s: float, *, again_if_unknown: bool) -> Result | None:
        """Claim the key and return None, or wait for the call that holds the key and return its result."""
        digest = files.hashed_name(payloads.canonical_json(call_params))
        while True:
            with self._transaction() as db:
                db.execute("DELETE FROM keys WHERE due < ?", [(now := time.time()) - KEEP_KEYS_S])
                row = db.execute("SELECT params, due, result FROM keys WHERE id = ?", [self._id]).fetchone()
                params, due, result = row or (digest, 0, None)
                if params != digest:
                    detail = "the key was used with other params"
                    raise SkillError("KEY_REUSED", error_class="param", detail=detail)
                if result:
                    return Result(json.loads(result))
                if due <= now:
                    if row and not again_if_unknown:
                        raise outcome_unknown("an earlier call with this key timed out, or its process died")
                    db.execute("REPLACE INTO keys VALUES (?, ?, ?, NULL)", [self._id, digest, now + within_s])
                    return None
            time.sleep(POLL_EVERY_S)

    def finish(self, result: Result) -> None:
        with self._transaction() as db:
            db.execute("UPDATE keys SET result = ? WHERE id = ?", [json.dumps(result), self._id])

    def release(self) -> None:
        """Free the key of a call that changed nothing, so that a repeat may run."""
        with self._transaction() as db:
            db.execute("DELETE FROM keys WHERE id = ? AND result IS NULL", [self._id])

    def mark_unknown(self) -> None:
        """Stop repeats from waiting for this call. A result that still arrives is kept."""
        with self._transaction() as db:
            db.execute("UPDATE keys SET due = ? WHERE id = ?", [time.time(), self._id])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # Connect each time, because a connection must not be used across a fork.
        files.private_folder(self._path.parent)
        with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE")
            [version] = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise sqlite3.DatabaseError(f"{self._path} was written by a newer skillops-sdk")
            if not version:
                db.execute(_SCHEMA)
                db.execute("CREATE INDEX keys_by_due ON keys (due)")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            yield db
            db.execute("COMMIT")


def outcome_unknown(detail: str) -> SkillError:
    return SkillError("OUTCOME_UNKNOWN", error_class="system", detail=detail)
