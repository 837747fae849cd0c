"""The web server, as both `serve` and `skillops web` run it."""

import importlib
import os
import sys
import urllib.request

from django.urls import get_resolver
from gunicorn.app.wsgiapp import run as gunicorn

from skillops.core.garbage_collection import collect_less_often


def copy_macos_proxies() -> None:
    if sys.platform != "darwin" or urllib.request.getproxies_environment():
        return
    proxies = {
        f"{scheme}_proxy": url
        for scheme, url in urllib.request.getproxies().items()
        if scheme in ("http", "https")
    }
    # Python has no public way to list the hosts that go around the proxy.
    exceptions = importlib.import_module("_scproxy")._get_proxy_settings().get("exceptions") or ()
    direct = ["localhost", "127.0.0.1", "::1", *(host.removeprefix("*") or "*" for host in exceptions)]
    os.environ.update(proxies, no_proxy=",".join(direct) if proxies else "*")


def run(bind: str, workers: int) -> None:
    importlib.import_module("skillops.wsgi")
    from skillops.server import gunicorn_worker

    # Loaded before the fork, so that workers share the memory and restart at once.
    get_resolver().check()
    copy_macos_proxies()
    collect_less_often()
    options = "--threads=4 --timeout=120 --graceful-timeout=3 --keep-alive=75 --log-level=warning"
    sys.argv = ["gunicorn", f"--bind={bind}", f"--workers={workers}", "--no-control-socket"]
    sys.argv += [
        f"--worker-class={gunicorn_worker.__name__}.Worker",
        f"--logger-class={gunicorn_worker.__name__}.Logger",
    ]
    sys.argv += [*options.split(), "--limit-request-line=8190", "skillops.wsgi"]
    gunicorn()
