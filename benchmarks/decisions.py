"""How fast runtimes get assignments from a large registry: `python -m benchmarks.decisions`."""

import statistics
import tempfile
import time
from collections.abc import Callable

import httpx

from benchmarks.ingest import report
from tests.support.server import Api, Server

SKILL_COUNT, WHITELIST_SIZE, REQUEST_COUNT = 200, 100_000, 300
FLAGS_PATH = "/ofrep/v1/evaluate/flags"  # OpenFeature's protocol, in which each skill is a flag
CONTEXT = {"context": {"targetingKey": "user-99999"}}


def fill_registry(api: Api) -> None:
    for number in range(SKILL_COUNT):
        skill_path = f"/api/v1/skills/skill_{number}"
        api.post(f"{skill_path}/versions", json={"version": "1", "description": "Works", "risk": "low"})
        whitelist = [f"user-{user}" for user in range(10 if number else WHITELIST_SIZE)]
        body = {"version": "1", "stage": "percent", "percent": 10, "whitelist": whitelist}
        api.post(f"{skill_path}/rollout", json=body).raise_for_status()


def measure(
    name: str, request: Callable[[], httpx.Response], before: Callable[[], object] | None = None
) -> None:
    times_ms = []
    for _ in range(20 if before else REQUEST_COUNT):
        if before:
            before()
        started = time.perf_counter()
        assert request().status_code in (200, 304)
        times_ms.append(1000 * (time.perf_counter() - started))
    p95 = statistics.quantiles(times_ms, n=20, method="inclusive")[-1]
    report(name, f"median {statistics.median(times_ms):.1f} ms, p95 {p95:.1f} ms")


def run(api: Api) -> None:
    def get_one_flag() -> httpx.Response:
        return api.post(f"{FLAGS_PATH}/skill_0", json=CONTEXT)

    def change_a_group() -> None:
        body = {"name": "other", "members": [time.time_ns()]}
        api.post("/api/v1/groups", json=body).raise_for_status()

    current_etag = {"If-None-Match": api.get("/api/v1/rollouts").headers["ETag"]}
    measure("One flag", get_one_flag)
    measure("All flags", lambda: api.post(FLAGS_PATH, json=CONTEXT))
    measure("Rule set, 304", lambda: api.get("/api/v1/rollouts", headers=current_etag))
    measure("Rule set", lambda: api.get("/api/v1/rollouts"))
    measure("After a change", get_one_flag, change_a_group)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, server.api() as client:
        fill_registry(client)
        run(client)
