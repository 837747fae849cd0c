"""On macOS no forked process asks the system for its proxies. The tests fake the system's side."""

import os
import sys
import urllib.request
from types import SimpleNamespace

import pytest

from skillops.server import web
from tests.support.sdk import run_python

PROXY = "http://127.0.0.1:7890"


@pytest.mark.parametrize(
    ("variables", "system_proxies", "expected"),
    [
        ({}, {}, {"no": "*"}),
        ({}, {"https": PROXY, "gopher": PROXY}, {"https": PROXY, "no": "localhost,127.0.0.1,::1,.corp"}),
        ({"HTTP_PROXY": PROXY}, {"https": "http://127.0.0.1:1"}, {"http": PROXY}),
    ],
)
def test_the_web_server_reads_the_proxies_before_it_forks(monkeypatch, variables, system_proxies, expected):
    fake_scproxy = SimpleNamespace(_get_proxy_settings=lambda: {"exceptions": ("*.corp",)})
    with monkeypatch.context() as macos:
        macos.setattr(os, "environ", dict(variables))
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(urllib.request, "getproxies", lambda: system_proxies)
        macos.setitem(sys.modules, "_scproxy", fake_scproxy)
        web.copy_macos_proxies()
        # Python asks the system only if this is empty.
        assert urllib.request.getproxies_environment() == expected


def test_a_forked_child_of_an_agent_uses_only_the_variables():
    process = run_python("""
        import http.server, os, sys, threading, urllib.request
        from skillops_sdk.transport import Endpoint
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.platform = "darwin"
        urllib.request.getproxies = lambda: print("asked the system", flush=True) or {}
        os.wait() if os.fork() else None
        answer = Endpoint(f"http://127.0.0.1:{server.server_port}", "").request("/", None, {}, timeout_s=30)
        print(answer.status, flush=True)
    """)
    # The child prints first. The bare server answers every request with 501.
    assert process.stdout.splitlines() == ["501", "asked the system", "501"], process.stderr
