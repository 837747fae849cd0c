"""The SDK's configuration, and this process's client for the server."""

import atexit
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from skillops_sdk import files, payloads, sigterm
from skillops_sdk.background import PerProcess
from skillops_sdk.rollouts import RulePoller, RuleSet
from skillops_sdk.sender import Event, Sender, Stats
from skillops_sdk.spool import Spool
from skillops_sdk.transport import Endpoint

EXIT_TIMEOUT_S = 3


class Client:
    """The client when no server is configured: it records nothing, and has no rollout rules."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    def rules(self) -> RuleSet | None:
        """Return the rollout rules by skill, or None without a server."""
        return None

    def record(self, event: Event) -> None:
        pass

    def flush(self, timeout_s: float) -> bool:
        return True

    def flush_if_started(self, timeout_s: float) -> None:
        pass

    def stats(self) -> Stats:
        return Stats()

    def close(self) -> None:
        pass


class ConnectedClient(Client):
    def __init__(
        self,
        server: Endpoint,
        state_dir: Path,
        defaults: Mapping[str, str],
        max_queue_bytes: int,
        max_spool_bytes: int,
    ) -> None:
        super().__init__(state_dir)
        self.server, self.environment = server, defaults.get("environment", "")
        self._defaults = {name: payloads.snapshot(value) for name, value in defaults.items() if value}
        # A folder for each token, so that one project's events and rules never reach another.
        server_dir = state_dir / "servers" / files.hashed_name(server.url, server.token)
        self._poller = RulePoller(server, self.environment, server_dir)

        def start() -> Sender:
            sender = Sender(server, Spool(server_dir / "spool", max_spool_bytes), max_queue_bytes)
            # A child of multiprocessing exits without running the `atexit` functions.
            if multiprocessing := sys.modules.get("multiprocessing.util"):
                multiprocessing.Finalize(None, sender.close, (EXIT_TIMEOUT_S,), exitpriority=0)
            return sender

        self._sender = PerProcess(start)

    def rules(self) -> RuleSet:
        return self._poller.rules()

    def record(self, event: Event) -> None:
        for name, value in self._defaults.items():
            event.setdefault(name, value)
        with sigterm.recording, suppress(RuntimeError):  # no thread can start at shutdown
            self._sender.get().put(event)

    def flush(self, timeout_s: float) -> bool:
        return self._sender.get().flush(timeout_s)

    def flush_if_started(self, timeout_s: float) -> None:
        """Like `flush`, but it starts no sender, so a signal handler may call it."""
        if sender := self._sender.if_created():
            sender.flush(timeout_s)

    def stats(self) -> Stats:
        return sender.stats() if (sender := self._sender.if_created()) else Stats()

    def close(self) -> None:
        self._poller.close()
        if sender := self._sender.if_created():
            sender.close(EXIT_TIMEOUT_S)


_client: Client | None = None


def configure(
    url: str | None = None,
    token: str | None = None,
    *,
    environment: str | None = None,
    agent: str | None = None,
    server: str | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    max_queue_bytes: int = 64 * 2**20,
    max_spool_bytes: int = 2**30,
) -> None:
    """Set up the SDK. All but the two limits default to environment variables, such as SKILLOPS_URL.

    `agent` names the agent that this process runs, and `server` the MCP server that it is.
    """
    server_url = _setting(url, "SKILLOPS_URL").rstrip("/")
    raw_state_dir = _setting(state_dir, "SKILLOPS_STATE_DIR") or "~/.skillops-sdk"
    folder = Path(os.path.expanduser(raw_state_dir)).absolute()  # noqa: PTH111 - works without a home
    if not server_url:
        use(Client(folder))
        return
    endpoint = Endpoint(server_url, _setting(token, "SKILLOPS_TOKEN"))
    defaults = {
        "environment": _setting(environment, "SKILLOPS_ENVIRONMENT"),
        "agent": _setting(agent, "SKILLOPS_AGENT"),
        "server": _setting(server, "SKILLOPS_SERVER"),
    }
    use(ConnectedClient(endpoint, folder, defaults, max_queue_bytes, max_spool_bytes))


def use(client: Client) -> None:  # makes it this process's client
    global _client
    previous, _client = _client, client
    if previous:
        previous.close()


def _setting(value: object, variable: str) -> str:
    return (os.environ.get(variable, "") if value is None else str(value)).strip()


_configure_once = PerProcess(lambda: None if _client else configure())


def get() -> Client:
    if _client is None:
        _configure_once.get()
    assert _client
    return _client


def flush(timeout_s: float = 10) -> bool:
    """Send what has been recorded and what is spooled. Return False if any event is still waiting."""
    return get().flush(timeout_s)


def stats() -> Stats:
    return get().stats()


@atexit.register
def _close() -> None:
    if _client:
        _client.close()


def _flush_on_sigterm(timeout_s: float) -> None:
    if _client:
        _client.flush_if_started(timeout_s)


sigterm.prepare(_flush_on_sigterm)
