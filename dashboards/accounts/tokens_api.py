from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import members, rate_limits, tokens
from skillops.accounts.models import Role
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.paging import Paging, page, page_schema, validated

LIMIT = "Requests a minute. Null is the server's default."


class TokenSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    prefix = serializers.CharField(read_only=True)
    user = serializers.CharField(read_only=True)
    role = serializers.ChoiceField(Role.choices)
    label = serializers.CharField(required=False, allow_blank=True, max_length=100)  # type: ignore[assignment]
    machine = serializers.CharField(
        write_only=True,
        required=False,
        max_length=150,
        help_text="For admins: the machine account, new or existing, that gets this `runtime` token.",
    )
    created_at = serializers.DateTimeField(read_only=True)
    last_used_at = serializers.DateTimeField(read_only=True, allow_null=True, help_text="To the minute.")
    rate_limit = serializers.IntegerField(read_only=True, allow_null=True, help_text=LIMIT)


class TokenLimitSerializer(serializers.Serializer):
    rate_limit = serializers.IntegerField(
        allow_null=True, min_value=1, max_value=rate_limits.MAX_LIMIT, help_text=LIMIT
    )


class NewTokenSerializer(TokenSerializer):
    secret = serializers.CharField(read_only=True, help_text="Shown this once.")


class Tokens(ProjectView):
    write_right = Right.READ

    @extend_schema(tags=["tokens"], parameters=[Paging], responses=page_schema(TokenSerializer))
    def get(self, request: Request) -> Response:
        """Your live tokens, or for an admin everyone's."""
        return page(request, tokens.visible_to(self.actor), TokenSerializer)

    @extend_schema(tags=["tokens"], request=TokenSerializer, responses={201: NewTokenSerializer})
    def post(self, request: Request) -> Response:
        """Make a token of your own, up to your role, or one for a machine."""
        wanted = validated(TokenSerializer, request.data)
        if machine := wanted.pop("machine", None):
            token, secret = members.issue_machine_token(actor=self.actor, name=machine, **wanted)
        else:
            token, secret = tokens.issue_own(actor=self.actor, **wanted)
        return Response({**TokenSerializer(token).data, "secret": secret}, 201)


class TokenDetail(ProjectView):
    write_right = Right.READ

    @extend_schema(tags=["tokens"], request=TokenLimitSerializer, responses=TokenSerializer)
    def patch(self, request: Request, token_id: int) -> Response:
        """As an admin, give a token a rate limit of its own."""
        self.actor.require(Right.ADMINISTER)
        wanted = validated(TokenLimitSerializer, request.data)
        return Response(TokenSerializer(tokens.limit_as(actor=self.actor, token_id=token_id, **wanted)).data)

    @extend_schema(tags=["tokens"], responses={204: None})
    def delete(self, request: Request, token_id: int) -> Response:
        """Revoke a token of yours, or as an admin anyone's."""
        tokens.revoke_as(actor=self.actor, token_id=token_id)
        return Response(status=204)
