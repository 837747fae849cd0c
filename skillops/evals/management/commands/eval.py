import base64
import time
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from skillops.core import api_client
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.definitions import source_files
from skillops.evals import printing
from skillops.evals.models import Outcome, Run

REGRESSED, NOT_EVALUATED = 1, 2
POLL_S = 0.5
NOTHING = "the project has no cases, or no live skill"


class Command(BaseCommand):
    help = "Try definitions on the project's eval cases; exit 1 on a regression, 2 if it cannot tell."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "paths", nargs="*", type=Path, metavar="PATH", help="definitions (default: the live catalogue)"
        )
        parser.add_argument("--allow-no-cases", action="store_true", help="exit 0 if there are no cases")
        parser.add_argument(
            "--min-accuracy",
            type=float,
            default=0,
            metavar="SHARE",
            help="also exit 1 below this, from 0 to 1",
        )
        parser.add_argument(
            "--timeout", type=int, default=1800, metavar="SECONDS", help="how long to wait (default: 1800)"
        )
        api_client.add_arguments(parser)

    def handle(self, *, url: str | None, token: str | None, min_accuracy: float, **options: Any) -> None:
        try:
            if not 0 <= min_accuracy <= 1:
                raise InvalidRequest("--min-accuracy is a share from 0 to 1, such as 0.9")
            with api_client.Client(url, token) as server:
                run = self.wait(server, self.start(server, options["paths"]), options["timeout"])
                if run["result"] != Run.Result.NOT_EVALUATED:
                    self.show(server, run)
        except (InvalidRequest, Unavailable) as error:
            raise CommandError(f"not evaluated: {error}", returncode=NOT_EVALUATED) from error
        if run["result"] == Run.Result.NOT_EVALUATED:
            if not options["allow_no_cases"]:
                raise CommandError(f"not evaluated: {NOTHING}", returncode=NOT_EVALUATED)
            self.stdout.write(f"Not evaluated: {NOTHING}.")
        elif run["result"] == Run.Result.REGRESSED:
            raise CommandError(f"regression; cases broken: {run['broken']}", returncode=REGRESSED)
        elif run["result"] == Run.Result.INCOMPLETE:
            raise CommandError(f"the router failed: {run['error']!r}", returncode=NOT_EVALUATED)
        elif run["after"]["accuracy"] < min_accuracy:
            raise CommandError(f"accuracy is below {min_accuracy:.1%}", returncode=REGRESSED)

    def start(self, server: api_client.Client, paths: list[Path]) -> dict[str, Any]:
        files, left_out = source_files.collect(paths)
        for file in left_out:
            self.stderr.write(f"warning: {file}: Skipped: it is not named skill.yaml. Give it as a PATH.")
        sent = [
            {"path": file.path, "content": base64.b64encode(file.content).decode(), "encoding": "base64"}
            for file in files
        ]
        return server.post("/api/v1/evals", {"files": sent} if paths else {})

    def wait(self, server: api_client.Client, run: dict[str, Any], timeout_s: int) -> dict[str, Any]:
        deadline = time.monotonic() + timeout_s
        while run["result"] == Run.Result.RUNNING:
            if time.monotonic() >= deadline:
                raise Unavailable(f"eval {run['id']} is still running after {timeout_s} s; raise --timeout")
            time.sleep(POLL_S)
            run = server.get(f"/api/v1/evals/{run['id']}")
        return run

    def show(self, server: api_client.Client, run: dict[str, Any]) -> None:
        route = f"/api/v1/evals/{run['id']}/cases"
        cases = {
            kind: server.get(route, kind=kind, limit=printing.SHOWN + 1)["results"]
            for kind in Outcome.Kind.values
        }
        self.stdout.write("\n".join(printing.report(run, cases)))
        self.stdout.write(f"\n{server.url}/p/{server.get('/api/v1/status')['slug']}/evals/{run['id']}")
