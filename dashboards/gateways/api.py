"""The API for gateways and adapters: one user's tools, a gateway's report, and editing a version."""

import hashlib

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DictField, JSONField, ListField
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.assignment.api import AssignmentQuery
from dashboards.assignment.polling import IF_NONE_MATCH, PolledView
from dashboards.common.api_views import EditorView, FeatureView, Rows, endpoint, list_endpoint
from dashboards.registry.serializers import DiffSerializer, ReasonSerializer, VersionSerializer
from skillops.accounts.roles import Right
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import validated
from skillops.api.parsing import BodyLimits
from skillops.api.rendering import encode
from skillops.publishing import edits, gateway_reports, upstream_changes
from skillops.rollouts import served_tools
from skillops.rollouts.models import Fetch

OPENAPI_TAG = "registry"


class UserToolSerializer(serializers.Serializer):
    name = CharField()
    version = CharField(help_text="Run this version, and record it with the call.")
    description = CharField(allow_null=True, help_text="Null keeps the agent's own.")
    parameters = JSONField(allow_null=True, help_text="JSON Schema. Null keeps the agent's own.")
    upstream = CharField(allow_null=True, help_text="The server that runs this version, if it names one.")


class WithheldToolSerializer(serializers.Serializer):
    name = CharField()
    why = CharField(help_text="A code for the reason, the same as in OFREP's `metadata`.")
    message = CharField(help_text="The result to give a model that calls it anyway.")


class UserToolsSerializer(serializers.Serializer):
    tools = UserToolSerializer(many=True)
    withheld = WithheldToolSerializer(many=True, help_text="Hide these, and refuse their calls.")


class UserTools(PolledView):
    @extend_schema(
        tags=["runtimes"],
        parameters=[AssignmentQuery, IF_NONE_MATCH],
        responses={200: UserToolsSerializer, 304: None},
    )
    def get(self, request: Request) -> HttpResponse:
        """One end user's tools, with their versions. A tool in neither list stays as the agent has it."""
        query = validated(AssignmentQuery, request.query_params)
        served = served_tools.current(self.project, self.actor.environment_for(query["environment"]))
        self.record_fetch(served.rule_set, Fetch.How.USER_TOOLS)
        body = encode(served.for_user(query["user_id"]))
        return self.etag_response(body, hashlib.sha256(body).hexdigest())


class GatewayReportSerializer(serializers.Serializer):
    environment = OptionalTextField(max_length=200, help_text="Default: the token's, or else production.")
    servers = DictField(
        child=ListField(child=DictField()),
        help_text="Each upstream's MCP tools, by its name, in the order of the gateway's file.",
    )
    down = ListField(
        child=CharField(trim_whitespace=False),
        default=list,
        max_length=gateway_reports.MAX_SERVERS,
        help_text="The other servers in the file. They keep their skills, unlike one that has left it.",
    )


class GatewayAnswerSerializer(serializers.Serializer):
    skills = DictField(child=DictField(child=CharField()), help_text="Each tool's skill, by server and tool.")
    canaries = DictField(
        child=StringListField(), help_text="By server, the tools that run only the versions that name it."
    )
    accepted_schemas = DictField(
        child=DictField(), help_text="For tools that have changed: the `inputSchema` that needs no review."
    )
    problems = StringListField(help_text="What could not be read or stored. The rest was.")


class GatewayTools(FeatureView):
    write_right = Right.SEND
    body_limits = BodyLimits(mib=16, values=1_000_000)

    @endpoint(GatewayAnswerSerializer, body=GatewayReportSerializer, tags=["runtimes"])
    def post(self) -> object:
        """Report upstreams' tools. A changed definition becomes a version to review; nothing is released."""
        return gateway_reports.record(actor=self.actor, **self.body)


class UpstreamChangeSerializer(serializers.Serializer):
    skill = CharField()
    environment = CharField(source="row.environment")
    server = CharField(source="row.server")
    version = NullIfEmptyField(
        source="version.label", help_text="The version to release. If null, adopt the skill to register it."
    )
    held = BooleanField(source="is_held", help_text="Whether gateways refuse the tool until then.")
    diff = DiffSerializer(help_text="From the version that users get.")


class UpstreamChanges(FeatureView):
    @list_endpoint(UpstreamChangeSerializer, key=lambda tool: (tool.skill.name, str(tool.row.server_tool_id)))
    def get(self) -> Rows:
        """The upstreams' changes to registered tools that no release has accepted yet."""
        return upstream_changes.awaiting_review(self.project)


class VersionEditSerializer(ReasonSerializer):
    description = OptionalTextField(max_length=100_000, help_text="Default: the same as in `base`.")
    upstream = CharField(
        required=False,
        allow_blank=True,
        max_length=128,
        help_text="A server in the gateway's file, or empty for the usual one. Default: as in `base`.",
    )
    version = OptionalTextField(help_text="The new label. Default: the next number, or a digest.")
    base = OptionalTextField(help_text="The version to start from. Default: the current one.")


class VersionEdits(EditorView):
    @endpoint({201: VersionSerializer, 200: VersionSerializer}, body=VersionEditSerializer)
    def post(self, name: str) -> object:
        """Register a version with another description or upstream, and all else as in an existing one."""
        result = edits.register(actor=self.actor, name=name, **self.body)
        return Response(
            VersionSerializer(result.version).data, 201 if result.outcome == "new_version" else 200
        )
