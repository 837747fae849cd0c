"""`skillops serve`, run as an operator would."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from tests.support.server import Server, is_running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """A server that tests may stop, as long as they start it again."""
    with Server(tmp_path_factory.mktemp("serve")) as server:
        yield server


@pytest.fixture(scope="module")
def api(own_server):
    return own_server.api()


def send(api, trace_id):
    event = {"trace_id": trace_id, "span_id": "1", "skill": "天气", "start_time": time.time()}
    api.post("/api/v1/events", json=event).raise_for_status()


def skills_in(api, trace_id):
    api.wait_until_stored()
    return [call["skill"] for call in api.read(f"traces/{trace_id}")["calls"]]


def error_line(result):
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


def test_a_taken_port_gets_a_one_line_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = Server(tmp_path).run("serve", "--bind", f"127.0.0.1:{port}", check=False)
    assert f"port {port} is already in use" in error_line(result)


def test_an_address_without_a_host_gets_a_one_line_error(tmp_path):
    assert "HOST:PORT" in error_line(Server(tmp_path).run("serve", "--bind", "8000", check=False))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WEB_WORKERS", "two"),
        ("YUAN_PER_DOLLAR", "seven"),
        ("LOG_LEVEL", "loud"),
        ("PUBLIC_URL", "example.com"),
    ],
)
def test_a_setting_that_makes_no_sense_gets_a_one_line_error(tmp_path, name, value):
    server = Server(tmp_path, env={f"SKILLOPS_{name}": value})
    assert f"SKILLOPS_{name} must" in error_line(server.run("serve", "--bind", "127.0.0.1:0", check=False))


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_printed_commands_send_a_first_trace(own_server):
    script = own_server.wait_for_output(r"(?s)another terminal:\n(.*?)\n\n")[1]
    minimal_env = {"PATH": os.environ["PATH"]}
    result = subprocess.run(["sh", "-ec", script], env=minimal_env, capture_output=True, check=True)
    assert json.loads(result.stdout) == {"accepted": 1, "rejected": []}


def test_a_taken_folder_gets_a_one_line_error_and_its_server_carries_on(own_server, api):
    result = own_server.run("serve", "--bind", "127.0.0.1:0", check=False)
    assert "is in use by another `skillops serve`" in error_line(result)
    send(api, "undisturbed")
    assert skills_in(api, "undisturbed") == ["天气"]


def test_a_token_made_beside_the_server_works_at_once(own_server):
    output = own_server.run("token", "create", "--user", "agent", "--role", "runtime", "--project", "新店")
    [token] = output.stdout.splitlines()
    headers = {"Authorization": f"Bearer {token}"}
    response = httpx.get(f"{own_server.url}/api/v1/status", headers=headers, trust_env=False)
    assert response.json() == {"project": "新店", "slug": "新店", "pending": 0, "parked": 0}


def test_nothing_is_written_outside_the_data_folder(own_server, api):
    send(api, "tidy")
    api.wait_until_stored()
    assert {path.name for path in own_server.folder.iterdir()} == {"data", "serve.log"}


def test_everything_listens_on_loopback(own_server):
    sockets = [connection for process in own_server.processes() for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_stopping_is_silent_leaves_nothing_running_and_keeps_the_data(own_server, api, stop_signal):
    send(api, f"stored-{stop_signal.name}")
    api.wait_until_stored()
    send(api, f"queued-{stop_signal.name}")
    processes = own_server.processes()
    os.kill(own_server.process.pid, stop_signal)
    status = own_server.process.wait(30)
    wait_until(lambda: not any(map(is_running, processes)), timeout=10)
    output = own_server.output
    own_server.start()

    assert status == (-stop_signal if stop_signal == signal.SIGKILL else 0)
    assert output.startswith("\nSkillOps is ready at")
    assert output.rstrip().endswith('Bearer%20$TOKEN"')
    assert (
        skills_in(api, f"stored-{stop_signal.name}")
        == skills_in(api, f"queued-{stop_signal.name}")
        == ["天气"]
    )


def test_children_that_die_are_restarted(own_server, api):
    roles, (_, *old_children) = ("clickhouse", "worker", "web"), own_server.processes()
    for role in roles:
        own_server.child(role).kill()
    for role in roles:
        own_server.wait_for_output(f"{role} ended with status -9; restarting it")
    wait_until(lambda: not any(map(is_running, old_children)), timeout=10)

    def is_healthy():
        with suppress(httpx.TransportError):  # a connection that a killed worker held may be reset first
            return api.get("/healthz").is_success

    wait_until(is_healthy)
    send(api, "revived")
    assert skills_in(api, "revived") == ["天气"]
