"""Restarting the embedded ClickHouse once it has lost a write.

A merge that met a full disk leaves a part with missing bytes in place of its sources. At start the engine
sets such a part aside and takes the sources back, provided that it has not had the time to delete them.
"""

import logging
import threading
import time
from contextlib import suppress

from skillops.core.errors import Unavailable
from skillops.embedded.supervisor import Child
from skillops.storage.clickhouse import migrations

logger = logging.getLogger(__name__)

EVERY_S = 1  # well within the tables' `old_parts_lifetime`


def watch(engine: Child) -> None:
    def look() -> None:
        while True:
            time.sleep(EVERY_S)
            with suppress(Unavailable):
                if (process := engine.process) and migrations.has_lost_writes():
                    logger.error("ClickHouse could not write to its disk; restarting it to undo that")
                    process.kill()

    threading.Thread(target=look, name="watchdog", daemon=True).start()
