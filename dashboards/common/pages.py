"""The `page` decorator, and the `PageContext` that it gives to every page of a project."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe
from rest_framework import serializers

from dashboards.common import call_query, error_pages
from dashboards.common.parameters import ScopeQuery, build_scope
from skillops.accounts import addresses, projects
from skillops.accounts.models import Project, User
from skillops.accounts.roles import Actor, Right
from skillops.api import paging, unknown_names
from skillops.api.access import actor_in_project
from skillops.core import times
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.storage import queue
from skillops.storage.queue.base import Backlog
from skillops.telemetry.scope import SKILL_FILTERS, Scope

QUEUE_LAG_WARNING_US = 30 * times.SECOND
# The parameters that a link to another page keeps. `skill` is left out, since each link sets it itself.
SHARED_PARAMETERS = ("period", "from", "to", *SKILL_FILTERS, "hide_built_in")


@dataclass
class PageContext:
    """One request for a page of a project. Templates know it as `ctx`."""

    request: HttpRequest
    actor: Actor
    section: str  # the current tab of the navigation bar

    @property
    def project(self) -> Project:
        return self.actor.project

    def query(self, serializer: type[serializers.Serializer]) -> dict[str, Any]:
        """The query string's values, as `serializer` validates them."""
        try:
            return paging.validated(serializer, self.request.GET)
        except serializers.ValidationError as error:
            names = ", ".join(map(str, error.detail))
            raise InvalidRequest(_("This URL has an invalid value for: %s") % names) from error

    def parameters_except(self, *names: str) -> list[tuple[str, str]]:
        """The rest of the query string, which a form must repeat in hidden fields to keep it."""
        query = self.request.GET
        return [(name, value) for name, values in query.lists() if name not in names for value in values]

    @cached_property
    def shared_parameters(self) -> dict[str, Any]:
        return {name: self.request.GET.get(name) for name in SHARED_PARAMETERS}

    @property
    def cursor(self) -> str:
        return self.request.GET.get("cursor", "")

    @cached_property
    def scope(self) -> Scope:
        query = self.query(ScopeQuery)
        scope = build_scope(query, self.project)
        if query["from"] or query["to"]:
            return scope
        # Move the period to end on a whole minute, so that it can be answered from rollups alone.
        shift_us = -scope.end_us % times.MINUTE
        start_us = scope.start_us and scope.start_us + shift_us  # a start of 0 means all time, and stays
        return replace(scope, start_us=start_us, end_us=scope.end_us + shift_us)

    @cached_property
    def may(self) -> dict[str, bool]:
        """The member's rights by name, for `{% if ctx.may.edit %}`."""
        return {right.name.lower(): self.actor.may(right) for right in Right}

    @cached_property
    def projects(self) -> list[Project]:
        return list(projects.visible_to(self.actor.user))

    @cached_property
    def backlog(self) -> Backlog | None:
        """What the queue holds for this project, or None if the queue is down."""
        try:
            return queue.get().backlog(self.project.id)
        except Unavailable:
            return None

    @property
    def queue_lag_ms(self) -> float:
        """How long the oldest queued span has waited, or 0 if that is too short to warn about."""
        oldest_us = self.backlog and self.backlog.oldest_pending_us
        waited_us = times.now_us() - oldest_us if oldest_us else 0
        return waited_us / 1000 if waited_us > QUEUE_LAG_WARNING_US else 0

    def link(self, route: str, /, *ids: object, **query: object) -> str:
        """The path of the project's page with this route name."""
        return addresses.page_path(self.project, route, *ids, **query)

    def scoped(self, route: str, /, *ids: object, **query: object) -> str:
        """A link that keeps this page's period and filters, unless `query` replaces them."""
        return self.link(route, *ids, **self.shared_parameters | query)

    def call_link(self, call: Any) -> str:
        """The page of a call's trace, with the call selected. `call` has a `trace_id` and a `span_id`."""
        return self.link("trace", call.trace_id, span=call.span_id)

    def during(self, start_us: int, end_us: int) -> dict[str, object]:
        """The query parameters that give a link this period."""
        start, end = (times.to_datetime(us, self.project.zone).isoformat() for us in (start_us, end_us))
        return {"period": None, "from": start, "to": end}

    def week_ending(self, hour_us: int) -> dict[str, object]:
        """The query parameters for the week whose last hour starts at `hour_us`."""
        end_us = hour_us + times.HOUR
        return self.during(max(0, end_us - 7 * times.DAY), end_us)

    def api(self, route: str, /, *ids: object, **query: object) -> str:
        """The path of the API route with this name, for the page's forms and downloads."""
        return addresses.route_path(f"api:{route}", *ids, project=self.project.slug, **query)

    def paged(self, rows: QuerySet, size: int) -> paging.Page:
        return paging.keyset_page(rows, limit=size, cursor=self.cursor)

    def render(self, template: str, *, http_status: int = 200, **context: Any) -> HttpResponse:
        return render(self.request, template, {"ctx": self, **context}, status=http_status)


def page(section: str = "", right: Right = Right.READ) -> Callable[[Callable[..., HttpResponse]], Any]:
    """Turn `view(ctx, **route)` into a page of a project. `section` is its tab in the navigation bar.

    Pages only read. Their forms post to the API.
    """

    def decorate(view: Callable[..., HttpResponse]) -> Any:
        @login_required
        @require_safe
        @wraps(view)
        def wrapper(request: HttpRequest, slug: str, **route: Any) -> HttpResponse:
            assert isinstance(request.user, User)
            ctx = None
            try:
                ctx = PageContext(request, actor_in_project(request.user, slug), section)
                ctx.actor.require(right)
                _refuse_misspelt_filters(request)
                with timezone.override(ctx.project.zone):
                    return view(ctx, **route)
            except (InvalidRequest, Unavailable) as error:
                return error_pages.render_error(request, error, ctx=ctx)

        return wrapper

    return decorate


def _refuse_misspelt_filters(request: HttpRequest) -> None:
    """Refuse a parameter that is nearly a filter's name. If ignored, every call would seem to match.

    Other unknown parameters pass, because chat apps and mail gateways add tracking parameters to links.
    """
    for name in request.GET.keys() - call_query.FILTER_NAMES:
        if unknown_names.closest_name(name, call_query.FILTER_NAMES, cutoff=0.8):
            raise unknown_names.unknown_parameter(name, call_query.FILTER_NAMES)
