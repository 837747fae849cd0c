"""The API for evals, which run the cases through a router, and for that router's settings."""

from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField
from rest_framework.response import Response

from dashboards.common.api_views import EditorView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.push.api import FILE_BODY_LIMITS, DefinitionFileSerializer, PushRefusalSerializer, decode_file
from skillops.accounts.roles import Right
from skillops.api.fields import NullIfEmptyField, StringListField
from skillops.api.paging import Paging
from skillops.core.errors import InvalidRequest
from skillops.definitions import source_files
from skillops.definitions.problems import InvalidDefinitions
from skillops.quality.evals import release_checks, routers, runs
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.quality.evals.models import Outcome, Router, Run
from skillops.registry import skills


def _as_code_list(values: list[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)


class EvalFiguresSerializer(serializers.Serializer):
    right = IntegerField(help_text="Cases that got the expected skill, or no skill if none was expected.")
    errors = IntegerField(help_text="Cases where the router failed.")  # type: ignore[assignment]
    accuracy = FloatField(
        allow_null=True, help_text="`right` as a share of all cases. Null if no case was answered."
    )
    params_scored = IntegerField(help_text="How many cases had their params checked.")
    params_accuracy = FloatField(allow_null=True)
    median_ms = FloatField(allow_null=True, help_text="A remote router's time for one case.")


class EvalOverrideSerializer(serializers.Serializer):
    eval_id = IntegerField(source="run_id")
    result = CharField(help_text="The eval's result when it was overridden.")
    by = CharField()
    reason = CharField()
    at = DateTimeField()


class EvalRouterSerializer(serializers.Serializer):
    kind = CharField()
    model = NullIfEmptyField()
    approximation = BooleanField(source="is_approximation", help_text="True for the offline router.")


class EvalSerializer(serializers.Serializer):
    id = IntegerField()
    result = CharField(help_text=_as_code_list(Run.Result.values))
    subject = serializers.SerializerMethodField(help_text="What was evaluated, in words.")
    cause = CharField(help_text="Why it ran, such as `version`, `router`, `files` or `live`.")
    changed = StringListField(help_text="The skills that differ between `before` and `after`.")
    router = EvalRouterSerializer()
    old_router = EvalRouterSerializer()
    stale = serializers.SerializerMethodField(
        help_text="Which of `cases`, `router` and `catalogue` have changed since it ran."
    )
    cases = IntegerField()
    before = EvalFiguresSerializer(allow_null=True)
    after = EvalFiguresSerializer(allow_null=True)
    fixed = IntegerField(help_text="Cases that failed before the change, and pass after it.")
    broken = IntegerField(help_text="Cases that passed before the change, and fail after it.")
    stolen = IntegerField(help_text="The broken cases that a changed skill took from another skill.")
    errors = IntegerField(help_text="Cases where the router failed.")  # type: ignore[assignment]
    error = NullIfEmptyField(help_text="The router's first error message.")
    to_ask = IntegerField(help_text="Requests left to send to a remote router, once the eval has started.")
    overrides = EvalOverrideSerializer(many=True)
    requested_by = CharField(allow_null=True)
    requested_at = DateTimeField()
    finished_at = DateTimeField(allow_null=True)
    duration_ms = FloatField(allow_null=True)

    _eval_inputs: CurrentEvalInputs | None = None  # read once for a whole list

    def get_subject(self, run: Run) -> str:
        return runs.describe(run)

    def get_stale(self, run: Run) -> list[str]:
        self._eval_inputs = self._eval_inputs or CurrentEvalInputs(run.project)
        return runs.stale_inputs(run, self._eval_inputs)


class EvalStatusSerializer(serializers.Serializer):
    run = EvalSerializer(allow_null=True, help_text="Null if the version has not been evaluated.")
    alters = BooleanField(help_text="Whether the description or schema differs from the live version's.")
    due = BooleanField(help_text="Whether a new eval is needed to show what this version would do now.")
    blocks = BooleanField(help_text="Whether the eval blocks releasing this version.")
    override = EvalOverrideSerializer(allow_null=True)


class GradedAnswerSerializer(serializers.Serializer):
    grade = CharField(help_text="`right`, `wrong_skill`, `wrong_params` or `error`.")
    skill = NullIfEmptyField()
    params = NullIfEmptyField(help_text="As the router wrote them, which may not be valid JSON.")
    error = NullIfEmptyField()


class EvalOutcomeSerializer(serializers.Serializer):
    case_id = IntegerField()
    kind = CharField(help_text=_as_code_list(Outcome.Kind.values))
    request = CharField(source="case.request")
    expected_skill = NullIfEmptyField()
    expected_params = NullIfEmptyField(help_text="JSON text.")
    before = GradedAnswerSerializer()
    after = GradedAnswerSerializer()


class OutcomeQuery(Paging):
    kind = serializers.ChoiceField(Outcome.Kind.values, required=False)


class EvalVersionQuery(serializers.Serializer):
    skill = CharField(max_length=200)
    version = CharField(max_length=200)


class NewEvalSerializer(serializers.Serializer):
    skill = CharField(required=False, max_length=200)
    version = CharField(required=False, max_length=200)
    files = serializers.ListField(
        child=DefinitionFileSerializer(), required=False, max_length=source_files.MAX_FILES
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if set(attrs) not in (set(), {"files"}, {"skill", "version"}):
            raise InvalidRequest(
                _("Give a skill with its version, or files, or nothing for the live catalogue.")
            )
        return attrs


class EvalRepeatSerializer(serializers.Serializer):
    fresh = BooleanField(default=False, help_text="Discard the router's cached answers first.")


class OverrideReasonSerializer(serializers.Serializer):
    reason = CharField(max_length=2000)


class Evals(EditorView):
    body_limits = FILE_BODY_LIMITS

    @list_endpoint(EvalSerializer, operation_id="evals_list")
    def get(self) -> Rows:
        """Evals, newest first."""
        return runs.for_project(self.project)

    @endpoint({202: EvalSerializer, 400: PushRefusalSerializer}, body=NewEvalSerializer)
    def post(self) -> object:
        """Evaluate a registered version, the definitions in some files, or the live catalogue."""
        if "files" in self.body:
            return runs.request_files(actor=self.actor, files=list(map(decode_file, self.body["files"])))
        if self.body:
            version = skills.version(skills.named(self.project, self.body["skill"]), self.body["version"])
            return runs.request_version(version, by=self.actor.user)
        return runs.request_live(self.project, by=self.actor.user)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, InvalidDefinitions):
            return Response(PushRefusalSerializer({"detail": str(exc), "problems": exc.problems}).data, 400)
        return super().handle_exception(exc)


class EvalDetail(FeatureView):
    @endpoint(EvalSerializer)
    def get(self, run_id: int) -> object:
        """One eval."""
        return runs.get(self.project, run_id)


class Outcomes(FeatureView):
    @list_endpoint(EvalOutcomeSerializer, query=OutcomeQuery)
    def get(self, run_id: int) -> Rows:
        """The cases that failed before or after the change, worst first."""
        outcomes = runs.get(self.project, run_id).outcomes.select_related("case")
        kind = self.query.get("kind")
        return outcomes.filter(kind=kind) if kind else outcomes


class VersionStatus(FeatureView):
    @endpoint(EvalStatusSerializer, query=EvalVersionQuery)
    def get(self) -> object:
        """A version's eval, and whether it blocks releasing that version now."""
        version = skills.version(skills.named(self.project, self.query["skill"]), self.query["version"])
        return release_checks.status(version)


class Repeat(EditorView):
    @endpoint({202: EvalSerializer}, body=EvalRepeatSerializer)
    def post(self, run_id: int) -> object:
        """Evaluate the same change with the current catalogue, cases and router."""
        return runs.repeat(runs.get(self.project, run_id), by=self.actor.user, fresh=self.body["fresh"])


class Override(FeatureView):
    write_right = Right.APPROVE

    @endpoint(EvalSerializer, body=OverrideReasonSerializer)
    def post(self, run_id: int) -> object:
        """Allow the release that this eval blocks."""
        return release_checks.override(actor=self.actor, run_id=run_id, **self.body)


class RouterSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Router.Kind.values, required=False)
    url = CharField(required=False, allow_blank=True, max_length=2000)
    model = CharField(required=False, allow_blank=True, max_length=200)
    system_prompt = CharField(required=False, allow_blank=True, max_length=50_000)
    key = CharField(
        required=False,
        allow_blank=True,
        write_only=True,
        max_length=4000,
        help_text="Blank keeps the stored key.",
    )
    remove_key = BooleanField(required=False, write_only=True)
    concurrency = IntegerField(required=False, min_value=1, max_value=32)
    timeout_s = IntegerField(required=False, min_value=1, max_value=300)
    blocking = serializers.ChoiceField(
        Router.Blocking.values,
        required=False,
        help_text="Whether evals block rollouts. `auto` means yes, except with the offline router.",
    )
    blocks = BooleanField(read_only=True, help_text="Whether evals do block rollouts, with `auto` resolved.")
    approximation = BooleanField(read_only=True, source="is_approximation")
    has_key = serializers.SerializerMethodField()

    def get_has_key(self, router: Router) -> bool:
        return bool(router.key)

    def validate_system_prompt(self, text: str) -> str:
        """A form sends CRLF, which would make an untouched prompt look like a change of router."""
        return text.replace("\r\n", "\n")


class RouterTestSerializer(RouterSerializer):
    request = CharField(required=False, allow_blank=True, max_length=10_000)


class RouterTestResultSerializer(serializers.Serializer):
    request = CharField()
    skill = NullIfEmptyField()
    params = NullIfEmptyField()
    ms = FloatField(allow_null=True, help_text="How long the router took.")
    detail = CharField()


class RouterFailedSerializer(serializers.Serializer):
    detail = CharField()


class RouterDetail(FeatureView):
    @endpoint(RouterSerializer)
    def get(self) -> object:
        """The router's settings, without its key."""
        return routers.current(self.project)

    @endpoint(RouterSerializer, body=RouterSerializer)
    def patch(self) -> object:
        """Change the settings. If answers may change, an eval compares the old router with the new."""
        router, _run = routers.change(actor=self.actor, **self.body)
        return router


class RouterTest(FeatureView):
    @endpoint({200: RouterTestResultSerializer, 502: RouterFailedSerializer}, body=RouterTestSerializer)
    def post(self) -> object:
        """Route one request with the stored settings, or with those given, and save nothing."""
        request_text, reply = routers.try_out(actor=self.actor, **self.body)
        if reply.error:
            return Response({"detail": _("The router failed: %s") % reply.error}, 502)
        message = (
            _("It works, and sent “%(request)s” to %(skill)s.")
            if reply.skill
            else _("It works, and called no skill for “%(request)s”.")
        )
        fields = {"request": request_text, "skill": reply.skill, "params": reply.params, "ms": reply.ms}
        detail = message % {"request": request_text[:100], "skill": reply.skill}
        return fields | {"detail": detail}
