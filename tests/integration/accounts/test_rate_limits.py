"""How many requests a token may make."""

import os
import signal
from contextlib import suppress

import pytest
import redis
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from google.rpc.status_pb2 import Status

from skillops.accounts import rate_limits
from skillops.accounts.models import Token
from skillops.core.errors import InvalidRequest, NotFound
from tests.support.governance import GovernedSkill
from tests.support.members import event
from tests.support.services import Redis


def statuses_of_requests(member, times):
    return [member.api.get("/api/v1/project").status_code for _ in range(times)]


def count_allowed(token, times):
    allowed_count = 0
    for _ in range(times):
        with suppress(rate_limits.RateLimited):
            rate_limits.count_request(token)
            allowed_count += 1
    return allowed_count


def count_allowed_in_fork(token, times):
    if not (pid := os.fork()):
        try:
            os._exit(count_allowed(token, times))
        finally:
            os._exit(255)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def new_token(limit):
    return Token(digest=os.urandom(32).hex(), rate_limit=limit)


@pytest.fixture
def own_redis(settings):
    with Redis() as server:
        settings.REDIS_URL = server.url
        yield server


def test_each_route_refuses_in_its_own_format(member, settings):
    settings.TOKEN_RATE_LIMIT = 1
    agent = member("runtime")
    assert agent.post("events", event()).status_code == 202

    as_event = agent.post("events", event("s2"))
    as_json = agent.api.post("/v1/traces", "{}", "application/json")
    as_protobuf = agent.api.post("/v1/traces", b"", "application/x-protobuf")
    as_ofrep = Client().post(
        "/ofrep/v1/evaluate/flags/s", "{}", "application/json", HTTP_X_API_KEY=agent.token
    )

    for response in (as_event, as_json, as_protobuf, as_ofrep):
        assert response.status_code == 429 and 30 < int(response["Retry-After"]) <= 60
    assert "limit of 1 requests a minute" in as_event.json()["detail"]
    assert as_json.json()["code"] == Status.FromString(as_protobuf.content).code == 8  # RESOURCE_EXHAUSTED
    assert as_ofrep.json().keys() == {"key", "errorCode", "errorDetails"}
    assert member("viewer").get("status")["pending"] == 1  # only the first event was queued


def test_the_limit_is_of_one_token_and_not_of_its_user_or_their_pages(member, settings):
    settings.TOKEN_RATE_LIMIT = 2
    first, second = member("editor"), member("editor")

    assert statuses_of_requests(first, 3) == statuses_of_requests(second, 3) == [200, 200, 429]
    assert first.browser.get("/api/v1/project", {"project": first.project.slug}).status_code == 200


def test_retry_after_is_long_enough_and_refused_requests_do_not_count(monkeypatch):
    token, now = new_token(30), [10**15]
    monkeypatch.setattr(rate_limits.time, "monotonic_ns", lambda: now[0])
    assert count_allowed(token, 100) == 30
    with pytest.raises(rate_limits.RateLimited) as refusal:
        rate_limits.count_request(token)

    assert refusal.value.retry_after_s == 2
    now[0] += 2 * 10**9
    assert count_allowed(token, 100) == 1
    now[0] += 3600 * 10**9
    assert count_allowed(token, 100) == 30


def test_an_exhausted_token_still_rolls_back_and_switches_off(admin, settings):
    skill = GovernedSkill(admin)
    for version, stage in (("1", {"stage": "full"}), ("2", {"stage": "whitelist", "whitelist": ["u"]})):
        skill.register(version, "low")
        skill.do("rollout", version=version, **stage)
    settings.TOKEN_RATE_LIMIT = 1
    assert statuses_of_requests(admin, 2)[1] == 429

    for action in ("whitelist/off", "pause", "rollback", "offline"):
        skill.do(action)
    assert skill.post("online").status_code == 429


def test_counting_a_request_writes_nothing_to_the_database(member):
    agent = member("runtime")
    agent.post("events", event())  # sets the token's `last_used_at`, which is written once a minute

    with CaptureQueriesContext(connection) as queries:
        assert agent.post("events", event("s2")).status_code == 202

    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_an_admin_gives_one_token_its_own_limit(admin, member):
    editor = member("editor")
    path = f"tokens/{editor.user.tokens.get().id}"
    assert editor.post(path, {"rate_limit": 10**6}, "patch").status_code == 403
    for bad_limit in (0, -1, 1.5, "many", 10**12):
        assert "rate_limit" in admin.post(path, {"rate_limit": bad_limit}, "patch").json()["errors"]

    assert admin.post(path, {"rate_limit": 2}, "patch").json()["rate_limit"] == 2
    assert statuses_of_requests(editor, 3)[::2] == [200, 429] and statuses_of_requests(admin, 3) == [200] * 3
    assert 'value="2"' in admin.page("settings/tokens")

    assert admin.post(path, {"rate_limit": None}, "patch").json()["rate_limit"] is None
    changes = [
        entry["details"]["rate_limit"] for entry in admin.get("audit", action="token.limited")["results"]
    ]
    assert changes == [{"from": 2, "to": None}, {"from": None, "to": 2}]


def test_the_command_sets_and_clears_a_limit(command):
    secret = command("token", "create", "--user", "agent", "--role", "runtime")

    command("token", "limit", secret, "600")
    assert "(600 requests a minute)" in command("token", "list")
    command("token", "limit", secret, "default")
    assert "a minute" not in command("token", "list")
    with pytest.raises(InvalidRequest, match="1 to"):
        command("token", "limit", secret, "0")
    with pytest.raises(NotFound):
        command("token", "limit", "sko_unknown", "5")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_share_a_count():
    token = new_token(5)

    assert [count_allowed_in_fork(token, 3) for _ in range(3)] == [3, 2, 0]


def test_machines_share_a_count_through_redis_and_it_stays_off_the_disk(own_redis):
    token, client = new_token(5), redis.Redis.from_url(own_redis.url)
    size_before = client.info("persistence")["aof_current_size"]

    assert count_allowed(token, 3) == 3
    rate_limits._redis_limiter.cache_clear()
    assert count_allowed(token, 3) == 2

    with pytest.raises(rate_limits.RateLimited) as refusal:
        rate_limits.count_request(token)
    assert 0 < refusal.value.retry_after_s <= 12  # a minute divided by the limit
    assert [0 < client.ttl(key) <= 60 for key in client.scan_iter()] == [True]
    assert client.info("persistence")["aof_current_size"] == size_before


@pytest.mark.parametrize("fault", ["hangs", "is killed"])
def test_limits_are_off_while_redis_fails_and_return_with_it(own_redis, fault, caplog):
    token, limiter = new_token(1), rate_limits._redis_limiter(own_redis.url)
    assert count_allowed(token, 2) == 1
    redis_calls, script = [], limiter.script
    limiter.script = lambda *arguments: redis_calls.append(1) or script(*arguments)

    own_redis.process.send_signal(signal.SIGSTOP) if fault == "hangs" else own_redis.stop()
    assert count_allowed(token, 50) == 50
    assert len(redis_calls) == caplog.text.count("Rate limits are off") == 1

    own_redis.process.send_signal(signal.SIGCONT) if fault == "hangs" else own_redis.start()
    own_redis.wait()
    limiter.retry_at -= rate_limits.REDIS_RETRY_AFTER_S
    assert count_allowed(new_token(1), 3) == 1
