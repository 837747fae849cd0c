"""The router that evals ask."""

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.evals.api import TAGS
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import validated
from skillops.quality.evals import routers
from skillops.quality.evals.models import Router


class RouterSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Router.Kind.values, required=False)
    url = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    model = serializers.CharField(required=False, allow_blank=True, max_length=200)
    system_prompt = serializers.CharField(required=False, allow_blank=True, max_length=50_000)
    key = serializers.CharField(
        required=False, allow_blank=True, write_only=True, max_length=4000, help_text="Blank keeps it."
    )
    remove_key = serializers.BooleanField(required=False, write_only=True)
    concurrency = serializers.IntegerField(required=False, min_value=1, max_value=32)
    timeout_s = serializers.IntegerField(required=False, min_value=1, max_value=300)
    blocking = serializers.ChoiceField(
        Router.Blocking.values,
        required=False,
        help_text="Whether evals block rollouts. `auto` is on, except for the offline router.",
    )
    blocks = serializers.BooleanField(read_only=True, help_text="What `blocking` comes to.")
    approximation = serializers.BooleanField(read_only=True, source="is_approximation")
    has_key = serializers.SerializerMethodField()

    def get_has_key(self, router: Router) -> bool:
        return bool(router.key)

    def validate_system_prompt(self, text: str) -> str:
        """A form sends CRLF, which would otherwise make an untouched prompt a new router."""
        return text.replace("\r\n", "\n")


class RouterTrialSerializer(RouterSerializer):
    request = serializers.CharField(required=False, allow_blank=True, max_length=10_000)


class RouterTriedSerializer(serializers.Serializer):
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
        """Change them. A change that can alter answers queues an eval of the old router against the new."""
        router, _run = routers.change(actor=self.actor, **validated(RouterSerializer, request.data))
        return Response(RouterSerializer(router).data)


class RouterTest(ProjectView):
    @extend_schema(
        tags=TAGS,
        request=RouterTrialSerializer,
        responses={200: RouterTriedSerializer, 502: RouterFailedSerializer},
    )
    def post(self, request: Request) -> Response:
        """Route one request with the stored settings, or with those given, and save nothing."""
        asked, reply = routers.try_out(actor=self.actor, **validated(RouterTrialSerializer, request.data))
        if reply.error:
            return Response({"detail": _("The router failed: %s") % reply.error}, 502)
        text = (
            _("It works, and sent “%(request)s” to %(skill)s.")
            if reply.skill
            else _("It works, and called no skill for “%(request)s”.")
        )
        said = {"request": asked, "skill": reply.skill, "params": reply.params, "ms": reply.ms}
        detail = text % {"request": asked[:100], "skill": reply.skill}
        return Response(RouterTriedSerializer(said | {"detail": detail}).data)
