from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from ingest.importer.chat_events import DEFAULT_ERROR_PATTERN
from ingest.importer.runner import Importer
from skillops.core import api_client


class Command(BaseCommand):
    help = "Send files of events, traces, chat logs or Claude Code sessions to a server."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "files", nargs="+", type=Path, metavar="PATH", help="JSON or JSON Lines, .gz, or a folder"
        )
        api_client.add_arguments(parser)
        parser.add_argument(
            "--error-pattern",
            default=DEFAULT_ERROR_PATTERN,
            metavar="REGEX",
            help="a tool result in a chat log failed if this is found in it (default: %(default)s)",
        )

    def handle(
        self, *, files: list[Path], url: str | None, token: str | None, error_pattern: str, **options: Any
    ) -> None:
        with api_client.Client(url, token) as server:
            importer = Importer(server, files, error_pattern)
            try:
                importer.run()
            except BaseException:
                self.stderr.write("The import stopped early. Run it again: no span is counted twice.")
                raise
            finally:
                self.stdout.write(importer.summary())
        if importer.report.rejected:
            raise SystemExit(1)
