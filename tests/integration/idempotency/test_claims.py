"""The server's side of idempotency keys. tests/sdk/test_replicas.py has the runtime's."""

import hashlib
from datetime import timedelta

import pytest
from django.db.models import F

from skillops.idempotency import claims
from skillops.idempotency.models import Claim
from tests.support.members import Member
from tests.support.retention import fast_clickhouse_cleanup, finish, in_process  # noqa: F401


def call(holder, *, user="ann", key="k", params="p", **fields):
    texts = {"holder": holder, "key_digest": user + key, "user_digest": user, "params_digest": params}
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    return {**digests, "due_in_s": 30, **fields}


def ask(member, claim=None, *reports, **body):
    response = member.post(
        "idempotency-keys", {"reports": reports, **body} | ({"claim": claim} if claim else {})
    )
    assert response.status_code == 200, response.content
    return response.json()["answer"]


@pytest.fixture
def runtime(member):
    return member("runtime")


def test_the_answer_follows_what_became_of_the_first_call(runtime):
    assert [ask(runtime, call(holder)) for holder in "aab"] == ["granted", "granted", "running"]
    assert ask(runtime, call("b", params="other")) == "other_params"
    assert ask(runtime, call("b"), call("a", state="unknown")) == "unknown"
    assert ask(runtime, call("b", repeatable=True)) == "granted"
    assert ask(runtime, call("c", repeatable=True), call("b", state="finished")) == "finished"
    assert ask(runtime, call("a", key="died", due_in_s=-1)) == "granted"
    assert ask(runtime, call("b", key="died")) == "unknown"


def test_a_delayed_request_undoes_no_later_report(runtime):
    assert ask(runtime, None, call("a", state="released")) is None
    ask(runtime, call("a"), call("a", state="running"))
    assert ask(runtime, call("b", params="other")) == "granted"
    ask(
        runtime, None, call("b", params="other", state="finished"), call("b", params="other", state="unknown")
    )
    assert ask(runtime, call("c", params="other")) == "finished"


def test_a_release_does_not_free_a_key_that_another_replica_ran_during_an_outage(runtime):
    ask(runtime, call("a"))
    assert ask(runtime, call("c"), call("b", state="finished"), call("a", state="released")) == "finished"


def test_projects_and_environments_are_apart(runtime, project, make_project):
    staging = Member(project, "runtime", "stage", environment="staging")
    assert ask(staging, call("a")) == ask(runtime, call("b")) == "granted"
    assert ask(Member(make_project(), "runtime", "other"), call("c")) == "granted"
    assert [ask(runtime, call("d"), environment=name) for name in ("Staging", "prod")] == ["running"] * 2
    refused = staging.post("idempotency-keys", {"environment": "production", "claim": call("e", key="new")})
    assert refused.status_code == 403 and Claim.objects.count() == 3


def test_only_digests_are_accepted(runtime):
    response = runtime.post("idempotency-keys", {"claim": call("a") | {"user_digest": "ann@example.com"}})
    assert response.status_code == 400 and "user_digest" in response.content.decode()


def test_a_claim_expires_after_30_days(runtime):
    ask(runtime, None, call("a", state="finished"), call("a", key="old", state="finished", due_in_s=-86_400))
    Claim.objects.update(due=F("due") - timedelta(days=29, hours=1))
    assert (ask(runtime, call("b")), ask(runtime, call("b", key="old"))) == ("finished", "granted")
    claims.expire()
    assert Claim.objects.count() == 2


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_an_erasure_deletes_the_users_claims(runtime, admin):
    ask(runtime, call("a"), call("b", user="bob", state="finished"))
    assert call("a")["user_digest"] not in Claim.objects.values_list("user_digest", flat=True)
    job = admin.post("erasures", {"user_id": "ann"}).json()
    finish(admin.project)
    assert admin.get(f"erasures/{job['id']}")["found"]
    assert [row.key_digest for row in Claim.objects.all()] == [call("b", user="bob")["key_digest"]]
