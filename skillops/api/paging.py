"""Lists are {"results": [...], "next": cursor or null}."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.errors import Refused

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000
# Of a body's keys, and of the items of a list that has no limit of its own.
MAX_ITEMS = 1000


class Paging(serializers.Serializer):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    cursor = serializers.CharField(default="", allow_blank=True, help_text="The `next` of the page before.")


def checked(serializer: type[serializers.Serializer], data: Any, **options: Any) -> dict[str, Any]:
    instance = serializer(data=data, **options)
    _refuse_excess(instance, data)
    instance.is_valid(raise_exception=True)
    return instance.validated_data


def _refuse_excess(field: serializers.Field | None, data: Any) -> None:
    """DRF checks every item of a list, and words an error for each, before it looks at the length."""
    if isinstance(field, serializers.Serializer) and isinstance(data, dict):
        if len(data) > MAX_ITEMS:
            raise Refused(_("An object may have %d keys.") % MAX_ITEMS)
        for name, inner in field.fields.items() if type(data) is dict else ():
            _refuse_excess(inner, data.get(name))
    elif isinstance(field, serializers.ListField | serializers.ListSerializer) and isinstance(data, list):
        if len(data) > (most := getattr(field, "max_length", None) or MAX_ITEMS):
            words = {"field": field.field_name, "most": most}
            raise Refused(_("%(field)s may have %(most)d items.") % words, field=field.field_name or "")
        for item in data:
            _refuse_excess(field.child, item)


@cache
def listing(item: type[serializers.Serializer]) -> serializers.Serializer:
    """How the OpenAPI description shows a list of `item`."""
    return inline_serializer(
        f"{item.__name__.removesuffix('Serializer')}List",
        {"results": item(many=True), "next": serializers.CharField(allow_null=True)},
    )


def page(
    request: Request, items: Sequence[Any] | QuerySet, serializer: type[serializers.Serializer]
) -> Response:
    """One page of a list that is short or stable enough for its cursor to be an offset."""
    paging = checked(Paging, request.query_params)
    cursor, limit = paging["cursor"] or "0", paging["limit"]
    if not cursor.isdecimal() or len(cursor) > 9:
        raise Refused("cursor must be the `next` of an earlier page", field="cursor")
    found = list(items[int(cursor) : int(cursor) + limit + 1])
    following = str(int(cursor) + limit) if len(found) > limit else None
    return Response({"results": serializer(found[:limit], many=True).data, "next": following})
