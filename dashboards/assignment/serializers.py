"""Enforcement in the API. Other features use these serializers too."""

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField

from skillops.api.fields import NullIfEmptyField


class DisobedientCallSerializer(serializers.Serializer):
    fault = CharField(help_text="`wrong_version`, `wrong_definition` or `ran_while_withheld`.")
    trace_id = CharField()
    at = DateTimeField()
    version = CharField(allow_null=True, help_text="The version that the call states.")
    expected_version = CharField(allow_null=True, help_text="Null for none, or for the agent's default.")


class AgentEvidenceSerializer(serializers.Serializer):
    """One agent's calls since the last change, and within 24 hours."""

    agent = NullIfEmptyField(help_text="Null for the calls that name no agent.")
    status = CharField(help_text="`obeys`, `disobeys` or `unverified`. An agent that was fixed obeys.")
    calls = IntegerField()
    obeyed = IntegerField(help_text="Calls with the right version, and refusals of a withheld tool.")
    wrong_version = IntegerField()
    wrong_definition = IntegerField(help_text="Calls whose model was shown another version's definition.")
    ran_while_withheld = IntegerField(help_text="Calls that ran although the user had no version.")
    last_call_at = DateTimeField()
    example = DisobedientCallSerializer(allow_null=True, help_text="The latest call that disobeyed.")


class EnforcementSerializer(serializers.Serializer):
    """Whether runtimes fetch the skill's current rules, and whether its calls obey them."""

    status = CharField(
        help_text="`enforced` (calls show it), `disobeyed`, `unverified` (fetched, but no call shows it), "
        "`unknown` (calls cannot be read), `behind` (the last change is not fetched yet) or `not_enforced`."
    )
    changed_at = DateTimeField(help_text="The last change to the skill's rules or their groups.")
    fetched_at = DateTimeField(source="fetch.at", allow_null=True)
    fetched_by = CharField(source="fetch.by", allow_null=True)
    fetched_how = CharField(
        source="fetch.how",
        allow_null=True,
        help_text="`rule_set`, `user_tools`, `ofrep_bulk` or `ofrep_flag`.",
    )
    up_to_date = BooleanField(help_text="Whether the last fetch came after the last change.")
    agents = AgentEvidenceSerializer(
        many=True, allow_null=True, help_text="Those that disobey come first. Null if calls cannot be read."
    )
