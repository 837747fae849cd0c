"""Running an import: reads each file, converts its records and sends them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from ingest.importer import chat_logs, files
from ingest.importer.chat_events import ChatConverter
from ingest.importer.files import Format, Location
from ingest.importer.report import ImportReport
from ingest.importer.senders import EventSender, OtlpSender, OutgoingSpan, Sender, event_spans, otlp_spans
from skillops.accounts.addresses import route_path
from skillops.core.api_client import Client
from skillops.core.errors import InvalidRequest


class Importer:
    def __init__(self, client: Client, paths: Sequence[Path], error_pattern: str) -> None:
        """Check the files, the pattern, the server and the token before anything is sent."""
        self.client, self.report = client, ImportReport()
        self._converter = ChatConverter(_compile_error_pattern(error_pattern))
        self._file_sizes = {path: _size(path) for path in paths}
        self._event_sender = EventSender(client, self.report)
        self._otlp_sender = OtlpSender(client, self.report)
        status = client.get("/api/v1/status")
        if "project" not in status:
            raise InvalidRequest(f"{client.url} does not answer as SkillOps does; check --url")
        self._project: str = status["project"]  # its name
        self._slug: str = status["slug"]
        client.post(EventSender.path, [])  # checks that the token may send

    def run(self) -> None:
        console = Console(stderr=True)
        name = TextColumn("{task.description}", markup=False)
        columns = (name, BarColumn(), DownloadColumn(), TimeRemainingColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("", total=sum(self._file_sizes.values()) or None)
            for path in self._file_sizes:
                progress.update(task, description=path.name if path.name.isprintable() else "")
                try:
                    file = path.open("rb")
                except OSError as error:
                    self.report.reject(Location(str(path)), f"cannot be read: {error.strerror}")
                    continue
                with file:
                    # A pipe has no size to measure progress against.
                    tracked_file = progress.wrap_file(file, task_id=task) if self._file_sizes[path] else file
                    self._import_file(str(path), files.read_values(tracked_file, path.name))
            self._event_sender.flush()
            self._otlp_sender.flush()

    def summary(self) -> str:
        link = self.client.url + route_path("overview", self._slug, **self.report.period())
        return self.report.summary(self._project, link)

    def _import_file(self, name: str, values: Iterator[files.JsonValue]) -> None:
        is_empty = True
        for value in values:
            for location, record in files.split_records(value, name):
                is_empty = False
                self._import_record(location, record)
        if is_empty:
            self.report.reject(Location(name), "holds nothing to import")

    def _import_record(self, location: Location, record: Any) -> None:
        sender: Sender = self._event_sender
        try:
            match files.format_of(record):
                case Format.EVENT:
                    spans = event_spans(location, [record])
                case Format.CONVERSATION:
                    spans = self._conversation_spans(location, record)
                case Format.OTLP:
                    sender, spans = self._otlp_sender, list(otlp_spans(location, record))
                case Format.OTHER_SIGNAL:
                    spans = []
                    self.report.skipped_exports += 1
        except InvalidRequest as error:
            self.report.reject(location, error)
        except RecursionError:
            self.report.reject(location, "is nested too deep")
        else:
            for span in spans:
                sender.add(span)

    def _conversation_spans(self, location: Location, record: Any) -> list[OutgoingSpan]:
        conversation = chat_logs.read(record)
        spans = event_spans(location, self._converter.events(conversation))
        self.report.conversations += 1
        if conversation.first_time:
            return spans
        # Don't report today's date for these spans: an earlier import may have dated them already.
        self.report.undated_conversations += 1
        return [span._replace(start=None) for span in spans]


def _compile_error_pattern(pattern: str) -> re.Pattern[str]:
    if not pattern:
        raise InvalidRequest("--error-pattern is empty, and would match every result")
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InvalidRequest(f"--error-pattern is not a regular expression: {error}") from error


def _size(path: Path) -> int:
    try:
        if path.is_dir():
            raise InvalidRequest(f"{path} is a folder; name its files, as in {path / '*.jsonl'}")
        return path.stat().st_size
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from error
