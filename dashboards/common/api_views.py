"""The base class of the features' API views, and the decorators that declare their methods.

A declaration names each serializer once. The serializer validates the request or shapes the response,
describes the route in OpenAPI, and decides which parameters and fields the route accepts.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from dashboards.common.parameters import ScopeQuery, build_scope
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.paging import Page, Paging, RowKey, computed_page, page, page_schema, validated
from skillops.api.parsing import BodyLimits
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.rollouts.whitelists import id_lists
from skillops.telemetry.scope import Scope

Handler = Callable[..., Any]
Rows = QuerySet | Sequence[Any] | Page  # what a `list_endpoint` method returns


class FeatureView(ProjectView):
    """A route whose methods are declared with `endpoint` or `list_endpoint`. Writing needs an admin.

    `query` and `body` are validated only when first read, so that a method can make other checks before.
    """

    query_serializer: type[Serializer]
    body_serializer: type[Serializer]
    is_partial: bool  # the body may leave out required fields, as in a PATCH

    @cached_property
    def query(self) -> dict[str, Any]:
        return validated(self.query_serializer, self.request.query_params)

    @cached_property
    def body(self) -> dict[str, Any]:
        return validated(self.body_serializer, self.request.data, partial=self.is_partial)

    @cached_property
    def paging(self) -> dict[str, Any]:
        return validated(Paging, self.request.query_params)

    @cached_property
    def scope(self) -> Scope:
        """The period and filters of a route whose query is a `ScopeQuery`."""
        return build_scope(validated(ScopeQuery, self.request.query_params), self.project)

    @property
    def environment(self) -> str:
        """The environment that an `EnvironmentOption` in the query names, or else the caller's default."""
        return self.actor.environment_for(self.request.query_params.get("environment", ""))

    def skill(self, name: str) -> Skill:
        """The skill with the release that governs `environment`."""
        return skills.named(self.project, name, self.environment)


class AdminView(FeatureView):
    """A route that only admins may read or write to."""

    read_right = Right.ADMINISTER


class EditorView(FeatureView):
    """A route that editors may write to."""

    write_right = Right.EDIT


class GovernanceView(EditorView):
    """A route whose body limit fits a full list of user ids."""

    body_limits = BodyLimits(2 * id_lists.MAX_MIB, 2 * id_lists.MAX_VALUES)


def endpoint(
    responses: Any, *, query: Any = None, body: Any = None, partial: bool = False, **schema: Any
) -> Callable[[Handler], Handler]:
    """Declare a method of a `FeatureView`. The method takes only the route's arguments.

    `responses` is a serializer, or a dict of them by status. The first serializer shapes what the method
    returns, unless that is already a response. `schema` goes to `extend_schema`. The default OpenAPI tag is
    the module's `OPENAPI_TAG`, or else the feature's name.
    """
    status, serializer = next(iter(responses.items())) if isinstance(responses, dict) else (200, responses)

    def decorate(method: Handler) -> Handler:
        @wraps(method)
        def handle(view: FeatureView, request: Request, **route: Any) -> HttpResponseBase:
            view.query_serializer, view.body_serializer, view.is_partial = query, body, partial
            result = method(view, **route)
            if isinstance(result, HttpResponseBase):
                return result
            return Response(serializer(result).data if serializer else None, status)

        tag = getattr(sys.modules[method.__module__], "OPENAPI_TAG", method.__module__.split(".")[1])
        defaults = {"tags": [tag], "parameters": [query] if query else [], "request": body}
        return extend_schema(responses=responses, **defaults | schema)(handle)

    return decorate


def list_endpoint(
    item: type[Serializer], *, query: type[Serializer] = Paging, key: RowKey | None = None, **schema: Any
) -> Callable[[Handler], Handler]:
    """Like `endpoint`, for a paged list of `item`.

    The method returns one of three things: a queryset; a whole list, if `key` gives each row a unique key;
    or (rows, next cursor), if the method does its own paging with `self.paging`.
    """
    parameters = [query] if issubclass(query, Paging) else [query, Paging]

    def decorate(method: Handler) -> Handler:
        @wraps(method)
        def respond(view: FeatureView, **route: Any) -> Response:
            rows = method(view, **route)
            if key:
                return computed_page(view.request, rows, item, key)
            if isinstance(rows, QuerySet):
                return page(view.request, rows, item)
            page_rows, next_cursor = rows
            return Response({"results": item(page_rows, many=True).data, "next": next_cursor})

        return endpoint(page_schema(item), query=query, parameters=parameters, **schema)(respond)

    return decorate


def download(content: bytes | str, content_type: str, filename: str) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return HttpResponse(content, content_type=content_type, headers=headers)
