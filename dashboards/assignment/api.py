"""The API for version assignment: the rule set that runtimes poll, and one end user's version.

An end user's bucket is a number from 0 to 9,999 hashed from the skill and user id.
"""

from dataclasses import asdict

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, IntegerField
from rest_framework.request import Request

from dashboards.assignment.polling import IF_NONE_MATCH, PolledView
from dashboards.assignment.serializers import EnforcementSerializer
from dashboards.common.api_views import FeatureView, endpoint
from dashboards.common.parameters import EnvironmentOption
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StringListField
from skillops.api.paging import validated
from skillops.rollouts import enforcement, explanations, rule_sets, served_tools
from skillops.rollouts.models import Fetch

OPENAPI_TAG = "rollouts"


class RolloutRuleSerializer(serializers.Serializer):
    state = CharField(help_text="`online`, `grey` (a rollout is in progress) or `offline`.")
    risk = CharField()
    stable_version = NullIfEmptyField()
    candidate_version = NullIfEmptyField()
    uses_default = BooleanField(help_text="Whether users outside the rollout keep the agent's default.")
    stage = NullIfEmptyField()
    switched_off = BooleanField(help_text="Whether every version is withheld from everyone.")
    paused = BooleanField(help_text="Whether the candidate is withheld from everyone.")
    whitelist_off = BooleanField(help_text="Whether the whitelist is ignored.")
    internal_group = NullIfEmptyField(help_text="The members of this group get the candidate.")
    whitelist = StringListField(help_text="These users get the candidate.")
    groups = StringListField(help_text="The members of these groups get the candidate.")
    threshold = IntegerField(help_text="Users whose bucket (0 to 9,999) is below this get the candidate.")


class ServedVersionSerializer(serializers.Serializer):
    """A null part is left as the tool has it."""

    description = CharField(allow_null=True)
    parameters = serializers.JSONField(allow_null=True)
    result_schema = serializers.JSONField(allow_null=True)
    hints = serializers.DictField(help_text="MCP's annotations.")
    upstream = CharField(allow_null=True, help_text="The server in a gateway's file that runs this version.")
    rewords = StringListField(help_text="If only its description was edited: the versions with its code.")


class ServedToolSerializer(serializers.Serializer):
    default_version = CharField(allow_null=True, help_text="What a gateway serves while none is stable.")
    high_risk = BooleanField(help_text="Whether a gateway holds the tool when its schema changes.")
    upstreams = StringListField(help_text="The upstreams that any of its versions names.")
    versions = serializers.DictField(child=ServedVersionSerializer(), help_text="Live or default, by label.")


class RuleSetSerializer(serializers.Serializer):
    format = IntegerField(help_text="The format's version, now 1. It rises only if a field changes meaning.")
    skills = serializers.DictField(child=RolloutRuleSerializer())
    groups = serializers.DictField(child=StringListField(), help_text="Each group's user ids, by its name.")
    tools = serializers.DictField(
        child=ServedToolSerializer(), required=False, help_text="With `definitions`: each registered skill."
    )


class RuleSetQuery(EnvironmentOption):
    definitions = BooleanField(default=False, help_text="Add `tools`: the live versions' definitions.")


class AssignmentQuery(EnvironmentOption):
    user_id = OptionalTextField(
        trim_whitespace=False, max_length=1000, help_text="Matched exactly, including spaces and case."
    )


class AssignmentSerializer(serializers.Serializer):
    user_id = NullIfEmptyField()
    version = NullIfEmptyField(help_text="Null when no version is released to the user.")
    uses_default = BooleanField(
        help_text="With no version: whether the agent keeps its own default, or must run nothing."
    )
    why = CharField(help_text="A code for the reason, the same as in OFREP's `metadata`.")
    group = NullIfEmptyField(help_text="The group through which the user got the candidate.")
    bucket = IntegerField(allow_null=True, help_text="0 to 9,999, hashed from the skill and user id.")
    threshold = IntegerField(help_text="The rollout's percentage times 100. Lower buckets get the candidate.")
    sentence = CharField(help_text="The reason, in words.")
    enforcement = EnforcementSerializer()


class RuleSet(PolledView):
    @extend_schema(
        tags=["runtimes"],
        parameters=[RuleSetQuery, IF_NONE_MATCH],
        responses={200: RuleSetSerializer, 304: None},
    )
    def get(self, request: Request) -> HttpResponse:
        """Every skill's rollout rules, for a runtime that assigns versions itself."""
        query = validated(RuleSetQuery, request.query_params)
        environment = self.actor.environment_for(query["environment"])
        if query["definitions"]:
            served = served_tools.current(self.project, environment)
            rule_set, body, digest = served.rule_set, served.json, served.digest
        else:
            rule_set = rule_sets.current(self.project, environment)
            body, digest = rule_set.json, rule_set.digest
        self.record_fetch(rule_set, Fetch.How.RULE_SET)
        return self.etag_response(body, digest)


class Assignment(FeatureView):
    @endpoint(AssignmentSerializer, query=AssignmentQuery)
    def get(self, name: str) -> object:
        """Which version an end user gets, and why. This does not count as a runtime fetching the rules."""
        skill = self.skill(name)
        assignment = explanations.explain(skill, self.query["user_id"])
        return {**asdict(assignment), "enforcement": enforcement.for_skill(skill)}
