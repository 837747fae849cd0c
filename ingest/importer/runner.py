"""Running an import: reads each file, converts its records and sends them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from ingest.importer import chat_logs, files, trace_downloads
from ingest.importer.chat_events import ChatConverter
from ingest.importer.claude_code import SessionFile
from ingest.importer.files import Format, Location, UnknownFormat
from ingest.importer.report import ImportReport
from ingest.importer.senders import EventSender, OtlpLogSender, OtlpSender, OutgoingSpan, Sender, event_spans
from skillops.accounts.addresses import route_path
from skillops.core.api_client import Client
from skillops.core.errors import InvalidRequest


class Importer:
    def __init__(self, client: Client, paths: Sequence[Path], error_pattern: str) -> None:
        """Check the files, the pattern, the server and the token before anything is sent."""
        self.client, self.report = client, ImportReport()
        self._converter = ChatConverter(_compile_error_pattern(error_pattern))
        self._named_files = set(map(str, paths))
        self._file_sizes = {file: _size(file) for path in paths for file in _files_at(path)}
        self._event_sender = EventSender(client, self.report)
        self._otlp_sender = OtlpSender(client, self.report)
        self._log_sender = OtlpLogSender(client, self.report)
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
        session, formats, unknown = SessionFile(), set[Format | None](), dict[Location, str]()
        for location, record in (pair for value in values for pair in files.split_records(value, name)):
            try:
                formats.add(record_format := files.format_of(record))
                sender, spans = self._convert(location, record, record_format, session)
            except UnknownFormat as error:
                unknown[location] = str(error)
            except (InvalidRequest, RecursionError) as error:
                formats.add(None)
                self.report.reject(
                    location, "is nested too deep" if isinstance(error, RecursionError) else error
                )
            else:
                sender.add_all(spans)
        for location, event in session.events:
            self._event_sender.add_all(event_spans(location, [event]))
        if not formats and name not in self._named_files:  # a folder also holds indexes and settings
            self.report.skipped_files += 1
        elif Format.CLAUDE_CODE not in formats:  # whose releases keep adding kinds of line
            if not (formats or unknown):
                unknown[Location(name)] = "holds nothing to import"
            for location, reason in unknown.items():
                self.report.reject(location, reason)

    def _convert(
        self, location: Location, record: Any, record_format: Format, session: SessionFile
    ) -> tuple[Sender, list[OutgoingSpan]]:
        match record_format:
            case Format.EVENT:
                return self._event_sender, event_spans(location, [record])
            case Format.CONVERSATION:
                return self._event_sender, self._conversation_spans(location, record)
            case Format.OTLP:
                return self._otlp_sender, list(OtlpSender.items(location, trace_downloads.from_tempo(record)))
            case Format.JAEGER:
                return self._otlp_sender, list(
                    OtlpSender.items(location, trace_downloads.from_jaeger(record))
                )
            case Format.OTLP_LOGS:
                return self._log_sender, list(OtlpLogSender.items(location, record))
            case Format.CLAUDE_CODE:
                session.add(location, record)
            case Format.OTLP_METRICS:
                self.report.skipped_exports += 1
        return self._event_sender, []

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


def _files_at(path: Path) -> list[Path]:
    _size(path)  # says why a path cannot be read
    if not (found := files.in_folder(path) if path.is_dir() else [path]):
        raise InvalidRequest(f"the folder {path} holds no .json or .jsonl files")
    return found


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from error
