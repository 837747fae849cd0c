from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from rich.filesize import decimal

from skillops.backups import archive


class Command(BaseCommand):
    help = "Write both databases and the queue to one file, also while the server runs."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE", help="a new file, such as skillops.zip")

    def handle(self, *, file: Path, **options: Any) -> None:
        archive.save(file)
        self.stdout.write(f"Wrote {file} ({decimal(file.stat().st_size)}).")
