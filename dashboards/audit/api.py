"""The API for the audit log."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import audit
from skillops.api.access import ProjectView
from skillops.api.paging import DEFAULT_LIMIT, MAX_LIMIT, page_schema, validated


class AuditQuery(serializers.Serializer):
    subject = serializers.CharField(
        default="", allow_blank=True, max_length=1000, help_text="Matches any part of the subject."
    )
    action = serializers.CharField(default="", allow_blank=True, help_text="Such as `token.created`.")
    actor = serializers.CharField(default="", allow_blank=True)
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    cursor = serializers.IntegerField(
        min_value=1, max_value=2**63 - 1, required=False, help_text="The `next` of the page before."
    )


class AuditEntrySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    at = serializers.DateTimeField()
    actor = serializers.CharField(help_text="A user's name, `(command line)` or `(server)`.")
    user_id = serializers.IntegerField(allow_null=True)
    action = serializers.CharField()
    subject = serializers.CharField(help_text="`KIND:NAME`, such as `user:ann`.")
    reason = serializers.CharField()
    details = serializers.JSONField()
    redacted_at = serializers.DateTimeField(
        allow_null=True, help_text="When an erasure removed an end user from the reason or details."
    )


class Audit(ProjectView):
    @extend_schema(tags=["audit"], parameters=[AuditQuery], responses=page_schema(AuditEntrySerializer))
    def get(self, request: Request) -> Response:
        """Who changed what, newest first."""
        entries, cursor = audit.search(self.project, **validated(AuditQuery, request.query_params))
        results = AuditEntrySerializer(entries, many=True).data
        return Response({"results": results, "next": str(cursor) if cursor else None})
