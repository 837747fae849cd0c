"""The registry's API: skills, their versions, diffs between versions, and the export."""

from collections.abc import Mapping
from typing import IO, Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import parsers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.api_views import GovernanceView
from dashboards.registry.serializers import (
    AuthorSerializer,
    DiffSerializer,
    ExportQuery,
    SkillEditSerializer,
    SkillSerializer,
    VersionDiffSerializer,
    VersionSerializer,
)
from skillops.accounts.roles import Right
from skillops.api import parsing
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.errors import InvalidRequest
from skillops.definitions import diff, formats, parser, source_files, yaml_json
from skillops.definitions.manifest import Details
from skillops.publishing import pushes, registration
from skillops.registry import skills
from skillops.rollouts import rule_sets

TAGS = ["registry"]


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
        """One skill, with the state of its release."""
        return Response(SkillSerializer(skills.named(self.project, name)).data)

    @extend_schema(tags=TAGS, request=SkillEditSerializer, responses=SkillSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change the skill's details, such as its owner. They belong to no version."""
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
    """Parses JSON as a push does, so that the version 1.10 is not read as 1.1."""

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
        parameters=[AuthorSerializer],
        request=OpenApiTypes.OBJECT,
        responses={200: VersionSerializer, 201: VersionSerializer},
    )
    def post(self, request: Request, name: str) -> Response:
        """Register a version, which gives it to nobody yet. A repeat gets 200, and changed content 409."""
        query = validated(AuthorSerializer, request.query_params)
        body = request.data.dict() if isinstance(request.data, QueryDict) else request.data
        if body == {}:
            raise InvalidRequest(
                _("Send a definition, with keys such as `version`, `description` and `risk`.")
            )
        registered = registration.register(
            actor=self.actor,
            manifest=parser.manifest(body, name=name),
            author=pushes.author_to_record(self.project, query["author"]),
            reason=query["reason"],
        )
        created = registered.outcome in ("new_skill", "new_version")
        return Response(VersionSerializer(registered.version).data, 201 if created else 200)


class VersionDetail(GovernanceView):
    read_right = Right.POLL

    @extend_schema(tags=TAGS, responses=VersionSerializer)
    def get(self, request: Request, name: str, version: str) -> Response:
        """One version."""
        return Response(VersionSerializer(skills.version(skills.named(self.project, name), version)).data)


class Diff(ProjectView):
    @extend_schema(
        tags=TAGS,
        parameters=[
            OpenApiParameter("from", description="Default: the stable version, else the one before `to`."),
            OpenApiParameter("to", description="Default: the candidate, else the latest version."),
        ],
        responses=VersionDiffSerializer,
    )
    def get(self, request: Request, name: str) -> Response:
        """What changed between two versions, and which changes can break a caller."""
        query = request.query_params
        old, new = skills.versions_to_compare(
            skills.named(self.project, name), query.get("from", ""), query.get("to", "")
        )
        changes = diff.compare(old.behaviour if old else None, new.behaviour)
        labels = {"skill": name, "from_version": old.label if old else None, "to_version": new.label}
        return Response(labels | DiffSerializer(changes).data)


class Export(ProjectView):
    read_right = Right.POLL

    @extend_schema(tags=TAGS, parameters=[ExportQuery], responses=OpenApiTypes.ANY)
    def get(self, request: Request) -> Response:
        """The live catalogue, as a model provider's tool list or as `{"files": [{path, content}]}`."""
        query = validated(ExportQuery, request.query_params)
        members = rule_sets.current(self.project).members if query["user_id"] else None
        manifests = skills.live_manifests(self.project, query["user_id"], members)
        return Response(formats.export(query["format"], manifests))
