"""Refuses body fields and query parameters that a route does not declare.

Ignoring one would change what a request means: a misspelt filter matches everything, and a rollout meant for
another environment reaches production. The names come from the route's OpenAPI description, so the check and
the documentation cannot drift apart.
"""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import force_instance
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from skillops.core.errors import InvalidRequest, NotFound

MAX_NAME_LENGTH = 50  # of a name quoted in an error message
# The pages send these two with every request, so every route accepts them.
PROJECT_PARAMETER = "project"
CSRF_FIELD = "csrfmiddlewaretoken"
# Some clients send one of these with every GET.
EMPTY_BODIES = (b"", b"{}", b"null")
EMPTY_BODY_BYTES = 16
_FORM_NESTING = re.compile(r"\[\d+\]\.?|\.")  # a form spells nested fields `rules.phone` and `plan[0]stage`


class RouteDeclaration(NamedTuple):
    parameters: dict[str, bool]  # whether each may be repeated
    bodies: dict[str, Any]  # by media type, or "" for all: a serializer, or another type for a free-form body
    readable_fields: frozenset[str]  # what `GET` returns at this URL, or for each item if it returns a list


_declarations: dict[tuple[type, str], RouteDeclaration] = {}


def check_request(view: APIView, request: Request, project_slug: str) -> None:
    method = "get" if request.method == "HEAD" else (request.method or "").lower()
    if method == "options" or not hasattr(view, method):
        return
    if (key := (type(view), method)) not in _declarations:
        _declarations[key] = _read_declaration(view, method)
    declared = _declarations[key]
    _check_query(request.query_params, declared.parameters)
    # The token decides the project. A caller who names a different one must not silently get this one.
    if set(request.query_params.getlist(PROJECT_PARAMETER)) - {project_slug}:
        message = _("This request can only reach the project “%s”.") % project_slug
        raise NotFound(message, field=PROJECT_PARAMETER)
    if method != "get":
        media_type = request.content_type.partition(";")[0].strip()
        body = declared.bodies.get(media_type) or next(iter(declared.bodies.values()))
        _check_body(request.data, body, declared.readable_fields)
    elif request.stream and request.stream.read(EMPTY_BODY_BYTES).strip() not in EMPTY_BODIES:
        raise InvalidRequest(_("A GET request has no body. Put its filters in the query string."))


def nearest(name: str, known: Collection[str], cutoff: float = 0.6) -> str:
    """The known name that `name` is most like, or ""."""
    return next(iter(get_close_matches(name[:MAX_NAME_LENGTH].lower(), known, 1, cutoff)), "")


def unknown_parameter(name: str, known: Collection[str]) -> InvalidRequest:
    message = _("There is no query parameter “%s”.") % name[:MAX_NAME_LENGTH]
    return InvalidRequest(f"{message} {_hint(name, known)}".strip(), field=name[:MAX_NAME_LENGTH])


class _NoGuessing(AutoSchema):
    """Stops drf-spectacular from guessing an undeclared request or response, and printing an error."""

    def get_request_serializer(self) -> None:
        return None

    def get_response_serializers(self) -> None:
        return None


def _schema(view: APIView, method: str) -> AutoSchema:
    # `extend_schema` leaves its arguments in a schema class on the handler.
    extended = getattr(getattr(view, method, None), "kwargs", {}).get("schema")
    schema = type("Declaration", (extended, _NoGuessing), {})() if extended else _NoGuessing()
    schema.view, schema.method = view, method.upper()
    return schema


def _read_declaration(view: APIView, method: str) -> RouteDeclaration:
    schema, parameters = _schema(view, method), {}
    for parameter in map(force_instance, schema.get_override_parameters()):
        if isinstance(parameter, serializers.Serializer):
            for name, field in parameter.fields.items():
                parameters[name] = isinstance(field, serializers.ListField | serializers.MultipleChoiceField)
        elif parameter.location == OpenApiParameter.QUERY:
            parameters[parameter.name] = bool(parameter.many)
    body = schema.get_request_serializer()
    bodies = body if isinstance(body, dict) else {"": body or serializers.Serializer}
    instances = {media_type: force_instance(kind) for media_type, kind in bodies.items()}
    return RouteDeclaration(parameters, instances, _readable_fields(view))


def _readable_fields(view: APIView) -> frozenset[str]:
    fields = getattr(force_instance(_schema(view, "get").get_response_serializers()), "fields", {})
    if "results" in fields:
        fields = fields["results"].child.fields
    return frozenset(name for name, field in fields.items() if not field.write_only)


def _check_query(query: QueryDict, known: Mapping[str, bool]) -> None:
    for name, values in query.lists():
        if name not in known and name != PROJECT_PARAMETER:
            raise unknown_parameter(name, known)
        if len(set(values)) > 1 and not known.get(name):
            raise InvalidRequest(_("“%s” takes one value, but was given several.") % name, field=name)


def _check_body(data: Any, field: Any, readable_fields: frozenset[str], path: str = "") -> None:
    if isinstance(field, serializers.ListField | serializers.ListSerializer) and isinstance(data, list):
        if isinstance(field.child, serializers.Serializer):
            for item in data:
                _check_body(item, field.child, readable_fields, path)
    elif isinstance(field, serializers.Serializer) and isinstance(data, Mapping):
        known = {name: child for name, child in field.fields.items() if not child.read_only}
        # A client may GET an object, change it and send all of it back, read-only fields included.
        sent_back = readable_fields if readable_fields <= data.keys() else ()
        for key in data:
            name, *nested = _FORM_NESTING.split(key, maxsplit=1) if isinstance(data, QueryDict) else [key]
            if name in known and nested:
                child = getattr(known[name], "child", known[name])
                _check_body(dict.fromkeys(filter(None, nested)), child, readable_fields, f"{path}{name}.")
            elif name in known:
                _check_body(data[key], known[name], readable_fields, f"{path}{name}.")
            elif name in sent_back:
                continue
            elif name in field.fields:
                raise InvalidRequest(_("The field “%s” cannot be set.") % (path + name), field=path + name)
            elif name != CSRF_FIELD:
                shown = path + name[:MAX_NAME_LENGTH]
                message = _("There is no field “%s”.") % shown
                raise InvalidRequest(f"{message} {_hint(name, known)}".strip(), field=shown)


def _hint(name: str, known: Collection[str]) -> str:
    if suggestion := nearest(name, known):
        return _("Did you mean “%s”?") % suggestion
    return _("This route takes: %s.") % ", ".join(known) if known else _("This route takes none.")
