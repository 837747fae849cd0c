"""The client of a server's registry: pushes definitions, and exports the live catalogue."""

import base64
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.core import api_client
from skillops.core.errors import InvalidRequest
from skillops.definitions import formats, source_files
from skillops.definitions.problems import Problem

JSON_HEADERS = {"Content-Type": "application/json"}
# `new_details`: the version was already registered, but a detail such as the skill's owner changed.
_OUTCOME_LABELS = {"new_skill": "new skill", "new_version": "new version", "new_details": "details"}


def _report_lines(answer: dict[str, Any]) -> Iterator[str]:
    """Format the server's answer to a push for a terminal."""
    is_baseline = answer["baseline"] == "recorded"
    rows = [result for result in answer["results"] if is_baseline or result["outcome"] in _OUTCOME_LABELS]
    widths = {key: min(40, max((len(row[key]) for row in rows), default=0)) for key in ("name", "version")}
    for result in rows:
        outcome = _OUTCOME_LABELS.get(result["outcome"], "unchanged")
        state = "stable" if result["stable"] else ""
        cells = [result[key].ljust(width) for key, width in widths.items()]
        yield "  ".join([f"{outcome:<11}", *cells, f"{result['risk']:<7}", state]).rstrip()
    if rows:
        yield ""
    names_by_suggestion = defaultdict[tuple[str, str], dict[str, None]](dict)
    for result in rows:
        if result["suggested_risk"]:
            names_by_suggestion[result["suggested_risk"], result["suggestion"]][result["name"]] = None
    for (level, reason), names in sorted(names_by_suggestion.items()):
        yield from (f"Suggested risk: {level}. {reason}", f"  {', '.join(names)}", "")
    yield from _problem_lines("warning", answer["warnings"])
    yield answer["detail"]
    yield from answer["next_steps"]


def _problem_lines(severity: str, problems: list[dict[str, str]]) -> Iterator[str]:
    for problem in problems:
        # Escape unprintable characters, since a key in a file could hold terminal control codes.
        text = str(Problem(problem["file"], problem["field"], problem["message"]))
        yield f"{severity}: " + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write_folders(root: Path, files: list[dict[str, str]]) -> None:
    """Write exported files under `root`, which must be new or empty.

    Exporting over existing definitions would lose their YAML comments, and leave removed skills' folders.
    """
    for file in files:
        # Parsed as a Windows path, which takes both separators.
        path = PureWindowsPath(file["path"])
        if path.anchor or ".." in path.parts:
            raise InvalidRequest(f"the server named a file outside the folder: {file['path']!r}")
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InvalidRequest(f"{root} must be a new or empty folder")
    root.mkdir(parents=True, exist_ok=True)
    for file in files:
        target = root / file["path"]
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(file["content"].encode())


class Command(BaseCommand):
    help = "Push skill definitions to a server, or export its live catalogue."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        push = actions.add_parser("push", help="register definitions: all of them, or none")
        push.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a folder or a file")
        push.add_argument("--dry-run", action="store_true", help="say what would change, and save nothing")
        push.add_argument(
            "--author", default="", metavar="NAME", help="who wrote them, and so cannot approve"
        )
        push.add_argument("--reason", default="", metavar="TEXT", help="for the audit log")
        push.add_argument("--server", default="", metavar="NAME", help="the MCP server of the tool lists")
        push.add_argument("--baseline", action="store_true", help="record them as stable (an admin, once)")
        push.add_argument(
            "--rate",
            action="extend",
            nargs="+",
            default=[],
            metavar="PATTERN=LEVEL",
            help="with --baseline, such as 'refund_*=high'; LEVEL is low, medium, high or suggested",
        )
        export = actions.add_parser("export", help="write the live catalogue")
        export.add_argument("--format", default=formats.NAMES[0], choices=formats.NAMES)
        export.add_argument("--user-id", default="", metavar="ID", help="the versions that this user gets")
        export.add_argument(
            "--out", type=Path, metavar="PATH", help="a new folder, or a file for a tool list"
        )
        for action in (push, export):
            api_client.add_arguments(action)

    def handle(self, *, action: str, url: str | None, token: str | None, **options: Any) -> None:
        with api_client.Client(url, token) as server:
            if action == "push":
                self.push(server, options)
            else:
                self.export(server, options["format"], options["user_id"], options["out"])

    def push(self, server: api_client.Client, options: dict[str, Any]) -> None:
        files, skipped_files = source_files.collect(options["paths"])
        for file in skipped_files:
            self.stderr.write(
                f"warning: {file}: Skipped: it is not named skill.yaml. Give it as a PATH to push it."
            )
        body = {key: options[key] for key in ("dry_run", "author", "reason", "server", "baseline", "rate")}
        # Sent as bytes, so that the server reports a wrong encoding along with all the other errors.
        body["files"] = [
            {"path": file.path, "content": base64.b64encode(file.content).decode(), "encoding": "base64"}
            for file in files
        ]
        response = server.request(
            "POST", "/api/v1/registry/push", content=json.dumps(body), headers=JSON_HEADERS, allow=[400]
        )
        answer = server.json_object(response)
        if "problems" in answer:
            self.stderr.write("\n".join(_problem_lines("error", answer["problems"])))
            raise InvalidRequest(f"nothing was applied; errors: {len(answer['problems'])}")
        if not response.is_success:
            raise InvalidRequest(api_client.error_detail(response))
        self.stdout.write("\n".join(_report_lines(answer)))

    def export(self, server: api_client.Client, format_name: str, user_id: str, out: Path | None) -> None:
        query = {"format": format_name, "user_id": user_id}
        try:
            if format_name in formats.FOLDER_FORMATS:
                if out is None:
                    raise InvalidRequest(f"{format_name} is written as folders; name a new one with --out")
                files = server.get("/api/v1/registry/export", **query)["files"]
                write_folders(out, files)
                self.stdout.write(f"Live skills written to {out}: {len(files)}.")
                return
            tools = server.json_value(server.request("GET", "/api/v1/registry/export", params=query))
            if out is None:
                # Escapes stay valid JSON whatever the terminal's encoding.
                self.stdout.write(json.dumps(tools, indent=2, ensure_ascii=sys.stdout.encoding != "utf-8"))
            else:
                out.write_text(json.dumps(tools, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        except OSError as error:
            target = error.filename or "the export"
            raise InvalidRequest(f"cannot write {target}: {error.strerror}") from error
