"""Builds the server's URL and the paths of its pages, for links that are shown, printed or sent."""

from urllib.parse import quote, urlencode

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from skillops.accounts.models import Project

SERVED_URL_FILE = "served-at"  # in the data folder; `serve` writes its URL there for later commands


def base_url() -> str:
    """The public URL if one is set, or else the address on which `serve` last listened."""
    if settings.PUBLIC_URL:
        return settings.PUBLIC_URL
    url_file = settings.DATA_DIR / SERVED_URL_FILE
    return url_file.read_text() if url_file.exists() else f"http://{settings.BIND}"


def base_url_for(request: HttpRequest) -> str:
    """The public URL if one is set, or else the address by which this request reached the server."""
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def save_served_url(url: str) -> None:
    (settings.DATA_DIR / SERVED_URL_FILE).write_text(url)


def route_path(route: str, /, *args: object, **query: object) -> str:
    """The path of a named route, with a query string that leaves out empty values."""
    # `reverse` leaves "/" and some punctuation in an argument as they are. So encode the arguments fully
    # first, and then undo its second encoding of the percent signs.
    path = reverse(route, args=[quote(str(arg), safe="") for arg in args]).replace("%25", "%")
    return _with_query(path, query)


def page_path(project: Project, route: str, item_id: object = None, /, **query: object) -> str:
    """The path of one of a project's pages. `item_id` is the route's last segment, and may be any text."""
    if item_id is None:
        return route_path(route, project.slug, **query)
    id_text = str(item_id)
    if id_text and "\n" not in id_text and not {".", ".."} & set(id_text.split("/")):
        return route_path(route, project.slug, id_text, **query)
    # Browsers resolve dot segments, and no route matches a line break or an empty segment. Such an id goes in
    # the query of the parent path.
    parent_path = route_path(route, project.slug, 0).removesuffix("/0")
    return _with_query(parent_path, {"id": id_text, **query})


def page_url(project: Project, route: str, item_id: object = None, /, **query: object) -> str:
    return base_url() + page_path(project, route, item_id, **query)


def _with_query(path: str, query: dict[str, object]) -> str:
    filled_in = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(filled_in, doseq=True)}" if filled_in else path
