"""Erasing an end user from ClickHouse, the queue and the relational database.

`sweep` runs the erasure task once, and `finish` until it is done. `stored` is a project's ClickHouse rows by
table, and `database` is the whole relational database as text.
"""

import pytest
from django.apps import apps

from ingest.process import pipeline, reprocessing
from ingest.process.consumer import consume
from skillops.core.errors import Unavailable
from skillops.quality.evals import worker
from skillops.quality.evals.models import Answer
from skillops.quality.suspects.models import Suspect
from skillops.retention import copies, erasure_steps
from skillops.retention.models import Erasure
from skillops.storage import queue
from skillops.storage.clickhouse import client
from skillops.telemetry import rows as telemetry_rows
from skillops.telemetry import stored_spans, writer
from skillops.telemetry.rollups import builder
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event, model_call
from tests.support.retention import (  # noqa: F401
    database,
    fast_clickhouse_cleanup,
    finish,
    in_process,
    old_parts_last,
    stored,
    sweep,
)
from tests.support.review import Reviewer
from tests.support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]

# A marker that is in the user's id, trace ids and words, so that a search finds whatever is left.
MARKER = "zhangsan"
USER = f"{MARKER}'s 账号"


class Killed(BaseException):
    """Stands for the death of the worker. As a BaseException, it passes every handler."""


def trace(name, user, at=0):
    """A trace with a row in every table. Only the root names the user."""
    common = {"trace_id": name, "at": at}
    child = {"parent_span_id": "root", **common}
    hidden_error = {"result": "success", "data": {"error": f"nothing for {name}"}}
    return [
        event("root", kind="agent", user_id=user, context=f"I am {name}", **common),
        event("s1", "orders", result=hidden_error, duration_ms=5, **child),
        event("s2", "parcel", status="failed", error_message=f"No parcel for {name.split('-')[0]}", **child),
        model_call("m1", 1000, **common | {"parent_span_id": "s1"}),
        model_call("m2", 500, **child),
    ]


def request_erasure(admin, user_id=USER, **body):
    """Request an erasure, and return its API path."""
    response = admin.post("erasures", {"user_id": user_id, **body})
    assert response.status_code == 202, response.content
    return f"erasures/{response.json()['id']}"


def erase(admin):
    path = request_erasure(admin)
    finish(admin.project)
    return admin.get(path)


def metrics(admin):
    return admin.skills(), admin.get("lineage"), admin.get("costs/summary")["current"]


def queued_bytes(project):
    payloads = []
    queue.get().rewrite(project.id, payloads.append)
    return b"".join(payloads)


def park_queue():
    """Park every batch that is in the queue."""
    with queue.get().consumer() as consumer:
        for batch in consumer.take(max_spans=1000, max_bytes=10**6):
            consumer.park(batch.id, "for the test")


def test_the_users_whole_traces_are_erased_wherever_they_are_and_nobody_elses(admin, member, make_project):
    other_project = member("admin", "twin", make_project())
    other_project.send(*trace(f"{MARKER}-1", USER))
    admin.send(*trace("lisi-1", "lisi"), *trace("anonymous", None, at=30))
    before, rows, other_rows = metrics(admin), stored(admin.project), stored(other_project.project)

    split_trace = trace(f"{MARKER}-split", USER, at=7200)
    admin.send(*trace(f"{MARKER}-1", USER), *trace(f"{MARKER}-alone", USER, at=-7200), *split_trace[1:3])
    admin.post("events", [split_trace[0], *trace("wangwu-parked", "wangwu")])
    admin.post("events", trace(f"{MARKER}-parked", USER))
    queue.get().put(admin.project.id, [(b"\xc1" + queued_bytes(admin.project), 1)])  # unreadable
    park_queue()
    admin.post("events", [split_trace[3], *trace(f"{MARKER}-queued", USER)])

    path = request_erasure(admin, reference="T-1001")
    assert admin.get("status")["pending"] == 7  # 6 queued spans and the erasure
    sweep()
    assert [admin.get(path)[name] for name in ("state", "waiting_for")] == ["dequeuing", "queue"]
    assert "Clearing the queue" in admin.page("settings/retention")
    finish(admin.project)

    job = admin.get(path)
    assert [job[name] for name in ("state", "traces", "user_id", "reference")] == ["done", 5, None, "T-1001"]
    remaining = stored(admin.project)
    assert MARKER not in str(remaining) + database() + admin.page("settings/retention")
    assert {table: sorted(remaining[table]) for table in telemetry_rows.TABLE_NAMES.values()} == {
        table: sorted(rows[table]) for table in telemetry_rows.TABLE_NAMES.values()
    }
    assert len(remaining["trace_hours"]) == 2
    assert (metrics(admin), stored(other_project.project)) == (before, other_rows)
    assert MARKER.encode() not in queued_bytes(admin.project)
    assert [batch["span_count"] for batch in admin.get("parked")["results"]] == [5]  # wangwu's trace
    assert MARKER not in str(client.execute_admin("SELECT command FROM system.mutations"))
    assert [entry["action"] for entry in admin.get("audit", subject="erasure")["results"]] == [
        "erasure.finished",
        "erasure.requested",
    ]
    assert [len(admin.get("erasures", user_id=user_id)["results"]) for user_id in (USER, "lisi")] == [1, 0]

    # A late span of an erased trace is dropped, but the user's new trace is stored.
    admin.post("events", [split_trace[4], *trace("again", USER)])
    finish(admin.project)
    assert admin.api.get(f"/api/v1/traces/{MARKER}-split").status_code == 404
    assert admin.trace("again")["user_id"] == USER


def test_every_copy_in_the_database_is_erased(admin, model):
    reviewer, project, request = Reviewer(admin), admin.project, f"track {MARKER}"
    admin.post("router", {"kind": "openai", "url": model.url, "model": "m"}, "patch")
    GovernedSkill(admin, "parcel").register("1", risk="low", description="track delivery")
    GovernedSkill(admin, "parcel").do("rollout", version="1", stage="full")
    admin.send(
        reviewer.call(MARKER, request=request, user_id=USER, session_id="shared"),
        reviewer.call("after", request="track 7", day=1.01, user_id="lisi", session_id="shared"),
    )
    for trace_id in (MARKER, "after"):
        reviewer.wrong(trace_id, make_case=True, expected_params='{"id": "0"}' if trace_id == "after" else "")
    # A suspect's reason that quotes a similar request, for which no skill was called.
    quote = {"code": "similar_requests_none", "other": "", "example": request}
    history = [{"role": "user", "content": request}]
    reviewer.scan(
        {"trace_id": MARKER, "user_id": USER},
        {"trace_id": "after", "session_id": "shared", "history": history, "reasons": [quote]},
    )
    admin.post("feedback", {"trace_id": MARKER, "score": -1, "comment": f"{MARKER} is unhappy"})
    for fields in ({"request": f"track {MARKER} again", "user_id": USER}, {"request": "track 8"}):
        assert admin.post("cases", {"expected_skill": "parcel", **fields}).status_code == 201
    admin.post("evals")
    worker.run_due()
    admin.post("resettlements")  # reprocessing, whose cursor holds a trace id
    reprocessing.work()
    assert Answer.objects.filter(params__contains=MARKER).exists()
    assert project.cases.get(request="track 7").history == history

    job = erase(admin)
    assert (job["traces"], job["cases"], job["copies"]) == (1, 2, 3)  # copies: suspect, verdict, feedback
    assert MARKER not in database()
    assert sorted(project.cases.values_list("request", flat=True)) == ["track 7", "track 8"]
    assert [answer.params for answer in Answer.objects.all()] == ['{"id": "8"}']
    assert (Suspect.objects.get().trace_id, project.verdicts.get().trace_id) == ("after", "after")
    for path in ("review", "report", "cases", f"evals/{project.eval_runs.first().pk}"):
        admin.page(path, week=reviewer.week)


def test_evidence_of_disobedience_loses_an_erased_trace(admin):
    refund = GovernedSkill(admin)
    refund.register("1.0", risk="low")
    admin.send(*trace(MARKER, USER))
    agents = [{"example": None}, {"example": {"trace_id": MARKER}}]
    admin.project.skills.get().evidence.create(environment="production", changed_at=T0, agents=agents)
    erase(admin)
    assert MARKER not in database()


def test_every_model_is_classified_by_whether_it_holds_end_users_data():
    """A new model belongs in `copies.MODELS_WITH_USER_DATA`, or in the list below."""
    without_user_data = {
        "accounts": "User Project Membership Token Invitation Guess Identity",  # Guess: a failed sign-in
        "alerts": "Rule Alert Destination Robot",  # Robot: a chat webhook's rate limit
        "embedded": "Pulse",  # the worker's heartbeat
        "evals": "Router",
        "findings": "Thresholds",
        "gateways": "ReportedTool",
        "guard": "Look",  # when the guard last checked a skill
        "lifetime": "Retention ErasedTrace",  # the retention package's label
        "masking": "Policy Remasking",
        "operations": "Tally Rejections Discards",  # counters
        "registry": "Catalogue Skill Version EnvironmentRelease",  # Catalogue is a revision counter
        "review": "Lease",
        "rollouts": "Group Event Fetch",  # user groups (kept on purpose), release history, rule fetches
        "suspects": "Scan",
        "telemetry": "Price ErrorRule ServerTool UnlinkedGateway",
    }
    models = {model for model in apps.get_models() if model.__module__.startswith("skillops.")}
    listed_models = {
        apps.get_model(label, name) for label, names in without_user_data.items() for name in names.split()
    }
    assert models - listed_models == set(copies.MODELS_WITH_USER_DATA)


def test_steps_survive_crashes_and_outages_and_done_waits_for_the_old_files(admin, monkeypatch):
    admin.send(*trace("lisi-1", "lisi"))
    before = metrics(admin)
    old_parts_last(600)  # ClickHouse keeps replaced files for 600 s
    admin.send(*trace(f"{MARKER}-1", USER))
    path, crashed_steps = request_erasure(admin), set()
    advance, rebuild = erasure_steps._advance, builder.rebuild_hours

    def crash_once(job, state, *arguments, **fields):
        if (job.state, state) not in crashed_steps:
            crashed_steps.add((job.state, state))
            raise Killed
        return advance(job, state, *arguments, **fields)

    def unavailable(*arguments):
        raise Unavailable("ClickHouse is not answering.")

    def run_until(**expected):
        def reached():
            try:
                sweep()
            except Killed:
                return False
            return expected.items() <= admin.get(path).items()

        wait_until(reached, pause=0.02)

    monkeypatch.setattr(erasure_steps, "_advance", crash_once)
    monkeypatch.setattr(builder, "rebuild_hours", unavailable)
    run_until(state="recounting", waiting_for="storage")  # the step that rebuilds the rollups
    monkeypatch.setattr(builder, "rebuild_hours", rebuild)
    run_until(state="purging", waiting_for="parts")
    assert (admin.get("status")["pending"], metrics(admin)) == (1, before)
    old_parts_last(0)
    run_until(state="done", traces=1)
    assert len(crashed_steps) == 7  # every change of state, and `recounting`'s step to itself
    assert MARKER not in str(stored(admin.project))


def test_a_worker_that_stores_an_erased_trace_reopens_the_erasure(admin, monkeypatch):
    admin.send(*trace(f"{MARKER}-1", USER))
    write = writer.write_trace_rows

    def write_after_erasure(project_id, trace_rows):
        monkeypatch.setattr(writer, "write_trace_rows", write)
        path = request_erasure(admin)
        wait_until(lambda: sweep() or admin.get(path)["state"] == "done", pause=0.02)
        write(project_id, trace_rows)

    monkeypatch.setattr(writer, "write_trace_rows", write_after_erasure)
    trace_hours = stored_spans.trace_hours(admin.project.id, [f"{MARKER}-1"])
    minutes = pipeline.assemble_stored(
        admin.project.id, trace_hours, pipeline.AssemblyRules.load(admin.project.id)
    )
    builder.rebuild_minutes(admin.project.id, minutes)
    assert admin.skills() and Erasure.objects.get().state == "dequeuing"
    finish(admin.project)
    assert (admin.skills(), any(stored(admin.project).values())) == ({}, False)


def test_a_late_root_span_is_erased_and_frozen_rollups_stay(admin):
    old, late = trace(f"{MARKER}-old", USER), trace(f"{MARKER}-late", USER, at=2 * 86400 - 1)
    admin.send(*old, *late[1:])
    admin.post("retention", {"trace_days": 1}, "patch")
    finish(admin.project)
    scan = admin.project.scans.create(start_us=0, end_us=1, attempts=1)  # a running scan holds up the erasure

    path = request_erasure(admin)
    # "readers" are running scans and evals, which may hold the user's text.
    wait_until(lambda: sweep() or admin.get(path)["waiting_for"] == "readers", pause=0.02)
    admin.post("events", late[:1])
    consume()
    scan.delete()
    finish(admin.project)
    assert (admin.get(path)["traces"], stored(admin.project)["spans"]) == (1, [])
    assert admin.skills(**{"from": T0.isoformat()})["orders"]["calls"] == 1


def test_only_admins_request_erasures_and_bad_requests_are_refused(admin, member, command):
    approver = member("approver")
    admin.send(*trace("t", "u7"))
    assert approver.post("erasures", {"user_id": "u7"}).status_code == 403
    assert approver.api.get("/api/v1/erasures").status_code == 403
    assert ["Erase this user" in user.page("users/u7") for user in (admin, approver)] == [True, False]
    for body in (
        {},
        {"user_id": ""},
        {"user_id": "u" * 129},
        {"user_id": "u7", "reference": "for U7, today"},
    ):
        assert admin.post("erasures", body).status_code == 400
    assert admin.api.get(f"/api/v1/erasures/{2**70}").status_code == 404

    admin.project.user_groups.create(name="staff", members=["7"])
    assert request_erasure(admin, 7, reference="T-17") == request_erasure(admin, "7", reference="T-17")
    arguments = ("erase", "--project", admin.project.slug)
    assert "until you remove it: group:staff" in command(*arguments, "7")
    finish(admin.project)
    assert command(*arguments, "--list").count("Nothing was erased") == 2
    assert "Nothing found" in admin.page("settings/retention")
    assert admin.trace("t")["user_id"] == "u7"


def stored_user_ids(admin):
    return sorted(call["caller"]["user_id"] for call in admin.get("calls")["results"])


def test_padding_around_a_typed_id_is_ignored_unless_the_id_really_has_it(admin, command):
    stored_by_typed_id = {
        "u1 ": "u1",
        "\u3000张三\xa0": "张三",
        "\ufeffu3\u200b\n": "u3",
        "ｕ４": "u4",
        "u5 ": "u5 ",
    }
    ids = [*stored_by_typed_id.values(), "u5", "ｕ６", "u6", "a b"]
    admin.send(*(event(trace_id=f"t{number}", user_id=user_id) for number, user_id in enumerate(ids)))
    admin.project.user_groups.create(name="staff", members=["u1"])
    paths = [request_erasure(admin, user_id) for user_id in (*stored_by_typed_id, "ｕ６ ")]
    command("erase", "--project", admin.project.slug, " a b ")
    finish(admin.project)
    assert stored_user_ids(admin) == ["u5", "u6"]
    assert {(job["found"], job["summary"], job["traces"]) for job in map(admin.get, paths)} == {
        (True, "Erased", 1)
    }
    assert admin.get(paths[0])["still_listed"] == ["group:staff"]
    assert [len(admin.get("erasures", user_id=user_id)["results"]) for user_id in ("u1", " u1", "u5")] == [
        1,
        1,
        0,
    ]
    assert admin.post("erasures", {"user_id": "u6 ", "reference": "for u6"}).status_code == 400

    # A repeated erasure of "u5 " must not go on to erase "u5".
    again = request_erasure(admin, "u5 ")
    finish(admin.project)
    assert (stored_user_ids(admin), admin.get(again)["found"]) == (["u5", "u6"], False)


def test_a_trace_without_a_user_is_erased_if_its_session_names_nobody_else(admin):
    def turn(name, session, user=None):
        return event(trace_id=name, session_id=session, user_id=user)

    admin.send(
        *(turn("before signing in", "own"), turn("signed in", "own", USER)),
        *(turn("passer-by", "kiosk"), turn("lisi", "kiosk", "lisi"), turn("at the kiosk", "kiosk", USER)),
        *(turn("stranger", "other"), turn("sessionless", None), turn("no session either", None, USER)),
    )
    admin.post("events", [turn("still queued", "own")])
    assert erase(admin)["traces"] == 5
    remaining = {call["trace_id"] for call in admin.get("calls")["results"]}
    assert remaining == {"passer-by", "lisi", "stranger", "sessionless"}


def test_a_case_that_loses_its_history_is_merged_into_its_duplicate(admin):
    reviewer = Reviewer(admin)
    reviewer.release("parcel", "1", "Tracks a delivery")
    reviewer.release("refund", "1", "Pays money back")
    admin.send(
        reviewer.call("alone", request="hurry up", user_id="wang"),
        reviewer.call(MARKER, request=f"track {MARKER}", user_id=USER, session_id="shared"),
        reviewer.call("after", request="hurry up", day=1.01, user_id="lisi", session_id="shared"),
    )
    first = reviewer.wrong("alone", "parcel", make_case=True)
    reviewer.wrong("after", "refund", make_case=True)
    erase(admin)
    assert admin.project.cases.get().expected_skill == "refund"
    reviewer.undo(first)
    assert admin.project.cases.values_list("expected_skill", "user_id").get() == ("refund", "lisi")


def test_erasure_removes_a_users_words_from_a_drafted_description_after_their_verdict_expired(admin):
    reviewer = Reviewer(admin)
    reviewer.release("parcel", "1", "Tracks a delivery")
    admin.send(reviewer.call("t1", request="track the blue lamp SO2048001337", user_id=USER))
    reviewer.wrong("t1")
    draft = admin.get("descriptions/parcel")["draft"]
    admin.post("descriptions/parcel/evaluate", {"description": draft})
    worker.run_due()
    admin.post("retention", {"trace_days": 1}, "patch")
    finish(admin.project)
    assert "blue lamp" in database() and "SO2048001337" not in database()
    assert erase(admin)["found"]
    assert "blue lamp" not in database() and MARKER not in database()


def test_an_erasure_that_finds_nothing_says_so_and_redacts_nothing(admin):
    admin.post("groups", {"name": "staff", "members": ["ann"], "reason": "a test"})
    path = request_erasure(admin, "test")
    assert admin.get(path)["found"] is None
    finish(admin.project)
    job = admin.get(path)
    assert (job["state"], job["found"]) == ("done", False) and job["summary"].startswith("Nothing was erased")
    assert ">Erased<" not in admin.page("settings/retention")
    assert not admin.project.audit_entries.exclude(redacted_at=None)


def test_an_id_longer_than_events_allow_can_be_erased(admin):
    user = {"key": "user.id", "value": {"stringValue": "u" * 200}}
    start = str(int(T0.timestamp()) * 10**9)
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "startTimeUnixNano": start, "attributes": [user]}
    admin.export({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    path = request_erasure(admin, "u" * 200)
    finish(admin.project)
    assert (admin.get(path)["traces"], stored(admin.project)["spans"]) == (1, [])


def test_chinese_words_are_redacted_from_drafts_and_reasons_and_a_version_that_quotes_them_is_listed(admin):
    reviewer, parcel, request = Reviewer(admin), GovernedSkill(admin, "parcel"), "蓝色台灯的快递到哪了"
    reviewer.release("parcel", "1", "查询物流")
    admin.send(
        reviewer.call("t1", request=f"你好，{request}SO2048001337", user_id="张三"),
        reviewer.call("t2", request="包裹今天能到吗", user_id="张三"),
        reviewer.call("t3", request="包裹今天能到吗", user_id="李四"),
    )
    reviewer.wrong("t1 t2 t3")
    admin.post("cases", {"request": "你好", "expected_skill": None})
    draft = admin.get("descriptions/parcel")["draft"]
    run = admin.post("descriptions/parcel/evaluate", {"description": draft}).json()["id"]
    parcel.register("2", risk="low", description=f"{draft}。")
    typed_reason = "张三和李四投诉SO2048001337，问包裹今天能到吗"
    admin.post("groups", {"name": "staff", "members": ["ann"], "reason": typed_reason})
    worker.run_due()
    path = request_erasure(admin, "张三")
    finish(admin.project)

    redacted = admin.project.eval_runs.get(pk=run).new.tools["parcel"]["description"]
    assert request in draft and request not in redacted and "包裹今天能到吗" in redacted
    assert "An erasure or masking removed" in admin.page(f"evals/{run}")
    job = admin.get(path)
    placeholder = f"[erased #{job['id']}]"
    reason = admin.get("audit", action="group.changed")["results"][0]["reason"]
    assert reason == f"{placeholder}和李四投诉{placeholder}，问包裹今天能到吗"
    assert (job["redacted"], job["still_quoted"]) == (2, ["parcel 2"])
    assert "without the quotation: parcel 2" in admin.page("settings/retention")


def test_an_id_is_redacted_from_a_whitelists_history_only_once_it_is_off_the_list(admin, member):
    approver, refund = member("approver"), GovernedSkill(admin, "refund")
    refund.register("1")
    refund.approved(approver, "rollout", version="1", stage="whitelist", whitelist=[USER, "lisi"])
    assert erase(admin)["still_listed"] == ["skill:refund"]
    assert MARKER in str(admin.get("audit"))
    refund.do("whitelist", whitelist=["lisi"])
    assert erase(admin)["found"] and MARKER not in database()
    assert "[erased #" in admin.page("settings/audit")
    admin.page(f"changes/{admin.project.changes.get().pk}")


def test_a_trace_whose_id_postgresql_cannot_hold_is_erased_too(admin):
    admin.send(*trace("odd\0%00名", USER))
    assert (erase(admin)["traces"], stored(admin.project)["spans"]) == (1, [])
