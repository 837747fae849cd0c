"""The commands of docker-compose.yml as plain processes, on PostgreSQL, Redis and two ClickHouse shards."""

import itertools
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil

from tests.support import services
from tests.support.server import Server


class Program(services.Service):
    """One SkillOps container, run as a process with a data folder of its own."""

    def __init__(self, service, env):
        super().__init__()
        self.compose_command = services.COMPOSE[service]["command"]
        self.env = env | {"SKILLOPS_DATA_DIR": str(self.folder)}
        self.url = f"http://127.0.0.1:{self.port}" if service == "web" else None

    def command(self):
        arguments = [word.replace("0.0.0.0:8000", f"127.0.0.1:{self.port}") for word in self.compose_command]
        return [sys.executable, "-m", *arguments]

    def answers(self):
        if not self.url:
            return (self.folder / "alive").exists()  # the worker and beat touch this file
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/healthz", trust_env=False).is_success


class Deployment(Server):
    """The whole compose file, with the same interface as `Server`.

    `before(deployment)` runs once the stores are up, before the one-off service `prepare`, which migrates
    them. `greeting` is what `prepare` printed.
    """

    def __init__(self, folder, *, webs=2, workers=2, shards=2, env=None, before=None):
        super().__init__(folder, env=env)
        self.counts = {"beat": 1, "worker": workers, "web": webs}
        self.shard_count = shards
        self.before = before

    def start(self):
        with ExitStack() as stack:
            self.postgres = stack.enter_context(services.Postgres())
            self.redis = stack.enter_context(services.Redis())
            self.shards = stack.enter_context(services.cluster(self.shard_count))
            self.env |= {
                "SKILLOPS_DATABASE_URL": self.postgres.url,
                "SKILLOPS_REDIS_URL": self.redis.url,
                "SKILLOPS_CLICKHOUSE_URL": self.shards[0].url,
                "SKILLOPS_CLICKHOUSE_CLUSTER": "main" if self.shard_count > 1 else "",
                "SKILLOPS_BIND": "127.0.0.1:8000",  # only names the session's cookie
                "SKILLOPS_SECRET_KEY": "a key for tests only",
            }
            if self.before:
                self.before(self)
            self.greeting = self.run(*services.COMPOSE["prepare"]["command"][1:]).stdout
            self.programs = {
                service: [Program(service, self.env) for _ in range(count)]
                for service, count in self.counts.items()
            }
            for program in self.ours:
                stack.push(program)
                program.start()
            for program in self.ours:
                program.wait()
            self.stack = stack.pop_all()
        self.urls = [web.url for web in self.programs["web"]]
        self.url = self.env["SKILLOPS_PUBLIC_URL"] = self.urls[0]
        self.bind = self.env["SKILLOPS_BIND"]

    def stop(self):
        self.stack.close()

    @property
    def ours(self):
        """SkillOps's own processes (beat, workers and web servers), without the stores."""
        return list(itertools.chain(*self.programs.values()))

    @property
    def output(self):
        return "".join(program.output for program in self.ours)

    @property
    def clickhouse_url(self):
        return self.shards[0].url

    def processes(self):
        all_services = [*self.ours, self.postgres, self.redis, *self.shards]
        roots = [psutil.Process(service.process.pid) for service in all_services]
        return [process for root in roots for process in (root, *root.children(recursive=True))]
