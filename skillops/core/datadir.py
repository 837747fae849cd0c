"""The data folder, and the secrets that are generated in it."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from skillops.core.errors import InvalidRequest

# Intake stops when only this much disk is free, and ClickHouse when half as much is. The reserve leaves space
# to store what is queued, and to write an approval or a rollback.
KEEP_FREE_BYTES = 128 * 1024 * 1024


def create(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(f"cannot use {folder} as the data folder: {error.strerror}") from error


@cache
def secret(path: Path) -> str:
    """The secret kept at `path`, generated on first use."""
    if not path.exists():
        create(path.parent)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary:
            temporary.write(secrets.token_urlsafe(48))
            temporary.flush()
            os.fsync(temporary.fileno())
            # Linking is atomic, so processes that start together all read the same, complete secret.
            with suppress(FileExistsError):
                os.link(temporary.name, path)
    return path.read_text().strip()
