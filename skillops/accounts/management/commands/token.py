from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from skillops.accounts import projects, tokens, users
from skillops.accounts.audit import COMMAND_LINE
from skillops.accounts.models import Role
from skillops.storage import relational


def requests_a_minute(text: str) -> int | None:
    return None if text == "default" else int(text)


class Command(BaseCommand):
    help = "Create, list, limit or revoke API tokens."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser(
            "create", help="print a new token, creating the user and project if needed"
        )
        create.add_argument("--user", required=True)
        create.add_argument("--role", required=True, choices=Role.values)
        create.add_argument(
            "--environment", default="", help="the only environment that it reads and changes"
        )
        list_parser = actions.add_parser("list", help="list a project's live tokens")
        revoke = actions.add_parser("revoke", help="revoke a token")
        limit = actions.add_parser("limit", help="set how many requests a minute a token may make")
        for action_parser in (revoke, limit):
            action_parser.add_argument("token", help="the token, or its start as `token list` shows it")
        limit.add_argument("limit", type=requests_a_minute, help="a number, or `default`")
        for action_parser in (create, list_parser, revoke, limit):
            action_parser.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, action: str, project: str, **options: Any) -> None:
        relational.migrate()
        if action == "create":
            self.stdout.write(
                self.create_token(project, options["user"], options["role"], options["environment"])
            )
        elif action == "revoke":
            tokens.revoke(projects.named(project), options["token"], by=COMMAND_LINE)
        elif action == "limit":
            tokens.set_rate_limit(projects.named(project), options["token"], options["limit"], COMMAND_LINE)
        else:
            for token in projects.named(project).tokens.filter(revoked_at=None).select_related("user"):
                notes = f"  [{token.environment}]" if token.environment else ""
                notes += f"  ({token.rate_limit} requests a minute)" if token.rate_limit else ""
                self.stdout.write(
                    f"{token.prefix}  {token.role:<8}  {token.created_at:%Y-%m-%d}  {token.user}{notes}"
                )

    @transaction.atomic
    def create_token(self, project_name: str, user_name: str, role: str, environment: str) -> str:
        project = projects.get_or_create(project_name, by=COMMAND_LINE)
        user = users.get_or_create(user_name, machine=role == Role.RUNTIME)
        users.grant_at_least(user=user, project=project, role=role, by=COMMAND_LINE)
        return tokens.issue(project=project, user=user, role=role, environment=environment, by=COMMAND_LINE)[
            1
        ]
