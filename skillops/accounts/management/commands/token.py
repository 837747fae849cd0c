from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from skillops import storage
from skillops.accounts import people, projects, tokens
from skillops.accounts.audit import COMMAND_LINE
from skillops.accounts.models import Role


class Command(BaseCommand):
    help = "Create, list or revoke API tokens."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser(
            "create", help="print a new token, creating the user and project if needed"
        )
        create.add_argument("--user", required=True)
        create.add_argument("--role", required=True, choices=Role.values)
        listing = actions.add_parser("list", help="list a project's live tokens")
        revoke = actions.add_parser("revoke", help="revoke a token")
        revoke.add_argument("token", help="the token, or its start as `token list` shows it")
        for action in (create, listing, revoke):
            action.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, action: str, project: str, **options: Any) -> None:
        storage.migrate()
        if action == "create":
            self.stdout.write(self.create(project, options["user"], options["role"]))
        elif action == "revoke":
            tokens.revoke(project=projects.named(project), prefix=options["token"], by=COMMAND_LINE)
        else:
            for token in projects.named(project).tokens.filter(revoked_at=None).select_related("user"):
                self.stdout.write(
                    f"{token.prefix}  {token.role:<8}  {token.created_at:%Y-%m-%d}  {token.user}"
                )

    @transaction.atomic
    def create(self, project_name: str, user_name: str, role: str) -> str:
        project = projects.get_or_create(project_name, by=COMMAND_LINE)
        user = people.get_or_create(user_name, machine=role == Role.RUNTIME)
        people.grant_at_least(user=user, project=project, role=role, by=COMMAND_LINE)
        return tokens.issue(project=project, user=user, role=role, by=COMMAND_LINE)[1]
