"""Runs one scenario on real agent frameworks, and checks SkillOps's answers against what really happened.

    python -m benchmarks.frameworks capture [NAME ...]    # writes tests/captures/scenario/NAME
    python -m benchmarks.frameworks compare [NAME ...]    # prints a Markdown table

`capture` installs each framework's current release in an environment of its own, and the AI SDK needs Node 22
or later. `compare` starts a server, unless it is given one with --url.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from benchmarks.frameworks.capture import CAPTURES, CaptureError, Framework, capture, frameworks
from benchmarks.frameworks.comparison import compare, table
from benchmarks.frameworks.replay import read_expected, replay
from tests.support.server import Api, Server


def capture_all(chosen: list[Framework], options: argparse.Namespace) -> bool:
    all_captured = True
    for framework in chosen:
        try:
            capture(framework, options.environments, upgrade=not options.keep_versions)
            print(f"captured {framework.name}", flush=True)
        except CaptureError as error:
            all_captured = False
            print(f"{error}\nFAILED {framework.name}", file=sys.stderr)
    return all_captured


def compare_all(chosen: list[Framework], options: argparse.Namespace) -> bool:
    if options.url:
        return _print_table(
            chosen, lambda project: _api(options.url, options.command, project), options.details
        )
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, command=shlex.split(options.command)) as server,
    ):
        return _print_table(chosen, server.api, options.details)


def _api(url: str, command: str, project: str) -> Api:
    create = ["token", "create", "--user", "benchmark", "--role", "admin", "--project", project]
    return Api(url, subprocess.check_output([*shlex.split(command), *create], text=True).strip())


def _print_table(chosen: list[Framework], api_for: Callable[[str], Api], details: bool) -> bool:
    rows = {}
    for framework in chosen:
        folder = CAPTURES / framework.name
        with api_for(f"{framework.name}-{uuid.uuid4().hex[:6]}") as api:
            rows[framework.title] = compare(read_expected(folder), *replay(api, folder))
    print(table(rows))
    mistakes = [
        f"- {title}, {column}: {mistake}"
        for title, scores in rows.items()
        for column, score in scores.items()
        for mistake in score.mistakes
    ]
    if details:
        print("", *mistakes, sep="\n")
    return not mistakes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = parser.add_subparsers(required=True)
    capturing = steps.add_parser("capture", help="run the frameworks, and record what they export")
    capturing.add_argument(
        "--environments", type=Path, default=Path.home() / ".cache" / "skillops-frameworks"
    )
    capturing.add_argument("--keep-versions", action="store_true", help="do not upgrade what is installed")
    capturing.set_defaults(step=capture_all)
    comparing = steps.add_parser("compare", help="send the captures to SkillOps; exits 1 on a wrong answer")
    comparing.add_argument("--url", help="a running server; set SKILLOPS_DATA_DIR to its folder")
    comparing.add_argument(
        "--command", default=shlex.join([sys.executable, "-m", "skillops"]), help="how to run `skillops`"
    )
    comparing.add_argument("--details", action="store_true", help="list each wrong answer")
    comparing.set_defaults(step=compare_all)
    known = frameworks()
    for step in (capturing, comparing):
        step.add_argument("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(known)}")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"unknown frameworks: {', '.join(unknown)}")
    sys.exit(not options.step([known[name] for name in options.names or known], options))


if __name__ == "__main__":
    main()
