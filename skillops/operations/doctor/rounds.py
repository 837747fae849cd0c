"""Running every check. One that breaks is a failure, and the rest go on."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

from django.conf import settings

from skillops.core.errors import Conflict
from skillops.operations import redaction, timeouts
from skillops.operations.doctor import machine, pipeline, storage
from skillops.operations.doctor.results import FAIL, WARN, Result
from skillops.storage.clickhouse import diagnostics

PATIENCE_S = 10

Check = Callable[[], Iterable[Result]]
Line = tuple[str, Result]  # what was checked, and the result


def run() -> Iterator[Line]:
    yield from _attempt("Settings", machine.configuration)
    yield from _attempt("Data folder", machine.data_folder)
    database = yield from _attempt("Database", storage.database, _reach("DATABASE_URL"))
    queue = yield from _attempt("Queue", _limited(storage.waiting), _reach("REDIS_URL"))
    yield from _clickhouse()
    for subject, check, possible in (
        ("Worker", pipeline.worker, database),
        ("Backlog", pipeline.backlog, database and queue),
    ):
        if possible:
            yield from _attempt(subject, check, "Mend what failed above, and run this again.")
        else:
            yield subject, Result(WARN, "not checked, as a store above is not answering")


def _clickhouse() -> Iterator[Line]:
    advice, nodes = _reach("CLICKHOUSE_URL"), []

    def find_nodes() -> list[Result]:
        nodes.extend(diagnostics.nodes())
        return []

    answering = yield from _attempt("ClickHouse", _limited(find_nodes), advice)
    for node in nodes if answering else []:
        subject = f"ClickHouse {node.name}" if settings.CLICKHOUSE_CLUSTER else "ClickHouse"
        answering &= yield from _attempt(subject, _limited(partial(storage.clickhouse_node, node)), advice)
    if answering:
        yield from _attempt("ClickHouse", _limited(storage.clickhouse_schema), advice)


def _attempt(subject: str, check: Check, advice: str = "") -> Generator[Line, None, bool]:
    """The check's lines, and then whether it came to its end."""
    try:
        for result in check():
            yield subject, result
    except Exception as error:
        said = " ".join(_without_passwords(str(error)).partition("Stack trace")[0].split())[:400]
        # A conflict's own message says what to do.
        yield subject, Result(FAIL, said or repr(error), "" if isinstance(error, Conflict) else advice)
        return False
    return True


def _limited(check: Check) -> Check:
    return lambda: timeouts.start(PATIENCE_S, lambda: list(check()))()


def _reach(setting: str) -> str:
    if not getattr(settings, setting):
        return "Start `skillops serve`, or set SKILLOPS_DATA_DIR to the folder that it uses."
    return f"Start that server, or correct SKILLOPS_{setting}. A new one needs `skillops prepare`."


def _without_passwords(text: str) -> str:
    for url in map(urlsplit, (settings.DATABASE_URL, settings.REDIS_URL, settings.CLICKHOUSE_URL)):
        for password in filter(None, [url.password, *parse_qs(url.query).get("password", [])]):
            text = text.replace(password, "…").replace(unquote(password), "…")
    return redaction.hide_secrets(text)
