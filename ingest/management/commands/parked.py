from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.accounts import audit, projects
from skillops.core.times import to_datetime
from skillops.operations import pipeline
from skillops.storage import queue, relational


class Command(BaseCommand):
    help = "List the batches that could not be stored, or queue them again."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--project", default=projects.DEFAULT)
        parser.add_argument("--replay", action="store_true", help="queue them all again")

    def handle(self, *, replay: bool, **options: Any) -> None:
        relational.migrate()
        project = projects.named(options["project"])
        if replay:
            self.stdout.write(f"Batches queued again: {pipeline.replay_parked(project, audit.COMMAND_LINE)}")
            return
        for batch in queue.get().parked(project.id):
            accepted_at = to_datetime(batch.accepted_us).isoformat(timespec="seconds")
            self.stdout.write(f"{batch.id}  {accepted_at}  {batch.span_count} spans  {batch.reason}")
