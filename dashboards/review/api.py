"""A week's review queue."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.review.verdicts_api import TAGS, JudgedCallSerializer, OfWeek, ReviewView, SaidSerializer
from skillops.api.fields import InstantField, NullIfEmptyField, StoredJSONField
from skillops.api.paging import validated
from skillops.quality.evals.models import Case
from skillops.quality.review import queue


class OfQueue(OfWeek):
    groups = serializers.IntegerField(
        min_value=1,
        max_value=queue.MAX_GROUPS,
        default=queue.DEFAULT_GROUPS,
        help_text="How many groups of suspects.",
    )


class LeaseWishSerializer(OfQueue):
    start = serializers.CharField(default="", allow_blank=True, help_text="The key of the first item to try.")


class QueuedCallSerializer(JudgedCallSerializer):
    start_time = InstantField(source="start_us")
    request = serializers.CharField()


class QueueItemSerializer(serializers.Serializer):
    key = serializers.CharField()
    source = serializers.CharField(help_text="`suspect`, `sample` or `case`.")  # type: ignore[assignment]
    request = serializers.CharField(source="subject.request")
    skill = NullIfEmptyField(help_text="What was chosen.")
    calls = QueuedCallSerializer(source="waiting", many=True, help_text="Those that have no verdict.")
    case_id = serializers.SerializerMethodField()
    done = serializers.BooleanField()
    verdicts = SaidSerializer(source="judged", many=True)
    held_by = NullIfEmptyField(help_text="Another reviewer who has it open.")

    def get_case_id(self, item: queue.ReviewItem) -> int | None:
        return item.subject.pk if isinstance(item.subject, Case) else None


class ReviewQueueSerializer(serializers.Serializer):
    week = serializers.CharField()
    scanned_at = serializers.DateTimeField(source="scan.finished_at", allow_null=True)
    done = serializers.IntegerField()
    more = serializers.IntegerField(help_text="Groups beyond those asked for.")
    results = QueueItemSerializer(source="items", many=True)


class SkillAsSeenSerializer(serializers.Serializer):
    skill = serializers.CharField()
    version = NullIfEmptyField()
    description = NullIfEmptyField()
    risk = NullIfEmptyField()


class QueueReadingSerializer(serializers.Serializer):
    item = QueueItemSerializer()
    history = serializers.JSONField(source="item.subject.history")
    candidates = serializers.ListField(source="item.subject.candidates", child=serializers.CharField())
    params = StoredJSONField(source="item.subject.params")
    expected_params = StoredJSONField(source="item.subject.expected_params", help_text="Of a case.")
    chosen = SkillAsSeenSerializer(allow_null=True)
    suggested = SkillAsSeenSerializer(
        allow_null=True, help_text="Or what a case expects. Null for the sample."
    )
    reasons = serializers.ListField(child=serializers.CharField())
    reply = NullIfEmptyField(help_text="What the agent said, where it called no skill.")


class ReviewLeaseSerializer(serializers.Serializer):
    item = QueueItemSerializer(allow_null=True, help_text="Null when nothing is left for you.")


class QueueView(ReviewView):
    def queue(self, request: Request) -> queue.ReviewQueue:
        asked = validated(OfQueue, request.query_params)
        return queue.build(self.actor, self.week(asked), asked["groups"])


class Queue(QueueView):
    @extend_schema(
        tags=TAGS, operation_id="review_queue", parameters=[OfQueue], responses=ReviewQueueSerializer
    )
    def get(self, request: Request) -> Response:
        """The week's groups of suspects, its random sample and the failing cases, in reading order."""
        return Response(ReviewQueueSerializer(self.queue(request)).data)


class QueueItem(QueueView):
    @extend_schema(tags=TAGS, parameters=[OfQueue], responses=QueueReadingSerializer)
    def get(self, request: Request, key: str) -> Response:
        """All that a reviewer reads about one item."""
        return Response(
            QueueReadingSerializer(queue.item_details(self.project, self.queue(request).item(key))).data
        )


class Lease(ReviewView):
    @extend_schema(tags=TAGS, request=LeaseWishSerializer, responses=ReviewLeaseSerializer)
    def post(self, request: Request) -> Response:
        """Take the next item that nobody else has, for three minutes, in place of the one you had."""
        body = validated(LeaseWishSerializer, request.data)
        item = queue.lease(actor=self.actor, week=self.week(body), groups=body["groups"], start=body["start"])
        return Response(ReviewLeaseSerializer({"item": item}).data)
