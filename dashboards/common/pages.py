"""What every page of a project shares: who is looking, the period, and how a failure is shown."""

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

from dashboards.common import call_query, error_pages, parameters
from skillops.accounts import addresses, projects
from skillops.accounts.models import Project, User
from skillops.accounts.roles import Actor, Right
from skillops.api import paging, unknown_names
from skillops.api.access import actor_in_project
from skillops.core import times
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.storage import queue
from skillops.storage.queue.base import Backlog
from skillops.telemetry.scope import Scope

BEHIND_AFTER_US = 30 * times.SECOND
# What a link from one page to another keeps. The skill is not among them: a page or a link names it.
SHARED_PARAMETERS = ("period", "from", "to", "environment", "version", "channel")


@dataclass
class PageContext:
    """One request for a page of a project. Templates know it as `ctx`."""

    request: HttpRequest
    actor: Actor
    section: str

    @property
    def project(self) -> Project:
        return self.actor.project

    @cached_property
    def scope(self) -> Scope:
        scope = parameters.scope_of(self.request.GET, self.project)
        if self.request.GET.get("from") or self.request.GET.get("to"):
            return scope
        # Up to the end of this minute, so that a busy project's pages need nothing but rollups.
        step = -scope.end_us % times.MINUTE
        return replace(scope, start_us=scope.start_us and scope.start_us + step, end_us=scope.end_us + step)

    @cached_property
    def may(self) -> dict[str, bool]:
        return {right.name.lower(): self.actor.may(right) for right in Right}

    @cached_property
    def projects(self) -> list[Project]:
        return list(projects.visible_to(self.actor.user))

    @cached_property
    def backlog(self) -> Backlog | None:
        try:
            return queue.get().backlog(self.project.id)
        except Unavailable:
            return None

    @property
    def behind_ms(self) -> float:
        """How long the oldest accepted span has waited, once that is long enough to mention."""
        oldest = self.backlog and self.backlog.oldest_pending_us
        waited_us = times.now_us() - oldest if oldest else 0
        return waited_us / 1000 if waited_us > BEHIND_AFTER_US else 0

    def link(self, route: str, /, *ids: object, **query: object) -> str:
        return addresses.page_path(self.project, route, *ids, **query)

    def scoped(self, route: str, /, *ids: object, **query: object) -> str:
        """A link that keeps this page's period and filters, unless `query` replaces them."""
        return self.link(
            route, *ids, **{name: self.request.GET.get(name) for name in SHARED_PARAMETERS} | query
        )

    def during(self, start_us: int, end_us: int) -> dict[str, object]:
        """The query for another period."""
        start, end = (times.to_datetime(us, self.project.zone).isoformat() for us in (start_us, end_us))
        return {"period": None, "from": start, "to": end}

    def api(self, route: str, /, *ids: object, **query: object) -> str:
        """A route of the API, as this page's forms and downloads reach it."""
        return addresses.route_path(f"api:{route}", *ids, project=self.project.slug, **query)

    def query(self, serializer: type[serializers.Serializer]) -> dict[str, Any]:
        """The query string, validated. A bad value leads to an error page that names its parameter."""
        try:
            return paging.validated(serializer, self.request.GET)
        except serializers.ValidationError as error:
            names = ", ".join(map(str, error.detail))
            raise InvalidRequest(_("This address has an unusable value for: %s") % names) from error

    def paged(self, rows: QuerySet, size: int) -> paging.Page:
        return paging.keyset_page(rows, limit=size, cursor=self.request.GET.get("cursor", ""))

    def render(self, template: str, **context: Any) -> HttpResponse:
        return render(self.request, template, {"ctx": self, **context})


def page(section: str = "", right: Right = Right.READ) -> Callable[[Callable[..., HttpResponse]], Any]:
    """Make `view(ctx, **route)` a page of a project. Pages only read; their forms post to the API."""

    def decorate(view: Callable[..., HttpResponse]) -> Any:
        @login_required
        @require_safe
        @wraps(view)
        def opened(request: HttpRequest, slug: str, **route: Any) -> HttpResponse:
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

        return opened

    return decorate


def _refuse_misspelt_filters(request: HttpRequest) -> None:
    """An ignored filter shows every call as if it matched.

    Other unknown parameters pass, because chat apps and mail gateways add their own to a link.
    """
    for name in request.GET.keys() - call_query.NAMES:
        if unknown_names.nearest(name, call_query.NAMES, cutoff=0.8):
            raise unknown_names.unknown_parameter(name, call_query.NAMES)
