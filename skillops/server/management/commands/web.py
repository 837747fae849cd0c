from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandParser

from skillops.server import serve, services, web


class Command(BaseCommand):
    help = "With services: run the web server alone."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--bind", default=settings.BIND, metavar="HOST:PORT", help="default: %(default)s")

    def handle(self, *, bind: str, **options: Any) -> None:
        services.require_services()
        web.run(f"fd://{serve.listen(bind).detach()}", settings.WEB_WORKERS)
