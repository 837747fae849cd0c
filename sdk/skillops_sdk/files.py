"""Writing in the state folder, which several processes share."""

import hashlib
import os
import tempfile
from pathlib import Path


def hashed_name(*parts: str) -> str:
    """Hash the parts into a short name that is safe in any file system."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def private_folder(path: Path) -> Path:
    """Create a folder that only its owner can open, because the SDK stores unmasked events and code."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
    return path


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees all of it or none, even after a power cut."""
    descriptor, temp_path = tempfile.mkstemp(dir=private_folder(path.parent), suffix=".draft")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(temp_path).replace(path)
    finally:
        Path(temp_path).unlink(missing_ok=True)
