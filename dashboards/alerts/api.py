"""The API for alerts, their rules, and the destinations that are notified."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import addresses
from skillops.accounts.roles import Right
from skillops.alerts import channels, destinations, messages, outbox, rule_matching, rules
from skillops.alerts.models import Alert, Rule, Topic
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.telemetry.queries.indicators import INDICATORS

TAGS = ["alerts"]


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}]})
class ThresholdField(serializers.FloatField):
    """A number or a text, passed on as it is. Its unit depends on the metric, so `alerts.rules` parses it."""

    def to_internal_value(self, data: Any) -> Any:
        return data


class AlertRuleSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField(max_length=100)
    metric = serializers.CharField(help_text=", ".join(f"`{name}`" for name in INDICATORS))
    direction = serializers.CharField(
        required=False,
        help_text="`above` or `below`; an equal value is neither. "
        "Default: `below` for `calls` and the success rates, else `above`.",
    )
    threshold = ThresholdField(help_text="A number in the metric's unit, or text such as `95%` or `1.5 s`.")
    window_minutes = serializers.IntegerField(min_value=1, max_value=7 * 24 * 60, default=15)
    target = serializers.CharField(
        required=False, help_text="`skill`, `each` or `all`. Default: `skill` if one is named, else `each`."
    )
    skill = serializers.CharField(required=False, allow_blank=True, max_length=1000)
    environment = serializers.CharField(
        required=False, allow_blank=True, max_length=1000, help_text="Default: production, under any name."
    )
    allow_unseen = serializers.BooleanField(
        write_only=True,
        required=False,
        help_text="Accept an unknown skill or environment even if it resembles a known one.",
    )
    min_sample = serializers.IntegerField(min_value=1, max_value=10**9, default=20)
    include_business = serializers.BooleanField(default=False)
    enabled = serializers.BooleanField(default=True)
    checked_until = serializers.SerializerMethodField(help_text="The end of the last window checked.")
    hindrance = NullIfEmptyField(
        read_only=True,
        help_text="Why the rule cannot be evaluated: "
        "`sample`, `unseen` (no call ever matched), `queue` or `storage`.",
    )

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_checked_until(self, rule: Rule) -> str | None:
        return InstantField().to_representation(rule.checked_us) if rule.checked_us else None


class SavedRuleSerializer(AlertRuleSerializer):
    detail = serializers.SerializerMethodField(help_text="A warning, if no call has ever matched the rule.")

    def get_detail(self, rule: Rule) -> str | None:
        return rule_matching.unmatched_warning(rule)


class AlertSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    rule_id = serializers.IntegerField(allow_null=True)
    name = serializers.CharField()
    skill = NullIfEmptyField(help_text="Null for all skills together.")
    environment = NullIfEmptyField()
    metric = serializers.CharField()
    direction = serializers.CharField()
    threshold = serializers.FloatField()
    window_minutes = serializers.IntegerField()
    include_business = serializers.BooleanField()
    started_at = InstantField(source="started_us")
    first_value = serializers.FloatField()
    judged_at = InstantField(
        source="judged_us", help_text="The end of the window in which `value` was measured."
    )
    value = serializers.FloatField()
    sample = serializers.IntegerField()
    ended_at = InstantField(source="ended_us", allow_null=True)
    ending = NullIfEmptyField(
        help_text="`recovered`, `changed`, `switched_off`, `deleted` or `too_few_calls`."
    )
    link = serializers.SerializerMethodField()

    @extend_schema_field(OpenApiTypes.URI)
    def get_link(self, alert: Alert) -> str:
        return addresses.base_url() + messages.page_path(alert)


class AlertQuery(Paging):
    firing = serializers.BooleanField(allow_null=True, default=None)
    skill = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


class Alerts(ProjectView):
    @extend_schema(tags=TAGS, parameters=[AlertQuery], responses=page_schema(AlertSerializer))
    def get(self, request: Request) -> Response:
        """Alerts that are firing or have ended, newest first."""
        query, alerts = validated(AlertQuery, request.query_params), self.project.alerts.all()
        if query["firing"] is not None:
            alerts = alerts.filter(ended_us__isnull=query["firing"])
        if query["skill"]:
            alerts = alerts.filter(skill=query["skill"])
        return page(request, alerts, AlertSerializer)


class Rules(ProjectView):
    write_right = Right.EDIT

    @extend_schema(
        tags=TAGS,
        operation_id="alert_rules_list",
        parameters=[Paging],
        responses=page_schema(AlertRuleSerializer),
    )
    def get(self, request: Request) -> Response:
        """The project's rules."""
        return page(request, self.project.alert_rules.all(), AlertRuleSerializer)

    @extend_schema(tags=TAGS, request=AlertRuleSerializer, responses={201: SavedRuleSerializer})
    def post(self, request: Request) -> Response:
        """Add a rule."""
        rule = rules.create(
            project=self.project, by=self.actor.user, **validated(AlertRuleSerializer, request.data)
        )
        return Response(SavedRuleSerializer(rule).data, 201)


class RuleDetail(ProjectView):
    write_right = Right.EDIT

    @extend_schema(tags=TAGS, responses=AlertRuleSerializer)
    def get(self, request: Request, rule_id: int) -> Response:
        """One rule."""
        return Response(AlertRuleSerializer(rules.find(self.project, rule_id)).data)

    @extend_schema(tags=TAGS, request=AlertRuleSerializer, responses=SavedRuleSerializer)
    def patch(self, request: Request, rule_id: int) -> Response:
        """Edit a rule or switch it off. Any change except a new name ends its alerts without a message."""
        fields = validated(AlertRuleSerializer, request.data, partial=True)
        rule = rules.change(project=self.project, by=self.actor.user, rule_id=rule_id, **fields)
        return Response(SavedRuleSerializer(rule).data)

    @extend_schema(tags=TAGS, responses={204: None})
    def delete(self, request: Request, rule_id: int) -> Response:
        """Remove a rule. Its alerts stay in the history."""
        rules.remove(project=self.project, by=self.actor.user, rule_id=rule_id)
        return Response(status=204)


class DestinationSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField(max_length=100)
    url = serializers.CharField(
        write_only=True, allow_blank=True, max_length=2000, help_text="A webhook or apprise URL. Never shown."
    )
    service = serializers.CharField(read_only=True)
    topics = serializers.ListField(
        child=serializers.CharField(allow_blank=True),
        required=False,
        help_text=f"Any of {', '.join(Topic.values)}. Default: all.",
    )
    language = serializers.CharField(required=False, help_text="`en` (default) or `zh-hans`.")


class DeliverySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    destination_id = serializers.IntegerField()
    topic = serializers.CharField()
    title = serializers.CharField()
    body = serializers.CharField()
    link = NullIfEmptyField()
    created_at = InstantField(source="created_us")
    state = serializers.CharField(help_text="`pending`, `sent` or `failed`.")
    attempts = serializers.IntegerField()
    error = NullIfEmptyField()


class DeliveryTestSerializer(serializers.Serializer):
    delivered = serializers.BooleanField()
    detail = serializers.CharField()


class Destinations(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(DestinationSerializer))
    def get(self, request: Request) -> Response:
        """The project's destinations, without their addresses."""
        return page(request, self.project.destinations.all(), DestinationSerializer)

    @extend_schema(tags=TAGS, request=DestinationSerializer, responses={201: DestinationSerializer})
    def post(self, request: Request) -> Response:
        """Add a destination."""
        destination = destinations.create(
            project=self.project, by=self.actor.user, **validated(DestinationSerializer, request.data)
        )
        return Response(DestinationSerializer(destination).data, 201)


class DestinationDetail(ProjectView):
    @extend_schema(tags=TAGS, request=DestinationSerializer, responses=DestinationSerializer)
    def patch(self, request: Request, destination_id: int) -> Response:
        """Edit a destination. An empty `url` keeps the stored one."""
        fields = validated(DestinationSerializer, request.data, partial=True)
        destination = destinations.change(
            project=self.project, by=self.actor.user, destination_id=destination_id, **fields
        )
        return Response(DestinationSerializer(destination).data)

    @extend_schema(tags=TAGS, responses={204: None})
    def delete(self, request: Request, destination_id: int) -> Response:
        """Remove a destination, and its pending messages."""
        destinations.remove(project=self.project, by=self.actor.user, destination_id=destination_id)
        return Response(status=204)


class DestinationTest(ProjectView):
    @extend_schema(tags=TAGS, request=None, responses=DeliveryTestSerializer)
    def post(self, request: Request, destination_id: int) -> Response:
        """Send a message now, and report whether the service accepted it."""
        try:
            destinations.send_test(project=self.project, destination_id=destination_id)
        except channels.DeliveryError as error:
            return Response({"delivered": False, "detail": _("Not delivered: %s") % error})
        return Response({"delivered": True, "detail": _("Delivered.")})


class Deliveries(ProjectView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(DeliverySerializer))
    def get(self, request: Request) -> Response:
        """Pending messages, and those of the last 30 days, newest first."""
        return page(request, outbox.project_deliveries(self.project), DeliverySerializer)


class DeliveryRetry(ProjectView):
    @extend_schema(tags=TAGS, request=None, responses={204: None})
    def post(self, request: Request, delivery_id: int) -> Response:
        """Try an undelivered message again now."""
        outbox.retry(project=self.project, delivery_id=delivery_id)
        return Response(status=204)
