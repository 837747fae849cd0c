"""The compose file, a cluster's schema, and what separate programs need. test_faults.py runs them all."""

import json
import os
import shutil
import subprocess

import pytest

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client, migrations
from skillops.telemetry import writer
from skillops.telemetry.spans import Span
from tests.support import services
from tests.support.paths import ROOT
from tests.support.server import Server

pytestmark = pytest.mark.slow


def test_the_compose_file_needs_its_secrets_and_publishes_only_the_web_port(tmp_path):
    compose = services.program(
        "docker-compose", ROOT / ".venv/compose/bin", "/usr/libexec/docker/cli-plugins"
    )
    for name in ("docker-compose.yml", "Makefile"):
        shutil.copy(ROOT / name, tmp_path)

    def config():
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        command = [compose, "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "run make .env" in config().stderr
    subprocess.run(["make", ".env"], cwd=tmp_path, check=True)
    assert len({line.partition("=")[2] for line in (tmp_path / ".env").read_text().split()}) == 4
    found = json.loads(config().stdout)["services"]
    assert [name for name, service in found.items() if "ports" in service] == ["web"]
    assert [name for name, service in found.items() if "healthcheck" not in service] == ["prepare"]
    for name in ("clickhouse", "postgres", "redis"):
        assert found[name]["volumes"] and found[name]["image"].partition(":")[2].count(".") >= 1


@pytest.fixture(scope="module")
def shards():
    with services.cluster() as nodes:
        yield nodes


@pytest.fixture
def use(shards, settings, request):
    """use("main") points this process at a cluster, and at a database of the test's own."""

    def point(cluster):
        settings.CLICKHOUSE_URL = f"{shards[0].url}_{abs(hash(request.node.name))}"
        settings.CLICKHOUSE_CLUSTER = cluster

    return point


def test_a_trace_stays_on_one_shard_and_the_shards_cannot_change(use):
    use("main")
    migrations.migrate()
    migrations.migrate()
    for span_id in "12":
        writer.write(1, [Span(f"t{number}", span_id, int(span_id) * 10**15) for number in range(20)])
    held = client.on_every_node(1, "SELECT uniqExact(trace_id), count() FROM spans")
    assert sum(traces for traces, _ in held) == 20 and all(0 < 2 * traces == n for traces, n in held)

    use("first_only")
    with pytest.raises(Conflict, match="was shard 1 of 2 and is now shard 1 of 1"):
        migrations.migrate()
    use("")
    with pytest.raises(Conflict, match="was made with SKILLOPS_CLICKHOUSE_CLUSTER"):
        migrations.migrate()


def test_a_single_servers_tables_are_never_replaced_by_distributed_ones(use):
    use("")
    migrations.migrate()
    use("main")
    with pytest.raises(Conflict, match="was made without"):
        migrations.migrate()


@pytest.mark.parametrize(
    ("cluster", "message"), [("mirrored", "has no Keeper"), ("typo", "no cluster named")]
)
def test_an_unusable_cluster_is_refused(use, cluster, message):
    use(cluster)
    with pytest.raises(Conflict, match=message):
        migrations.migrate()


def test_no_server_starts_on_an_interrupted_restore(use):
    use("")
    with pytest.raises(KeyboardInterrupt), migrations.recreate_for_restore(migrations.available()[:1]):
        raise KeyboardInterrupt
    with pytest.raises(Conflict, match="a restore did not finish"):
        migrations.migrate()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"SKILLOPS_REDIS_URL": "redis://127.0.0.1:1"}, "set SKILLOPS_DATABASE_URL, SKILLOPS_CLICKHOUSE_URL"),
        ({"SKILLOPS_DATABASE_URL": "postgres://u:hunter2/x@127.0.0.1/d"}, "percent-encode"),
    ],
)
def test_a_separate_program_names_what_it_lacks(tmp_path, env, message):
    said = Server(tmp_path).run("worker", check=False, **env).stderr
    assert message in said and "hunter2" not in said and "Traceback" not in said


TAKING_TURNS = """
from concurrent.futures import ThreadPoolExecutor
from skillops.core import locks

def free():
    with locks.exclusive("job", wait=False) as taken:
        return taken

with ThreadPoolExecutor(1) as other:
    with locks.exclusive("job", wait=True):
        print(other.submit(free).result())
    print(other.submit(free).result())
"""


def test_a_lock_on_postgresql_has_one_holder(tmp_path, postgres_url):
    assert (
        Server(tmp_path, env={"SKILLOPS_DATABASE_URL": postgres_url}).shell(TAKING_TURNS) == "False\nTrue\n"
    )
