"""What recording adds to a call, beside OpenTelemetry's SDK: `python -m benchmarks.recording`."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import skillops_sdk as ops
from benchmarks.ingest import report, report_machine
from skillops_sdk import cli
from skillops_sdk.runtime import Runtime
from tests.support.server import Api, Server, wait_until

CALLER = ops.Caller("u42", "c7", "member", "app")
PARAMS = {"order_id": "A12345678", "note": "请尽快处理，谢谢", "fields": ["state", "amount"]}
RESULT = {"amount": 299.5, "state": "shipped", "summary": "您的订单已从杭州仓库发出，预计明天送达。" * 6}
CALLS_PER_TRACE = 10
PAUSE_S = 0.005  # between traces, so that each sender keeps up and drops nothing
TOGGLES = 10  # how often a whitelist is switched, to time how soon the SDK obeys


def handle(params: dict) -> dict:
    return RESULT


def measure(name: str, traces: int, request: Callable, call: Callable[[], object]) -> None:
    times, cpu_before = [], time.process_time()
    for _ in range(traces):
        with request():
            for _ in range(CALLS_PER_TRACE):
                began = time.perf_counter()
                call()
                times.append(1e6 * (time.perf_counter() - began))
        time.sleep(PAUSE_S)
    cpu_us = 1e6 * (time.process_time() - cpu_before) / len(times)
    median, mean = statistics.median(times), statistics.mean(times)
    p99 = statistics.quantiles(times, n=100)[-1]
    report(name, f"µs: median {median:.1f}, mean {mean:.1f}, p99 {p99:.0f}; all threads {cpu_us:.0f}")


def with_opentelemetry(server: Server, api: Api, traces: int) -> None:
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers={"Authorization": f"Bearer {api.token}"})
    (provider := TracerProvider()).add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("benchmark")
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "otel",
        "skillops.version": "1.0",
        "user.id": "u42",
        "session.id": "c7",
        "skillops.permission": "member",
        "skillops.channel": "app",
    }

    def call() -> None:
        arguments = {"gen_ai.tool.call.arguments": json.dumps(PARAMS, ensure_ascii=False)}
        with tracer.start_as_current_span("execute_tool otel", attributes=attributes | arguments) as span:
            span.set_attribute("gen_ai.tool.call.result", json.dumps(handle(PARAMS), ensure_ascii=False))

    measure("OpenTelemetry", traces, lambda: tracer.start_as_current_span("request"), call)
    provider.shutdown()


def measure_toggle(api: Api) -> None:
    for version in ("1", "2"):
        api.post("/api/v1/skills/grey/versions", json={"version": version, "risk": "low"}).raise_for_status()
    for step in (
        {"version": "1", "stage": "full"},
        {"version": "2", "stage": "whitelist", "whitelist": ["u42"]},
    ):
        api.post("/api/v1/skills/grey/rollout", json=step).raise_for_status()
    wait_until(lambda: ops.version_for("grey", "u42") == "2")
    times = []
    # Each toggle comes just after the poll that saw the previous toggle, which is the worst moment.
    for switch, version in [("off", "1"), ("on", "2")] * (TOGGLES // 2):
        began = time.perf_counter()
        api.post(f"/api/v1/skills/grey/whitelist/{switch}").raise_for_status()
        wait_until(lambda version=version: ops.version_for("grey", "u42") == version, pause=0.01)
        times.append(time.perf_counter() - began)
    report("whitelist toggle", f"{max(times):.1f} s at most, of {TOGGLES}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000, help="for each row; default: %(default)s")
    traces = parser.parse_args().calls // CALLS_PER_TRACE
    report_machine()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        ops.configure(server.url, (api := server.api()).token, state_dir=Path(folder, "state"))
        recorded_handle = ops.skill("sdk", version="1.0")(handle)

        def request() -> ops.Span:
            return ops.trace("我的订单到哪了", caller=CALLER)

        measure("not recorded", traces, request, lambda: handle(PARAMS))
        measure("skillops_sdk", traces, request, lambda: recorded_handle(PARAMS))
        with_opentelemetry(server, api, traces)
        with Runtime(cli.create_skill(Path(folder, "skills"), "runtime").parent, governed=False) as runtime:
            measure("Runtime.call", traces, request, lambda: runtime.call("runtime", {"text": "你好"}))
        assert ops.flush()
        api.wait_until_stored()
        counts = {row["skill"]: row["calls"] for row in api.read("metrics/skills")["results"]}
        assert counts == dict.fromkeys(("sdk", "otel", "runtime"), traces * CALLS_PER_TRACE), counts
        report("stored calls", "equal to those made")
        measure_toggle(api)
        ops.configure("")


if __name__ == "__main__":
    main()
