"""Traffic that keeps flowing while a test stops and restarts services."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.workload import Workload
from tests.support.server import Api, wait_until

SENDERS = 3


class Load:
    """Senders that, like an exporter, repeat a request until it is acknowledged, and never after.

    Each trace is split into two requests, sent to the web servers in turn, so that workers race on it.
    """

    def __init__(self, urls, token):
        self.urls, self.token = urls, token
        self.workload = Workload(seed=1, period_s=3 * 3600)
        self.answers = []  # the status code of each response
        self.failed = False  # the test has failed, so the senders stop retrying
        self.done, self.workload_lock = threading.Event(), threading.Lock()

    def __enter__(self):
        self.pool = ThreadPoolExecutor(SENDERS)
        self.senders = [self.pool.submit(self._send) for _ in range(SENDERS)]
        return self

    def __exit__(self, error, *rest):
        self.failed = error is not None
        self.done.set()
        self.pool.shutdown()
        for sender in [] if error else self.senders:
            sender.result()

    def wait_for(self, status, count=2 * SENDERS):
        """Wait until `count` more requests have been answered with `status`."""
        target_count = self.answers.count(status) + count

        def has_enough_answers():
            for sender in self.senders:
                assert not sender.done(), sender.exception()
            return self.answers.count(status) >= target_count

        wait_until(has_enough_answers)

    def _send(self):
        with ExitStack() as stack:
            apis = itertools.cycle([stack.enter_context(Api(url, self.token)) for url in self.urls])

            def deliver(body):
                with suppress(httpx.TransportError):
                    answer = next(apis).export(body)
                    assert answer.status_code in (200, 503), answer.content
                    self.answers.append(answer.status_code)
                    return answer.is_success

            while not self.done.wait(0.5):
                with self.workload_lock:
                    halves = _halves(self.workload.request(100))
                for body in halves:
                    wait_until(lambda body=body: self.failed or deliver(body), timeout=120, pause=0.2)


def _halves(body):
    """Split an OTLP export in two: its odd spans and its even spans."""
    halves = []
    for parity in (0, 1):
        export = ExportTraceServiceRequest.FromString(body)
        del export.resource_spans[0].scope_spans[0].spans[parity::2]
        halves.append(export.SerializeToString())
    return halves
