import time
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.accounts import projects
from skillops.accounts.audit import COMMAND_LINE
from skillops.core.errors import InvalidRequest
from skillops.retention import erasures
from skillops.retention.models import Erasure
from skillops.storage import relational

POLL_S = 0.5


class Command(BaseCommand):
    help = "Erase one end user's traces and every copy of them, or list the erasures."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user_id", nargs="?", help="as the runtime sends it")
        parser.add_argument("--reference", default="", help="such as a ticket's number; kept for ever")
        parser.add_argument("--wait", action="store_true", help="follow it until the data is off the disk")
        parser.add_argument("--list", action="store_true", help="only list erasures: all, or this user's")
        parser.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, user_id: str | None, reference: str, wait: bool, **options: Any) -> None:
        relational.migrate()
        project, write = projects.named(options["project"]), self.stdout.write
        if options["list"]:
            jobs = erasures.for_project(project) if user_id is None else erasures.for_user(project, user_id)
            for job in jobs:
                write(_describe(job))
            return
        if user_id is None:
            raise InvalidRequest("name the user to erase, or pass --list")
        job = erasures.request(project=project, user_id=user_id, reference=reference, by=COMMAND_LINE)
        write(f"Erasure {job.pk} is recorded. A running server carries it out.")
        if not wait:
            write("Nothing is erased yet. `skillops erase --list` shows whether it finds the user.")
        if job.still_listed:
            write(f"The id stays on these lists until you remove it: {', '.join(job.still_listed)}")
        last_line = ""
        while wait and job.state != Erasure.State.DONE:
            time.sleep(POLL_S)
            if last_line != (line := _describe(job := erasures.get(project, job.pk))):
                write(last_line := line)


def _describe(job: Erasure) -> str:
    head = f"{job.pk}  {job.requested_at:%Y-%m-%d %H:%M} UTC  {job.summary.rstrip('.')}."
    detail = ""
    if job.state != Erasure.State.DONE:
        detail = f"{job.get_waiting_for_display()} {job.error}"
    elif job.found:  # there was something to erase
        detail = f"Traces: {job.traces}, cases: {job.cases}, other copies: {job.copies}, "
        detail += f"redacted: {job.redacted}."
    if job.still_quoted:
        detail += f" These registered versions still quote the user: {', '.join(job.still_quoted)}."
    return " ".join(f"{head} {detail} {job.reference and f'({job.reference})'}".split())
