"""Running a skill that has a requirements.txt in its own virtual environment and child processes.

Each process takes one call at a time. `child_process` describes the protocol.
"""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from filelock import FileLock

from skillops_sdk import client, files, handlers, spans
from skillops_sdk.background import PerProcess
from skillops_sdk.loading import LoadError
from skillops_sdk.results import Result, SkillError

REQUIREMENTS = "requirements.txt"
INSTALL_TIMEOUT_S = 900
START_TIMEOUT_S = 60
MAX_PROCESSES = 8


def python_path(environment: Path) -> Path:
    return environment / ("Scripts" if os.name == "nt" else "bin") / "python"


def build_environment(folder: Path, store: Path) -> Path:
    """Return the virtual environment for a skill's requirements. It is built once for all processes."""
    # requirements.txt may refer to other requirement files and to wheels in the folder.
    patterns = ("requirements*.txt", "constraints*.txt", "*.whl")
    input_files = sorted(path for pattern in patterns for path in folder.rglob(pattern))
    digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in input_files)
    environment = files.private_folder(store) / files.hashed_name(sys.base_prefix, sys.version, *digests)
    with FileLock(environment.with_suffix(".lock")):
        if not (ready_file := environment / "ready").exists():
            _run(folder, sys.executable, "-m", "venv", "--clear", environment)
            install = ("install", "--quiet", "--no-input", "--disable-pip-version-check", "-r", REQUIREMENTS)
            _run(folder, python_path(environment), "-I", "-m", "pip", *install)
            ready_file.touch()
    return environment


def _run(folder: Path, *command: str | Path) -> None:
    try:
        subprocess.check_output(
            command, cwd=folder, stdin=DEVNULL, stderr=STDOUT, errors="replace", timeout=INSTALL_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        raise LoadError(f"installing {REQUIREMENTS} took more than {INSTALL_TIMEOUT_S} s") from error
    except subprocess.CalledProcessError as error:
        output = " ".join(error.stdout.split())[-400:]
        raise LoadError(f"{REQUIREMENTS} cannot be installed: {output}") from error


# Imports the SDK by its path. Adding its folder to `sys.path` would expose the parent's other packages.
_BOOTSTRAP = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("skillops_sdk", sys.argv[1])
sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module("skillops_sdk.loading.child_process").serve(sys.argv[2])
"""
_SDK_INIT = Path(__file__).parents[1] / "__init__.py"


class HandlerError(Exception):
    """The handler raised an exception in the child process. This error carries that exception's message."""


class ProcessDied(HandlerError):
    """The process ended in the middle of a call."""


class _Process:
    def __init__(self, environment: Path, folder: Path) -> None:
        command: list[str | Path] = [python_path(environment), "-I", "-c", _BOOTSTRAP, _SDK_INIT, folder]
        # In its own session, so that Ctrl-C does not cut a write short. It ends when its input closes.
        self._popen = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        self._stop = weakref.finalize(self, _stop, self._popen, os.getpid())
        try:
            with self.kill_at(time.monotonic() + START_TIMEOUT_S):
                problem = self.read()["problem"]
        except (HandlerError, TimeoutError) as error:
            raise LoadError(f"its process did not start: {error}") from error
        if problem:
            self._stop()
            raise LoadError(problem)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    @contextmanager
    def kill_at(self, deadline: float) -> Iterator[None]:
        (timer := threading.Timer(deadline - time.monotonic(), self._popen.kill)).daemon = True
        timer.start()
        try:
            yield
        except (EOFError, BrokenPipeError):
            self._stop()
            if time.monotonic() >= deadline:
                raise TimeoutError("it took too long, and was killed") from None
            raise ProcessDied(f"the skill's process ended with status {self._popen.returncode}") from None
        finally:
            timer.cancel()

    def write(self, message: dict[str, Any]) -> None:
        assert self._popen.stdin
        self._popen.stdin.write(json.dumps(message).encode() + b"\n")
        self._popen.stdin.flush()

    def read(self) -> dict[str, Any]:
        assert self._popen.stdout
        if not (line := self._popen.stdout.readline()).endswith(b"\n"):
            raise EOFError
        return json.loads(line)


def _stop(popen: subprocess.Popen[bytes], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not kill its parent's processes
        popen.kill()
        with suppress(BrokenPipeError), popen:
            pass


class IsolatedHandler:
    """A handler that runs in a pool of child processes."""

    def __init__(self, folder: Path, environments_store: Path) -> None:
        self._folder, self.environment = folder, build_environment(folder, environments_store)
        self._pool = PerProcess(lambda: (threading.Semaphore(MAX_PROCESSES), list[_Process]()))
        self._pool.get()[1].append(_Process(self.environment, folder))

    def __call__(self, params: dict[str, Any]) -> Result:
        context, span = handlers.current(), spans.current()
        assert span
        with self._process(context.deadline) as process, process.kill_at(context.deadline):
            call_fields = {"key": context.key, "left_s": context.deadline - time.monotonic()}
            process.write({"params": params, "span": span._export_to_child(), **call_fields})
            while "ended" not in (message := process.read()):
                if "event" in message:
                    client.get().record(message["event"])
                else:
                    process.write(context.call(*message["call"]))
        span._import_from_child(message["ended"])
        if "result" in message:
            return Result(message["result"])
        if "failure" in message:
            failure = SkillError(**message["failure"])
            # Restore the error class, since the constructor turns an empty class into "business".
            failure.error_class = message["failure"]["error_class"]
            raise failure
        error_types = {"timeout": TimeoutError, "invalid": handlers.InvalidResult, "crash": HandlerError}
        raise error_types[message["kind"]](message["detail"])

    @contextmanager
    def _process(self, deadline: float) -> Iterator[_Process]:
        slots, idle_processes = self._pool.get()
        # Start within half of the call's time or not at all. A call that starts later would only be killed.
        begin_by = (time.monotonic() + deadline) / 2
        if not slots.acquire(timeout=max(0, begin_by - time.monotonic())):
            detail = f"all {MAX_PROCESSES} processes of the skill are busy"
            raise SkillError("BUSY", error_class="system", retryable=True, detail=detail)
        try:
            process = self._idle_or_new(idle_processes)
            if time.monotonic() > begin_by:
                idle_processes.append(process)
                raise _not_started("its process was not ready in time")
            yield process
            idle_processes.append(process)
        finally:
            slots.release()

    def _idle_or_new(self, idle_processes: list[_Process]) -> _Process:
        with suppress(IndexError):
            while not (process := idle_processes.pop()).alive:
                pass
            return process
        try:
            return _Process(self.environment, self._folder)
        except (LoadError, OSError) as error:
            raise _not_started(str(error)) from error


def _not_started(detail: str) -> SkillError:
    return SkillError("NOT_STARTED", error_class="system", retryable=True, detail=detail)
