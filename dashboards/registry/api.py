"""Registered skills and their versions."""

import math
from collections.abc import Mapping, Sequence
from typing import IO, Any

import msgspec
from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import parsers, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.assignment.api import EnforcementSerializer
from dashboards.rollouts.serializers import GovernanceView, ReasonField
from skillops.accounts.roles import Right
from skillops.api import parsing
from skillops.api.fields import NullIfEmptyField, StoredJSONField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.errors import InvalidRequest
from skillops.definitions import parser, source_files, yaml_json
from skillops.definitions.manifest import Details
from skillops.publishing import pushes, registration
from skillops.registry import skills
from skillops.registry.models import Skill
from skillops.rollouts.skill_list import SkillEntry, entries, entry

TAGS = ["registry"]


class StepSerializer(serializers.Serializer):
    stage = serializers.CharField(help_text="`internal`, `whitelist`, `percent` or `full`.")
    percent = serializers.FloatField(required=False)


class MultipleField(serializers.FloatField):
    def __init__(self) -> None:
        super().__init__(min_value=1.1, max_value=1000, required=False, allow_null=True)

    def to_internal_value(self, data: Any) -> float:
        value = super().to_internal_value(data)
        if math.isnan(value):  # which passes both bounds
            self.fail("invalid")
        return value


class LimitsSerializer(serializers.Serializer):
    """The multiples of the stable version's figures at which the guard rolls back. Null means never."""

    latency = MultipleField()
    cost = MultipleField()


class ReleaseSerializer(serializers.Serializer):
    risk = serializers.CharField(help_text="`low`, `medium`, `high` or `unrated`.")
    risk_unconfirmed = serializers.BooleanField(
        help_text="Whether the risk is a first rating that nobody has confirmed."
    )
    uses_default = serializers.BooleanField(
        help_text="Whether users outside a rollout keep the agent's own default, as before it was registered."
    )
    state = serializers.CharField(help_text="`online`, `grey` or `offline`.")
    stable_version = NullIfEmptyField(source="stable")
    candidate_version = NullIfEmptyField(source="candidate")
    stage = NullIfEmptyField(help_text="The candidate's. Null when there is none.")
    percent = serializers.FloatField()
    plan = StepSerializer(many=True, help_text="Further steps that need no new approval.")
    limits = LimitsSerializer(help_text="The candidate's, or with no candidate the stable version's.")
    paused = serializers.BooleanField()
    switched_off = serializers.BooleanField()
    whitelist_off = serializers.BooleanField()
    internal_group = serializers.CharField()


class LinesField(serializers.ListField):
    """A list, which a form may send as one text with an item on each line."""

    def get_value(self, dictionary: Any) -> Any:
        given = super().get_value(dictionary)
        if not isinstance(dictionary, QueryDict) or not isinstance(given, list):
            return given
        return [line for part in given for line in str(part).splitlines() if line.strip()]


class SkillDetailsSerializer(serializers.Serializer):
    display_name = serializers.CharField(required=False, allow_blank=True, max_length=200)
    owner = serializers.CharField(required=False, allow_blank=True, max_length=200)
    systems = LinesField(child=serializers.CharField(max_length=200), required=False, max_length=100)
    launch_date = serializers.DateField(required=False, allow_null=True)


class SkillEditSerializer(SkillDetailsSerializer, ReasonField):
    pass


class SkillsSerializer(serializers.ListSerializer):
    def to_representation(self, data: Sequence[Skill]) -> list[Any]:  # type: ignore[override]
        return super().to_representation(entries(data[0].project, data) if data else [])


class SkillSerializer(SkillDetailsSerializer, ReleaseSerializer):
    name = serializers.CharField()
    revision = serializers.IntegerField()
    description = serializers.CharField()
    definition = StoredJSONField(help_text="Of the stable version, else the candidate, else the latest.")
    pending_changes = serializers.ListField(child=serializers.IntegerField())
    versions = serializers.ListField(child=serializers.CharField(), help_text="Newest first.")
    suggested_risk = serializers.CharField(allow_null=True, help_text="From MCP's hints, while unrated.")
    enforcement = EnforcementSerializer()

    class Meta:
        list_serializer_class = SkillsSerializer

    def to_representation(self, instance: Skill | SkillEntry) -> dict[str, Any]:
        one = instance if isinstance(instance, SkillEntry) else entry(instance)
        skill = one.skill
        return {
            "name": skill.name,
            **ReleaseSerializer(one.release).data,
            **SkillDetailsSerializer(skill).data,
            "revision": skill.revision,
            "description": one.behaviour.description,
            "definition": msgspec.Raw(one.version.definition),
            "pending_changes": one.pending_changes,
            "versions": one.labels,
            "suggested_risk": one.suggestion[0] if one.suggestion else None,
            "enforcement": EnforcementSerializer(one.enforcement).data,
        }


class VersionSerializer(serializers.Serializer):
    skill = serializers.CharField()
    version = serializers.CharField(source="label")
    risk = serializers.CharField(help_text="What this definition says.")
    definition = StoredJSONField()
    source = NullIfEmptyField()  # type: ignore[assignment]
    registered_by = serializers.CharField()
    author = NullIfEmptyField()
    created_at = serializers.DateTimeField()


class AuthorFields(ReasonField):
    author = serializers.CharField(
        default="", allow_blank=True, max_length=254, help_text="The person behind a push from CI."
    )


class Skills(GovernanceView):
    read_right = Right.POLL

    @extend_schema(
        tags=TAGS, operation_id="skills_list", parameters=[Paging], responses=page_schema(SkillSerializer)
    )
    def get(self, request: Request) -> Response:
        """The registered skills, by name."""
        return page(request, self.project.skills.all(), SkillSerializer)


class SkillDetail(GovernanceView):
    read_right = Right.POLL

    @extend_schema(tags=TAGS, responses=SkillSerializer)
    def get(self, request: Request, name: str) -> Response:
        """A skill, with its rollout."""
        return Response(SkillSerializer(skills.named(self.project, name)).data)

    @extend_schema(tags=TAGS, request=SkillEditSerializer, responses=SkillSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change what is no part of a version."""
        body = validated(SkillEditSerializer, request.data)
        reason = body.pop("reason")
        clear_launch_date = "launch_date" in body and body["launch_date"] is None
        skills.update_details(
            actor=self.actor,
            name=name,
            details=Details(**body),
            reason=reason,
            clear_launch_date=clear_launch_date,
        )
        return self.get(request, name)


class ManifestParser(parsers.BaseParser):
    """Reads JSON as a push does, so that the version 1.10 is not 1.1."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return yaml_json.from_json(
            parsing.read_body(stream, parser_context, source_files.MAX_FILE_BYTES >> 20)
        )


class Versions(GovernanceView):
    parser_classes = [ManifestParser, parsers.MultiPartParser]

    @extend_schema(
        tags=TAGS, operation_id="versions_list", parameters=[Paging], responses=page_schema(VersionSerializer)
    )
    def get(self, request: Request, name: str) -> Response:
        """A skill's versions, newest first."""
        versions = skills.named(self.project, name).versions.select_related("registered_by")
        return page(request, versions.order_by("-id"), VersionSerializer)

    @extend_schema(
        tags=TAGS,
        parameters=[AuthorFields],
        request=OpenApiTypes.OBJECT,
        responses={200: VersionSerializer, 201: VersionSerializer},
    )
    def post(self, request: Request, name: str) -> Response:
        """Register a manifest, which exposes nothing. A repeat is 200, and an edit 409."""
        query = validated(AuthorFields, request.query_params)
        body = request.data.dict() if isinstance(request.data, QueryDict) else request.data
        if body == {}:
            raise InvalidRequest(
                _("Send a definition, with keys such as `version`, `description` and `risk`.")
            )
        done = registration.register(
            actor=self.actor,
            manifest=parser.manifest(body, name=name),
            author=pushes._author_to_record(self.project, query["author"]),
            reason=query["reason"],
        )
        created = done.outcome in ("new_skill", "new_version")
        return Response(VersionSerializer(done.version).data, 201 if created else 200)


class VersionDetail(GovernanceView):
    read_right = Right.POLL

    @extend_schema(tags=TAGS, responses=VersionSerializer)
    def get(self, request: Request, name: str, version: str) -> Response:
        """One version."""
        return Response(VersionSerializer(skills.version(skills.named(self.project, name), version)).data)
