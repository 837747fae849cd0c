from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from skillops.accounts import identities, projects, users
from skillops.accounts.audit import COMMAND_LINE
from skillops.accounts.models import HUMAN_ROLES, Role
from skillops.storage import relational


class Command(BaseCommand):
    help = "Invite people, or list, change and remove a project's members."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        link = actions.add_parser("link", help="print a one-time link to choose a password and sign in")
        link.add_argument("name")
        link.add_argument("--role", choices=HUMAN_ROLES, help="also add them to the project")
        role = actions.add_parser("role", help="give a user exactly this role in the project")
        role.add_argument("name")
        role.add_argument("role", choices=Role.values)
        remove = actions.add_parser("remove", help="take a user out of the project and revoke their tokens")
        remove.add_argument("name")
        unlink = actions.add_parser("unlink", help="disconnect a user from the OpenID Connect provider")
        unlink.add_argument("name")
        unlink.set_defaults(project="")  # `handle` requires the argument, though unlinking ignores it
        for subparser in (link, role, remove, actions.add_parser("list", help="list the project's members")):
            subparser.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, action: str, project: str, name: str = "", role: str = "", **options: Any) -> None:
        relational.migrate()
        if action == "link":
            self.stdout.write(self.password_link(project, name, role))
        elif action == "role":
            users.set_role(users.named(name), projects.named(project), role, by=COMMAND_LINE)
        elif action == "remove":
            users.remove(users.named(name), projects.named(project), by=COMMAND_LINE)
        elif action == "unlink":
            identities.unlink(users.named(name), by=COMMAND_LINE)
        else:
            for user, member_role in users.members(projects.named(project)):
                self.stdout.write(f"{member_role:<8}  {user}{'  (of every project)' * user.is_superuser}")

    @transaction.atomic
    def password_link(self, project: str, name: str, role: str) -> str:
        if role:
            users.grant_at_least(users.get_or_create(name), projects.named(project), role, by=COMMAND_LINE)
        return users.audited_password_link(users.named(name), by=COMMAND_LINE)
