"""The API for warnings about skill descriptions, and for drafting better ones."""

from operator import attrgetter

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import CharField, FloatField

from dashboards.common.api_views import EditorView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.evals.api import EvalSerializer
from dashboards.registry.serializers import DiffPieceSerializer
from skillops.accounts.roles import Right
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.publishing import registration
from skillops.quality.descriptions import checks, explanations, proposals


class OverlapSerializer(serializers.Serializer):
    skill = CharField()
    share = FloatField(help_text="The share of the shorter description's words that both contain.")
    shared_words = StringListField()


class DescriptionWarningsSerializer(serializers.Serializer):
    skill = CharField()
    lacks = StringListField(help_text="The missing parts, among `does`, `when`, `examples` and `not_for`.")
    overlaps = OverlapSerializer(
        many=True, help_text="Other skills whose descriptions overlap by over 60%, the greatest first."
    )


class DescriptionAdviceSerializer(serializers.Serializer):
    skill = CharField()
    base = CharField(help_text="The version that the draft starts from.")
    description = CharField(help_text="The description of `base`.")
    warnings = DescriptionWarningsSerializer()
    draft = CharField(source="draft.description", help_text="The proposed description.")
    basis = serializers.SerializerMethodField(help_text="How the draft was made, in words.")
    next_version = NullIfEmptyField(help_text="The proposed label. Null if labels are content hashes.")
    later = StringListField(help_text="Versions newer than `base`.")

    def get_basis(self, advice: proposals.Advice) -> list[str]:
        return explanations.describe_draft(advice.draft)


class NewDescriptionSerializer(serializers.Serializer):
    description = CharField(max_length=proposals.MAX_CHARACTERS)
    version = OptionalTextField(help_text="Default: `next_version`.")
    base = OptionalTextField(help_text="The `base` version that you read. 409 if the base is now another.")


class SubmittedDescriptionSerializer(NewDescriptionSerializer):
    reason = OptionalTextField(max_length=2000)


class DescriptionPreviewSerializer(serializers.Serializer):
    pieces = DiffPieceSerializer(many=True, help_text="A word-by-word diff of the description.")
    warnings = DescriptionWarningsSerializer()
    notes = serializers.SerializerMethodField(help_text="The warnings and other cautions, in words.")
    path = CharField(help_text="The path of the skill's exported file.")
    patch = CharField(help_text="A unified diff of the exported file. Empty if nothing changes.")
    skill_yaml = CharField(help_text="The whole new file.")

    def get_notes(self, preview: proposals.Preview) -> list[str]:
        return explanations.describe_preview(preview)


class DescriptionRegisteredSerializer(serializers.Serializer):
    skill = CharField()
    version = CharField()
    detail = CharField()


class Descriptions(FeatureView):
    @list_endpoint(DescriptionWarningsSerializer, key=attrgetter("skill"), operation_id="descriptions_list")
    def get(self) -> Rows:
        """The warnings about each live description, the worst first."""
        return checks.check_all(checks.live_descriptions(self.project))


class Advice(FeatureView):
    @endpoint(DescriptionAdviceSerializer)
    def get(self, name: str) -> object:
        """The warnings about a skill's description, and a new draft based on its verdicts and cases."""
        return proposals.advise(self.project, name)


class Preview(FeatureView):
    write_right = Right.READ  # this POST saves nothing

    @endpoint(DescriptionPreviewSerializer, body=NewDescriptionSerializer)
    def post(self, name: str) -> object:
        """A new description's diff, warnings and patch. Nothing is saved."""
        return proposals.preview(self.project, name, **self.body)


class Evaluate(EditorView):
    @endpoint({202: EvalSerializer}, body=NewDescriptionSerializer)
    def post(self, name: str) -> object:
        """Try a new description on all the project's cases, without registering it."""
        return proposals.evaluate(actor=self.actor, name=name, **self.body)


class Submit(EditorView):
    @endpoint({201: DescriptionRegisteredSerializer}, body=SubmittedDescriptionSerializer)
    def post(self, name: str) -> object:
        """Register a version that differs only in its description. It is rolled out like any other."""
        version = registration.register_description(actor=self.actor, name=name, **self.body).version
        fields = {"skill": version.skill.name, "version": version.label}
        return fields | {"detail": _("%(skill)s %(version)s is registered.") % fields}
