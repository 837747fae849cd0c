"""The API for evals, which run the cases through a router, and for that router's settings."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.push.api import FILE_BODY_LIMITS, DefinitionFileSerializer, PushRefusalSerializer, decode_file
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField, StringListField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.errors import InvalidRequest
from skillops.definitions import source_files
from skillops.definitions.problems import InvalidDefinitions
from skillops.quality.evals import release_checks, routers, runs
from skillops.quality.evals.catalogues import LiveSetup
from skillops.quality.evals.models import Outcome, Router, Run
from skillops.registry import skills

TAGS = ["evals"]


def _list_values(values: list[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)


class EvalFiguresSerializer(serializers.Serializer):
    right = serializers.IntegerField(
        help_text="Cases that got the expected skill, or no skill if none was expected."
    )
    errors = serializers.IntegerField()  # type: ignore[assignment]
    accuracy = serializers.FloatField(
        allow_null=True, help_text="`right` as a share of all cases. Null if no case was answered."
    )
    params_scored = serializers.IntegerField()
    params_accuracy = serializers.FloatField(allow_null=True)
    median_ms = serializers.FloatField(allow_null=True, help_text="A remote router's time for one case.")


class EvalOverrideSerializer(serializers.Serializer):
    eval_id = serializers.IntegerField(source="run_id")
    result = serializers.CharField(help_text="The eval's result when it was overridden.")
    by = serializers.CharField()
    reason = serializers.CharField()
    at = serializers.DateTimeField()


class EvalRouterSerializer(serializers.Serializer):
    kind = serializers.CharField()
    model = NullIfEmptyField()
    approximation = serializers.BooleanField(source="is_approximation")


class RunSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    result = serializers.CharField(help_text=_list_values(Run.Result.values))
    subject = serializers.SerializerMethodField(help_text="What was evaluated, in words.")
    cause = serializers.CharField(help_text="Such as `version`, `router`, `files` or `live`.")
    changed = StringListField(help_text="The skills that differ.")
    router = EvalRouterSerializer()
    old_router = EvalRouterSerializer()
    stale = serializers.SerializerMethodField(
        help_text="Which of `cases`, `router` and `catalogue` have changed since it ran."
    )
    cases = serializers.IntegerField()
    before = EvalFiguresSerializer(allow_null=True)
    after = EvalFiguresSerializer(allow_null=True)
    fixed = serializers.IntegerField()
    broken = serializers.IntegerField()
    stolen = serializers.IntegerField(
        help_text="The broken cases that a changed skill took from another skill."
    )
    errors = serializers.IntegerField(help_text="Cases where the router failed.")  # type: ignore[assignment]
    error = NullIfEmptyField(help_text="The first of those failures.")
    to_ask = serializers.IntegerField(
        help_text="Requests still to be sent to a remote router, once the eval has started."
    )
    overrides = EvalOverrideSerializer(many=True)
    requested_by = serializers.CharField(allow_null=True)
    requested_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)
    duration_ms = serializers.FloatField(allow_null=True)

    _live_setup: LiveSetup | None = None  # read once for a whole list

    def get_subject(self, run: Run) -> str:
        return runs.describe(run)

    def get_stale(self, run: Run) -> list[str]:
        self._live_setup = self._live_setup or LiveSetup(run.project)
        return runs.stale_inputs(run, self._live_setup)


class EvalEvidenceSerializer(serializers.Serializer):
    run = RunSerializer(allow_null=True, help_text="Null if the version has not been evaluated.")
    alters = serializers.BooleanField(
        help_text="Whether the description or schema differs from the live version's."
    )
    due = serializers.BooleanField(
        help_text="Whether a new eval is needed to show what this version would do now."
    )
    blocks = serializers.BooleanField()
    override = EvalOverrideSerializer(allow_null=True)


@extend_schema_serializer(component_name="EvalMark")
class GradedAnswerSerializer(serializers.Serializer):
    grade = serializers.CharField(help_text="`right`, `wrong_skill`, `wrong_params` or `error`.")
    skill = NullIfEmptyField()
    params = NullIfEmptyField(help_text="As the router wrote them, which may not be valid JSON.")
    error = NullIfEmptyField()


class EvalOutcomeSerializer(serializers.Serializer):
    case_id = serializers.IntegerField()
    kind = serializers.CharField(help_text=_list_values(Outcome.Kind.values))
    request = serializers.CharField(source="case.request")
    expected_skill = NullIfEmptyField()
    expected_params = NullIfEmptyField(help_text="JSON text.")
    before = GradedAnswerSerializer()
    after = GradedAnswerSerializer()


class OutcomeQuery(Paging):
    kind = serializers.ChoiceField(Outcome.Kind.values, required=False)


class EvalVersionQuery(serializers.Serializer):
    skill = serializers.CharField(max_length=200)
    version = serializers.CharField(max_length=200)


@extend_schema_serializer(component_name="EvalWanted")
class NewEvalSerializer(serializers.Serializer):
    skill = serializers.CharField(required=False, max_length=200)
    version = serializers.CharField(required=False, max_length=200)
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
    fresh = serializers.BooleanField(default=False, help_text="Discard the router's cached answers first.")


class EvalReasonSerializer(serializers.Serializer):
    reason = serializers.CharField(max_length=2000)


class Evals(ProjectView):
    write_right = Right.EDIT
    body_limits = FILE_BODY_LIMITS

    @extend_schema(
        tags=TAGS, operation_id="evals_list", parameters=[Paging], responses=page_schema(RunSerializer)
    )
    def get(self, request: Request) -> Response:
        """Evals, newest first."""
        return page(request, runs.for_project(self.project), RunSerializer)

    @extend_schema(
        tags=TAGS, request=NewEvalSerializer, responses={202: RunSerializer, 400: PushRefusalSerializer}
    )
    def post(self, request: Request) -> Response:
        """Evaluate a registered version, the definitions in some files, or the live catalogue."""
        body = validated(NewEvalSerializer, request.data)
        if "files" in body:
            run = runs.request_files(actor=self.actor, files=[decode_file(file) for file in body["files"]])
        elif body:
            version = skills.version(skills.named(self.project, body["skill"]), body["version"])
            run = runs.request_version(version, by=self.actor.user)
        else:
            run = runs.request_live(self.project, by=self.actor.user)
        return Response(RunSerializer(run).data, 202)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, InvalidDefinitions):
            return Response(PushRefusalSerializer({"detail": str(exc), "problems": exc.problems}).data, 400)
        return super().handle_exception(exc)


class EvalDetail(ProjectView):
    @extend_schema(tags=TAGS, responses=RunSerializer)
    def get(self, request: Request, run_id: int) -> Response:
        """One eval."""
        return Response(RunSerializer(runs.get(self.project, run_id)).data)


class Outcomes(ProjectView):
    @extend_schema(tags=TAGS, parameters=[OutcomeQuery], responses=page_schema(EvalOutcomeSerializer))
    def get(self, request: Request, run_id: int) -> Response:
        """The cases that failed before or after the change, worst first."""
        outcomes = runs.get(self.project, run_id).outcomes.select_related("case")
        kind = validated(OutcomeQuery, request.query_params).get("kind")
        return page(request, outcomes.filter(kind=kind) if kind else outcomes, EvalOutcomeSerializer)


class Evidence(ProjectView):
    @extend_schema(tags=TAGS, parameters=[EvalVersionQuery], responses=EvalEvidenceSerializer)
    def get(self, request: Request) -> Response:
        """A version's eval, and whether it blocks releasing that version now."""
        query = validated(EvalVersionQuery, request.query_params)
        version = skills.version(skills.named(self.project, query["skill"]), query["version"])
        return Response(EvalEvidenceSerializer(release_checks.status(version)).data)


class Repeat(ProjectView):
    write_right = Right.EDIT

    @extend_schema(tags=TAGS, request=EvalRepeatSerializer, responses={202: RunSerializer})
    def post(self, request: Request, run_id: int) -> Response:
        """Evaluate the same change with today's catalogue, cases and router."""
        body = validated(EvalRepeatSerializer, request.data)
        run = runs.repeat(runs.get(self.project, run_id), by=self.actor.user, **body)
        return Response(RunSerializer(run).data, 202)


class Override(ProjectView):
    write_right = Right.APPROVE

    @extend_schema(tags=TAGS, request=EvalReasonSerializer, responses=RunSerializer)
    def post(self, request: Request, run_id: int) -> Response:
        """Allow the release that this eval blocks."""
        body = validated(EvalReasonSerializer, request.data)
        return Response(RunSerializer(release_checks.override(actor=self.actor, run_id=run_id, **body)).data)


class RouterSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Router.Kind.values, required=False)
    url = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    model = serializers.CharField(required=False, allow_blank=True, max_length=200)
    system_prompt = serializers.CharField(required=False, allow_blank=True, max_length=50_000)
    key = serializers.CharField(
        required=False,
        allow_blank=True,
        write_only=True,
        max_length=4000,
        help_text="Blank keeps the stored key.",
    )
    remove_key = serializers.BooleanField(required=False, write_only=True)
    concurrency = serializers.IntegerField(required=False, min_value=1, max_value=32)
    timeout_s = serializers.IntegerField(required=False, min_value=1, max_value=300)
    blocking = serializers.ChoiceField(
        Router.Blocking.values,
        required=False,
        help_text="Whether evals block rollouts. `auto` is on, except for the offline router.",
    )
    blocks = serializers.BooleanField(
        read_only=True, help_text="Whether evals do block rollouts, with `auto` resolved."
    )
    approximation = serializers.BooleanField(read_only=True, source="is_approximation")
    has_key = serializers.SerializerMethodField()

    def get_has_key(self, router: Router) -> bool:
        return bool(router.key)

    def validate_system_prompt(self, text: str) -> str:
        """A form sends CRLF, which would make an untouched prompt look like a change of router."""
        return text.replace("\r\n", "\n")


@extend_schema_serializer(component_name="RouterTrial")
class RouterTestSerializer(RouterSerializer):
    request = serializers.CharField(required=False, allow_blank=True, max_length=10_000)


@extend_schema_serializer(component_name="RouterTried")
class RouterTestResultSerializer(serializers.Serializer):
    request = serializers.CharField()
    skill = NullIfEmptyField()
    params = NullIfEmptyField()
    ms = serializers.FloatField(allow_null=True)
    detail = serializers.CharField()


class RouterFailedSerializer(serializers.Serializer):
    detail = serializers.CharField()


class RouterDetail(ProjectView):
    @extend_schema(tags=TAGS, responses=RouterSerializer)
    def get(self, request: Request) -> Response:
        """The router's settings, without its key."""
        return Response(RouterSerializer(routers.current(self.project)).data)

    @extend_schema(tags=TAGS, request=RouterSerializer, responses=RouterSerializer)
    def patch(self, request: Request) -> Response:
        """Change the settings. If answers may change, an eval compares the old router with the new."""
        router, _run = routers.change(actor=self.actor, **validated(RouterSerializer, request.data))
        return Response(RouterSerializer(router).data)


class RouterTest(ProjectView):
    @extend_schema(
        tags=TAGS,
        request=RouterTestSerializer,
        responses={200: RouterTestResultSerializer, 502: RouterFailedSerializer},
    )
    def post(self, request: Request) -> Response:
        """Route one request with the stored settings, or with those given, and save nothing."""
        text_sent, reply = routers.try_out(actor=self.actor, **validated(RouterTestSerializer, request.data))
        if reply.error:
            return Response({"detail": _("The router failed: %s") % reply.error}, 502)
        text = (
            _("It works, and sent “%(request)s” to %(skill)s.")
            if reply.skill
            else _("It works, and called no skill for “%(request)s”.")
        )
        fields = {"request": text_sent, "skill": reply.skill, "params": reply.params, "ms": reply.ms}
        detail = text % {"request": text_sent[:100], "skill": reply.skill}
        return Response(RouterTestResultSerializer(fields | {"detail": detail}).data)
