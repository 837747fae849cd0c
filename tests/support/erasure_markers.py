"""Plants marker words for two end users, through the API, in every place that can hold a user's text.

`python -m tests.support.erasure_markers COMMIT` plants them with that commit's code, and saves a backup.
"""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.model_server import Model
from tests.support.paths import ROOT
from tests.support.server import Server, wait_until

BACKUPS = ROOT / "tests" / "upgrades" / "planted"
# The markers of the user who will be erased, and of the user who stays. No masking rule matches them, and
# compression leaves them as they are.
GONE, KEPT = "qzvjxkwhgm", "wmkhzqjgxv"
EARLIER = "xgjqzkvwmh"  # the marker of a user who was erased before the upgrade
USER = f"user-{GONE}"  # the id of the user who will be erased
ORDER = f"{GONE}20481"  # an order number in the erased user's params
# Requests that both users make. The erased user's call is judged first for one, and last for the other.
SHARED = ("track my parcel", "track 我的快递")
OWN = f"track the blue {GONE} lamp"  # a request that only the erased user makes
START = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=1)


def send(api, path, body=None, method="POST"):
    response = api.request(method, f"/api/v1/{path}", json=body or {})
    assert response.is_success, (path, response.text)
    return response.content and response.json()


def turn(marker, name, request, at=0, session=None):
    """A trace with the marker in every field of an event that is not a number or a skill's name.

    The trace's id is `MARKER-NAME`, and it starts `at` seconds after START.
    """
    start = (START + timedelta(seconds=at)).isoformat()
    trace_fields = {"trace_id": f"{marker}-{name}", "start_time": start, "context": request}
    child_fields = trace_fields | {"parent_span_id": f"root-{marker}", "attributes": {marker: marker}}
    caller = {"user_id": f"user-{marker}", "session_id": session or f"{marker}-{name}"}
    return [
        trace_fields
        | {"span_id": f"root-{marker}", "kind": "agent", "name": marker}
        | {"caller": caller | {"permission": marker, "channel": marker}}
        | {"next_decision": {"action": "respond", "text": f"Sorry, {marker}\r\n"}},
        child_fields
        | {"span_id": "s1", "skill": "orders", "call_id": marker, "raw_params": marker}
        | {"params": {"id": f"{marker}20481", marker: 1}, "result": {"data": {"error": marker}}},
        child_fields
        | {"span_id": "s2", "skill": "orders", "status": "failed", marker: marker}
        | {"error_code": marker, "error_message": f"No parcel for {marker}"},
        child_fields | {"span_id": "m1", "kind": "llm", "usage": {"model": "gpt-4o-mini", "input_tokens": 9}},
    ]


def plant(api):
    """Store both users' markers in traffic, verdicts, cases, members' notes and evals."""
    _plant_traffic(api)
    for skill, description in (("orders", "Looks up an order"), ("parcel", "Use it to track a delivery")):
        send(api, f"skills/{skill}/versions", {"version": "1", "risk": "low", "description": description})
        send(api, f"skills/{skill}/rollout", {"version": "1", "stage": "full"})
    _plant_verdicts_and_cases(api)
    _plant_in_members_notes(api)
    model = Model()
    try:
        send(api, "router", {"kind": "openai", "url": model.url, "model": "m"}, "PATCH")
        api.wait_until_stored()
        _plant_evals(api, model)
        send(api, "router", {"kind": "offline"}, "PATCH")  # the model's port will not last
        api.wait_until_stored()
    finally:
        model.shutdown()
        model.server_close()


def _plant_traffic(api):
    events = [
        *turn(GONE, "own", OWN, session="kiosk"),
        *turn(KEPT, "next", "track it too", at=60, session="kiosk"),
    ]
    for marker in (GONE, KEPT):
        for number, request in enumerate(SHARED):
            events += turn(marker, number, request)
        events += turn(marker, "group", "what did I pay") + turn(marker, "sampled", f"{marker} pays")
        send(api, "feedback", {"trace_id": f"{marker}-0", "score": -1, "comment": f"{marker} is unhappy"})
    assert send(api, "events", events)["rejected"] == []
    api.wait_until_stored()
    send(api, "suspects/scan", {"week": START.date().isoformat()})
    api.wait_until_stored()


def _plant_verdicts_and_cases(api):
    def judge(*traces, **body):
        calls = [{"trace_id": trace, "span_id": "s1"} for trace in traces]
        defaults = {"kind": "wrong_skill", "expected_skill": "parcel", "make_case": True}
        return send(api, "verdicts", defaults | {"calls": calls} | body)["case_id"]

    for number, markers in enumerate(((GONE, KEPT), (KEPT, GONE))):
        for marker in markers:
            judge(f"{marker}-{number}", expected_params={"id": marker}, note=f"from {marker}")
    judge(f"{KEPT}-group", f"{GONE}-group", note=f"also {GONE}")
    judge(f"{KEPT}-next")
    own_case_id = judge(f"{GONE}-own")
    send(api, f"cases/{own_case_id}", {"expected_params": {"name": GONE}, "note": GONE}, "PATCH")
    send(api, "cases/sample", {"trace_id": f"{GONE}-sampled", "span_id": "s1", "expected_skill": "orders"})
    rows = f"request,expected_skill,user_id\ntrack imported {GONE},parcel,{USER}\n"
    api.post("/api/v1/cases/import", files={"file": (f"{USER} asked.csv", rows)}).raise_for_status()


def _plant_in_members_notes(api):
    reason = f"{USER} wrote “{OWN}” about {ORDER}, see {GONE}-own. So did user-{KEPT}."
    for members in ([USER, f"user-{KEPT}"], [f"user-{KEPT}"]):
        send(api, "groups", {"name": "testers", "members": members, "reason": reason})
    send(api, "findings/mutes", {"skill": "orders", "kind": "masked_error", "reason": reason})
    send(api, "cases", {"request": "track anything", "expected_skill": "parcel", "note": reason})


def _plant_evals(api, model):
    def evaluate(description):
        run = send(api, "descriptions/parcel/evaluate", {"description": description})
        wait_until(lambda: api.read(f"evals/{run['id']}")["result"] != "running")

    # A case that is deleted by hand leaves its words only in the description that was drafted from it.
    case = {"request": f"track {GONE} by hand", "expected_skill": "parcel", "user_id": USER}
    case = send(api, "cases", case)
    send(api, f"cases/{case['id']}", {"expected_params": {"name": GONE}}, "PATCH")
    draft = api.read("descriptions/parcel")["draft"]
    assert GONE in draft
    evaluate(f'{draft}\nAlso: "{case["request"]}", "{OWN}", "track it too".')
    send(api, f"cases/{case['id']}", method="DELETE")
    model.always = (400, {}, {"error": f"cannot read {OWN}"})  # the model's error quotes the user
    evaluate(f"Tracks a delivery, as in {OWN.upper()}!")
    model.always = None


def _plant_for_upgrade(api):
    """Add cases whose histories a migration must reconstruct. Each request's text names its history."""

    def judge(marker, request, **body):
        send(api, "events", turn(marker, request, request))
        api.wait_until_stored()
        call = {"trace_id": f"{marker}-{request}", "span_id": "s1", "make_case": True}
        return send(api, "verdicts", call | {"kind": "wrong_skill", "expected_skill": "parcel"} | body)

    send(api, "skills/parcel/versions", {"version": "1", "risk": "low", "description": "Tracks a delivery"})
    send(api, "skills/parcel/rollout", {"version": "1", "stage": "full"})
    judge("ann", "untouched")
    send(api, f"cases/{judge('ann', 'edited')['case_id']}", {"note": "keep"}, "PATCH")
    judge("ann", "agreed")
    judge("bob", "agreed")
    send(api, "cases", {"request": "corrected", "expected_skill": "orders", "expected_params": {"id": 0}})
    judge("ann", "corrected")
    for marker in ("bob", EARLIER):
        judge(marker, "outlived", expected_params={"id": marker})
    judge(EARLIER, f"track {EARLIER} today")
    send(api, "descriptions/parcel/evaluate", {"description": api.read("descriptions/parcel")["draft"]})
    api.wait_until_stored()
    send(api, "erasures", {"user_id": f"user-{EARLIER}"})
    api.wait_until_stored()


def record(commit, work_dir):
    (work_dir / "code").mkdir()
    code = subprocess.run(["git", "archive", commit], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", work_dir / "code"], input=code, check=True)
    with Server(work_dir, env={"PYTHONPATH": str(work_dir / "code")}) as server:
        plant(server.api())
        server.run("project", "create", "Earlier")
        _plant_for_upgrade(server.api("earlier"))
    BACKUPS.mkdir(exist_ok=True)
    (backup := BACKUPS / f"{commit}.zip").unlink(missing_ok=True)
    server.run("backup", backup)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder))
