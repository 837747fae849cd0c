"""Redis as a cloud provider runs it: behind TLS, and with some commands disabled."""

import logging
import os
import subprocess

import pytest

from skillops.storage.queue.redis import RedisQueue
from tests.support.sdk import run_python
from tests.support.services import Redis, program

pytestmark = pytest.mark.slow

# Tries three clients: Celery's broker, the queue, and the client of Celery beat, rate limits and `doctor`.
CONNECT_SCRIPT = """
    import django
    from django.conf import settings
    from skillops.celery import app
    django.setup()
    from skillops.storage import queue, redis_client

    def broker():
        with app.connection_for_write() as connection:
            connection.channel().client.ping()

    for attempt in (broker, queue.get().check, redis_client.connect(settings.REDIS_URL, 30).ping):
        try:
            attempt()
            print("connected")
        except Exception as error:
            print("refused" if "CERTIFICATE_VERIFY_FAILED" in f"{error} {error.__cause__}" else repr(error))
"""


class RedisWithOptions(Redis):
    def __init__(self, *options):
        super().__init__()
        self.options = options

    def command(self):
        return [*super().command(), *self.options]


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """A Redis behind TLS. Its certificate is self-signed, and names 127.0.0.1 but not localhost."""
    folder = tmp_path_factory.mktemp("tls")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    server = RedisWithOptions()
    server.options = ["--port", "0", "--tls-port", str(server.port), "--tls-auth-clients", "no"]
    server.options += ["--tls-cert-file", certificate, "--tls-key-file", key]
    server.url = f"rediss://:secret@127.0.0.1:{server.port}/0?ssl_ca_certs={certificate}"
    server.certificate = certificate
    with server:
        yield server


@pytest.mark.parametrize(
    ("host", "query", "expected"),
    [
        ("127.0.0.1", "", "refused"),
        ("127.0.0.1", "?ssl_cert_reqs=requried", "refused"),
        ("localhost", "?ssl_ca_certs={}", "refused"),
        ("127.0.0.1", "?ssl_ca_certs={}&ssl_cert_reqs=CERT_REQUIRED", "connected"),
        ("localhost", "?ssl_cert_reqs=none", "connected"),
    ],
)
def test_every_client_checks_the_certificate_and_its_name(tls_redis, host, query, expected):
    url = f"rediss://:secret@{host}:{tls_redis.port}/0{query.format(tls_redis.certificate)}"
    process = run_python(CONNECT_SCRIPT, env=os.environ | {"SKILLOPS_REDIS_URL": url})
    assert process.stdout.splitlines() == [expected] * 3, process.stderr


def options_to_disable(*commands):
    return [word for command in commands for word in ("--rename-command", command, "")]


@pytest.mark.parametrize(
    ("options", "warnings"),
    [
        (options_to_disable("CONFIG"), 0),
        (options_to_disable("CONFIG", "BGREWRITEAOF", "BGSAVE"), 2),
        (["--user", "default", "on", ">secret", "~*", "&*", "+@all", "-@admin"], 2),
    ],
    ids=["no CONFIG", "as ElastiCache", "no right"],
)
def test_an_erasure_ends_where_commands_are_forbidden(options, warnings, caplog):
    with RedisWithOptions(*options) as server:
        queue = RedisQueue(server.url, max_bytes=2**20)
        queue.put(1, [(b"a private marker", 1)])
        queue.clear()

        assert queue.scrub()

        assert [record.levelno for record in caplog.records].count(logging.WARNING) == warnings
        aof_bytes = b"".join(path.read_bytes() for path in server.folder.rglob("*.aof"))
        assert (b"a private marker" in aof_bytes) == bool(warnings)
