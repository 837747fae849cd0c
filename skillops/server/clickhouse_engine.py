"""Configures and runs the embedded ClickHouse: the engine in chdb-core, listening on a loopback port."""

import hashlib
import os
import socket
from pathlib import Path

from skillops.core import datadir

USER = "skillops"

# Any number of broken parts is allowed, so that ClickHouse starts after a full disk: see `supervisor`.
CONFIG_XML = """<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <tcp_port>{port}</tcp_port>
  <users_config>users.xml</users_config>
  <timezone>UTC</timezone>
  <max_server_memory_usage>{memory}</max_server_memory_usage>
  <merges_mutations_memory_usage_soft_limit>{merge_memory}</merges_mutations_memory_usage_soft_limit>
  <mark_cache_size>134217728</mark_cache_size>
  <storage_configuration>
    <disks><default><keep_free_space_bytes>{keep_free}</keep_free_space_bytes></default></disks>
  </storage_configuration>
  <merge_tree>
    <max_suspicious_broken_parts>100000</max_suspicious_broken_parts>
    <max_suspicious_broken_parts_bytes>1099511627776</max_suspicious_broken_parts_bytes>
  </merge_tree>{extra}
</clickhouse>
"""

# The engine logs itself in as `default`, without a password, so that user may run only SERVE_FOREVER.
USERS_XML = """<clickhouse>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users>
    <default>
      <password/>
      <networks><ip>127.0.0.1</ip></networks>
      <grants>
        <query>GRANT SYSTEM LISTEN ON *.*</query>
        <query>GRANT SELECT ON system.numbers</query>
      </grants>
    </default>
    <{user}>
      <password_sha256_hex>{password_digest}</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
    </{user}>
  </users>
</clickhouse>
"""

SERVE_FOREVER = """
SYSTEM START LISTEN TCP;
SELECT count() FROM system.numbers WHERE sleepEachRow(1) SETTINGS max_block_size=1
"""


def configure(folder: Path, *, memory_bytes: int, port: int = 0, extra: str = "") -> str:
    """Write the configuration, with any `extra` XML, and return the engine's URL. Port 0 means any."""
    password = datadir.secret(folder / "password")
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    keep_free = datadir.KEEP_FREE_BYTES // 2  # half of intake's reserve, so that what is queued still fits
    limits = {"memory": memory_bytes, "merge_memory": memory_bytes // 4, "keep_free": keep_free}
    (folder / "clickhouse-local.xml").write_text(CONFIG_XML.format(port=port, extra=extra, **limits))
    digest = hashlib.sha256(password.encode()).hexdigest()
    (folder / "users.xml").write_text(USERS_XML.format(user=USER, password_digest=digest))
    url = f"clickhouse://{USER}:{password}@127.0.0.1:{port}/skillops"
    # Other processes read the URL from this file.
    (folder / "url").touch(0o600)
    (folder / "url").write_text(url)
    return url


def run(folder: str) -> None:
    """Serve until killed."""
    import chdb

    os.chdir(folder)
    # chdb's public connections cannot listen; this private entry point runs clickhouse-local, which can.
    # The output format must not be Null, which would empty every client's results.
    # The path must be absolute, or syncing a part's folder looks in the wrong place.
    path = str(Path("data").resolve())
    result = chdb._chdb.query(SERVE_FOREVER, "CSV", path=path)  # type: ignore[attr-defined]
    raise SystemExit(f"ClickHouse stopped: {result.error_message()}")
