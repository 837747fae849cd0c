"""The API for a project's model prices and error rules, and for reprocessing past traces with them."""

from operator import attrgetter

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import AdminView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.common.serializers import JobPeriodSerializer, ShareField
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.core.errors import NotFound
from skillops.telemetry import error_rules, reprocessing
from skillops.telemetry.models import Currency, ErrorClass, ResettlementState
from skillops.telemetry.pricing import prices


class PriceSerializer(serializers.Serializer):
    model = CharField(help_text="Case-insensitive. Also matches `PROVIDER/MODEL`.")
    input = FloatField(help_text="Per million tokens, in `currency`.")
    output = FloatField()
    cached_input = FloatField(required=False, allow_null=True, help_text="Default: `input`.")
    currency = serializers.ChoiceField(Currency.choices, default=Currency.USD.value)
    yuan_per_dollar = FloatField(
        required=False, allow_null=True, help_text="For CNY. Default: the server's setting."
    )
    updated_at = DateTimeField(read_only=True)


class RatesSerializer(serializers.Serializer):
    input = FloatField(help_text="Dollars per million tokens. Long prompts may cost more.")
    output = FloatField()
    cached_input = FloatField()


class KnownModelSerializer(serializers.Serializer):
    model = CharField()
    model_calls = ShareField(source="used.model_calls")
    unpriced_model_calls = ShareField(source="used.unpriced")
    built_in_price = RatesSerializer(source="built_in", allow_null=True)
    own_price = PriceSerializer(source="own", allow_null=True)


class ErrorRuleSerializer(serializers.Serializer):
    id = IntegerField(read_only=True)
    pattern = CharField(
        help_text="Matches a whole error code, exception type or message, ignoring case. `*` is any text."
    )
    error_class = serializers.ChoiceField(ErrorClass.choices)


class Prices(AdminView):
    @list_endpoint(PriceSerializer)
    def get(self) -> Rows:
        """The project's own prices, which override the built-in table."""
        return self.project.prices.all()

    @endpoint(PriceSerializer, body=PriceSerializer)
    def post(self) -> object:
        """Set or replace a model's price, for traces that arrive from now on."""
        return prices.set_price(project=self.project, by=self.actor.user, **self.body)


class PriceDetail(FeatureView):
    @endpoint({204: None})
    def delete(self, model: str) -> None:
        """Remove the project's own price for a model. Any built-in price applies again."""
        prices.remove_price(project=self.project, by=self.actor.user, model=model)


class Models(AdminView):
    @list_endpoint(KnownModelSerializer, query=ScopeQuery, key=attrgetter("model"))
    def get(self) -> Rows:
        """The models used in the period or priced by the project, with their built-in and own prices."""
        return prices.list_models(self.project, self.scope)


class ErrorRules(AdminView):
    @list_endpoint(ErrorRuleSerializer, tags=["error rules"])
    def get(self) -> Rows:
        """The project's own rules, in the order in which they are tried."""
        return self.project.error_rules.all()

    @endpoint(ErrorRuleSerializer, body=ErrorRuleSerializer, tags=["error rules"])
    def post(self) -> object:
        """Add a rule or change its class, for traces that arrive from now on."""
        return error_rules.set_rule(project=self.project, by=self.actor.user, **self.body)


class ErrorRuleDetail(FeatureView):
    @endpoint({204: None}, tags=["error rules"])
    def delete(self, rule_id: int) -> None:
        """Remove a rule."""
        error_rules.remove_rule(project=self.project, by=self.actor.user, rule_id=rule_id)


# Routes and tables call a reprocessing job a "resettlement".
class ReprocessingPeriodSerializer(JobPeriodSerializer):
    """The period of the traces to reprocess. By default it has no bounds."""


class ReprocessingJobSerializer(serializers.Serializer):
    id = IntegerField()
    start_time = InstantField(source="start_us", allow_null=True)
    end_time = InstantField(source="end_us", allow_null=True)
    state = CharField(help_text=", ".join(ResettlementState.values))
    progress = FloatField(help_text="From 0 to 1.")
    total_spans = IntegerField(allow_null=True, help_text="Null until the job starts.")
    error = NullIfEmptyField()
    requested_at = DateTimeField()
    finished_at = DateTimeField(allow_null=True)


class ReprocessingJobs(AdminView):
    @list_endpoint(ReprocessingJobSerializer, operation_id="resettlements_list")
    def get(self) -> Rows:
        """The reprocessing jobs, newest first."""
        return self.project.resettlements.all()

    @endpoint({202: ReprocessingJobSerializer}, body=ReprocessingPeriodSerializer)
    def post(self) -> object:
        """Apply the current prices and error rules to past traces: all of them, unless a period is given."""
        period = {name: text or "" for name, text in self.body.items()}
        return reprocessing.request(project=self.project, by=self.actor.user, **period)


class ReprocessingJobDetail(AdminView):
    @endpoint(ReprocessingJobSerializer)
    def get(self, job_id: int) -> object:
        """The progress of a reprocessing job."""
        if (job := self.project.resettlements.filter(id=job_id).first()) is None:
            raise NotFound(_("This project has no resettlement %d.") % job_id)
        return job
