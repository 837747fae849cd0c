"""A scan in a process of its own, which neither slows the drain's threads nor keeps its memory."""

import os
import subprocess
import sys
from contextlib import suppress

from skillops.core.errors import Unavailable
from skillops.suspects import scans
from skillops.suspects.models import Scan

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
LOOK_EVERY_S = 0.5


def perform(scan: Scan) -> None:
    command = [sys.executable, "-m", "skillops.suspects.child", str(scan.id)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | ONE_THREAD) as child:
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(LOOK_EVERY_S)
            if scan.automatic and (due := scans.next_due()) and not due.automatic:
                child.kill()
                scans.forgive(scan)
                return
    if child.returncode == os.EX_TEMPFAIL:
        raise Unavailable("Storage is not answering.")
