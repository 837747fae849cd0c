"""OFREP, OpenFeature's remote evaluation protocol. A skill is a flag whose value is the version to run."""

import hashlib
import logging
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers
from rest_framework.fields import CharField
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.assignment.polling import IF_NONE_MATCH, PolledView
from skillops.api.parsing import BodyLimits, JSONParser
from skillops.api.rendering import encode
from skillops.core.errors import InvalidRequest, NotFound
from skillops.registry.release import Stage
from skillops.rollouts import rule_sets
from skillops.rollouts.models import Fetch

log = logging.getLogger(__name__)

OPENAPI_TAGS = ["runtimes"]
# By an assignment's reason code, `why`. Never DISABLED: Go's client would return the caller's default.
OFREP_REASONS = {
    "internal": "TARGETING_MATCH",
    "whitelist": "TARGETING_MATCH",
    "group": "TARGETING_MATCH",
    "percent": "SPLIT",
}


class InvalidContext(InvalidRequest):
    pass


class UnknownFlag(NotFound):
    pass


ERROR_CODES = {
    InvalidContext: "INVALID_CONTEXT",
    UnknownFlag: "FLAG_NOT_FOUND",
    exceptions.ParseError: "PARSE_ERROR",
}


class FlagContextSerializer(serializers.Serializer):
    targetingKey = CharField(
        required=False, help_text="The user id. Without it, the answer is never the candidate."
    )
    environment = CharField(required=False, help_text="Default: the token's environment, or else production.")


class FlagQuerySerializer(serializers.Serializer):
    context = FlagContextSerializer()  # type: ignore[assignment]


class FlagSerializer(serializers.Serializer):
    key = CharField()
    value = CharField(help_text="The version to run. Empty for none.")
    reason = CharField(help_text="`STATIC`, `TARGETING_MATCH` or `SPLIT`.")
    variant = CharField(help_text="`stable`, `candidate` or `none`.")
    metadata = serializers.DictField(child=CharField(), help_text="`why`, `state` and `risk`.")


class FlagsSerializer(serializers.Serializer):
    flags = FlagSerializer(many=True)


class FlagFailureSerializer(serializers.Serializer):
    key = CharField(required=False)
    errorCode = CharField()
    errorDetails = CharField()


class AlwaysJSONParser(JSONParser):
    """Ignores the content type. OFREP has no other encoding, and no status code for a wrong type."""

    media_type = "*/*"


def _user_id(body: Any) -> str:
    """The body's `targetingKey`, read by hand because OFREP has its own error codes.

    A missing key is allowed, because on an error the client uses its default and so ignores the off switch.
    """
    if not isinstance(body, dict) or not isinstance(context := body.get("context", {}), dict):
        raise InvalidContext(_("The body must be an object whose `context` is an object."))
    key = context.get("targetingKey")
    if key is not None and type(key) not in (str, int):
        raise InvalidContext(_("`targetingKey` must be the user id, as a string."))
    return "" if key is None else str(key)


def _flag(rule_set: rule_sets.RuleSet, skill: str, user_id: str) -> dict[str, Any] | None:
    """One evaluated flag. None if the agent should keep its default, as it does for an unknown flag."""
    release, assignment = rule_set.releases[skill], rule_set.assign(skill, user_id)
    if assignment.uses_default:
        return None
    missed_percentage = assignment.why == "outside" and release.stage == Stage.PERCENT
    variants = {release.stable: "stable", release.candidate: "candidate", "": "none"}
    return {
        "key": skill,
        "value": assignment.version,
        "reason": OFREP_REASONS.get(assignment.why, "SPLIT" if missed_percentage else "STATIC"),
        "variant": variants[assignment.version],
        "metadata": {"why": assignment.why, "state": release.state.value, "risk": release.risk},
    }


class EvaluationView(PolledView):
    parser_classes = [AlwaysJSONParser]
    body_limits = BodyLimits(mib=1, values=100_000)

    def read_context(self) -> tuple[str, rule_sets.RuleSet]:
        """The user id in the request's context, and the rule set of its environment."""
        body: Any = self.request.data
        user_id = _user_id(body)
        environment = body.get("context", {}).get("environment")
        # Callers already put all sorts of things here, and an error would make them ignore the off switch.
        requested = environment if isinstance(environment, str) else ""
        return user_id, rule_sets.current(self.project, self.actor.environment_for(requested))

    def handle_exception(self, exc: Exception) -> Response:
        try:
            response = super().handle_exception(exc)
        except Exception:
            log.exception("A flag could not be evaluated")
            response = Response({"detail": _("The server failed. Its log says why.")}, 500)
        key_field = {"key": self.kwargs["key"]} if "key" in self.kwargs else {}
        code = ERROR_CODES.get(type(exc), "GENERAL")
        response.data = {**key_field, "errorCode": code, "errorDetails": response.data["detail"]}
        return response


class Flags(EvaluationView):
    @extend_schema(
        tags=OPENAPI_TAGS,
        operation_id="ofrep_evaluate_flags",
        parameters=[IF_NONE_MATCH],
        request={"application/json": FlagQuerySerializer},
        responses={200: FlagsSerializer, 304: None, 400: FlagFailureSerializer},
    )
    def post(self, request: Request) -> HttpResponse:
        """The version of every registered skill that one user should run."""
        user_id, rule_set = self.read_context()
        self.record_fetch(rule_set, Fetch.How.OFREP_BULK)
        flags = (_flag(rule_set, skill, user_id) for skill in rule_set.releases)
        body = encode({"flags": [flag for flag in flags if flag]})
        return self.etag_response(body, hashlib.sha256(body).hexdigest())


class Flag(EvaluationView):
    @extend_schema(
        tags=OPENAPI_TAGS,
        operation_id="ofrep_evaluate_flag",
        request={"application/json": FlagQuerySerializer},
        responses={200: FlagSerializer, 400: FlagFailureSerializer, 404: FlagFailureSerializer},
    )
    def post(self, request: Request, key: str) -> Response:
        """The version of one skill that one user should run."""
        user_id, rule_set = self.read_context()
        # Both messages must name SkillOps: by that name, the docs' client code tells our 404 from a proxy's.
        if key not in rule_set.releases:
            raise UnknownFlag(_("SkillOps has no skill named %s.") % key[:200])
        self.record_fetch(rule_set, Fetch.How.OFREP_FLAG, key)
        if flag := _flag(rule_set, key, user_id):
            return Response(flag)
        raise UnknownFlag(_("SkillOps has released no version of %s to this user. Use your default.") % key)
