"""The API for warnings about skill descriptions, and for drafting better ones."""

from operator import attrgetter

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.evals.api import RunSerializer
from dashboards.registry.serializers import PieceSerializer
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.publishing import registration
from skillops.quality.descriptions import checks, explanations, proposals

TAGS = ["descriptions"]


class OverlapSerializer(serializers.Serializer):
    skill = serializers.CharField()
    share = serializers.FloatField(
        help_text="The share of the shorter description's terms that both contain."
    )
    shared_words = StringListField()


class DescriptionWarningsSerializer(serializers.Serializer):
    skill = serializers.CharField()
    lacks = StringListField(
        help_text="Which of `does`, `when`, `examples` and `not_for` the description lacks."
    )
    overlaps = OverlapSerializer(
        many=True, help_text="Other skills whose descriptions overlap by over 60%, the greatest first."
    )


class DescriptionAdviceSerializer(serializers.Serializer):
    skill = serializers.CharField()
    base = serializers.CharField(help_text="The version that the draft starts from.")
    description = serializers.CharField()
    warnings = DescriptionWarningsSerializer()
    draft = serializers.CharField(source="draft.description")
    basis = serializers.SerializerMethodField(help_text="How the draft was made, in words.")
    next_version = NullIfEmptyField(help_text="Null where versions are derived from the content.")
    later = StringListField(help_text="Versions newer than `base`.")

    def get_basis(self, advice: proposals.Advice) -> list[str]:
        return explanations.describe_draft(advice.draft)


class NewDescriptionSerializer(serializers.Serializer):
    description = serializers.CharField(max_length=proposals.MAX_CHARACTERS)
    version = OptionalTextField(help_text="Default: `next_version`.")
    base = OptionalTextField(
        help_text="The `base` that you read. If it has changed since, the answer is 409."
    )


class SubmittedDescriptionSerializer(NewDescriptionSerializer):
    reason = OptionalTextField(max_length=2000)


class DescriptionPreviewSerializer(serializers.Serializer):
    pieces = PieceSerializer(many=True)
    warnings = DescriptionWarningsSerializer()
    notes = serializers.SerializerMethodField(help_text="The warnings and other cautions, in words.")
    path = serializers.CharField()
    patch = serializers.CharField(help_text="A unified diff of the exported file. Empty if nothing changes.")
    skill_yaml = serializers.CharField(help_text="The whole new file.")

    def get_notes(self, preview: proposals.Preview) -> list[str]:
        return explanations.describe_preview(preview)


class DescriptionRegisteredSerializer(serializers.Serializer):
    skill = serializers.CharField()
    version = serializers.CharField()
    detail = serializers.CharField()


class Descriptions(ProjectView):
    @extend_schema(
        tags=TAGS,
        operation_id="descriptions_list",
        parameters=[Paging],
        responses=page_schema(DescriptionWarningsSerializer),
    )
    def get(self, request: Request) -> Response:
        """The warnings about each live description, the worst first."""
        warnings = checks.check_all(checks.live_descriptions(self.project))
        return computed_page(request, warnings, DescriptionWarningsSerializer, attrgetter("skill"))


class Advice(ProjectView):
    @extend_schema(tags=TAGS, responses=DescriptionAdviceSerializer)
    def get(self, request: Request, name: str) -> Response:
        """The warnings about a skill's description, and a new draft based on its verdicts and cases."""
        return Response(DescriptionAdviceSerializer(proposals.advise(self.project, name)).data)


class Preview(ProjectView):
    write_right = Right.READ

    @extend_schema(tags=TAGS, request=NewDescriptionSerializer, responses=DescriptionPreviewSerializer)
    def post(self, request: Request, name: str) -> Response:
        """A new description's diff, warnings and patch. It changes nothing."""
        preview = proposals.preview(self.project, name, **validated(NewDescriptionSerializer, request.data))
        return Response(DescriptionPreviewSerializer(preview).data)


class Evaluate(ProjectView):
    write_right = Right.EDIT

    @extend_schema(tags=TAGS, request=NewDescriptionSerializer, responses={202: RunSerializer})
    def post(self, request: Request, name: str) -> Response:
        """Try a new description on all the project's cases, without registering it."""
        body = validated(NewDescriptionSerializer, request.data)
        return Response(RunSerializer(proposals.evaluate(actor=self.actor, name=name, **body)).data, 202)


class Submit(ProjectView):
    write_right = Right.EDIT

    @extend_schema(
        tags=TAGS, request=SubmittedDescriptionSerializer, responses={201: DescriptionRegisteredSerializer}
    )
    def post(self, request: Request, name: str) -> Response:
        """Register a version that differs only in its description. It is rolled out like any other."""
        body = validated(SubmittedDescriptionSerializer, request.data)
        version = registration.register_description(actor=self.actor, name=name, **body).version
        fields = {"skill": version.skill.name, "version": version.label}
        return Response(fields | {"detail": _("%(skill)s %(version)s is registered.") % fields}, 201)
