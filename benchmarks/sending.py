"""Sends OTLP with a minimal HTTP client, since the benchmark shares the cores with the server."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.workload import Totals, Workload
from tests.support.server import Server

SPANS_PER_REQUEST = 500
CONNECTIONS = 4
TEMPLATES = 200  # distinct requests, which `steadily` sends in rotation


def send(server: Server, token: str, next_body: Callable[[], bytes | None]) -> None:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}

    def connection(_: int) -> None:
        with closing(HTTPConnection(server.bind, timeout=300)) as client:
            while body := next_body():
                client.request("POST", "/v1/traces", body, headers)
                answer = client.getresponse()
                outcome = answer.status, answer.read()
                assert outcome == (200, b""), outcome

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(connection, range(CONNECTIONS)))


class Template:
    """A request that can be sent again with new trace ids and times. New text would take a whole core."""

    def __init__(self, workload: Workload) -> None:
        workload.totals = self.totals = Totals()
        self.body, self.made_ns = workload.request(SPANS_PER_REQUEST), workload.now_ns
        ids, times, offset = [], [], 0  # where in the body each trace id and each timestamp starts
        for span in ExportTraceServiceRequest.FromString(self.body).resource_spans[0].scope_spans[0].spans:
            ids.append(offset := self.body.index(span.trace_id, offset))
            for instant in (span.start_time_unix_nano, span.end_time_unix_nano):
                times.append(offset := self.body.index(instant.to_bytes(8, "little"), offset + 8))
        self.id_bytes, self.time_bytes = (np.add.outer(offsets, np.arange(8)) for offsets in (ids, times))

    def renewed(self, salt: int) -> bytes:
        body = np.frombuffer(self.body, np.uint8).copy()
        for offsets, delta in ((self.id_bytes, salt), (self.time_bytes, time.time_ns() - self.made_ns)):
            body[offsets] = (body[offsets].view("<u8") + np.uint64(delta)).view(np.uint8)
        return body.tobytes()


@contextmanager
def steadily(server: Server, token: str, spans_per_s: int) -> Iterator[Totals]:
    """Keep sending traces that just ended, at a fixed rate. A request that is late is still sent."""
    workload, totals, numbers = Workload(time.time_ns(), period_s=10), Totals(), itertools.count()
    templates = [Template(workload) for _ in range(TEMPLATES)]
    stop, lock, started = threading.Event(), threading.Lock(), time.monotonic()

    def next_body() -> bytes | None:
        number = next(numbers)
        if stop.wait(max(0, started + number * SPANS_PER_REQUEST / spans_per_s - time.monotonic())):
            return None
        template = templates[number % TEMPLATES]
        with lock:
            totals.add(template.totals)
            salt = workload.random.getrandbits(64)
        return template.renewed(salt)

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send, server, token, next_body)
        try:
            yield totals
        finally:
            stop.set()
        sender.result()
