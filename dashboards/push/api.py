"""The route that registers the definitions in a set of files."""

import base64
from typing import Any

from django.conf import settings
from django.core.exceptions import TooManyFieldsSent, TooManyFilesSent
from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField
from rest_framework.response import Response

from dashboards.common.api_views import EditorView, endpoint
from dashboards.registry.serializers import AuthorshipOptions
from skillops.accounts import addresses
from skillops.api.fields import StringListField
from skillops.api.paging import validated
from skillops.api.parsing import BodyLimits
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.definitions import source_files
from skillops.definitions.problems import InvalidDefinitions
from skillops.definitions.source_files import SourceFile
from skillops.publishing import pushes

OPENAPI_TAG = "registry"

# A request body may be twice as large as its files, because base64 and JSON escapes add bytes.
FILE_BODY_LIMITS = BodyLimits(mib=2 * source_files.MAX_BYTES >> 20)  # the shift turns bytes into MiB


class DefinitionFileSerializer(serializers.Serializer):
    path = CharField(max_length=1000, help_text="The file name decides the format.")
    content = CharField(allow_blank=True, trim_whitespace=False)
    encoding = serializers.ChoiceField(["text", "base64"], default="text")


class PushOptions(AuthorshipOptions):
    dry_run = BooleanField(default=False, help_text="Report what would change, and save nothing.")
    baseline = BooleanField(
        default=False,
        help_text="Record the versions as the baseline. An admin can do this once for each project.",
    )
    server = CharField(
        default="", allow_blank=True, max_length=200, help_text="The MCP server that the tool lists are from."
    )
    rate = serializers.ListField(
        child=CharField(allow_blank=True, max_length=100_000),
        default=list,
        max_length=source_files.MAX_DEFINITIONS,
        help_text="With `baseline`: risk ratings as `PATTERN=LEVEL`, one in each item or on each line.",
    )


class PushFilesSerializer(PushOptions):
    files = serializers.ListField(child=DefinitionFileSerializer(), max_length=source_files.MAX_FILES)


class PushUploadSerializer(PushOptions):
    files = serializers.ListField(child=serializers.FileField(allow_empty_file=True))
    paths = serializers.ListField(
        child=CharField(max_length=1000),
        default=list,
        help_text="The path of each file, in the same order. Uploads carry only file names.",
    )


class DefinitionProblemSerializer(serializers.Serializer):
    file = CharField()
    field = CharField()
    message = CharField()


class PushRefusalSerializer(serializers.Serializer):
    detail = CharField()
    problems = DefinitionProblemSerializer(many=True, required=False)


class PushedVersionSerializer(serializers.Serializer):
    name = CharField()
    version = CharField()
    file = CharField()
    outcome = CharField(help_text="`new_skill`, `new_version`, `new_details` or `unchanged`.")
    risk = CharField(source="release.risk", help_text="The skill's risk level after the push.")
    stable = BooleanField(source="is_stable", help_text="Whether this is the skill's stable version.")
    suggested_risk = CharField(
        allow_null=True, help_text="Inferred from MCP tool annotations, while the skill is unrated."
    )
    suggestion = CharField(allow_null=True, help_text="The reason for `suggested_risk`.")


class PushReportSerializer(serializers.Serializer):
    detail = CharField()
    dry_run = BooleanField()
    baseline = CharField(allow_null=True, help_text="`recorded`, `unchanged` on a repeat, or null.")
    results = PushedVersionSerializer(many=True)
    warnings = DefinitionProblemSerializer(many=True)
    next_steps = StringListField(help_text="Advice on what to do next, in sentences.")


class Push(EditorView):
    writes_in_any_environment = True  # registering a version releases nothing
    body_limits = FILE_BODY_LIMITS

    @endpoint(
        {200: PushReportSerializer, 400: PushRefusalSerializer},
        request={"application/json": PushFilesSerializer, "multipart/form-data": PushUploadSerializer},
    )
    def post(self) -> object:
        """Register every definition in the files; one error registers none. Only `baseline` releases."""
        length = self.request.META.get("CONTENT_LENGTH") or ""
        if length.isdecimal() and int(length) > 2 * source_files.MAX_BYTES:
            raise source_files.too_large_error()
        if isinstance(self.request.data, QueryDict):
            body = validated(PushUploadSerializer, self.request.data)
            files = _read_uploads(body["files"], body["paths"])
        else:
            body = validated(PushFilesSerializer, self.request.data)
            files = list(map(decode_file, body["files"]))
        result = pushes.push(
            actor=self.actor,
            files=files,
            dry_run=body["dry_run"],
            author=body["author"],
            reason=body["reason"],
            server=body["server"],
            as_baseline=body["baseline"],
            rate=[rule for item in body["rate"] for rule in item.splitlines() if rule.strip()],
        )
        steps = pushes.next_steps(result, self.project, addresses.base_url_for(self.request))
        return vars(result) | {"detail": pushes.summary(result), "next_steps": steps}

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, InvalidDefinitions):
            detail = _("Nothing was applied.") + f"\n{exc}"
            refusal = PushRefusalSerializer({"detail": detail, "problems": exc.problems})
            return Response(refusal.data, exc.status)
        if isinstance(exc, TooManyFilesSent | TooManyFieldsSent):
            max_files = settings.DATA_UPLOAD_MAX_NUMBER_FILES
            exc = TooLarge(
                _("An upload may hold %d files. Push more with `skillops registry push`.") % max_files
            )
        return super().handle_exception(exc)


def _read_uploads(uploads: list[UploadedFile], paths: list[str]) -> list[SourceFile]:
    if paths and len(paths) != len(uploads):
        raise InvalidRequest(_("Give one path for each file, or none."), field="paths")
    names = paths or [upload.name or "" for upload in uploads]
    return [
        SourceFile(name.replace("\\", "/"), upload.read())
        for name, upload in zip(names, uploads, strict=True)
    ]


def decode_file(file: dict[str, Any]) -> SourceFile:
    text, is_base64 = file["content"], file["encoding"] == "base64"
    try:
        content = base64.b64decode("".join(text.split()), validate=True) if is_base64 else text.encode()
    except ValueError as error:
        raise InvalidRequest(_("The content of %s is not base64.") % file["path"], field="files") from error
    return SourceFile(file["path"].replace("\\", "/"), content)
