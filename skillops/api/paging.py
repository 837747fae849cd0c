"""Validation and pagination for the API. A list is returned as {"results": [...], "next": cursor or null}."""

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
# The most keys in an object of a request's body, and the most items in a list that sets no `max_length`.
MAX_ITEMS = 1000

# The types in a cursor, by model field. A cursor is untrusted, and PostgreSQL cannot compare text with a NUL.
_KEY_TYPES = {
    "CharField": Annotated[str, Meta(pattern=r"^[^\x00]*$")],
    "DateTimeField": Annotated[datetime, Meta(tz=True)],
}
_Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
_Offset = Annotated[int, Meta(ge=0)]
RowKey = Callable[[Any], object]  # returns what identifies a row
Page = tuple[list[Any], str | None]  # its rows, and the cursor of the next page


class Paging(serializers.Serializer):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    cursor = serializers.CharField(default="", allow_blank=True, help_text="The `next` of the page before.")


def validated(serializer: type[serializers.Serializer], data: Any, **options: Any) -> dict[str, Any]:
    """The data as the serializer validates it. Raises an error that the API answers with 400."""
    instance = serializer(data=data, **options)
    _check_sizes(instance, data)
    instance.is_valid(raise_exception=True)
    return instance.validated_data


def _check_sizes(field: serializers.Field | None, data: Any) -> None:
    """Refuse oversized lists and objects early: DRF would validate every item before checking the length."""
    if isinstance(field, serializers.Serializer) and isinstance(data, dict):
        if len(data) > MAX_ITEMS:
            raise InvalidRequest(_("An object may have %d keys.") % MAX_ITEMS)
        for name, child in field.fields.items() if type(data) is dict else ():  # Django caps a form's size
            _check_sizes(child, data.get(name))
    elif isinstance(field, serializers.ListField | serializers.ListSerializer) and isinstance(data, list):
        if len(data) > (max_items := getattr(field, "max_length", None) or MAX_ITEMS):
            message = _("%(field)s may have %(most)d items.") % {"field": field.field_name, "most": max_items}
            raise InvalidRequest(message, field=field.field_name or "")
        for item in data:
            _check_sizes(field.child, item)


@cache
def page_schema(row_type: type[serializers.Serializer]) -> serializers.Serializer:
    """The OpenAPI schema of a page of rows."""
    fields: dict[str, Any] = {"results": row_type(many=True), "next": serializers.CharField(allow_null=True)}
    return inline_serializer(f"{row_type.__name__.removesuffix('Serializer')}List", fields)


def page(request: Request, rows: QuerySet, serializer: type[serializers.Serializer]) -> Response:
    """The page of a queryset that the request's `limit` and `cursor` ask for."""
    page_rows, next_cursor = keyset_page(rows, **validated(Paging, request.query_params))
    return Response({"results": serializer(page_rows, many=True).data, "next": next_cursor})


def computed_page(
    request: Request, rows: Sequence[Any], serializer: type[serializers.Serializer], key: RowKey
) -> Response:
    """Like `page`, for a list that is not a queryset. `key` must be unique for each row."""
    page_rows, next_cursor = _snapshot_page(rows, key, **validated(Paging, request.query_params))
    return Response({"results": serializer(page_rows, many=True).data, "next": next_cursor})


def keyset_page(rows: QuerySet, *, limit: int, cursor: str) -> Page:
    """A page of rows and the next page's cursor, which holds the sort key of the last row.

    An offset would repeat or skip rows when rows are added or removed between two pages. The queryset must
    be ordered by non-null fields of its own model.
    """
    order = [str(name) for name in rows.query.order_by or rows.model._meta.ordering]
    if not {"id", "-id"} & set(order):
        order.append("id")
    fields = [rows.model._meta.get_field(name.lstrip("-")) for name in order]
    list_name = " ".join([rows.model._meta.model_name, *order])
    key_type = tuple[*(_KEY_TYPES.get(field.get_internal_type(), cursors.Int64) for field in fields)]  # type: ignore[valid-type, misc]
    if (cursor_key := cursors.decode(list_name, cursor, key_type)) is not None:
        after_cursor, equal_so_far = Q(), Q()
        for name, field, value in zip(order, fields, cursor_key, strict=True):
            after_cursor |= equal_so_far & Q((f"{field.name}__{'lt' if name[0] == '-' else 'gt'}", value))
            equal_so_far &= Q(**{field.name: value})
        rows = rows.filter(after_cursor)
    page_rows = list(rows.order_by(*order)[: limit + 1])
    if len(page_rows) <= limit:
        return page_rows, None
    last_key = [getattr(page_rows[limit - 1], field.attname) for field in fields]
    return page_rows[:limit], cursors.encode(list_name, last_key)


def _snapshot_page(rows: Sequence[Any], key: RowKey, *, limit: int, cursor: str) -> Page:
    """A page of a list that is computed anew for each request, such as skills ranked by their calls.

    The order can change between requests, so a sort key cannot mark a position. The first page caches
    its order as digests of the rows' keys. Later pages follow that order, with each row's current values.
    """
    if not cursor and len(rows) <= limit:
        return list(rows), None
    secret = salted_hmac("paging", "").digest()  # keyed digests, since some row keys are user ids
    digests = [blake2b(repr(key(row)).encode(), digest_size=8, key=secret).digest() for row in rows]
    current_order_id = blake2b(b"".join(digests), digest_size=16).hexdigest()
    order_id, start = cursors.decode("computed", cursor, tuple[_Digest, _Offset]) or (current_order_id, 0)
    order = digests if order_id == current_order_id else caches["paging"].get(order_id)
    if order is None:
        raise Conflict(_("The list has changed, and this cursor has expired. Start from its first page."))
    if not cursor:
        caches["paging"].set(order_id, order)
    by_digest, end = dict(zip(digests, rows, strict=True)), start + limit
    page_rows = [by_digest[digest] for digest in order[start:end] if digest in by_digest]
    return page_rows, cursors.encode("computed", [order_id, end]) if end < len(order) else None
