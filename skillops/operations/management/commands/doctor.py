import sys
from collections import Counter
from typing import Any

from django.core.management.base import BaseCommand

from skillops.operations import doctor
from skillops.operations.doctor import FAIL, OK, WARN


class Command(BaseCommand):
    help = "Check the settings, the stores and the worker, and say what to do about each fault."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        styles = {OK: self.style.SUCCESS, WARN: self.style.WARNING, FAIL: self.style.ERROR}
        levels: Counter[str] = Counter()
        for subject, (level, message, advice) in doctor.run():
            levels[level] += 1
            self.stdout.write(f"{styles[level](level.ljust(4))}  {subject}: {message}")
            if advice and level != OK:
                self.stdout.write(f"      → {advice}")
        self.stdout.write(f"\nFailures: {levels[FAIL]}. Warnings: {levels[WARN]}.")
        if levels[FAIL]:
            sys.exit(1)
