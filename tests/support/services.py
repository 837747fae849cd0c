"""Real PostgreSQL, Redis and ClickHouse servers on loopback, each in a folder of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import redis
import yaml
from clickhouse_driver import Client

from tests.support.paths import ROOT
from tests.support.server import is_running, wait_until

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def program(name, *folders):
    """The path of a program that a test needs. Without it the test is skipped, or in CI fails."""
    search = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    if not (path := shutil.which(name, path=search)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Service:
    """A server that can be killed and restarted on the same folder and port. Subclasses define `command`."""

    stop_signal = signal.SIGKILL
    user = None
    env = None

    def __init__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="skillops-service-"))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            self.start()
            self.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=self.env,
                user=self.user,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait(self):
        def is_up():
            assert self.process.poll() is None, self.output
            return self.answers()

        wait_until(is_up)

    def stop(self):
        if self.process and self.process.poll() is None:
            descendants = psutil.Process(self.process.pid).children(recursive=True)
            os.killpg(self.process.pid, self.stop_signal)
            self.process.communicate()
            wait_until(lambda: not any(map(is_running, descendants)))

    @property
    def output(self):
        return (self.folder / "log").read_text(errors="replace")

    def answers(self):
        """Whether the server is ready for requests."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Postgres(Service):
    # An immediate shutdown is a crash, except that it frees the shared memory.
    stop_signal = signal.SIGQUIT

    def __init__(self, *options):
        self.server = Path(program("postgres", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:]))
        super().__init__()
        self.options = options
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        command = [self.server.with_name("initdb"), "data", "-U", "skillops", "-A", "trust", "-E", "UTF8"]
        command += ["--no-sync", "--locale=C"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.url = f"postgres://skillops@127.0.0.1:{self.port}/postgres"

    def command(self):
        return [self.server, "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self.options]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


class Redis(Service):
    def __init__(self):
        self.server = program("redis-server")  # the executable
        super().__init__()
        self.url = f"redis://:secret@127.0.0.1:{self.port}/0"

    def command(self):
        """Redis with the options that docker-compose.yml gives it, and "secret" as its password."""
        options = [re.sub(r"\$\{.*", "secret", word) for word in COMPOSE["redis"]["command"][1:]]
        return [self.server, "--bind", "127.0.0.1", "--port", str(self.port), *options]

    def answers(self):
        with suppress(redis.RedisError), redis.Redis.from_url(self.url, retry=None) as client:
            return client.dbsize() >= 0


class ClickHouse(Service):
    def configure(self, extra=""):
        from skillops.server import clickhouse_engine

        (self.folder / "password").write_text("secret")
        self.url = clickhouse_engine.configure(self.folder, memory_bytes=2**32, port=self.port, extra=extra)
        return self

    def command(self):
        return [sys.executable, "-m", "skillops.server.child", "clickhouse", self.folder]

    def sql(self, query):
        with Client.from_url(self.url.removesuffix("/skillops")) as client:
            return client.execute(query)


@contextmanager
def cluster(shards=2):
    """Yield the nodes of a ClickHouse cluster named `main`, with one shard on each node.

    The cluster `first_only` has only the first node, and `mirrored` has all nodes as replicas of one shard.
    """
    with ExitStack() as stack:
        nodes = [ClickHouse() for _ in range(shards)]
        login = "<host>127.0.0.1</host><user>skillops</user><password>secret</password>"
        replicas = [f"<replica>{login}<port>{node.port}</port></replica>" for node in nodes]
        layouts = {"main": replicas, "first_only": replicas[:1], "mirrored": ["".join(replicas)]}
        clusters = "".join(
            f"<{name}><shard>{'</shard><shard>'.join(parts)}</shard></{name}>"
            for name, parts in layouts.items()
        )
        for node in nodes:
            stack.push(node)
            node.configure(f"<remote_servers>{clusters}</remote_servers>").start()
        for node in nodes:
            node.wait()
        yield nodes
