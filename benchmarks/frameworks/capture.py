"""Installs a framework, runs the scenario on it, and writes what it exported beside what really happened."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.frameworks import exports, loopback, scenario
from benchmarks.frameworks.expectation import expectation

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SNIPPETS = ROOT / "dashboards" / "setup" / "snippets"
CAPTURES = ROOT / "tests" / "captures" / "scenario"
UV = Path(sys.executable).with_name("uv")
RUN_TIMEOUT_S = 300
# The snippets switch off each framework's own telemetry. These cover the libraries beneath them.
QUIET = {"DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "ANONYMIZED_TELEMETRY": "False"}


class CaptureError(Exception):
    pass


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    packages: list[str]
    file: str

    @property
    def suffix(self) -> str:
        return Path(self.file).suffix

    @property
    def is_node(self) -> bool:
        return self.suffix == ".mjs"


def frameworks() -> dict[str, Framework]:
    index = tomllib.loads((SNIPPETS / "index.toml").read_text())
    return {name: Framework(name, e["title"], e["packages"], e["file"]) for name, e in index.items()}


def capture(framework: Framework, environments: Path, *, upgrade: bool) -> None:
    environment = environments.resolve() / framework.name
    versions = _install(framework, environment, upgrade)
    folder = _lay_out(framework, environment)
    with loopback.serving() as server:
        program = ["node"] if framework.is_node else [environment / "bin" / "python"]
        output = _run([*program, f"main{framework.suffix}"], folder, _variables(server.url, folder))
    (folder / "output.log").write_text(output)
    if server.problems or not server.exports:
        raise CaptureError("\n".join([output, *(server.problems or ["nothing was exported"])]))
    executions = [json.loads(line) for line in (folder / "executions.jsonl").read_text().splitlines()]
    try:
        truth = expectation(server.model.log, executions)
    except ValueError as error:
        raise CaptureError(f"{output}\n{error}") from error
    scrub = exports.scrubber(environment)
    unsent = tomllib.loads((HERE / "not_in_spans.toml").read_text()).get(framework.name, {})
    _write(
        CAPTURES / framework.name,
        {"title": framework.title, "packages": versions, **truth, "not_in_spans": unsent},
        [exports.scrubbed(export, scrub) for export in server.exports],
    )


def _run(command: list[Any], folder: Path, variables: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=RUN_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CaptureError(str(error)) from error
    if done.returncode:
        raise CaptureError(done.stdout + done.stderr)
    return done.stdout + done.stderr


def _install(framework: Framework, environment: Path, upgrade: bool) -> dict[str, str]:
    """Install the packages that the snippet names, and return their versions."""
    environment.mkdir(parents=True, exist_ok=True)
    if framework.is_node:
        if upgrade or not (environment / "node_modules").exists():
            _run(
                ["npm", "install", "--prefix", ".", *(f"{name}@latest" for name in framework.packages)],
                environment,
            )
        manifests = {
            name: environment / "node_modules" / name / "package.json" for name in framework.packages
        }
        return {name: json.loads(path.read_text())["version"] for name, path in manifests.items()}
    python = ["--quiet", "--python", environment / "bin" / "python"]
    if not (environment / "pyvenv.cfg").exists():
        _run([UV, "venv", "--python", sys.executable, "."], environment)
    _run(
        [UV, "pip", "install", *python, *(["--upgrade"] if upgrade else []), *framework.packages], environment
    )
    listed = json.loads(_run([UV, "pip", "list", *python, "--format", "json"], environment))
    names = {re.split(r"[\[<>=]", package)[0] for package in framework.packages} | {"openai", "anthropic"}
    return {package["name"]: package["version"] for package in listed if package["name"] in names}


def _lay_out(framework: Framework, environment: Path) -> Path:
    """Make the folder that a user would have: the agent, its tools, and the snippet saved as `telemetry`."""
    folder = environment / "run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    shutil.copy(SNIPPETS / framework.file, folder / f"telemetry{framework.suffix}")
    shutil.copy(HERE / "agents" / framework.file, folder / f"main{framework.suffix}")
    shutil.copytree(HERE / "agents" / "shared", folder, dirs_exist_ok=True)
    conversation = {
        "user_id": scenario.USER_ID,
        "session_id": scenario.SESSION_ID,
        "requests": [turn.request for turn in scenario.TURNS],
    }
    (folder / "conversation.json").write_text(json.dumps(conversation))
    (folder / "executions.jsonl").touch()
    return folder


def _variables(url: str, folder: Path) -> dict[str, str]:
    """The agent inherits only PATH, so that no real key or endpoint can reach it."""
    return QUIET | {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PYTHONUTF8": "1",
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": "scripted",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "scripted",
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20scripted",
        "HTTP_PROXY": url,
        "HTTPS_PROXY": url,
        "NO_PROXY": "127.0.0.1",
        "NODE_USE_ENV_PROXY": "1",
    }


def _write(folder: Path, expected: dict[str, Any], recorded: list[loopback.Export]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    requests = []
    for number, export in enumerate(recorded, 1):
        file = f"{number:03}.{'json' if 'json' in export.content_type else 'pb'}.gz"
        (folder / file).write_bytes(gzip.compress(export.body, mtime=0))
        requests.append({"file": file, "path": export.path, "content_type": export.content_type})
    # These two say how to replay the capture and where to look. They are not compared.
    replay = {"requests": requests, "trace_ids": sorted(set().union(*map(exports.trace_ids, recorded)))}
    (folder / "expected.json").write_text(json.dumps(expected | replay, ensure_ascii=False, indent=2) + "\n")
