"""The API for a project's masking settings, and for previewing them."""

from functools import cached_property
from typing import Any

from django.http import QueryDict
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, IntegerField

from dashboards.common.api_views import FeatureView, endpoint
from skillops.api.paging import validated
from skillops.masking import policies
from skillops.masking.models import Policy
from skillops.masking.rules import RULES

MAX_SAMPLE_LENGTH = 100_000


class LinesField(serializers.ListField):
    """A list, or a text with one item on each line, as a form sends it."""

    def __init__(self, max_items: int, help_text: str, max_item_length: int = 100) -> None:
        child = CharField(max_length=max_item_length)
        super().__init__(child=child, max_length=max_items, required=False, help_text=help_text)

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, str):
            data = [line for line in data.splitlines() if line.strip()]
        return super().to_internal_value(data)


class MaskingRulesSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        return {rule: BooleanField(required=False) for rule in RULES}


class MaskingSerializer(serializers.Serializer):
    enabled = BooleanField(required=False)
    rules = MaskingRulesSerializer(required=False)
    keys = LinesField(100, "Further keys whose values are masked.")
    patterns = LinesField(20, "RE2 patterns. Masks the first group, or else the match.", max_item_length=500)
    exempt_keys = LinesField(100, "Keys under which nothing is masked.")
    exempt_values = LinesField(100, "Values that are never masked. `*` stands for any text.")


class MaskingChangeSerializer(MaskingSerializer):
    reason = CharField(required=False, allow_blank=True, max_length=1000)


class MaskingSampleSerializer(MaskingSerializer):
    text = CharField(max_length=MAX_SAMPLE_LENGTH, trim_whitespace=False, help_text="Text or JSON.")


class MaskingPreviewSerializer(serializers.Serializer):
    text = CharField()
    masks = IntegerField(help_text="How many values were masked.")


class MaskingView(FeatureView):
    @cached_property
    def body(self) -> dict[str, Any]:
        if isinstance(data := self.request.data, QueryDict):
            # A form sends "false" for each switch, and then "true" for each switch that is ticked.
            rules = {rule: data[f"rules.{rule}"] for rule in RULES if f"rules.{rule}" in data}
            data = data.dict() | {"rules": rules}
        return validated(self.body_serializer, data)


def _policy_fields(policy: Policy) -> dict[str, Any]:
    lists = {name: getattr(policy, name) for name in policies.LIST_FIELDS}
    return {"enabled": policy.enabled, "rules": policies.rule_switches(policy), **lists}


class Masking(MaskingView):
    @endpoint(MaskingSerializer)
    def get(self) -> object:
        """The project's masking settings."""
        return _policy_fields(policies.get_or_default(self.project.id))

    @endpoint(MaskingSerializer, body=MaskingChangeSerializer)
    def patch(self) -> object:
        """Change the settings for spans that arrive from now on. A list replaces the whole stored list."""
        return _policy_fields(policies.change(actor=self.actor, **self.body))


class Preview(MaskingView):
    @endpoint(MaskingPreviewSerializer, body=MaskingSampleSerializer)
    def post(self) -> object:
        """Mask a text with the project's settings, or with the settings given. Nothing is stored."""
        text, mask_count = policies.preview(actor=self.actor, **self.body)
        return {"text": text, "masks": mask_count}
