from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.accounts import projects
from skillops.accounts.audit import COMMAND_LINE
from skillops.definitions import names
from skillops.storage import relational
from skillops.telemetry import servers


class Command(BaseCommand):
    help = "List or change which skill each MCP server's tools count as."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        list_parser = actions.add_parser("list", help="list each server's tools, with skill and environment")
        rename = actions.add_parser("rename", help="count NEW's tools as the skills that they were on OLD")
        assign = actions.add_parser("assign", help="count one tool of a server as this skill")
        for action_parser, words in ((list_parser, ""), (rename, "old new"), (assign, "server tool skill")):
            for word in words.split():
                action_parser.add_argument(word, metavar=word.upper())
            action_parser.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, action: str, **options: Any) -> None:
        relational.migrate()
        project = projects.named(options["project"])
        if action == "list":
            rows = project.server_tools.order_by("server", "tool", "environment")
            # Senders choose these names, and their control characters must not reach a terminal.
            lines = (
                "\t".join(cell if cell.isprintable() else ascii(cell) for cell in row)
                for row in rows.values_list("server", "tool", "skill", "environment")
            )
            self.stdout.write("\n".join(lines) or "No call or tool list has named a server yet.")
            return
        if action == "rename":
            servers.rename(project=project, old=options["old"], new=options["new"], by=COMMAND_LINE)
        else:
            server, tool, skill = (
                options["server"],
                options["tool"],
                names.validate(options["skill"], "skill"),
            )
            servers.assign(project=project, server=server, tool=tool, skill=skill, by=COMMAND_LINE)
        self.stdout.write("Saved. The worker is reprocessing the stored calls.")
