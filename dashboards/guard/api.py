"""The API for the guard's assessment of a rollout."""

from typing import Any

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import EditorView, FeatureView, endpoint
from dashboards.common.parameters import EnvironmentOption
from skillops.api.fields import StringListField
from skillops.guard import analysis, reports
from skillops.registry import skills
from skillops.rollouts import holds

OPENAPI_TAG = "rollouts"


class GuardVersionFiguresSerializer(serializers.Serializer):
    """One version's figures over the window that the guard assessed."""

    version = CharField()
    calls = IntegerField()
    users = IntegerField(help_text="End users counted. A trace with no user id counts as one user.")
    failed_users = FloatField(
        help_text="Each user adds the share of their calls that failed, other than for business reasons."
    )
    business_failed_users = FloatField(allow_null=True, help_text="As `failed_users`, for business failures.")
    success_rate = FloatField(allow_null=True)
    success_rate_excluding_business = FloatField(allow_null=True)
    system_error_rate = FloatField(allow_null=True)
    fallback_rate = FloatField(allow_null=True)
    p50_ms = FloatField(allow_null=True)
    p95_ms = FloatField(allow_null=True)
    cost_per_call_usd = FloatField(allow_null=True)


class GuardLimitSerializer(serializers.Serializer):
    limit = FloatField(allow_null=True, help_text="A multiple of the stable version's figure.")
    status = CharField(
        help_text="`within`, `over` or `trivial` (over by too little to matter). Not checked: `off`, "
        "`unknown` (the candidate has no such figure) or `no_baseline` (the stable version has none)."
    )
    statistic = CharField(help_text="Which figure is compared: `p50`, `p95` or `mean`.")
    candidate = FloatField(allow_null=True, help_text="The candidate's figure, in milliseconds or dollars.")
    stable = FloatField(allow_null=True, help_text="The stable version's figure.")
    stable_from_past = BooleanField(
        help_text="Whether `stable` is from earlier calls, because the assessed window has too few."
    )


class GuardLimitsSerializer(serializers.Serializer):
    latency = GuardLimitSerializer()
    cost = GuardLimitSerializer()


class GuardLeftOutCallsSerializer(serializers.Serializer):
    """How many calls of one version were not counted, by reason."""

    other_environments = IntegerField(help_text="Calls outside production, such as staging, dev and test.")
    retries = IntegerField()
    paused = IntegerField(help_text="Calls whose status is `paused`.")
    cancelled = IntegerField(help_text="Cancelled calls count only towards latency and cost.")
    no_duration = IntegerField(help_text="Left out of latency only.")
    unpriced = IntegerField(help_text="Left out of cost only.")


class GuardLeftOutSerializer(serializers.Serializer):
    candidate = GuardLeftOutCallsSerializer()
    stable = GuardLeftOutCallsSerializer(allow_null=True)
    no_version = IntegerField(help_text="Calls that report no version.")


class GuardMoveSerializer(serializers.Serializer):
    skill = CharField(allow_null=True, help_text="Null for requests that were answered with no call.")
    share = FloatField(help_text="Its share of the requests of the users who have the candidate.")
    baseline_share = FloatField(help_text="Its share without the candidate.")


class GuardMisroutesSerializer(serializers.Serializer):
    """Confirmed mis-routes in which the skill took a request or lost one."""

    candidate = IntegerField(help_text="Among the users who have the candidate.")
    stable = IntegerField(help_text="Among the others.")


class GuardAcceptanceSerializer(serializers.Serializer):
    by = CharField()
    at = DateTimeField()


class GuardRoutingSerializer(serializers.Serializer):
    """The mix of skills that users call with and without the candidate."""

    status = CharField(
        help_text="`unknown` (nobody to compare with), `unchanged`, `suspect` (short of proof), `shifted`, "
        "or `expected` (predicted by the eval, or accepted)."
    )
    compared_with = CharField(allow_null=True, help_text="`other_users`, or `own_past` for listed users.")
    users = IntegerField(allow_null=True, help_text="Users counted with the candidate.")
    baseline_users = IntegerField(allow_null=True, help_text="Users counted without it.")
    gained = GuardMoveSerializer(many=True)
    lost = GuardMoveSerializer(many=True)
    evidence = FloatField(allow_null=True, help_text="The likelihood ratio that the mixes differ.")
    evidence_needed = IntegerField(allow_null=True)
    misroutes = GuardMisroutesSerializer()
    accepted = GuardAcceptanceSerializer(many=True, help_text="Who accepted a shift of this rollout.")


class GuardReportSerializer(serializers.Serializer):
    """The guard's assessment of one rollout, with its evidence."""

    verdict = serializers.ChoiceField(
        analysis.Assessment.values,
        source="assessment",
        allow_null=True,
        help_text="The assessment. Null if there is no rollout.",
    )
    cause = CharField(help_text="A code for the reason. More codes may be added.")
    reason = CharField(help_text="The reason for the assessment, in words.")
    version = CharField(allow_null=True)
    watching = BooleanField(help_text="Whether the guard still checks this version.")
    watch_ends_at = DateTimeField(
        allow_null=True, help_text="When the guard stops watching: a day after the stage `full` began."
    )
    looked_at = DateTimeField(allow_null=True, help_text="When the guard last checked this rollout.")
    rolled_back_at = DateTimeField(allow_null=True)
    candidate = GuardVersionFiguresSerializer(source="figures.candidate", allow_null=True)
    stable = GuardVersionFiguresSerializer(source="figures.stable", allow_null=True)
    failure_limit = FloatField(
        source="figures.failure_limit",
        allow_null=True,
        help_text="The highest failure rate allowed. Set if the stable version has too little traffic.",
    )
    business_limit = FloatField(
        source="figures.business_limit",
        allow_null=True,
        help_text="As `failure_limit`, but counting business failures too. Set if there are any.",
    )
    limits = GuardLimitsSerializer(source="figures.limits", allow_null=True)
    left_out = GuardLeftOutSerializer(
        source="figures.left_out", allow_null=True, help_text="Numbers of calls that were not counted."
    )
    evidence = FloatField(
        source="figures.evidence",
        allow_null=True,
        help_text="The likelihood ratio that the candidate is worse. `evidence_needed` is its threshold.",
    )
    evidence_needed = IntegerField(source="figures.evidence_needed", allow_null=True)
    routing = GuardRoutingSerializer(source="figures.routing", allow_null=True)
    example_traces = StringListField(source="figures.example_traces")
    examples_of = CharField(
        source="figures.examples_of",
        allow_null=True,
        help_text="What the example traces show: `faults` (non-business failures), `failures` (all), "
        "`latency`, `cost`, `cancelled` or `misroutes`.",
    )

    def get_fields(self) -> dict[str, Any]:
        """`from` is a Python keyword, so it cannot be declared as an attribute."""
        period = {name: DateTimeField(source=f"figures.{name}", allow_null=True) for name in ("from", "to")}
        return super().get_fields() | period


class GuardOutlookSerializer(serializers.Serializer):
    """Whether the guard could assess a rollout that started now."""

    unguarded = BooleanField(help_text="True if the guard could not assess it.")
    cause = CharField(
        help_text="`versioned`, `no_version`, `no_traffic`, `no_production_traffic` or `storage`."
    )
    reason = CharField()


class GuardSerializer(GuardReportSerializer):
    previous = GuardReportSerializer(
        allow_null=True, help_text="The report on the stable version, during the day after it reached `full`."
    )
    outlook = GuardOutlookSerializer(help_text="Whether the guard could assess a rollout that started now.")


class Guard(FeatureView):
    @endpoint(GuardSerializer, query=EnvironmentOption)
    def get(self, name: str) -> object:
        """The guard's assessment, with the candidate's figures beside the stable version's."""
        skill = self.skill(name)
        return vars(reports.report(skill)) | {"outlook": reports.outlook(skill)}


class AcceptShiftSerializer(EnvironmentOption):
    reason = CharField(max_length=2000, help_text="Why the shift is acceptable, for the audit log.")
    version = CharField(default="", max_length=200, help_text="409 unless the shift is this version's.")


class AcceptShift(EditorView):
    writes_in_any_environment = True

    @endpoint({204: None}, body=AcceptShiftSerializer)
    def post(self, name: str) -> None:
        """Accept a routing shift that needs review, so that the rollout can widen. 409 if there is none."""
        skill = skills.named(self.project, name, self.actor.environment_for(self.body["environment"]))
        holds.accept(actor=self.actor, skill=skill, reason=self.body["reason"], version=self.body["version"])
