"""Lists are {"results": [...], "next": cursor or null}."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from hashlib import blake2b
from typing import Annotated, Any

from django.core.cache import caches
from django.db.models import Q, QuerySet
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from drf_spectacular.utils import inline_serializer
from msgspec import Meta
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.core import cursors
from skillops.core.errors import Conflict, InvalidRequest

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000
# Of a body's keys, and of the items of a list that has no limit of its own.
MAX_ITEMS = 1000

# What a cursor may hold. It comes from outside, and PostgreSQL cannot compare text with a NUL in it.
_KEY_TYPES = {
    "CharField": Annotated[str, Meta(pattern=r"^[^\x00]*$")],
    "DateTimeField": Annotated[datetime, Meta(tz=True)],
}
_Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
_Place = Annotated[int, Meta(ge=0)]
Key = Callable[[Any], object]
Page = tuple[list[Any], str | None]  # its rows, and the cursor of the next page


class Paging(serializers.Serializer):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    cursor = serializers.CharField(default="", allow_blank=True, help_text="The `next` of the page before.")


def validated(serializer: type[serializers.Serializer], data: Any, **options: Any) -> dict[str, Any]:
    instance = serializer(data=data, **options)
    _refuse_excess(instance, data)
    instance.is_valid(raise_exception=True)
    return instance.validated_data


def _refuse_excess(field: serializers.Field | None, data: Any) -> None:
    """DRF checks every item of a list, and words an error for each, before it looks at the length."""
    if isinstance(field, serializers.Serializer) and isinstance(data, dict):
        if len(data) > MAX_ITEMS:
            raise InvalidRequest(_("An object may have %d keys.") % MAX_ITEMS)
        for name, inner in field.fields.items() if type(data) is dict else ():
            _refuse_excess(inner, data.get(name))
    elif isinstance(field, serializers.ListField | serializers.ListSerializer) and isinstance(data, list):
        if len(data) > (most := getattr(field, "max_length", None) or MAX_ITEMS):
            words = {"field": field.field_name, "most": most}
            raise InvalidRequest(
                _("%(field)s may have %(most)d items.") % words, field=field.field_name or ""
            )
        for item in data:
            _refuse_excess(field.child, item)


@cache
def page_schema(item: type[serializers.Serializer]) -> serializers.Serializer:
    """How the OpenAPI description shows a list of `item`."""
    return inline_serializer(
        f"{item.__name__.removesuffix('Serializer')}List",
        {"results": item(many=True), "next": serializers.CharField(allow_null=True)},
    )


def page(request: Request, rows: QuerySet, serializer: type[serializers.Serializer]) -> Response:
    found, following = keyset_page(rows, **validated(Paging, request.query_params))
    return Response({"results": serializer(found, many=True).data, "next": following})


def computed_page(
    request: Request, rows: Sequence[Any], serializer: type[serializers.Serializer], key: Key
) -> Response:
    """One page of a list that is not a queryset. `key` tells its rows apart."""
    found, following = _of_computed(rows, key, **validated(Paging, request.query_params))
    return Response({"results": serializer(found, many=True).data, "next": following})


def keyset_page(rows: QuerySet, *, limit: int, cursor: str) -> Page:
    """A page, and the next one's cursor, which holds the sort key of the last row (keyset paging).

    An offset would repeat or skip rows when others are added or removed between two pages. The fields that
    the rows are sorted by must be their own, and not null.
    """
    order = [str(name) for name in rows.query.order_by or rows.model._meta.ordering]
    if not {"id", "-id"} & set(order):
        order.append("id")
    fields = [rows.model._meta.get_field(name.lstrip("-")) for name in order]
    listing = " ".join([rows.model._meta.model_name, *order])
    shape = tuple[*(_KEY_TYPES.get(field.get_internal_type(), cursors.Int64) for field in fields)]  # type: ignore[valid-type, misc]
    if (last := cursors.decode(listing, cursor, shape)) is not None:
        after, tied = Q(), Q()
        for name, field, value in zip(order, fields, last, strict=True):
            after |= tied & Q(**{f"{field.name}__{'lt' if name.startswith('-') else 'gt'}": value})
            tied &= Q(**{field.name: value})
        rows = rows.filter(after)
    found = list(rows.order_by(*order)[: limit + 1])
    if len(found) <= limit:
        return found, None
    return found[:limit], cursors.encode(listing, [getattr(found[limit - 1], one.attname) for one in fields])


def _of_computed(rows: Sequence[Any], key: Key, *, limit: int, cursor: str) -> Page:
    """A page of a list that is computed anew for each request, such as skills ranked by their calls.

    Rows of such a list overtake each other, so no sort key marks a place in it. Later pages follow the
    order that the first page saw, with each row's present values. The cache holds that order as digests.
    """
    if not cursor and len(rows) <= limit:
        return list(rows), None
    secret = salted_hmac("paging", "").digest()  # some keys are user ids
    digests = [blake2b(repr(key(row)).encode(), digest_size=8, key=secret).digest() for row in rows]
    present = blake2b(b"".join(digests), digest_size=16).hexdigest()
    first, start = cursors.decode("computed", cursor, tuple[_Digest, _Place]) or (present, 0)
    order = digests if first == present else caches["paging"].get(first)
    if order is None:
        raise Conflict(_("The list has changed, and this cursor has expired. Start from its first page."))
    if not cursor:
        caches["paging"].set(first, order)
    by_digest, end = dict(zip(digests, rows, strict=True)), start + limit
    found = [by_digest[digest] for digest in order[start:end] if digest in by_digest]
    return found, cursors.encode("computed", [first, end]) if end < len(order) else None
