"""The filters on calls, as the Calls page, the API's list and the exports read them from a query string."""

import math
from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from dashboards.common import labels
from dashboards.common.parameters import NONE, Choice, Flag, Repeated, ScopeQuery, Text, build_scope
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.masking import policies
from skillops.telemetry.queries import search
from skillops.telemetry.queries.call_list import BOUNDS, FLAGS, SPENT_ON, CallFilter

MAX_ATTRIBUTES = 10
# Filters with a fixed set of values, and each value's label.
CHOICE_FILTERS: dict[str, dict[str, Any]] = {
    "status": labels.STATUS,
    "error_class": labels.ERROR_CLASS,
    "outcome": labels.OUTCOME,
    "fallback": {name: labels.FALLBACK[name] for name in ("retry", "alternate")},
    "next_action": labels.ACTION,
    "trigger": labels.TRIGGER,
}
# Filters that match any text exactly, and their descriptions in OpenAPI.
TEXT_FILTERS = {
    "error_group": "An error message without its ids and numbers.",
    "user_id": "The end user's id.",
    "session_id": "The session's id.",
    "called_by": "The skill that this call ran inside.",
    "came_after": "The skill of the previous call under the same caller.",
    "stood_in_for": "The failed skill for which this call was the alternate.",
    "failed_below": "The nested skill whose failure this call passed up.",
}


class SearchText(Text):
    def parse(self, text: str) -> str:
        if len(text.strip()) > search.MAX_LENGTH:
            message = _("A search has at most %d characters.") % search.MAX_LENGTH
            raise InvalidRequest(message, field=self.parameter)
        return text.strip()


@extend_schema_field(float)
class RangeBound(Text):
    """One end of a range: a duration if the parameter's name ends in `_ms`, otherwise a confidence."""

    when_absent = None

    def parse(self, text: str) -> float | None:
        if not (text := text.strip()):
            return None
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if self.parameter.endswith("_ms"):
            is_valid = 0 <= value < math.inf
            message = _("“%(name)s” must be a number of milliseconds such as 1500, not “%(given)s”.")
        else:
            is_valid = 0 <= value <= 1
            message = _("“%(name)s” must be a number from 0 to 1, not “%(given)s”.")
        if not is_valid:
            raise InvalidRequest(message % {"name": self.parameter, "given": text[:60]}, field=self.parameter)
        return value


class AttributeFilter(Text):
    def parse(self, text: str) -> tuple[str, str]:
        key, equals, value = text.partition("=")
        if not key.strip() or not equals:
            message = _("An attribute filter is KEY=VALUE, such as region=north, not “%s”.")
            raise InvalidRequest(message % text[:60], field=self.parameter)
        return key.strip(), value.strip()


class CallQuery(ScopeQuery):
    """The query string's filters. `build_call_filter` turns the validated values into a `CallFilter`."""

    q = SearchText("Literal text in the context, params, result, reply, error or attributes, even if masked.")
    attribute = Repeated(AttributeFilter(), "`KEY=VALUE`. A call must match every attribute given.")
    spent_on = Choice(SPENT_ON, "The call has model calls of this purpose.")
    passed_up = Flag("The call's failure came from a nested skill.")
    reached_caller = Flag("The call's failure was passed up by its caller.")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {
            **super().get_fields(),
            **{name: Repeated(Choice([*values, NONE])) for name, values in CHOICE_FILTERS.items()},
            **{name: Repeated(Text(), description) for name, description in TEXT_FILTERS.items()},
            **{name: RangeBound("The range includes this value.") for name in BOUNDS},
        }

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if len(attrs["attribute"]) > MAX_ATTRIBUTES:
            message = _("At most %d attribute filters apply at once.") % MAX_ATTRIBUTES
            raise InvalidRequest(message, field="attribute")
        for low, high in (("min_ms", "max_ms"), ("min_confidence", "max_confidence")):
            if None not in (attrs[low], attrs[high]) and attrs[low] > attrs[high]:
                message = _("“%(low)s” is above “%(high)s”.") % {"low": low, "high": high}
                raise InvalidRequest(message, field=low)
        return attrs


FILTER_NAMES = set(CallQuery().fields)


def build_search(text: str, project: Project) -> search.Search | None:
    # The masker has every rule on, so that a value is found however it was masked on arrival.
    return search.Search(text, policies.widest_masker(project.id)) if text else None


def build_call_filter(query: Mapping[str, Any], project: Project) -> CallFilter:
    return CallFilter(
        build_scope(query, project),
        search=build_search(query["q"], project),
        one_of={
            name: ["" if value == NONE else value for value in query[name]]
            for name in (*CHOICE_FILTERS, *TEXT_FILTERS)
            if query[name]
        },
        bounds={name: query[name] for name in BOUNDS if query[name] is not None},
        flags={name: query[name] for name in FLAGS if query[name] is not None},
        attributes=query["attribute"],
        masker=policies.widest_masker(project.id) if query["attribute"] else None,
        spent_on=query["spent_on"],
    )
