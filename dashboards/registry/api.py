"""The registry's API: skills, their versions, diffs between versions, and the export."""

from collections.abc import Mapping
from operator import attrgetter
from typing import IO, Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from rest_framework import parsers, serializers
from rest_framework.response import Response

from dashboards.common.api_views import FeatureView, GovernanceView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import EnvironmentOption, Text
from dashboards.registry.serializers import (
    AuthorshipOptions,
    DiffSerializer,
    ExportQuery,
    ObservedDefinitionSerializer,
    SkillEditSerializer,
    SkillSerializer,
    VersionDiffSerializer,
    VersionSerializer,
)
from skillops.accounts.roles import Right
from skillops.api import parsing
from skillops.api.paging import Paging, keyset_page
from skillops.core.errors import InvalidRequest
from skillops.definitions import diff, formats, parser, source_files, yaml_json
from skillops.definitions.manifest import Details
from skillops.publishing import pushes, registration
from skillops.registry import environments, observed, skills
from skillops.rollouts import rule_sets


class SkillsQuery(Paging, EnvironmentOption):
    pass


class Skills(GovernanceView):
    read_right = Right.POLL  # runtimes may read this too

    @list_endpoint(SkillSerializer, query=SkillsQuery, operation_id="skills_list")
    def get(self) -> Rows:
        """The registered skills, by name."""
        page, next_cursor = keyset_page(self.project.skills.all(), **self.paging)
        return environments.bind(page, self.environment), next_cursor


class SkillDetail(GovernanceView):
    read_right = Right.POLL  # runtimes may read this too

    @endpoint(SkillSerializer, query=EnvironmentOption)
    def get(self, name: str) -> object:
        """One skill, with the state of its release."""
        return self.skill(name)

    @endpoint(SkillSerializer, body=SkillEditSerializer)
    def patch(self, name: str) -> object:
        """Change the skill's details, such as its owner. Details are not part of any version."""
        reason = self.body.pop("reason")
        clear_launch_date = "launch_date" in self.body and self.body["launch_date"] is None
        skills.update_details(
            actor=self.actor,
            name=name,
            details=Details(**self.body),
            reason=reason,
            clear_launch_date=clear_launch_date,
        )
        return skills.named(self.project, name)


class ManifestParser(parsers.BaseParser):
    """Parses a JSON definition with a push's parser, so that the version 1.10 is not read as 1.1."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return yaml_json.from_json(
            parsing.read_body(stream, parser_context, source_files.MAX_FILE_BYTES >> 20)  # in MiB
        )


class Versions(GovernanceView):
    parser_classes = [ManifestParser, parsers.MultiPartParser]
    writes_in_any_environment = True  # registering a version releases nothing

    @list_endpoint(VersionSerializer, operation_id="versions_list")
    def get(self, name: str) -> Rows:
        """A skill's versions, newest first."""
        versions = skills.named(self.project, name).versions.select_related("registered_by")
        return versions.order_by("-id")

    @endpoint(
        {200: VersionSerializer, 201: VersionSerializer}, query=AuthorshipOptions, request=OpenApiTypes.OBJECT
    )
    def post(self, name: str) -> object:
        """Register a version without releasing it. If it exists: 200 for the same content, else 409."""
        query, data = self.query, self.request.data
        body = data.dict() if isinstance(data, QueryDict) else data
        if body == {}:
            raise InvalidRequest(
                _("Send a definition, with keys such as `version`, `description` and `risk`.")
            )
        result = registration.register(
            actor=self.actor,
            manifest=parser.manifest(body, name=name),
            author=pushes.author_to_record(self.project, query["author"]),
            reason=query["reason"],
        )
        created = result.outcome in ("new_skill", "new_version")
        return Response(VersionSerializer(result.version).data, 201 if created else 200)


class VersionDetail(GovernanceView):
    read_right = Right.POLL  # runtimes may read this too

    @endpoint(VersionSerializer)
    def get(self, name: str, version: str) -> object:
        """One version."""
        return skills.version(skills.named(self.project, name), version)


class DiffQuery(EnvironmentOption):
    def get_fields(self) -> dict[str, serializers.Field]:
        return super().get_fields() | {
            "from": Text("Default: the stable version, else the one before `to`."),
            "to": Text("Default: the candidate, else the latest version."),
        }


class Diff(FeatureView):
    @endpoint(VersionDiffSerializer, query=DiffQuery)
    def get(self, name: str) -> object:
        """What changed between two versions, and which changes can break a caller."""
        skill = self.skill(name)
        old, new = skills.versions_to_compare(skill, self.query["from"], self.query["to"])
        changes = diff.compare(old.behaviour if old else None, new.behaviour)
        labels = {"skill": name, "from_version": old.label if old else None, "to_version": new.label}
        return Response(labels | DiffSerializer(changes).data)


class ObservedQuery(serializers.Serializer):
    environment = Text("Default: every environment.")


class Observed(FeatureView):
    @list_endpoint(ObservedDefinitionSerializer, query=ObservedQuery, key=attrgetter("digest"))
    def get(self, name: str) -> Rows:
        """The definitions that models were shown, the last seen first. The skill may be unregistered."""
        history = observed.history(self.project.pk, name, self.query["environment"] or None)
        observed.match_versions(history, skills.find(self.project, name))
        return history


class Export(FeatureView):
    read_right = Right.POLL  # runtimes may read this too

    @endpoint(OpenApiTypes.ANY, query=ExportQuery)
    def get(self) -> object:
        """The live catalogue, as a model provider's tool list or as `{"files": [{path, content}]}`."""
        user_id, environment = self.query["user_id"], self.environment
        group_members = rule_sets.current(self.project, environment).members if user_id else None
        manifests = skills.live_manifests(self.project, user_id, group_members, environment)
        return Response(formats.export(self.query["format"], manifests))
