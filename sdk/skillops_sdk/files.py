"""Writing in the state folder, which several processes share."""

import hashlib
import os
import tempfile
from pathlib import Path


def hashed_name(*parts: str) -> str:
    """Hash the parts into a short name that is safe in any file system."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def private_folder(path: Path) -> Path:
    """Create a folder that only its owner can open. The SDK keeps unmasked events and code in them."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
    return path


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees all of it or none, even after a power cut."""
    handle, temporary = tempfile.mkstemp(dir=private_folder(path.parent), suffix=".draft")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
