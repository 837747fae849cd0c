"""Sending spans in requests of bounded size (batches), and reporting each rejection with its line."""

import gzip
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import httpx

from ingest.common import json_text, values
from ingest.importer.files import Location, Timestamp
from ingest.importer.report import ImportReport, pluralize
from skillops.core.api_client import Client, error_detail
from skillops.core.errors import InvalidRequest
from skillops.core.times import now_us

BATCH_BYTES = 4 * 2**20
BATCH_SPANS = 2000


class OutgoingSpan(NamedTuple):
    location: Location
    body: str  # the span as JSON
    start: Timestamp | None
    otlp_group: tuple[str, str] = ("", "")  # for OTLP: the resource and the scope, as JSON


class Sender(ABC):
    path: ClassVar[str]  # of the intake route

    def __init__(self, client: Client, report: ImportReport) -> None:
        self.client, self.report = client, report
        self._max_bytes = BATCH_BYTES
        self._batch: list[OutgoingSpan] = []
        self._bytes = 0

    def flush(self) -> None:
        batch, self._batch, self._bytes = self._batch, [], 0
        if batch:
            self._send(batch)

    def add_all(self, spans: list[OutgoingSpan]) -> None:
        for span in spans:
            self._add(span)

    def _add(self, span: OutgoingSpan) -> None:
        size = len(span.body.encode())
        if not self._batch or self._batch[-1].otlp_group != span.otlp_group:
            size += len("".join(span.otlp_group).encode())
        if self._bytes + size > self._max_bytes or len(self._batch) >= BATCH_SPANS:
            self.flush()
        self._batch.append(span)
        self._bytes += size

    def _send(self, batch: list[OutgoingSpan]) -> None:
        body = self._body(batch).encode()
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        response = self.client.request(
            "POST", self.path, allow=(400, 413), content=gzip.compress(body, 1), headers=headers
        )
        if response.status_code != 413:
            self._report_response(batch, response)
        elif len(batch) == 1:
            reason = f"a span of {len(body):,} bytes is over the server's request limit"
            self.report.reject(batch[0].location, reason)
        else:
            # Send smaller requests from now on: the limit of the server, or of its proxy, is unknown here.
            self._max_bytes = min(self._max_bytes, max(len(body) // 2, 2**16))
            self._send_split(batch, len(batch) // 2)

    def _send_split(self, batch: list[OutgoingSpan], split_index: int) -> None:
        self._send(batch[:split_index])
        self._send(batch[split_index:])

    @abstractmethod
    def _body(self, batch: list[OutgoingSpan]) -> str: ...

    @abstractmethod
    def _report_response(self, batch: list[OutgoingSpan], response: httpx.Response) -> None: ...


class EventSender(Sender):
    path = "/api/v1/events"

    def _body(self, batch: list[OutgoingSpan]) -> str:
        return f"[{','.join(span.body for span in batch)}]"

    def _report_response(self, batch: list[OutgoingSpan], response: httpx.Response) -> None:
        receipt = self.client.json_object(response)
        if "rejected" not in receipt:
            file = batch[0].location.file
            raise InvalidRequest(f"the server refused a batch from {file}: {error_detail(response)}")
        reasons = {rejection["index"]: rejection["message"] for rejection in receipt["rejected"]}
        for index, reason in reasons.items():
            self.report.reject(batch[index].location, reason)
        starts = (span.start for index, span in enumerate(batch) if index not in reasons)
        self.report.accept(receipt["accepted"], starts)


class OtlpSender(Sender):
    path, signal, items_key, time_key = "/v1/traces", "Spans", "spans", "startTimeUnixNano"
    rejected_key, noun = "rejectedSpans", "span"

    @classmethod
    def items(cls, location: Location, export: dict[str, Any]) -> Iterator[OutgoingSpan]:
        for of_resource in values.objects(export, f"resource{cls.signal}"):
            resource = json_text.dumps(of_resource.get("resource"))
            for of_scope in values.objects(of_resource, f"scope{cls.signal}"):
                otlp_group = resource, json_text.dumps(of_scope.get("scope"))
                for item in values.objects(of_scope, cls.items_key):
                    start = _start_time(item.get(cls.time_key))
                    yield OutgoingSpan(location, json_text.dumps(item), start, otlp_group)

    def _body(self, batch: list[OutgoingSpan]) -> str:
        groups = (
            f'{{"resource":{resource},"scope{self.signal}":[{{"scope":{scope},'
            f'"{self.items_key}":[{",".join(span.body for span in spans)}]}}]}}'
            for (resource, scope), spans in groupby(batch, lambda span: span.otlp_group)
        )
        return f'{{"resource{self.signal}":[{",".join(groups)}]}}'

    def _report_response(self, batch: list[OutgoingSpan], response: httpx.Response) -> None:
        if response.is_success:
            details = self.client.json_object(response).get("partialSuccess", {})
            rejected, reason = int(details.get(self.rejected_key, 0)), details.get("errorMessage", "")
        else:
            rejected, reason = len(batch), error_detail(response)
        boundaries = [i for i in range(1, len(batch)) if batch[i].location != batch[i - 1].location]
        if rejected and boundaries:
            # OTLP says how many spans it rejected but not which, so bisect. Resending a span is harmless.
            self._send_split(batch, boundaries[len(boundaries) // 2])
            return
        if rejected:
            self.report.reject(
                batch[0].location, f"{rejected} of {pluralize(len(batch), self.noun)}: {reason}"
            )
        elif reason:
            self.report.warn(reason)
        if rejected < len(batch):
            self.report.accept(len(batch) - rejected, (span.start for span in batch), self.noun)


class OtlpLogSender(OtlpSender):
    path, signal, items_key, time_key = "/v1/logs", "Logs", "logRecords", "timeUnixNano"
    rejected_key, noun = "rejectedLogRecords", "log record"

    def add_all(self, spans: list[OutgoingSpan]) -> None:
        super().add_all(spans)
        # Records have no ids, and equal ones count twice in one request. A file may repeat an export.
        self.flush()


def event_spans(location: Location, events: list[dict[str, Any]]) -> list[OutgoingSpan]:
    return [OutgoingSpan(location, json_text.dumps(e), _start_time(e.get("start_time"))) for e in events]


def _start_time(value: Any) -> Timestamp | None:
    """Return None for a time that the server will reject, so that the server gives the reason."""
    with suppress(InvalidRequest):
        timestamp = Timestamp.read(value)
        values.check_start_time(timestamp.us, now_us())
        return timestamp
    return None
