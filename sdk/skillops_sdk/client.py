"""The process's settings, and its connection to the server."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path

from skillops_sdk import files, payloads, sigterm
from skillops_sdk.background import PerProcess
from skillops_sdk.rollouts import RulePoller
from skillops_sdk.sender import Event, Sender, Stats
from skillops_sdk.spool import Spool
from skillops_sdk.transport import Endpoint

EXIT_S = 3


class Client:
    """With no server: it records nothing, and has no rules."""

    rollouts: RulePoller | None = None

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    def record(self, event: Event) -> None:
        pass

    def flush(self, timeout_s: float) -> bool:
        return True

    def flush_recorded(self, timeout_s: float) -> None:
        pass

    def stats(self) -> Stats:
        return Stats()

    def close(self) -> None:
        pass


class ConnectedClient(Client):
    rollouts: RulePoller

    def __init__(
        self, server: Endpoint, state_dir: Path, environment: str, max_queue_bytes: int, max_spool_bytes: int
    ) -> None:
        super().__init__(state_dir)
        self._environment = payloads.snapshot(environment) if environment else ""
        # The token names the project, whose events and rules must not reach another's.
        own = state_dir / "servers" / files.hashed_name(server.url, server.token)
        self.rollouts = RulePoller(server, own / "rules.json")

        def start() -> Sender:
            sender = Sender(server, Spool(own / "spool", max_spool_bytes), max_queue_bytes)
            # A child of multiprocessing leaves without running what `atexit` holds.
            if multiprocessing := sys.modules.get("multiprocessing.util"):
                multiprocessing.Finalize(None, sender.close, (EXIT_S,), exitpriority=0)
            return sender

        self._sender = PerProcess(start)

    def record(self, event: Event) -> None:
        event.setdefault("environment", self._environment)
        with sigterm.recording, suppress(RuntimeError):  # no thread can start while the interpreter ends
            self._sender.get().put(event)

    def flush(self, timeout_s: float) -> bool:
        return self._sender.get().flush(timeout_s)

    def flush_recorded(self, timeout_s: float) -> None:
        """Starts no sender, so a signal handler may call it."""
        if sender := self._sender.if_made():
            sender.flush(timeout_s)

    def stats(self) -> Stats:
        return sender.stats() if (sender := self._sender.if_made()) else Stats()

    def close(self) -> None:
        self.rollouts.close()
        if sender := self._sender.if_made():
            sender.close(EXIT_S)


_client: Client | None = None


def configure(
    url: str | None = None,
    token: str | None = None,
    *,
    environment: str | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    max_queue_bytes: int = 64 * 2**20,
    max_spool_bytes: int = 2**30,
) -> None:
    """Each of the first four that is not given comes from its variable, such as SKILLOPS_URL."""
    address = _given(url, "SKILLOPS_URL").rstrip("/")
    named = _given(state_dir, "SKILLOPS_STATE_DIR") or "~/.skillops-sdk"
    folder = Path(os.path.expanduser(named)).absolute()  # noqa: PTH111 - Path's own raises without a home
    if not address:
        use(Client(folder))
        return
    server = Endpoint(address, _given(token, "SKILLOPS_TOKEN"))
    use(
        ConnectedClient(
            server, folder, _given(environment, "SKILLOPS_ENVIRONMENT"), max_queue_bytes, max_spool_bytes
        )
    )


def use(client: Client) -> None:
    global _client
    earlier, _client = _client, client
    if earlier:
        earlier.close()


def _given(value: object, variable: str) -> str:
    return (os.environ.get(variable, "") if value is None else str(value)).strip()


_by_default = PerProcess(lambda: None if _client else configure())


def get() -> Client:
    if _client is None:
        _by_default.get()
    assert _client
    return _client


def flush(timeout_s: float = 10) -> bool:
    """Send what has been recorded and what is spooled. False if some of it is still waiting."""
    return get().flush(timeout_s)


def stats() -> Stats:
    return get().stats()


@atexit.register
def _close() -> None:
    if _client:
        _client.close()


def _flush_on_sigterm(timeout_s: float) -> None:
    if _client:
        _client.flush_recorded(timeout_s)


sigterm.prepare(_flush_on_sigterm)
