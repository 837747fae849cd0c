"""A virtual environment for a skill's requirements.txt, built once for all processes."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from skillops_sdk import files
from skillops_sdk.loading.errors import Broken

REQUIREMENTS = "requirements.txt"
TIMEOUT_S = 900


def python_of(environment: Path) -> Path:
    return environment / ("Scripts" if os.name == "nt" else "bin") / "python"


def build(folder: Path, store: Path) -> Path:
    # The requirements may name further lists and wheels in the folder.
    inputs = sorted(
        [*folder.rglob("requirements*.txt"), *folder.rglob("constraints*.txt"), *folder.rglob("*.whl")]
    )
    digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs)
    environment = files.folder(store) / files.name_for(sys.base_prefix, sys.version, *digests)
    with FileLock(environment.with_suffix(".lock")):
        if not (ready := environment / "ready").exists():
            _run(folder, sys.executable, "-m", "venv", "--clear", environment)
            install = ("install", "--quiet", "--no-input", "--disable-pip-version-check", "-r", REQUIREMENTS)
            _run(folder, python_of(environment), "-I", "-m", "pip", *install)
            ready.touch()
    return environment


def _run(folder: Path, *command: str | Path) -> None:
    try:
        subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=TIMEOUT_S,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise Broken(f"installing {REQUIREMENTS} took more than {TIMEOUT_S} s") from error
    except subprocess.CalledProcessError as error:
        raise Broken(
            f"{REQUIREMENTS} cannot be installed: {' '.join(error.stdout.split())[-400:]}"
        ) from error
