"""Where people reach this server, for links that are printed or sent."""

from urllib.parse import quote, urlencode

from django.conf import settings
from django.http import HttpRequest

from skillops.accounts.models import Project

LAST_SERVED = "served-at"


def base_url() -> str:
    if settings.PUBLIC_URL:
        return settings.PUBLIC_URL
    record = settings.DATA_DIR / LAST_SERVED
    return record.read_text() if record.exists() else f"http://{settings.BIND}"


def base_url_for(request: HttpRequest) -> str:
    """For what a visitor copies: the address that works for them, where no public one is set."""
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def save_served_url(url: str) -> None:
    (settings.DATA_DIR / LAST_SERVED).write_text(url)


def page_path(project: Project, *parts: object, **query: object) -> str:
    """A page of the project, or with two parts an item, whose id is any text. Empty values are left out."""
    if len(parts) == 2:
        return item_path(project, str(parts[0]), str(parts[1]), **query)
    return join_path("/p", (project.slug, *parts), query)


def trace_path(project: Project, trace_id: str, **query: object) -> str:
    return item_path(project, "traces", trace_id, **query)


def item_path(project: Project, kind: str, identifier: str, /, **query: object) -> str:
    """Browsers resolve dot segments and routes stop at a line break, so such ids go in the query."""
    if "\n" in identifier or {".", ".."} & set(identifier.split("/")):
        return join_path("/p", (project.slug, kind), {"id": identifier, **query})
    return join_path("/p", (project.slug, kind, identifier), query)


def page_url(project: Project, *parts: object, **query: object) -> str:
    return base_url() + page_path(project, *parts, **query)


def join_path(root: str, parts: tuple[object, ...], query: dict[str, object]) -> str:
    path = "/".join([root, *(quote(str(part), safe="") for part in parts)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path
