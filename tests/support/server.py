"""A real `skillops serve` in a folder of its own, for tests and benchmarks."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
from clickhouse_driver import Client

PASSWORD = "correct horse battery"
SIGN_IN_CODE = """
from django.test import Client
from skillops.accounts.models import User
client = Client()
client.force_login(User.objects.get(username="admin"))
print(client.session.session_key)
"""
# Runs the command on each line of its input, and prints its output as one line of JSON.
COMMAND_LOOP_CODE = """
import io, json, sys
from django.core.management import call_command
for line in sys.stdin:
    call_command(*json.loads(line), stdout=(printed := io.StringIO()))
    print(json.dumps(printed.getvalue()), flush=True)
"""


def wait_until(condition, timeout=60, pause=0.05):
    """Poll until `condition()` is truthy, and return its value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s"
        time.sleep(pause)
    return result


def is_running(process):
    """Whether the process runs. A zombie does not count: in a container, nothing may ever reap it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    def __init__(self, folder, *arguments, env=None, command=(sys.executable, "-m", "skillops")):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.arguments = arguments
        self.command = list(command)
        self.data = self.folder / "data"
        self.env = {**os.environ, "SKILLOPS_DATA_DIR": str(self.data), **(env or {})}
        self.bind = "127.0.0.1:0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        """Start, on the same port as before if there was one."""
        with (self.folder / "serve.log").open("w") as log:
            command = [*self.command, "serve", "--bind", self.bind, *self.arguments]
            self.process = subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=log, stderr=log)
        try:
            self.bind = self.wait_for_output(r"ready at http://(\S+),")[1]
        except BaseException:
            self.stop()
            raise
        self.url = f"http://{self.bind}"

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    @property
    def output(self):
        return (self.folder / "serve.log").read_text()

    def wait_for_output(self, pattern, timeout=60):
        def found():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return wait_until(found, timeout)

    def processes(self):
        """The supervisor and everything below it."""
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def child(self, role):
        """The supervisor's clickhouse, worker or web process."""

        def find():
            for child in psutil.Process(self.process.pid).children():
                try:
                    if role in child.cmdline():
                        return child
                except psutil.Error:
                    continue
            return None

        return wait_until(find)

    @property
    def clickhouse_url(self):
        return (self.data / "clickhouse" / "url").read_text()

    def sql(self, query):
        """Ask the embedded ClickHouse directly, to check what the product reports."""
        with Client.from_url(self.clickhouse_url) as client:
            return client.execute(query)

    def shell(self, code):
        """Run Python on the server's data, and return what it prints."""
        return self.run("shell", "-v0", "-c", code).stdout

    def run(self, *arguments, check=True, **env):
        """Run another `skillops` command on the same data folder."""
        command = [*self.command, *map(str, arguments)]
        result = subprocess.run(command, env=self.env | env, cwd=self.folder, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    def ask(self, *arguments):
        """Run a command, and return only what it prints."""
        return self.run(*arguments).stdout.strip()

    def api(self, project="default", role="admin", user="tester"):
        """Create a token for this user, role and project, and return a client that uses it."""
        return Api(
            self.url, self.ask("token", "create", "--user", user, "--role", role, "--project", project)
        )

    def signed_in(self):
        """An HTTP client with the admin's session."""
        cookie = f"skillops_{self.bind.rpartition(':')[2]}={self.shell(SIGN_IN_CODE).split()[-1]}"
        return httpx.Client(base_url=self.url, headers={"Cookie": cookie}, timeout=120, trust_env=False)

    def sign_in(self, page, user):
        """Sign a Playwright page in, through the link that `skillops user link` prints."""
        page.goto(self.ask("user", "link", user))
        page.fill("[name=new_password1]", PASSWORD)
        page.fill("[name=new_password2]", PASSWORD)
        page.click("main button[type=submit]")
        page.wait_for_url("**/p/**")
        return page


class SharedServer(Server):
    """A server for many tests. One process runs all their commands, since each start takes a second."""

    def __enter__(self):
        super().__enter__()
        command = [*self.command, "shell", "-v0", "-c", COMMAND_LOOP_CODE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.console = subprocess.Popen(command, env=self.env, cwd=self.folder, text=True, **pipes)
        return self

    def __exit__(self, *exception):
        self.console.communicate()
        super().__exit__(*exception)

    def ask(self, *arguments):
        print(json.dumps(arguments), file=self.console.stdin, flush=True)
        return json.loads(self.console.stdout.readline()).strip()


class Api(httpx.Client):
    def __init__(self, url, token):
        super().__init__(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )
        self.token = token

    def read(self, path, **query):
        return self.get(f"/api/v1/{path}", params=query).raise_for_status().json()

    def export(self, body):
        return self.post("/v1/traces", content=body, headers={"Content-Type": "application/x-protobuf"})

    def wait_until_stored(self, timeout=120):
        wait_until(lambda: self.read("status")["pending"] == 0, timeout)
        assert self.read("status")["parked"] == 0
