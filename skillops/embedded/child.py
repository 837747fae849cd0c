"""Entry point of the processes that `serve` supervises: `python -m skillops.embedded.child ROLE ARG...`."""

import gc
import os
import signal
import sys
import threading


def die_with_parent() -> None:
    """The supervisor holds the other end of standard input, which closes however it ends."""

    def watch() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def spare_the_collector() -> None:
    """Batches allocate many objects and no cycles; by default the collector would keep rescanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def clickhouse(folder: str) -> None:
    from skillops.embedded import engine

    engine.run(folder)


def worker() -> None:
    from celery.beat import EmbeddedService
    from celery.worker import state

    from skillops.celery import PERIODS_S, app

    app.loader.import_default_modules()
    spare_the_collector()
    # The broker lives in this process, so beat must too. Unless told, it keeps files in the working folder.
    EmbeddedService(app, thread=True, scheduler_cls=app.conf.beat_scheduler).start()
    # A thread for every task and some for the ticks that find it busy: a slow job never delays the drain.
    threads = len(PERIODS_S) + 2
    # The bare controller, since Celery's terminal program around it prints on every start and stop.
    signal.signal(signal.SIGTERM, lambda *_: setattr(state, "should_stop", 0))
    app.WorkController(
        pool_cls="threads", concurrency=threads, without_mingle=True, without_gossip=True
    ).start()


def web(socket_fd: str, workers: str) -> None:
    from django.urls import get_resolver
    from gunicorn.app.wsgiapp import run

    import skillops.wsgi  # noqa: F401

    # Loaded before the fork, so that workers share the memory and restart at once.
    get_resolver().check()
    spare_the_collector()
    options = "--threads=4 --timeout=120 --graceful-timeout=3 --keep-alive=75 --log-level=warning"
    sys.argv = ["gunicorn", f"--bind=fd://{socket_fd}", f"--workers={workers}", "--no-control-socket"]
    sys.argv += [*options.split(), "--limit-request-line=8190", "skillops.wsgi"]
    run()


if __name__ == "__main__":
    die_with_parent()
    role, *arguments = sys.argv[1:]
    globals()[role](*arguments)
