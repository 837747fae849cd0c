from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops import storage
from skillops.accounts import projects
from skillops.telemetry import queue
from skillops.telemetry.times import to_datetime


class Command(BaseCommand):
    help = "List the batches that could not be stored, or queue them again."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--project", default=projects.DEFAULT)
        parser.add_argument("--replay", action="store_true", help="queue them all again")

    def handle(self, *, project: str, replay: bool, **options: Any) -> None:
        storage.migrate()
        project_id = projects.named(project).id
        if replay:
            self.stdout.write(f"Batches queued again: {queue.get().replay(project_id)}")
            return
        for batch in queue.get().parked(project_id):
            accepted = to_datetime(batch.accepted_us).isoformat(timespec="seconds")
            self.stdout.write(f"{batch.id}  {accepted}  {batch.span_count} spans  {batch.reason}")
