"""`skillops-sdk new`, `run` and `gateway`."""

import argparse
import json
import logging
import re
import secrets
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from skillops_sdk import client
from skillops_sdk.background import log
from skillops_sdk.results import Result
from skillops_sdk.spans import Caller

DEFINITION_TEMPLATE = """\
name: {name}
version: 0.1.0
description: |
  What it does, when to choose it, and a request or two that it answers. A router reads this.
risk: low               # medium if it changes data; high for money, accounts or bulk messages
idempotency: read_only  # or idempotent, or key if a repeat would do harm
timeout: 3s
parameters:
  - name: text
    type: string
    required: true
    description: Any text
"""
HANDLER_TEMPLATE = """\
from skillops_sdk import SkillError


def handle(params):
    if not params["text"].strip():
        raise SkillError("EMPTY_TEXT", "There is nothing to count.")
    return {"characters": len(params["text"])}
"""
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
    gateway = commands.add_parser("gateway", help="serve MCP servers' tools, under SkillOps's rollouts")
    gateway.add_argument("file", type=Path, help='the upstream servers, as {"mcpServers": {...}}')
    gateway.add_argument("--bind", metavar="HOST:PORT", help="serve HTTP at /mcp; default: speak stdio")
    gateway.add_argument("--user", default="", help="the end user of requests without the header X-User-Id")
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        if options.command == "new":
            folder = create_skill(options.folder, options.name)
            example = shlex.join(["skillops-sdk", "run", str(folder), '{"text": "hello"}'])
            print(f"Wrote {folder}. Try it:\n  {example}")
            return 0
        if options.command == "gateway":
            from skillops_sdk.gateway import serving  # here, as it needs the extra `[mcp]`

            serving.serve(options.file, options.bind, options.user)
        with redirect_stdout(sys.stderr):  # standard output is only for the result
            result = _run(options)
    except (ValueError, OSError) as error:
        print(f"skillops-sdk: {error}", file=sys.stderr)
        return EXIT_CANNOT_RUN
    except ModuleNotFoundError as error:
        advice = f"install the SDK with its extra [{'mcp' if options.command == 'gateway' else 'runtime'}]"
        print(f"skillops-sdk: {error.name} is missing; {advice}", file=sys.stderr)
        return EXIT_CANNOT_RUN
    print(json.dumps(result, ensure_ascii=False, indent=2).encode(errors="replace").decode())
    return 0 if result.ok else 1


def _run(options: argparse.Namespace) -> Result:
    from skillops_sdk.runtime import runtime  # here, so that `new` works without the extra `[runtime]`

    client.configure(url="")  # no server: nothing is recorded, and no rollout applies
    log.addHandler(_TracebackHandler())
    log.setLevel(logging.INFO)
    params = sys.stdin.buffer.read().decode("utf-8-sig") if options.params == "-" else options.params
    caller = Caller(options.user, permission=options.permission)
    return runtime.call_standalone(options.path, params, caller, options.key or secrets.token_hex(16))


class _TracebackHandler(logging.StreamHandler):
    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING  # `main` already prints load problems


def create_skill(root: Path, name: str) -> Path:
    """Write a new skill's folder, and return it. Raises ValueError or OSError."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError(f"a name is up to 64 letters, digits, `_`, `-` and `.`, not {name!r}")
    if (folder := root / name).exists():
        raise ValueError(f"{folder} exists already")
    folder.mkdir(parents=True)
    (folder / "handler.py").write_text(HANDLER_TEMPLATE, encoding="utf-8")
    yaml_name = json.dumps(name) if name.lower() == "null" else name  # unquoted, YAML reads it as no value
    (folder / "skill.yaml").write_text(DEFINITION_TEMPLATE.format(name=yaml_name), encoding="utf-8")
    return folder
