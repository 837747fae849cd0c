"""The API for the cost of model calls: in total, and by skill, model, end user and day."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.fields import BooleanField, FloatField
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.parameters import ScopedView, ScopeQuery, scoped_list_schema
from dashboards.common.serializers import ShareField
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, computed_page, validated
from skillops.core import times
from skillops.telemetry.queries import costs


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
        source="spending.total.model_calls",
        help_text="A model call that chose two calls counts half for each.",
    )
    unpriced_model_calls = ShareField(source="spending.total.unpriced", help_text="Left out of the costs.")
    input_tokens = ShareField(source="spending.total.input_tokens")
    output_tokens = ShareField(source="spending.total.output_tokens")


class CostSummarySerializer(serializers.Serializer):
    current = SpendingSerializer()
    previous = SpendingSerializer(help_text="The period of the same length that ends where this one starts.")


class SkillCostSerializer(SpendingSerializer):
    skill = NullIfEmptyField(source="name", help_text="Null for answering costs, and in the `others` row.")
    others = BooleanField(help_text="This row adds up those beyond `top`.")


class ModelCostSerializer(SpendingSerializer):
    model = NullIfEmptyField(source="name", help_text="Null if none was sent, and in the `others` row.")
    others = BooleanField()


class UserCostSerializer(CostSerializer):
    user_id = NullIfEmptyField(source="name", help_text="Null if none was sent, and in the `others` row.")
    others = BooleanField()
    has_unpriced = BooleanField(source="spending.total.unpriced")


class DayCostSerializer(SpendingSerializer):
    day = serializers.DateField(help_text="In the project's time zone.")
    start_time = InstantField()
    end_time = InstantField()


class TopQuery(Paging):
    top = serializers.IntegerField(
        min_value=1, max_value=10_000, default=50, help_text="How many get a row of their own."
    )


class BreakdownView(ScopedView):
    def respond(self, breakdown: Callable[..., Any], row: type[serializers.Serializer]) -> Response:
        rows = breakdown(self.scope, top=validated(TopQuery, self.request.query_params)["top"])
        return computed_page(self.request, rows, row, attrgetter("name", "others"))


class Summary(ScopedView):
    @extend_schema(tags=["cost"], parameters=[ScopeQuery], responses=CostSummarySerializer)
    def get(self, request: Request) -> Response:
        """What all model calls cost. Every breakdown adds up to this."""
        periods = {"current": self.scope, "previous": self.scope.previous}
        totals = {name: {"spending": costs.total(period)} for name, period in periods.items()}
        return Response(CostSummarySerializer(totals).data)


class BySkill(BreakdownView):
    @scoped_list_schema("cost", SkillCostSerializer, TopQuery)
    def get(self, request: Request) -> Response:
        """Cost by skill, the most expensive first."""
        return self.respond(partial(costs.breakdown, "skill"), SkillCostSerializer)


class ByModel(BreakdownView):
    @scoped_list_schema("cost", ModelCostSerializer, TopQuery)
    def get(self, request: Request) -> Response:
        """Cost by model, the most expensive first."""
        return self.respond(partial(costs.breakdown, "model"), ModelCostSerializer)


class ByUser(BreakdownView):
    @scoped_list_schema("cost", UserCostSerializer, TopQuery)
    def get(self, request: Request) -> Response:
        """Cost by end user, the most expensive first."""
        return self.respond(costs.by_user, UserCostSerializer)


class ByDay(ScopedView):
    @scoped_list_schema("cost", DayCostSerializer)
    def get(self, request: Request) -> Response:
        """Cost by day in the project's time zone. The first and last day may be partial."""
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
