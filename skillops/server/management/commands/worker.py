from typing import Any

from django.core.management.base import BaseCommand

from skillops.server import celery_processes, services


class Command(BaseCommand):
    help = "With services: run a worker, which stores batches and does the background jobs."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        services.require_services()
        celery_processes.run_worker(with_beat=False)
