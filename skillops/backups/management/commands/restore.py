from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.backups import archive


class Command(BaseCommand):
    help = "Fill an empty, stopped installation from a backup."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--replace", action="store_true", help="first delete all the data that is there")

    def handle(self, *, file: Path, replace: bool, **options: Any) -> None:
        made_at = archive.restore(file, replace=replace).made_at
        self.stdout.write(f"Restored the backup of {made_at:%Y-%m-%d %H:%M} UTC.")
