"""Node.js, for the tests of TypeScript clients."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def node_for(package: Path) -> str:
    """The path of `node`, to run the programs in a folder that has a package-lock.json.

    Skips the test where Node or the folder's packages are missing, and fails it in CI.
    """
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    node = shutil.which("node", path=Path(sys.prefix, "node", "bin")) or shutil.which("node")
    if node is None:
        missing("Node.js is not in .venv/node/bin or on PATH")
    if not (package / "node_modules").is_dir():
        missing(f"the packages are not installed: run `npm ci` in {package}")
    return node
