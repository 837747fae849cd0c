"""Starts gunicorn, for both `skillops serve` and `skillops web`."""

import importlib
import os
import sys
import urllib.request

from django.urls import get_resolver
from gunicorn.app.wsgiapp import run as gunicorn

from skillops.core.garbage_collection import collect_less_often

WORKER_MODULE = "skillops.server.gunicorn_worker"


def copy_macos_proxies() -> None:
    """Copy macOS's proxy settings into environment variables, before the web server forks.

    Unless such a variable is set, `httpx` and `requests` ask the system, which can crash a process that was
    forked from one with threads.
    """
    if sys.platform != "darwin" or urllib.request.getproxies_environment():
        return
    by_scheme = urllib.request.getproxies()
    proxies = {f"{scheme}_proxy": by_scheme[scheme] for scheme in ("http", "https") if scheme in by_scheme}
    # Python has no public way to list the hosts that go around the proxy.
    bypass_list = importlib.import_module("_scproxy")._get_proxy_settings().get("exceptions") or ()
    direct_hosts = ["localhost", "127.0.0.1", "::1", *(host.removeprefix("*") or "*" for host in bypass_list)]
    os.environ.update(proxies, no_proxy=",".join(direct_hosts) if proxies else "*")


def run(bind: str, workers: int) -> None:
    # Load the whole application before the fork, so that workers share its memory and restart at once.
    importlib.import_module("skillops.wsgi")
    importlib.import_module(WORKER_MODULE)
    get_resolver().check()
    copy_macos_proxies()
    collect_less_often()
    options = "--threads=4 --timeout=120 --graceful-timeout=3 --keep-alive=75 --log-level=warning"
    sys.argv = ["gunicorn", f"--bind={bind}", f"--workers={workers}", "--no-control-socket"]
    sys.argv += [f"--worker-class={WORKER_MODULE}.Worker", f"--logger-class={WORKER_MODULE}.Logger"]
    sys.argv += [*options.split(), "--limit-request-line=8190", "skillops.wsgi"]
    gunicorn()
