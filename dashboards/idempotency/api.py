"""The API through which runtimes claim idempotency keys."""

from rest_framework import serializers
from rest_framework.fields import BooleanField, ChoiceField, IntegerField, RegexField

from dashboards.common.api_views import FeatureView, endpoint
from skillops.accounts.roles import Right
from skillops.api.fields import OptionalTextField
from skillops.core import environment_names
from skillops.idempotency import claims
from skillops.idempotency.models import Claim

OPENAPI_TAG = "runtimes"

HEX = r"^[0-9a-f]{16,64}$"
MAX_REPORTS = 200
KEEP_S = int(claims.KEEP.total_seconds())


class KeyedCallSerializer(serializers.Serializer):
    holder = RegexField(HEX, help_text="A random id of this call, the same in each request about it.")
    key_digest = RegexField(HEX, help_text="A digest of the skill, the user id and the key.")
    user_digest = RegexField(HEX, help_text="The SHA-256 of the user id, by which an erasure finds it.")
    params_digest = RegexField(HEX, help_text="A digest of the key and the params.")
    due_in_s = IntegerField(
        min_value=-KEEP_S, max_value=KEEP_S, help_text="Seconds from now until the call has timed out."
    )


class KeyClaimSerializer(KeyedCallSerializer):
    repeatable = BooleanField(
        default=False, help_text="Whether it may run although an earlier call's outcome is unknown."
    )


class KeyReportSerializer(KeyedCallSerializer):
    state = ChoiceField(Claim.State.choices, help_text="`released` frees the key: the call changed nothing.")


class KeysRequestSerializer(serializers.Serializer):
    environment = OptionalTextField(help_text="By default the token's, or else production.")
    reports = serializers.ListField(
        child=KeyReportSerializer(),
        default=list,
        max_length=MAX_REPORTS,
        help_text="How calls ended, and calls that started while the server was away.",
    )
    claim = KeyClaimSerializer(required=False, help_text="A call that is about to run.")


class KeysAnswerSerializer(serializers.Serializer):
    answer = ChoiceField(
        claims.Answer.choices,
        allow_null=True,
        help_text="Run the call only if it is `granted`. The others describe an earlier call with the key.",
    )


class Keys(FeatureView):
    write_right = Right.SEND

    @endpoint(KeysAnswerSerializer, body=KeysRequestSerializer)
    def post(self) -> object:
        """Store the reports, and then claim an idempotency key. A request is safe to repeat."""
        environment = environment_names.validate(self.actor.environment_for(self.body["environment"]))
        claims.report(self.project, environment, [claims.Call(**call) for call in self.body["reports"]])
        call = self.body.get("claim")
        return {"answer": call and claims.claim(self.project, environment, claims.Call(**call))}
