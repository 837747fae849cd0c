from typing import Any

from django.core.management.base import BaseCommand

from skillops.embedded import apart, working


class Command(BaseCommand):
    help = "With services: run the clock that wakes the workers."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        apart.require_services()
        working.beat()
