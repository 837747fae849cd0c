from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from skillops import storage
from skillops.accounts import people, projects
from skillops.accounts.models import Role, User
from skillops.errors import Missing


class Command(BaseCommand):
    help = "Print a one-time link with which someone chooses a password and signs in."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        link = parser.add_subparsers(dest="action", required=True).add_parser("link", help=self.help)
        link.add_argument("name")
        link.add_argument("--role", choices=Role.values[1:], help="also add them to the project")
        link.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, name: str, role: str | None, project: str, **options: Any) -> None:
        storage.migrate()
        if role:
            with transaction.atomic():
                people.grant_at_least(
                    user=people.get_or_create(name), project=projects.named(project), role=role
                )
        user = User.objects.filter(username=User.normalize_username(name.strip())).first()
        if user is None:
            raise Missing(f"there is no user named {name!r}; add --role to create one")
        self.stdout.write(people.password_link(user))
