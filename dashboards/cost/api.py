from operator import attrgetter, itemgetter

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.fields import BooleanField, FloatField
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common import parameters
from dashboards.common.serializers import ShareField
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.core import times
from skillops.telemetry.queries import costs
from skillops.telemetry.scope import Scope


class CostSerializer(serializers.Serializer):
    cost_usd = FloatField(
        source="spending.total.cost_usd",
        allow_null=True,
        help_text="The three purposes together. A cost is null when all of its model calls are unpriced.",
    )
    inside_cost_usd = FloatField(source="spending.inside.cost_usd", allow_null=True)
    routing_cost_usd = FloatField(source="spending.routing.cost_usd", allow_null=True)
    answering_cost_usd = FloatField(source="spending.answering.cost_usd", allow_null=True)


class SpendingSerializer(CostSerializer):
    model_calls = ShareField(
        source="spending.total.model_calls", help_text="One that chose two calls is half each."
    )
    unpriced_model_calls = ShareField(source="spending.total.unpriced", help_text="Left out of the costs.")
    input_tokens = ShareField(source="spending.total.input_tokens")
    output_tokens = ShareField(source="spending.total.output_tokens")


class CostSummarySerializer(serializers.Serializer):
    current = SpendingSerializer()
    previous = SpendingSerializer(help_text="The period of the same length that ends where this one starts.")


class SkillCostSerializer(SpendingSerializer):
    skill = NullIfEmptyField(source="name", help_text="Null for answering, and for the others.")
    others = BooleanField(help_text="This row adds up those beyond `top`.")


class ModelCostSerializer(SpendingSerializer):
    model = NullIfEmptyField(source="name", help_text="Null where none was named, and for the others.")
    others = BooleanField()


class UserCostSerializer(CostSerializer):
    user_id = NullIfEmptyField(source="name", help_text="Null where none was named, and for the others.")
    others = BooleanField()
    has_unpriced = BooleanField(source="spending.total.unpriced")


class DayCostSerializer(SpendingSerializer):
    day = serializers.DateField(help_text="In the project's time zone.")
    start_time = InstantField()
    end_time = InstantField()


class Top(Paging):
    top = serializers.IntegerField(
        min_value=1, max_value=10_000, default=50, help_text="How many get a row of their own."
    )


class CostView(ProjectView):
    @property
    def scope(self) -> Scope:
        return parameters.scope_of(self.request.query_params, self.project)

    @property
    def top(self) -> int:
        return validated(Top, self.request.query_params)["top"]


class Summary(CostView):
    @extend_schema(tags=["cost"], parameters=parameters.PARAMETERS, responses=CostSummarySerializer)
    def get(self, request: Request) -> Response:
        """What all model calls cost. Every breakdown adds up to this."""
        scope = self.scope
        periods = {"current": scope, "previous": scope.previous}
        totals = {name: {"spending": costs.total(period)} for name, period in periods.items()}
        return Response(CostSummarySerializer(totals).data)


class BySkill(CostView):
    @extend_schema(
        tags=["cost"], parameters=[*parameters.PARAMETERS, Top], responses=page_schema(SkillCostSerializer)
    )
    def get(self, request: Request) -> Response:
        """Cost by skill, the dearest first."""
        return computed_page(
            request,
            costs.breakdown("skill", self.scope, top=self.top),
            SkillCostSerializer,
            attrgetter("name", "others"),
        )


class ByModel(CostView):
    @extend_schema(
        tags=["cost"], parameters=[*parameters.PARAMETERS, Top], responses=page_schema(ModelCostSerializer)
    )
    def get(self, request: Request) -> Response:
        """Cost by model, the dearest first."""
        return computed_page(
            request,
            costs.breakdown("model", self.scope, top=self.top),
            ModelCostSerializer,
            attrgetter("name", "others"),
        )


class ByUser(CostView):
    @extend_schema(
        tags=["cost"], parameters=[*parameters.PARAMETERS, Top], responses=page_schema(UserCostSerializer)
    )
    def get(self, request: Request) -> Response:
        """Cost by user, the dearest first."""
        return computed_page(
            request, costs.by_user(self.scope, top=self.top), UserCostSerializer, attrgetter("name", "others")
        )


class ByDay(CostView):
    @extend_schema(
        tags=["cost"], parameters=[*parameters.PARAMETERS, Paging], responses=page_schema(DayCostSerializer)
    )
    def get(self, request: Request) -> Response:
        """Cost by day in the project's time zone, the first and last cut to the period."""
        days = costs.DailyTimeline(self.scope, self.project.zone)
        rows = [
            {
                "day": times.to_datetime(start, days.zone).date(),
                "start_time": start,
                "end_time": end,
                "spending": spending,
            }
            for (start, end), spending in zip(days.windows, costs.by_bucket(days), strict=True)
        ]
        return computed_page(request, rows, DayCostSerializer, itemgetter("day"))
