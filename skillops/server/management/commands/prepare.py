from typing import Any

from django.core.management.base import BaseCommand

from skillops.server import services


class Command(BaseCommand):
    help = "With services: create or migrate the databases, before web and worker start."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        self.stdout.write(services.prepare())
