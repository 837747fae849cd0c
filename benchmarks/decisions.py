"""How fast runtimes get assignments from a large registry: `python -m benchmarks.decisions`."""

import statistics
import tempfile
import time
from collections.abc import Callable

import httpx

from benchmarks.ingest import report
from tests.support.server import Api, Server

SKILLS, WHITELIST, REQUESTS = 200, 100_000, 300
FLAGS = "/ofrep/v1/evaluate/flags"
CONTEXT = {"context": {"targetingKey": "user-99999"}}


def fill(api: Api) -> None:
    for number in range(SKILLS):
        skill = f"/api/v1/skills/skill_{number}"
        api.post(f"{skill}/versions", json={"version": "1", "description": "Works", "risk": "low"})
        whitelist = [f"user-{user}" for user in range(10 if number else WHITELIST)]
        body = {"version": "1", "stage": "percent", "percent": 10, "whitelist": whitelist}
        api.post(f"{skill}/rollout", json=body).raise_for_status()


def measure(
    name: str, request: Callable[[], httpx.Response], before: Callable[[], object] | None = None
) -> None:
    times = []
    for _ in range(20 if before else REQUESTS):
        if before:
            before()
        started = time.perf_counter()
        assert request().status_code in (200, 304)
        times.append(1000 * (time.perf_counter() - started))
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    report(name, f"median {statistics.median(times):.1f} ms, p95 {p95:.1f} ms")


def run(api: Api) -> None:
    def flag() -> httpx.Response:
        return api.post(f"{FLAGS}/skill_0", json=CONTEXT)

    def change() -> None:
        body = {"name": "other", "members": [time.time_ns()]}
        api.post("/api/v1/groups", json=body).raise_for_status()

    unchanged = {"If-None-Match": api.get("/api/v1/rollouts").headers["ETag"]}
    measure("One flag", flag)
    measure("All flags", lambda: api.post(FLAGS, json=CONTEXT))
    measure("Rule set, 304", lambda: api.get("/api/v1/rollouts", headers=unchanged))
    measure("Rule set", lambda: api.get("/api/v1/rollouts"))
    measure("After a change", flag, change)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, server.api() as client:
        fill(client)
        run(client)
