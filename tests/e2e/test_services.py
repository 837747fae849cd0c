"""The compose file, a ClickHouse cluster's schema, and the settings that separate programs need."""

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
    # The four secrets all differ.
    assert len({line.partition("=")[2] for line in (tmp_path / ".env").read_text().split()}) == 4
    compose_services = json.loads(config().stdout)["services"]
    assert [name for name, service in compose_services.items() if "ports" in service] == ["web"]
    assert [name for name, service in compose_services.items() if "healthcheck" not in service] == ["prepare"]
    for name in ("clickhouse", "postgres", "redis"):
        assert (
            compose_services[name]["volumes"]
            and compose_services[name]["image"].partition(":")[2].count(".") >= 1
        )


@pytest.fixture(scope="module")
def shards():
    with services.cluster() as nodes:
        yield nodes


@pytest.fixture
def use_cluster(shards, settings, request):
    """Return a function that points this process at the named cluster, and at a database for this test."""

    # The name "" stands for a single server.
    def point_at(cluster):
        settings.CLICKHOUSE_URL = f"{shards[0].url}_{abs(hash(request.node.name))}"
        settings.CLICKHOUSE_CLUSTER = cluster

    return point_at


def test_a_trace_stays_on_one_shard_and_the_shards_cannot_change(use_cluster):
    use_cluster("main")
    migrations.migrate()
    migrations.migrate()
    for span_id in "12":
        writer.write(1, [Span(f"t{number}", span_id, start_us=int(span_id) * 10**15) for number in range(20)])
    counts_by_shard = client.on_every_node(1, "SELECT uniqExact(trace_id), count() FROM spans")
    assert sum(traces for traces, _ in counts_by_shard) == 20 and all(
        0 < 2 * traces == span_count for traces, span_count in counts_by_shard
    )

    use_cluster("first_only")  # a cluster of only the first of the two nodes
    with pytest.raises(Conflict, match="was shard 1 of 2 and is now shard 1 of 1"):
        migrations.migrate()
    use_cluster("")
    with pytest.raises(Conflict, match="was made with SKILLOPS_CLICKHOUSE_CLUSTER"):
        migrations.migrate()


def test_a_single_servers_tables_are_never_replaced_by_distributed_ones(use_cluster):
    use_cluster("")
    migrations.migrate()
    use_cluster("main")
    with pytest.raises(Conflict, match="was made without"):
        migrations.migrate()


@pytest.mark.parametrize(
    # The cluster `mirrored` has both nodes as replicas of one shard.
    ("cluster", "message"),
    [("mirrored", "has no Keeper"), ("typo", "no cluster named")],
)
def test_an_unusable_cluster_is_refused(use_cluster, cluster, message):
    use_cluster(cluster)
    with pytest.raises(Conflict, match=message):
        migrations.migrate()


def test_no_server_starts_on_an_interrupted_restore(use_cluster):
    use_cluster("")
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
    stderr = Server(tmp_path).run("worker", check=False, **env).stderr
    assert message in stderr and "hunter2" not in stderr and "Traceback" not in stderr


LOCK_SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from skillops.core import locks

def is_free():
    with locks.exclusive("job", wait=False) as taken:
        return taken

with ThreadPoolExecutor(1) as other_thread:
    with locks.exclusive("job", wait=True):
        print(other_thread.submit(is_free).result())
    print(other_thread.submit(is_free).result())
"""


def test_a_lock_on_postgresql_has_one_holder(tmp_path, postgres_url):
    assert Server(tmp_path, env={"SKILLOPS_DATABASE_URL": postgres_url}).shell(LOCK_SCRIPT) == "False\nTrue\n"
