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
# Some clients send such an empty body with every GET.
EMPTY_BODIES = (b"", b"{}", b"null")
EMPTY_BODY_BYTES = 16  # enough of a body to tell whether it is empty
_FORM_NESTING = re.compile(r"\[\d+\]\.?|\.")  # a form spells nested fields `rules.phone` and `plan[0]stage`


class RouteDeclaration(NamedTuple):
    parameters: dict[str, bool]  # for each query parameter, whether it may be repeated
    bodies: dict[str, Any]  # by media type: a serializer, or another type for a free-form body
    readable_fields: frozenset[str]  # what `GET` returns at this URL, or for each item if it returns a list


_declarations: dict[tuple[type, str], RouteDeclaration] = {}  # by view class and method


def check_request(view: APIView, request: Request, project_slug: str) -> None:
    method = "get" if request.method == "HEAD" else (request.method or "").lower()
    if method == "options" or not hasattr(view, method):
        return
    if (key := (type(view), method)) not in _declarations:
        _declarations[key] = _read_declaration(view, method)
    declaration = _declarations[key]
    _check_query(request.query_params, declaration.parameters)
    # The token decides the project. Refuse a request that names another, rather than ignore the name.
    if set(request.query_params.getlist(PROJECT_PARAMETER)) - {project_slug}:
        message = _("This request can only reach the project “%s”.") % project_slug
        raise NotFound(message, field=PROJECT_PARAMETER)
    if method != "get":
        media_type = request.content_type.partition(";")[0].strip()
        body_type = declaration.bodies.get(media_type) or next(iter(declaration.bodies.values()))
        _check_body(request.data, body_type, declaration.readable_fields)
    elif request.stream and request.stream.read(EMPTY_BODY_BYTES).strip() not in EMPTY_BODIES:
        raise InvalidRequest(_("A GET request has no body. Put its filters in the query string."))


def closest_name(name: str, valid_names: Collection[str], cutoff: float = 0.6) -> str:
    """The valid name that `name` is most like, or ""."""
    return next(iter(get_close_matches(name[:MAX_NAME_LENGTH].lower(), valid_names, 1, cutoff)), "")


def unknown_parameter(name: str, valid_names: Collection[str]) -> InvalidRequest:
    message = _("There is no query parameter “%s”.") % name[:MAX_NAME_LENGTH]
    return InvalidRequest(f"{message} {_hint(name, valid_names)}".strip(), field=name[:MAX_NAME_LENGTH])


class _NoGuessing(AutoSchema):
    """Stops drf-spectacular from guessing an undeclared request or response, and printing an error."""

    def get_request_serializer(self) -> None:
        return None

    def get_response_serializers(self) -> None:
        return None


def _schema(view: APIView, method: str) -> AutoSchema:
    # `extend_schema` leaves its arguments in a schema class on the handler.
    schema_class = getattr(getattr(view, method, None), "kwargs", {}).get("schema")
    schema = type("Declaration", (schema_class, _NoGuessing), {})() if schema_class else _NoGuessing()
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
    bodies = body if isinstance(body, dict) else {"*/*": body or serializers.Serializer}
    instances = {media_type: force_instance(kind) for media_type, kind in bodies.items()}
    return RouteDeclaration(parameters, instances, _readable_fields(view))


def _readable_fields(view: APIView) -> frozenset[str]:
    fields = getattr(force_instance(_schema(view, "get").get_response_serializers()), "fields", {})
    if "results" in fields:
        fields = fields["results"].child.fields
    return frozenset(name for name, field in fields.items() if not field.write_only)


def _check_query(query: QueryDict, is_repeatable: Mapping[str, bool]) -> None:
    for name, values in query.lists():
        if name not in is_repeatable and name != PROJECT_PARAMETER:
            raise unknown_parameter(name, is_repeatable)
        if len(set(values)) > 1 and not is_repeatable.get(name):
            raise InvalidRequest(_("“%s” takes one value, but was given several.") % name, field=name)


def _check_body(data: Any, field: Any, readable_fields: frozenset[str], path: str = "") -> None:
    if isinstance(field, serializers.ListField | serializers.ListSerializer) and isinstance(data, list):
        if isinstance(field.child, serializers.Serializer):
            for item in data:
                _check_body(item, field.child, readable_fields, path)
    elif isinstance(field, serializers.Serializer) and isinstance(data, Mapping):
        writable = {name: child for name, child in field.fields.items() if not child.read_only}
        # A client may GET an object, change it and send all of it back, read-only fields included.
        ignored_fields = readable_fields if readable_fields <= data.keys() else ()
        for key in data:
            name, *subpath = _FORM_NESTING.split(key, maxsplit=1) if isinstance(data, QueryDict) else [key]
            if name in writable and subpath:
                child = getattr(writable[name], "child", writable[name])
                _check_body(dict.fromkeys(filter(None, subpath)), child, readable_fields, f"{path}{name}.")
            elif name in writable:
                _check_body(data[key], writable[name], readable_fields, f"{path}{name}.")
            elif name in ignored_fields:
                continue
            elif name in field.fields:
                raise InvalidRequest(_("The field “%s” cannot be set.") % (path + name), field=path + name)
            elif name != CSRF_FIELD:
                full_name = path + name[:MAX_NAME_LENGTH]
                message = _("There is no field “%s”.") % full_name
                raise InvalidRequest(f"{message} {_hint(name, writable)}".strip(), field=full_name)


def _hint(name: str, valid_names: Collection[str]) -> str:
    if suggestion := closest_name(name, valid_names):
        return _("Did you mean “%s”?") % suggestion
    return _("This route takes: %s.") % ", ".join(valid_names) if valid_names else _("This route takes none.")
