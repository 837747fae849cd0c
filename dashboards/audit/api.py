"""The API for the audit log."""

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import CharField, DateTimeField, IntegerField

from dashboards.common.api_views import FeatureView, Rows, list_endpoint
from skillops.accounts import audit
from skillops.api.fields import OptionalTextField
from skillops.api.paging import Paging
from skillops.core.errors import Forbidden


class AuditQuery(Paging):
    subject = OptionalTextField(max_length=1000, help_text="Matches any part of the subject.")
    action = OptionalTextField(help_text="Such as `token.created`.")
    actor = OptionalTextField()
    cursor = IntegerField(  # type: ignore[assignment]
        min_value=1, max_value=2**63 - 1, required=False, help_text="The previous page's `next`."
    )


class AuditEntrySerializer(serializers.Serializer):
    id = IntegerField()
    at = DateTimeField()
    actor = CharField(help_text="A user's name, `(command line)` or `(server)`.")
    user_id = IntegerField(allow_null=True)
    action = CharField()
    subject = CharField(help_text="`KIND:NAME`, such as `user:ann`.")
    reason = CharField()
    details = serializers.JSONField()
    redacted_at = DateTimeField(
        allow_null=True, help_text="When an erasure removed an end user from the reason or details."
    )


class Audit(FeatureView):
    @list_endpoint(AuditEntrySerializer, query=AuditQuery)
    def get(self) -> Rows:
        """Who changed what, newest first."""
        if self.actor.environment:
            raise Forbidden(
                _("The audit log covers every environment, so read it with a token that has none.")
            )
        entries, next_cursor = audit.search(self.project, **self.query)
        return entries, str(next_cursor) if next_cursor else None
