"""The API for a project's model prices and error rules, and for reprocessing past traces with them."""

from operator import attrgetter
from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, scoped_list_schema
from dashboards.common.serializers import ShareField
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, computed_page, page, page_schema, validated
from skillops.core.errors import NotFound
from skillops.telemetry import error_rules, reprocessing
from skillops.telemetry.models import Currency, ErrorClass, ResettlementState
from skillops.telemetry.pricing import prices


class PriceSerializer(serializers.Serializer):
    model = serializers.CharField(help_text="Case-insensitive. Also matches `PROVIDER/MODEL`.")
    input = serializers.FloatField(help_text="Per million tokens, in `currency`.")
    output = serializers.FloatField()
    cached_input = serializers.FloatField(required=False, allow_null=True, help_text="Default: `input`.")
    currency = serializers.ChoiceField(Currency.choices, default=Currency.USD.value)
    yuan_per_dollar = serializers.FloatField(
        required=False, allow_null=True, help_text="For CNY. Default: the server's setting."
    )
    updated_at = serializers.DateTimeField(read_only=True)


class RatesSerializer(serializers.Serializer):
    input = serializers.FloatField(help_text="Dollars per million tokens, for a short prompt.")
    output = serializers.FloatField()
    cached_input = serializers.FloatField()


class KnownModelSerializer(serializers.Serializer):
    model = serializers.CharField()
    model_calls = ShareField(source="used.model_calls")
    unpriced_model_calls = ShareField(source="used.unpriced")
    built_in_price = RatesSerializer(source="built_in", allow_null=True)
    own_price = PriceSerializer(source="own", allow_null=True)


class ErrorRuleSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    pattern = serializers.CharField(
        help_text="Matches a whole error code, exception type or message, ignoring case. `*` is any text."
    )
    error_class = serializers.ChoiceField(ErrorClass.choices)


class Prices(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=["prices"], parameters=[Paging], responses=page_schema(PriceSerializer))
    def get(self, request: Request) -> Response:
        """The project's own prices, which override the built-in table."""
        return page(request, self.project.prices.all(), PriceSerializer)

    @extend_schema(tags=["prices"], request=PriceSerializer, responses=PriceSerializer)
    def post(self, request: Request) -> Response:
        """Set or replace a model's price, for traces that arrive from now on."""
        price = prices.set_price(
            project=self.project, by=self.actor.user, **validated(PriceSerializer, request.data)
        )
        return Response(PriceSerializer(price).data)


class PriceDetail(ProjectView):
    @extend_schema(tags=["prices"], responses={204: None})
    def delete(self, request: Request, model: str) -> Response:
        """Go back to the built-in price, if there is one."""
        prices.remove_price(project=self.project, by=self.actor.user, model=model)
        return Response(status=204)


class Models(ScopedView):
    read_right = Right.ADMINISTER

    @scoped_list_schema("prices", KnownModelSerializer)
    def get(self, request: Request) -> Response:
        """The models used in the period or priced by the project, with their built-in and own prices."""
        models = prices.list_models(self.project, self.scope)
        return computed_page(request, models, KnownModelSerializer, attrgetter("model"))


class ErrorRules(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=["error rules"], parameters=[Paging], responses=page_schema(ErrorRuleSerializer))
    def get(self, request: Request) -> Response:
        """The project's own rules, in the order in which they are tried."""
        return page(request, self.project.error_rules.all(), ErrorRuleSerializer)

    @extend_schema(tags=["error rules"], request=ErrorRuleSerializer, responses=ErrorRuleSerializer)
    def post(self, request: Request) -> Response:
        """Add a rule or change its class, for traces that arrive from now on."""
        rule = error_rules.set_rule(
            project=self.project, by=self.actor.user, **validated(ErrorRuleSerializer, request.data)
        )
        return Response(ErrorRuleSerializer(rule).data)


class ErrorRuleDetail(ProjectView):
    @extend_schema(tags=["error rules"], responses={204: None})
    def delete(self, request: Request, rule_id: int) -> Response:
        """Remove a rule."""
        error_rules.remove_rule(project=self.project, by=self.actor.user, rule_id=rule_id)
        return Response(status=204)


# "Resettlement" is the API's name for a reprocessing job.
class ResettlementPeriodSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, Any]:
        optional: dict[str, Any] = {"required": False, "allow_blank": True, "allow_null": True}
        return {
            "from": serializers.CharField(
                source="start", help_text="ISO 8601. Default: no bound.", **optional
            ),
            "to": serializers.CharField(source="end", help_text="ISO 8601, not included.", **optional),
            "period": serializers.CharField(help_text="Such as 30d, when there is no `from`.", **optional),
        }


class ResettlementSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    start_time = InstantField(source="start_us", allow_null=True)
    end_time = InstantField(source="end_us", allow_null=True)
    state = serializers.CharField(help_text=", ".join(ResettlementState.values))
    progress = serializers.FloatField(help_text="From 0 to 1.")
    total_spans = serializers.IntegerField(allow_null=True, help_text="Null until the job starts.")
    error = NullIfEmptyField()
    requested_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


class ReprocessingJobs(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(
        tags=["prices"],
        operation_id="resettlements_list",
        parameters=[Paging],
        responses=page_schema(ResettlementSerializer),
    )
    def get(self, request: Request) -> Response:
        """The reprocessing jobs, newest first."""
        return page(request, self.project.resettlements.all(), ResettlementSerializer)

    @extend_schema(
        tags=["prices"], request=ResettlementPeriodSerializer, responses={202: ResettlementSerializer}
    )
    def post(self, request: Request) -> Response:
        """Apply the current prices and error rules to past traces: all of them, unless a period is given."""
        period = validated(ResettlementPeriodSerializer, request.data)
        job = reprocessing.request(
            project=self.project, by=self.actor.user, **{name: text or "" for name, text in period.items()}
        )
        return Response(ResettlementSerializer(job).data, status=202)


class ReprocessingJobDetail(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=["prices"], responses=ResettlementSerializer)
    def get(self, request: Request, job_id: int) -> Response:
        """The progress of a reprocessing job."""
        if (job := self.project.resettlements.filter(id=job_id).first()) is None:
            raise NotFound(_("This project has no resettlement %d.") % job_id)
        return Response(ResettlementSerializer(job).data)
