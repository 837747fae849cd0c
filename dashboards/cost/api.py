"""The API for the cost of model calls: in total, and by skill, model, end user and day."""

from operator import attrgetter, itemgetter

from rest_framework import serializers
from rest_framework.fields import BooleanField, FloatField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.common.serializers import ShareField
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging
from skillops.core import times
from skillops.telemetry.queries import costs

OTHERS_HELP = "True on the one row that sums everything beyond `top`."


class CostSerializer(serializers.Serializer):
    cost_usd = FloatField(
        source="spending.total.cost_usd",
        allow_null=True,
        help_text="The sum of the next three costs. A cost is null when all of its model calls are unpriced.",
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
    uncertain_calls = ShareField(
        source="spending.total.uncertain",
        help_text="Model calls that are in the costs, but may be mispriced.",
    )
    input_tokens = ShareField(source="spending.total.input_tokens")
    output_tokens = ShareField(source="spending.total.output_tokens")


class CostSummarySerializer(serializers.Serializer):
    current = SpendingSerializer()
    previous = SpendingSerializer(help_text="The period of the same length that ends where this one starts.")


class SkillCostSerializer(SpendingSerializer):
    skill = NullIfEmptyField(source="name", help_text="Null for answering costs, and in the `others` row.")
    others = BooleanField(help_text=OTHERS_HELP)


class ModelCostSerializer(SpendingSerializer):
    model = NullIfEmptyField(source="name", help_text="Null if none was sent, and in the `others` row.")
    others = BooleanField(help_text=OTHERS_HELP)


class UserCostSerializer(CostSerializer):
    user_id = NullIfEmptyField(source="name", help_text="Null if none was sent, and in the `others` row.")
    others = BooleanField(help_text=OTHERS_HELP)
    has_unpriced = BooleanField(source="spending.total.unpriced")
    has_uncertain = BooleanField(source="spending.total.uncertain")


class DayCostSerializer(SpendingSerializer):
    day = serializers.DateField(help_text="In the project's time zone.")
    start_time = InstantField()
    end_time = InstantField()


class CostBreakdownQuery(ScopeQuery, Paging):
    top = IntegerField(min_value=1, max_value=10_000, default=50, help_text="Rows before the `others` row.")


# Two rows can lack a name: the costs that have no skill, model or user, and the `others` row.
ROW_KEY = attrgetter("name", "others")


class Summary(FeatureView):
    @endpoint(CostSummarySerializer, query=ScopeQuery)
    def get(self) -> object:
        """What all model calls cost. Every breakdown adds up to this."""
        periods = {"current": self.scope, "previous": self.scope.previous}
        return {name: {"spending": costs.total(period)} for name, period in periods.items()}


class BySkill(FeatureView):
    @list_endpoint(SkillCostSerializer, query=CostBreakdownQuery, key=ROW_KEY)
    def get(self) -> Rows:
        """Cost by skill, the most expensive first."""
        return costs.breakdown("skill", self.scope, top=self.query["top"])


class ByModel(FeatureView):
    @list_endpoint(ModelCostSerializer, query=CostBreakdownQuery, key=ROW_KEY)
    def get(self) -> Rows:
        """Cost by model, the most expensive first."""
        return costs.breakdown("model", self.scope, top=self.query["top"])


class ByUser(FeatureView):
    @list_endpoint(UserCostSerializer, query=CostBreakdownQuery, key=ROW_KEY)
    def get(self) -> Rows:
        """Cost by end user, the most expensive first."""
        return costs.by_user(self.scope, top=self.query["top"])


class ByDay(FeatureView):
    @list_endpoint(DayCostSerializer, query=ScopeQuery, key=itemgetter("day"))
    def get(self) -> Rows:
        """Cost by day in the project's time zone. The first and last day may be partial."""
        timeline = costs.DailyTimeline(self.scope, self.project.zone)
        rows = []
        for (start, end), spending in zip(timeline.windows, costs.by_bucket(timeline), strict=True):
            day = times.to_datetime(start, timeline.zone).date()
            rows.append({"day": day, "start_time": start, "end_time": end, "spending": spending})
        return rows
