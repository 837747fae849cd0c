from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.accounts import projects
from skillops.accounts.audit import COMMAND_LINE
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.storage import relational


class Command(BaseCommand):
    help = "Create or list projects, or set a project's name and time zone."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create_parser = actions.add_parser("create", help="create an empty project")
        create_parser.add_argument("name")
        create_parser.add_argument("--time-zone", default="UTC", help="such as Asia/Shanghai; default: UTC")
        set_parser = actions.add_parser("set", help="rename a project or change its time zone")
        set_parser.add_argument("--name")
        set_parser.add_argument("--time-zone", help="such as Asia/Shanghai")
        set_parser.add_argument("--project", default=projects.DEFAULT)
        actions.add_parser("list", help="list the projects and their time zones")

    def handle(self, *, action: str, **options: Any) -> None:
        relational.migrate()
        name, time_zone = options.get("name"), options.get("time_zone")
        if action == "create":
            projects.create(name=name or "", time_zone=time_zone or "", by=COMMAND_LINE)
        elif action == "set":
            if name is None and time_zone is None:
                raise InvalidRequest("give --name, --time-zone or both")
            project = projects.named(options["project"])
            projects.update(project=project, name=name, time_zone=time_zone, by=COMMAND_LINE)
        else:
            for project in Project.objects.all():
                self.stdout.write(f"{project.time_zone:<20}  {project}")
