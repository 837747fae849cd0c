from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandParser

from skillops.demo import loader
from skillops.server import serve


class Command(BaseCommand):
    help = "Run everything: ClickHouse, the worker and the web server."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="fill a demo project with traffic, once")
        parser.add_argument("--bind", default=settings.BIND, metavar="HOST:PORT", help="default: %(default)s")

    def handle(self, *, demo: bool, bind: str, **options: Any) -> None:
        serve.serve(bind=bind, when_ready=loader.run if demo else None)
