"""Entry point of a scan's process: `python -m skillops.quality.suspects.scan_process SCAN_ID`."""

import os
import sys
import threading

import django
from django.db import OperationalError

from skillops.core.errors import Unavailable


def die_with_parent() -> None:
    """Exit when standard input closes, which happens whenever the parent worker stops or is killed."""
    os.read(0, 1)
    os._exit(1)


def main(scan_id: str) -> int:
    os.nice(19)  # lowest priority, so that a scan never slows the consumer
    django.setup()
    from skillops.core.garbage_collection import collect_less_often
    from skillops.quality.suspects import scans
    from skillops.quality.suspects.models import Scan

    collect_less_often()
    try:
        if scan := Scan.unfinished().filter(pk=scan_id).first():
            scans.run_in_process(scan)
    except (Unavailable, OperationalError):
        return os.EX_TEMPFAIL
    return os.EX_OK


if __name__ == "__main__":
    threading.Thread(target=die_with_parent, daemon=True).start()
    sys.exit(main(sys.argv[1]))
