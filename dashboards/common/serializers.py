"""Serializers that several features share: calls, spans, findings, metrics and periods."""

from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, FloatField, IntegerField

from skillops.api.fields import InstantField, NullIfEmptyField, StoredJSONField
from skillops.findings.kinds import KINDS
from skillops.telemetry.queries.metrics import known_cost
from skillops.telemetry.rows import Call

OPTIONAL: dict[str, Any] = {"required": False, "allow_blank": True, "allow_null": True}  # field options


class JobPeriodSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, Any]:
        """`from` is a Python keyword, so it cannot be declared as an attribute."""
        return {
            "from": CharField(source="start", help_text="ISO 8601.", **OPTIONAL),
            "to": CharField(source="end", help_text="ISO 8601, not included.", **OPTIONAL),
            "period": CharField(help_text="Such as 30d, when there is no `from`.", **OPTIONAL),
            **super().get_fields(),
        }


class CallerSerializer(serializers.Serializer):
    user_id = NullIfEmptyField()
    session_id = NullIfEmptyField()
    permission = NullIfEmptyField(help_text="The permission under which the call ran.")
    channel = NullIfEmptyField()


class NextDecisionSerializer(serializers.Serializer):
    action = NullIfEmptyField(source="next_action")
    skill = NullIfEmptyField(source="next_skill")
    text = NullIfEmptyField(source="next_text")

    def to_representation(self, instance: Any) -> Any:
        decision = {key: value for key, value in super().to_representation(instance).items() if value}
        return decision or None


class SpanUsageSerializer(serializers.Serializer):
    model = NullIfEmptyField()
    input_tokens = IntegerField(allow_null=True)
    output_tokens = IntegerField(allow_null=True)
    cached_input_tokens = IntegerField(allow_null=True)
    cost_usd = FloatField(allow_null=True)


class CallUsageSerializer(SpanUsageSerializer):
    def to_representation(self, instance: Call) -> Any:
        if not instance.priced + instance.unpriced:  # the skill made no model call, of known or unknown cost
            return None
        cost = known_cost(instance.cost_usd, instance.priced, instance.unpriced)
        return super().to_representation(instance) | {"cost_usd": cost}


class EventSerializer(serializers.Serializer):
    """The fields that spans and calls have in common with an event sent to `/api/v1/events`."""

    trace_id = CharField()
    span_id = CharField()
    parent_span_id = NullIfEmptyField()
    start_time = InstantField(source="start_us")
    duration_ms = FloatField(allow_null=True)
    version = NullIfEmptyField()
    status = CharField()
    error_class = NullIfEmptyField()
    error_code = NullIfEmptyField()
    error_message = NullIfEmptyField()
    retryable = BooleanField(allow_null=True)
    context = NullIfEmptyField()  # type: ignore[assignment]
    confidence = FloatField(allow_null=True)
    candidates = StoredJSONField(help_text="The skills that the router considered.")
    confirmed = BooleanField(allow_null=True, help_text="Whether the end user confirmed the call.")
    params = StoredJSONField()
    raw_params = StoredJSONField(help_text="The params as the model wrote them, before repair.")
    result = StoredJSONField()
    next_decision = NextDecisionSerializer(source="*", allow_null=True)
    fallback = NullIfEmptyField()
    fallback_of = NullIfEmptyField(help_text="For a fallback, the `span_id` of the first attempt.")
    external_ms = FloatField(allow_null=True, help_text="Time spent waiting for external services.")
    caller = CallerSerializer(source="*")
    environment = NullIfEmptyField()
    agent = NullIfEmptyField(help_text="The agent that made the call.")
    server = NullIfEmptyField(
        help_text="The MCP server that ran it, or `built-in` for a coding agent's tool."
    )
    trigger = NullIfEmptyField(help_text="Who chose the skill, if the sender says: `model` or `user`.")
    attributes = StoredJSONField(absent="{}")


class SpanSerializer(EventSerializer):
    kind = CharField()
    name = NullIfEmptyField()
    format = CharField(source="source", help_text="The format in which the span arrived.")
    call_id = NullIfEmptyField()
    usage = SpanUsageSerializer(source="*")
    resource = StoredJSONField(absent="{}", help_text="OpenTelemetry's attributes of the sending process.")


class CallSerializer(EventSerializer):
    skill = CharField()
    user_id = NullIfEmptyField()
    session_id = NullIfEmptyField()
    usage = CallUsageSerializer(source="*", allow_null=True, help_text="Spent inside the skill.")
    routing_cost_usd = serializers.SerializerMethodField()
    chosen_by = NullIfEmptyField(help_text="The span of the model call or routing decision that chose it.")
    fallback_inferred = BooleanField(help_text="The retry was not reported, but inferred from call order.")
    outcome = NullIfEmptyField(
        help_text="How a first attempt ended: direct, retry, alternate, lost, failed, paused or cancelled."
    )
    called_by = NullIfEmptyField(help_text="The skill that this call ran inside.")
    failed_below = NullIfEmptyField(help_text="The nested skill whose failure this call passed up.")

    def get_routing_cost_usd(self, call: Call) -> float | None:
        return known_cost(call.routing_cost_usd, call.routing_priced, call.routing_unpriced)


class MetricsSerializer(serializers.Serializer):
    calls = IntegerField()
    failed = IntegerField()
    paused = IntegerField()
    cancelled = IntegerField()
    success_rate = FloatField(allow_null=True)
    success_rate_excluding_business = FloatField(allow_null=True)
    first_attempts = IntegerField()
    fallback_rate = FloatField(allow_null=True)
    rescued_by_retry = IntegerField()
    rescued_by_alternate = IntegerField()
    lost = IntegerField(help_text="First attempts that failed, and whose fallbacks failed too.")
    inferred_retries = IntegerField()
    avg_ms = FloatField(allow_null=True)
    p50_ms = FloatField(allow_null=True)
    p95_ms = FloatField(allow_null=True)
    p99_ms = FloatField(allow_null=True)
    input_tokens = IntegerField()
    output_tokens = IntegerField()
    cached_input_tokens = IntegerField()
    cost_usd = FloatField(allow_null=True, help_text="Spent inside skills. Null if wholly unpriced.")
    routing_cost_usd = FloatField(allow_null=True)
    total_cost_usd = FloatField(allow_null=True, help_text="`cost_usd` plus `routing_cost_usd`.")
    cost_per_call_usd = FloatField(allow_null=True)
    unpriced_calls = IntegerField(help_text="Model calls of unknown cost, which the costs leave out.")
    succeeded = IntegerField()
    failed_system = IntegerField()
    failed_param = IntegerField()
    failed_permission = IntegerField()
    failed_business = IntegerField()
    failed_unknown = IntegerField()
    passed_up = IntegerField(help_text="Failed calls that passed up the failure of a nested skill.")
    direct = IntegerField(help_text="First attempts that succeeded with no fallback.")
    unrescued = IntegerField(help_text="First attempts that failed with no fallback.")
    paused_first_attempts = IntegerField()
    cancelled_first_attempts = IntegerField()
    direct_rate = FloatField(
        allow_null=True, help_text="`direct` over the first attempts that are neither paused nor cancelled."
    )
    served_rate = FloatField(allow_null=True, help_text="Like `direct_rate`, counting rescued calls too.")
    handoffs = IntegerField()
    handoff_rate = FloatField(allow_null=True)
    timed = IntegerField(help_text="Calls with a known duration. The next four fields sum over them.")
    model_ms = FloatField()
    external_ms = FloatField()
    nested_ms = FloatField()
    own_ms = FloatField(help_text="Time outside model calls, external services and nested skills.")
    with_result = IntegerField(help_text="Calls that reported a result.")
    avg_result_bytes = FloatField(allow_null=True)
    max_result_bytes = IntegerField()


class ShareField(FloatField):
    """A count that may be fractional, rounded to hide floating-point error."""

    def to_representation(self, value: float) -> Any:
        return round(value, 6)


class CallFindingSerializer(serializers.Serializer):
    kind = CharField(help_text=", ".join(KINDS))
    trace_id = CharField()
    span_id = CharField()
    session_id = NullIfEmptyField()
    skill = CharField()
    version = NullIfEmptyField()
    start_time = InstantField(source="start_us")
    message = CharField(help_text="In the language of `Accept-Language`.")
    figures = serializers.DictField(help_text="The values that are filled into the message.")
    muted = BooleanField()
