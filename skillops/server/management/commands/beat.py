from typing import Any

from django.core.management.base import BaseCommand

from skillops.server import celery_processes, services


class Command(BaseCommand):
    help = "With services: run the clock that wakes the workers."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        services.require_services()
        celery_processes.run_beat()
