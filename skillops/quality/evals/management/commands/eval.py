import base64
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from skillops.core import api_client, formatting
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.definitions import source_files
from skillops.quality.evals.models import Outcome, Run

MAX_CASES_SHOWN = 50  # of each kind of outcome, such as broken or fixed
REGRESSED, NOT_EVALUATED = 1, 2  # exit statuses
POLL_S = 0.5
NOTHING_TO_EVALUATE = "the project has no cases, or no live skill"


def _report_lines(run: dict[str, Any], cases: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    router, before, after = run["router"], run["before"], run["after"]
    name = "offline, an approximation of your model" if router["approximation"] else router["model"]
    yield f"Eval {run['id']}: {run['result']}"
    yield f"Router: {name or 'your HTTP router'}"
    yield f"Changed: {', '.join(run['changed']) or 'nothing'}"
    if after is None:
        return
    yield f"Cases: {run['cases']}, in {formatting.duration(run['duration_ms'])}"
    for label, key in (("Accuracy", "accuracy"), ("Params accuracy", "params_accuracy")):
        shares = [side[key] for side in (before, after)]
        if shares != [None, None]:
            yield f"{label}: " + " -> ".join("none" if share is None else f"{share:.1%}" for share in shares)
    yield f"Fixed: {run['fixed']}. Broken: {run['broken']}, of which stolen: {run['stolen']}."
    for kind, rows in cases.items():
        if rows:
            yield f"\n{kind.capitalize()}:"
        for case in rows[:MAX_CASES_SHOWN]:
            change = f"{_describe_reply(case['before'])} -> {_describe_reply(case['after'])}"
            # As a literal, so that what a user typed cannot send control codes to a terminal or a CI log.
            yield f"  {case['request'][:100]!r}: expected {case['expected_skill'] or 'none'}; {change}"
        if rows[MAX_CASES_SHOWN:]:
            yield "  ... and more on the eval's page"


def _describe_reply(reply: dict[str, Any]) -> str:
    if reply["error"]:
        return repr(reply["error"])
    skill = repr(reply["skill"] or "none")[1:-1]
    return f"{skill} with {reply['params'][:100]!r}" if reply["grade"] == "wrong_params" else skill


class Command(BaseCommand):
    help = "Try definitions on the project's eval cases; exit 1 on a regression, 2 if it cannot tell."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("paths", nargs="*", type=Path, metavar="PATH", help="definitions (default: the live catalogue)")
        add("--allow-no-cases", action="store_true", help="exit 0 if there are no cases")
        add(
            "--min-accuracy",
            type=float,
            default=0,
            metavar="SHARE",
            help="also exit 1 below this, from 0 to 1",
        )
        add("--timeout", type=int, default=1800, metavar="SECONDS", help="how long to wait (default: 1800)")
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
                raise CommandError(f"not evaluated: {NOTHING_TO_EVALUATE}", returncode=NOT_EVALUATED)
            self.stdout.write(f"Not evaluated: {NOTHING_TO_EVALUATE}.")
        elif run["result"] == Run.Result.REGRESSED:
            raise CommandError(f"regression; cases broken: {run['broken']}", returncode=REGRESSED)
        elif run["result"] == Run.Result.INCOMPLETE:
            raise CommandError(f"the router failed: {run['error']!r}", returncode=NOT_EVALUATED)
        elif run["after"]["accuracy"] < min_accuracy:
            raise CommandError(f"accuracy is below {min_accuracy:.1%}", returncode=REGRESSED)

    def start(self, server: api_client.Client, paths: list[Path]) -> dict[str, Any]:
        files, skipped = source_files.collect(paths)
        for file in skipped:
            self.stderr.write(f"warning: {file}: Skipped: it is not named skill.yaml. Give it as a PATH.")
        uploads = [
            {"path": file.path, "content": base64.b64encode(file.content).decode(), "encoding": "base64"}
            for file in files
        ]
        return server.post("/api/v1/evals", {"files": uploads} if paths else {})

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
            kind: server.get(route, kind=kind, limit=MAX_CASES_SHOWN + 1)["results"]
            for kind in Outcome.Kind.values
        }
        self.stdout.write("\n".join(_report_lines(run, cases)))
        self.stdout.write(f"\n{server.url}/p/{server.get('/api/v1/status')['slug']}/evals/{run['id']}")
