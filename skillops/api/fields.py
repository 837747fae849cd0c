"""Serializer fields that many routes share, most of them for values as ClickHouse stores them."""

from typing import Any

import msgspec
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from skillops.core.times import to_datetime


@extend_schema_field(OpenApiTypes.DATETIME)
class InstantField(serializers.Field):
    """Microseconds since 1970, returned as an ISO 8601 time in UTC."""

    def to_representation(self, value: int) -> str:
        return to_datetime(value).isoformat().replace("+00:00", "Z")


class NullIfEmptyField(serializers.CharField):
    """Text that is stored as "" when unknown, and returned as null."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: str) -> Any:
        return value or None


@extend_schema_field(OpenApiTypes.ANY)
class StoredJSONField(serializers.Field):
    """JSON text, returned without being parsed. `absent` is the JSON to return for empty text."""

    def __init__(self, absent: str = "null", **options: Any) -> None:
        super().__init__(allow_null=True, **options)
        self.absent = absent

    def to_representation(self, value: str) -> msgspec.Raw:
        return msgspec.Raw(value or self.absent)


class OptionalTextField(serializers.CharField):
    """Text that may be blank or absent. Either way it is validated as the empty string."""

    def __init__(self, **options: Any) -> None:
        super().__init__(default="", allow_blank=True, **options)


class StringListField(serializers.ListField):
    child = serializers.CharField()
