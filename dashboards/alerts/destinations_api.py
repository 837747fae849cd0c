"""Where messages go, and what became of them."""

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.alerts import channels, destinations, outbox
from skillops.alerts.models import Topic
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.api.paging import Paging, page, page_schema, validated

TAGS = ["alerts"]


class DestinationSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField(max_length=100)
    url = serializers.CharField(
        write_only=True, allow_blank=True, max_length=2000, help_text="A webhook or apprise URL. Never shown."
    )
    service = serializers.CharField(read_only=True)
    topics = serializers.ListField(
        child=serializers.CharField(allow_blank=True),
        required=False,
        help_text=f"Any of {', '.join(Topic.values)}. Default: all.",
    )
    language = serializers.CharField(required=False, help_text="`en` (default) or `zh-hans`.")


class DeliverySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    destination_id = serializers.IntegerField()
    topic = serializers.CharField()
    title = serializers.CharField()
    body = serializers.CharField()
    link = NullIfEmptyField()
    created_at = InstantField(source="created_us")
    state = serializers.CharField(help_text="`pending`, `sent` or `failed`.")
    attempts = serializers.IntegerField()
    error = NullIfEmptyField()


class DeliveryTestSerializer(serializers.Serializer):
    delivered = serializers.BooleanField()
    detail = serializers.CharField()


class Destinations(ProjectView):
    read_right = Right.ADMINISTER

    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(DestinationSerializer))
    def get(self, request: Request) -> Response:
        """The project's destinations, without their addresses."""
        return page(request, self.project.destinations.all(), DestinationSerializer)

    @extend_schema(tags=TAGS, request=DestinationSerializer, responses={201: DestinationSerializer})
    def post(self, request: Request) -> Response:
        """Add a destination."""
        made = destinations.create(
            project=self.project, by=self.actor.user, **validated(DestinationSerializer, request.data)
        )
        return Response(DestinationSerializer(made).data, 201)


class DestinationDetail(ProjectView):
    @extend_schema(tags=TAGS, request=DestinationSerializer, responses=DestinationSerializer)
    def patch(self, request: Request, destination_id: int) -> Response:
        """Edit a destination. An empty `url` keeps the stored one."""
        fields = validated(DestinationSerializer, request.data, partial=True)
        changed = destinations.change(
            project=self.project, by=self.actor.user, destination_id=destination_id, **fields
        )
        return Response(DestinationSerializer(changed).data)

    @extend_schema(tags=TAGS, responses={204: None})
    def delete(self, request: Request, destination_id: int) -> Response:
        """Remove a destination, and the messages that wait for it."""
        destinations.remove(project=self.project, by=self.actor.user, destination_id=destination_id)
        return Response(status=204)


class DestinationTest(ProjectView):
    @extend_schema(tags=TAGS, request=None, responses=DeliveryTestSerializer)
    def post(self, request: Request, destination_id: int) -> Response:
        """Send a message now, and say whether the service took it."""
        try:
            destinations.send_test(project=self.project, destination_id=destination_id)
        except channels.DeliveryError as error:
            return Response({"delivered": False, "detail": _("Not delivered: %s") % error})
        return Response({"delivered": True, "detail": _("Delivered.")})


class Deliveries(ProjectView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(DeliverySerializer))
    def get(self, request: Request) -> Response:
        """Messages that wait, and those of the last 30 days, newest first."""
        return page(request, outbox.project_deliveries(self.project), DeliverySerializer)


class DeliveryRetry(ProjectView):
    @extend_schema(tags=TAGS, request=None, responses={204: None})
    def post(self, request: Request, delivery_id: int) -> Response:
        """Try an undelivered message again now."""
        outbox.retry(project=self.project, delivery_id=delivery_id)
        return Response(status=204)
