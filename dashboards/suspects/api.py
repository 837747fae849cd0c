"""The API for scans and their suspects, and for the end users' feedback that scans use."""

from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField

from dashboards.common.api_views import EditorView, FeatureView, endpoint
from dashboards.common.parameters import NONE, Text
from dashboards.common.serializers import OPTIONAL, JobPeriodSerializer
from skillops.accounts.models import Project
from skillops.accounts.roles import Right
from skillops.api.fields import InstantField, NullIfEmptyField, StringListField
from skillops.api.paging import Paging, keyset_page
from skillops.core import cursors, ids
from skillops.core.errors import InvalidRequest, NotFound
from skillops.quality.suspects import feedback, reasons, scans
from skillops.quality.suspects.models import FILTERS, Scan, Suspect
from skillops.quality.suspects.weeks import Week
from skillops.retention import ingest_filter
from skillops.telemetry import periods


class FeedbackSerializer(serializers.Serializer):
    trace_id = CharField(max_length=ids.MAX_LENGTH, trim_whitespace=False)
    score = IntegerField(help_text="1 for a thumbs up, -1 for a thumbs down.")
    comment = CharField(max_length=feedback.MAX_COMMENT_LENGTH, **OPTIONAL)

    def validate_trace_id(self, trace_id: str) -> str:
        if isinstance(self.initial_data["trace_id"], float):
            raise serializers.ValidationError(_("A trace id is a string or a whole number."))
        return ids.canonical(trace_id)

    def validate_score(self, score: int) -> int:
        if score not in (1, -1):
            raise serializers.ValidationError(_("The score is 1 for a thumbs up or -1 for a thumbs down."))
        return score


class ScanPeriodSerializer(JobPeriodSerializer):
    week = CharField(help_text="Any date in the week, like 2026-12-21.", **OPTIONAL)


class SuspectFilters(serializers.Serializer):
    agent = Text(f"Only this agent's suspects. `{NONE}` matches those with no agent.")
    server = Text(f"Only this server's suspects. `{NONE}` matches those with no server.")


def suspect_filters(query: dict[str, Any]) -> dict[str, str]:
    """The stored values that the fields of `SuspectFilters` ask for."""
    return {name: "" if query[name] == NONE else query[name] for name in FILTERS if query[name]}


class SuspectQuery(ScanPeriodSerializer, SuspectFilters, Paging):
    scan = IntegerField(required=False, help_text="A scan's id.")
    skill = CharField(required=False, allow_blank=True, help_text="The skill chosen.")


class ScanSerializer(serializers.Serializer):
    id = IntegerField()
    start_time = InstantField(source="start_us")
    end_time = InstantField(source="end_us")
    state = CharField(help_text=", ".join(Scan.State.values))
    automatic = BooleanField(help_text="Whether the server's daily schedule started it.")
    calls = IntegerField(help_text="How many calls a router chose in the period. 0 until the scan is done.")
    turns_without_call = IntegerField(help_text="How many turns called no skill.")
    error = NullIfEmptyField()
    requested_at = DateTimeField()
    finished_at = DateTimeField(allow_null=True)


class SuspectSerializer(serializers.Serializer):
    rank = IntegerField(help_text="From 1, for the likeliest mis-route.")
    trace_id = CharField()
    span_id = CharField(help_text="The call's span, or the turn's first span if no skill was called.")
    start_time = InstantField(source="start_us")
    session_id = NullIfEmptyField()
    user_id = NullIfEmptyField()
    agent = NullIfEmptyField()
    server = NullIfEmptyField()
    request = NullIfEmptyField()
    skill = NullIfEmptyField(help_text="Null where no skill was called.")
    version = NullIfEmptyField()
    candidates = StringListField(help_text="The skills that the router could choose from.")
    suggested_skill = NullIfEmptyField(help_text="Null if no skill seems needed, or none stands out.")
    score = FloatField(help_text="From 0 to 1. It ranks suspects, and is not a calibrated probability.")
    reasons = serializers.SerializerMethodField()
    group = CharField(help_text="A key shared by near-duplicates with the same choice and suggestion.")

    def get_reasons(self, suspect: Suspect) -> list[str]:
        return reasons.describe(suspect)


class SuspectListSerializer(serializers.Serializer):
    results = SuspectSerializer(many=True)
    next = CharField(allow_null=True)
    scan = ScanSerializer(allow_null=True, help_text="Null until a scan has finished.")


def _period_us(project: Project, fields: dict[str, Any]) -> tuple[int, int]:
    period = {name: fields[name] for name in ("start", "end", "period") if fields.get(name)}
    if not fields.get("week"):
        return periods.window(**period, zone=project.zone)
    if period:
        raise InvalidRequest(_("Give either a week or a period, not both."), field="week")
    week = Week.named(fields["week"], project.zone)
    return week.start_us, week.end_us


def _get_scan(project: Project, scan_id: int) -> Scan:
    if scan := project.scans.filter(id=scan_id).first():
        return scan
    raise NotFound(_("This project has no scan %d. A later scan may have replaced it.") % scan_id)


class SendFeedback(FeatureView):
    write_right = Right.SEND  # the right to send spans, which runtimes have

    @endpoint({202: FeedbackSerializer}, body=FeedbackSerializer, tags=["intake"])
    def post(self) -> object:
        """An end user's thumbs up or down. It may precede its trace, and replaces earlier feedback."""
        fields: dict[str, Any] = self.body | {"comment": self.body.get("comment") or ""}
        user_feedback = feedback.build(project=self.project, **fields)
        # Feedback on an erased trace is answered as usual, but not kept.
        if not ingest_filter.erased_traces(self.project.id, [user_feedback.trace_id]):
            feedback.store(user_feedback)
        return user_feedback


class StartScan(EditorView):
    @endpoint({202: ScanSerializer}, query=ScanPeriodSerializer, body=ScanPeriodSerializer)
    def post(self) -> object:
        """Start a scan for mis-routes, by default over the last 7 days. Its state starts as `pending`."""
        start_us, end_us = _period_us(self.project, self.query | self.body)
        return scans.request(project=self.project, start_us=start_us, end_us=end_us, by=self.actor.user)


class ScanDetail(FeatureView):
    @endpoint(ScanSerializer)
    def get(self, scan_id: int) -> object:
        """One scan, with its state."""
        return _get_scan(self.project, scan_id)


class Suspects(FeatureView):
    @endpoint(SuspectListSerializer, query=SuspectQuery)
    def get(self) -> object:
        """A scan's suspects, the most likely mis-routes first. The default scan is the last requested.

        `week` or `scan` picks another scan. `from`, `to`, `period`, `skill`, `agent` and `server` filter it.
        """
        fields = self.query
        period_us = _period_us(self.project, fields)
        # A cursor names its scan, since another scan may finish between two pages.
        cursor_parts = cursors.decode("suspects", fields["cursor"], tuple[cursors.Int64, str])
        scan_id, cursor = cursor_parts or (0, "")
        scan: Scan | None
        if scan_id:
            scan = _get_scan(self.project, scan_id)
        elif "scan" in fields:
            scan = _get_scan(self.project, fields["scan"])
        elif fields.get("week"):
            scan = scans.latest(self.project, *period_us)
        else:
            scan = scans.latest_requested(self.project)
        rows = scan.suspects.exclude(rank=None) if scan else Suspect.objects.none()
        rows = rows.filter(**suspect_filters(fields))
        if any(fields.get(name) for name in ("start", "end", "period")):
            rows = rows.filter(start_us__gte=period_us[0], start_us__lt=period_us[1])
        if fields.get("skill"):
            rows = rows.filter(skill=fields["skill"])
        page, next_cursor = keyset_page(rows, limit=fields["limit"], cursor=cursor)
        next_cursor = cursors.encode("suspects", [scan.pk, next_cursor]) if scan and next_cursor else None
        return {"results": page, "next": next_cursor, "scan": scan}
