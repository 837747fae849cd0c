"""The API for alerts, their rules, and the destinations that are notified."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import AdminView, EditorView, FeatureView, Rows, endpoint, list_endpoint
from skillops.accounts import addresses
from skillops.alerts import channels, destinations, messages, outbox, rule_matching, rules
from skillops.alerts.models import Alert, Rule, Topic
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging
from skillops.telemetry.queries.indicators import INDICATORS


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}]})
class ThresholdField(FloatField):
    """A number or text. `alerts.rules` parses it later, because its unit depends on the rule's metric."""

    def to_internal_value(self, data: Any) -> Any:
        return data


class AlertRuleSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    name = CharField(max_length=100)
    metric = CharField(help_text=", ".join(f"`{name}`" for name in INDICATORS))
    direction = CharField(
        required=False,
        help_text="`above` or `below`; an equal value is neither. "
        "Default: `below` for `calls` and the success rates, else `above`.",
    )
    threshold = ThresholdField(help_text="A number in the metric's unit, or text such as `95%` or `1.5 s`.")
    window_minutes = IntegerField(min_value=1, max_value=7 * 24 * 60, default=15)
    target = CharField(
        required=False,
        help_text="Watch one `skill` (the default if a skill is named), `each` (otherwise) or `all` in sum.",
    )
    skill = CharField(required=False, allow_blank=True, max_length=1000)
    environment = CharField(
        required=False, allow_blank=True, max_length=1000, help_text="Default: production, under any name."
    )
    agent = CharField(required=False, allow_blank=True, max_length=1000, help_text="Default: any.")
    server = CharField(required=False, allow_blank=True, max_length=1000, help_text="Default: any.")
    hide_built_in = BooleanField(default=False, help_text="Leave out a coding agent's own tools.")
    allow_unseen = BooleanField(
        write_only=True,
        required=False,
        help_text="Accept an unknown skill, environment, agent or server even if it resembles a known name.",
    )
    min_sample = IntegerField(min_value=1, max_value=10**9, default=20, help_text="Calls per window.")
    include_business = BooleanField(default=False, help_text="Count business failures as failures.")
    enabled = BooleanField(default=True)
    checked_until = serializers.SerializerMethodField(help_text="The end of the last window checked.")
    hindrance = NullIfEmptyField(
        read_only=True,
        help_text="Why the rule cannot be evaluated: "
        "`sample` (too few calls), `unseen` (no call ever matched), `queue` (behind) or `storage` (down).",
    )

    @extend_schema_field(DateTimeField(allow_null=True))
    def get_checked_until(self, rule: Rule) -> str | None:
        return InstantField().to_representation(rule.checked_us) if rule.checked_us else None


class SavedRuleSerializer(AlertRuleSerializer):
    detail = serializers.SerializerMethodField(help_text="A warning, if no call has ever matched the rule.")

    def get_detail(self, rule: Rule) -> str | None:
        return rule_matching.unmatched_warning(rule)


class AlertSerializer(serializers.Serializer):
    id = IntegerField()
    rule_id = IntegerField(allow_null=True)
    name = CharField()
    skill = NullIfEmptyField(help_text="Null for all skills together.")
    environment = NullIfEmptyField()
    agent = NullIfEmptyField()
    server = NullIfEmptyField()
    hide_built_in = BooleanField()
    metric = CharField()
    direction = CharField()
    threshold = FloatField()
    window_minutes = IntegerField()
    include_business = BooleanField()
    started_at = InstantField(source="started_us")
    first_value = FloatField(help_text="The metric's value when the alert started.")
    judged_at = InstantField(source="judged_us", help_text="The end of the window that gave `value`.")
    value = FloatField()
    sample = IntegerField(help_text="How many calls `value` is measured from.")
    ended_at = InstantField(source="ended_us", allow_null=True)
    ending = NullIfEmptyField(
        help_text="Why the alert ended: `recovered`, `changed`, `switched_off`, `deleted` or `too_few_calls`."
    )
    link = serializers.SerializerMethodField()

    @extend_schema_field(OpenApiTypes.URI)
    def get_link(self, alert: Alert) -> str:
        return addresses.base_url() + messages.page_path(alert)


class AlertQuery(Paging):
    firing = BooleanField(allow_null=True, default=None)
    skill = CharField(default="", allow_blank=True, trim_whitespace=False)


class Alerts(FeatureView):
    @list_endpoint(AlertSerializer, query=AlertQuery)
    def get(self) -> Rows:
        """Alerts that are firing or have ended, newest first."""
        query, alerts = self.query, self.project.alerts.all()
        if query["firing"] is not None:
            alerts = alerts.filter(ended_us__isnull=query["firing"])
        if query["skill"]:
            alerts = alerts.filter(skill=query["skill"])
        return alerts


class Rules(EditorView):
    @list_endpoint(AlertRuleSerializer, operation_id="alert_rules_list")
    def get(self) -> Rows:
        """The project's rules."""
        return self.project.alert_rules.all()

    @endpoint({201: SavedRuleSerializer}, body=AlertRuleSerializer)
    def post(self) -> object:
        """Add a rule."""
        return rules.create(project=self.project, by=self.actor.user, **self.body)


class RuleDetail(EditorView):
    @endpoint(AlertRuleSerializer)
    def get(self, rule_id: int) -> object:
        """One rule."""
        return rules.find(self.project, rule_id)

    @endpoint(SavedRuleSerializer, body=AlertRuleSerializer, partial=True)
    def patch(self, rule_id: int) -> object:
        """Edit a rule or switch it off. Any change except a new name ends its alerts without a message."""
        return rules.change(project=self.project, by=self.actor.user, rule_id=rule_id, **self.body)

    @endpoint({204: None})
    def delete(self, rule_id: int) -> None:
        """Remove a rule. Its alerts stay in the history."""
        rules.remove(project=self.project, by=self.actor.user, rule_id=rule_id)


class DestinationSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    name = CharField(max_length=100)
    url = CharField(
        write_only=True, allow_blank=True, max_length=2000, help_text="A webhook or apprise URL. Never shown."
    )
    service = CharField(read_only=True)
    topics = serializers.ListField(
        child=CharField(allow_blank=True),
        required=False,
        help_text=f"Any of {', '.join(Topic.values)}. Default: all.",
    )
    language = CharField(required=False, help_text="`en` (default) or `zh-hans`.")


class DeliverySerializer(serializers.Serializer):
    id = IntegerField()
    destination_id = IntegerField()
    topic = CharField()
    title = CharField()
    body = CharField()
    link = NullIfEmptyField()
    created_at = InstantField(source="created_us")
    state = CharField(help_text="`pending`, `sent` or `failed`.")
    attempts = IntegerField()
    error = NullIfEmptyField()


class DeliveryTestSerializer(serializers.Serializer):
    delivered = BooleanField()
    detail = CharField()


class Destinations(AdminView):
    @list_endpoint(DestinationSerializer)
    def get(self) -> Rows:
        """The project's destinations, without their addresses."""
        return self.project.destinations.all()

    @endpoint({201: DestinationSerializer}, body=DestinationSerializer)
    def post(self) -> object:
        """Add a destination."""
        return destinations.create(project=self.project, by=self.actor.user, **self.body)


class DestinationDetail(FeatureView):
    @endpoint(DestinationSerializer, body=DestinationSerializer, partial=True)
    def patch(self, destination_id: int) -> object:
        """Edit a destination. An empty `url` keeps the stored URL."""
        return destinations.change(
            project=self.project, by=self.actor.user, destination_id=destination_id, **self.body
        )

    @endpoint({204: None})
    def delete(self, destination_id: int) -> None:
        """Remove a destination, and its pending messages."""
        destinations.remove(project=self.project, by=self.actor.user, destination_id=destination_id)


class DestinationTest(FeatureView):
    @endpoint(DeliveryTestSerializer)
    def post(self, destination_id: int) -> object:
        """Send a message now, and report whether the service accepted it."""
        try:
            destinations.send_test(project=self.project, destination_id=destination_id)
        except channels.DeliveryError as error:
            return {"delivered": False, "detail": _("Not delivered: %s") % error}
        return {"delivered": True, "detail": _("Delivered.")}


class Deliveries(FeatureView):
    @list_endpoint(DeliverySerializer)
    def get(self) -> Rows:
        """Pending messages, and all messages of the last 30 days, newest first."""
        return outbox.project_deliveries(self.project)


class DeliveryRetry(FeatureView):
    @endpoint({204: None})
    def post(self, delivery_id: int) -> None:
        """Try an undelivered message again now."""
        outbox.retry(project=self.project, delivery_id=delivery_id)
