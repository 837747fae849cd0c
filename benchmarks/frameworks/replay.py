"""Sends a capture to SkillOps, and reads back what it made of it."""

import json
from pathlib import Path
from typing import Any

from tests.support.server import Api

EVER = {"from": "2020-01-01T00:00:00Z", "to": "2100-01-01T00:00:00Z", "limit": 1000}


def read_expected(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "expected.json").read_text())


def replay(api: Api, folder: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Returns the calls and the traces. `api` must belong to an empty project."""
    expected = read_expected(folder)
    for request in expected["requests"]:
        headers = {"Content-Type": request["content_type"], "Content-Encoding": "gzip"}
        body = (folder / request["file"]).read_bytes()
        api.post(request["path"], content=body, headers=headers).raise_for_status()
    api.wait_until_stored()
    calls = api.read("calls", **EVER)["results"]
    trace_ids = {*expected["trace_ids"], *(call["trace_id"] for call in calls)}
    responses = [api.get(f"/api/v1/traces/{trace_id}") for trace_id in sorted(trace_ids)]
    return calls, [
        response.raise_for_status().json() for response in responses if response.status_code != 404
    ]
