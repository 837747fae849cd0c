"""The settings and the data folder."""

import difflib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings

import skillops.settings
from skillops.operations.doctor.results import FAIL, OK, WARN, Result, free_space

# Forgotten at a restart, or without the locks and shared memory that SQLite needs.
UNFIT_FILE_SYSTEMS = ("tmpfs", "ramfs", "nfs", "nfs4", "cifs", "smb3", "9p", "fuse.sshfs")


def keeps_data() -> bool:
    return not (settings.DATABASE_URL and settings.REDIS_URL and settings.CLICKHOUSE_URL)


def configuration() -> Iterator[Result]:
    yield Result(OK, "every value is usable")
    source = "".join(path.read_text("utf-8") for path in Path(skillops.settings.__file__).parent.glob("*.py"))
    known = set(re.findall(r'"SKILLOPS_(\w+)"', source))
    for name in sorted(name[9:] for name in os.environ if name.startswith("SKILLOPS_")):
        if name not in known and (close := difflib.get_close_matches(name, known, 1, 0.8)):
            yield Result(WARN, f"SKILLOPS_{name} is not a setting", f"Did you mean SKILLOPS_{close[0]}?")
    if settings.DEBUG:
        advice = "Unset it: its error pages show code and settings to anyone."
        yield Result(FAIL if settings.PUBLIC_URL else WARN, "SKILLOPS_DEBUG is on", advice)
    if re.match(r"http://(?!(localhost|127\.0\.0\.1|\[::1\])(:|/|$))", settings.PUBLIC_URL):
        advice = "Passwords and tokens cross the network in the clear. Put a proxy with TLS in front."
        yield Result(WARN, "SKILLOPS_PUBLIC_URL is plain HTTP", advice)
    key = os.environ.get("SKILLOPS_SECRET_KEY", "")
    if 0 < len(key) < 32:
        advice = "A short one can be guessed. Use at least 32 random characters in a new installation."
        yield Result(WARN, "SKILLOPS_SECRET_KEY is short", advice)
    if settings.DATABASE_URL and not key:
        advice = "Each machine would make its own. Set it to the content of the data folder's `secret-key`."
        yield Result(WARN, "SKILLOPS_SECRET_KEY is not set", advice)


def data_folder() -> Iterator[Result]:
    folder: Path = settings.DATA_DIR
    if not keeps_data():
        yield Result(OK, "not needed, as every store is a service")
        return
    if not folder.is_dir():
        advice = "Run `skillops serve` once, or set SKILLOPS_DATA_DIR to the folder that it uses."
        yield Result(FAIL, f"{folder} does not exist", advice)
        return
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        yield Result(FAIL, f"{folder} cannot be written", "Run this as the user who owns the folder.")
        return
    yield Result(OK, f"{folder} can be written")
    if folder.stat().st_mode & 0o007:
        yield Result(WARN, "every user of this machine may open it", f"Run `chmod 700 {folder}`.")
    if (kind := _file_system(folder)) in UNFIT_FILE_SYSTEMS:
        yield Result(WARN, f"it is on {kind}, which cannot keep data safe", "Move it to a local disk.")
    total, _, free = shutil.disk_usage(folder)
    yield free_space(free, total, "Enlarge the disk, or shorten a project's retention.")


def _file_system(folder: Path) -> str:
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    except OSError:  # not Linux
        return ""
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in mounts}
    return next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "")
