"""`skillops-sdk new` and `skillops-sdk run`."""

import argparse
import json
import logging
import secrets
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from skillops_sdk import client, scaffold
from skillops_sdk.background import log
from skillops_sdk.results import Result
from skillops_sdk.spans import Caller

EXIT_CANNOT_RUN = 2


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="skillops-sdk")
    commands = root.add_subparsers(dest="command", required=True)
    new = commands.add_parser("new", help="write a new skill's folder")
    new.add_argument("name")
    new.add_argument("--folder", type=Path, default=Path("skills"), help="where; default: %(default)s")
    run = commands.add_parser("run", help="call one skill through every check, without a server")
    run.add_argument("path", type=Path, help="the skill's folder")
    run.add_argument("params", nargs="?", default="{}", help="JSON, or - for standard input")
    run.add_argument("--user", default="tester", help="the caller's id; default: %(default)s")
    run.add_argument("--permission", default="", help="the caller's permissions, with commas")
    run.add_argument("--key", default="", help="the idempotency key; default: a new one")
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        if options.command == "new":
            folder = scaffold.create(options.folder, options.name)
            example = shlex.join(["skillops-sdk", "run", str(folder), '{"text": "hello"}'])
            print(f"Wrote {folder}. Try it:\n  {example}")
            return 0
        with redirect_stdout(sys.stderr):  # what the handler prints is not the result
            result = _run(options)
    except (ValueError, OSError) as error:
        print(f"skillops-sdk: {error}", file=sys.stderr)
        return EXIT_CANNOT_RUN
    except ModuleNotFoundError as error:
        print(
            f"skillops-sdk: {error.name} is missing; install the SDK with its extra [runtime]",
            file=sys.stderr,
        )
        return EXIT_CANNOT_RUN
    print(json.dumps(result, ensure_ascii=False, indent=2).encode(errors="replace").decode())
    return 0 if result.ok else 1


def _run(options: argparse.Namespace) -> Result:
    from skillops_sdk.runtime import standalone

    client.configure(url="")
    log.addHandler(_TracebackHandler())
    log.setLevel(logging.INFO)
    params = sys.stdin.buffer.read().decode("utf-8-sig") if options.params == "-" else options.params
    return standalone.call(
        options.path,
        params,
        Caller(options.user, permission=options.permission),
        options.key or secrets.token_hex(16),
    )


class _TracebackHandler(logging.StreamHandler):
    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING  # `main` already prints load problems
