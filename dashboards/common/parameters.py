"""Fields for query strings, and the period and filters (the scope) that pages and the API share.

One serializer validates a query string, documents it in OpenAPI, and tells the API which names to accept.
These fields differ from DRF's own in three ways: an empty value counts as absent, because that is what an
untouched form control sends; text is not trimmed or checked, because an id may hold anything; and an error
is an `InvalidRequest`, which a page can show as well as the API.
"""

from collections.abc import Collection, Mapping
from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.drainage import set_override
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.telemetry import periods
from skillops.telemetry.scope import DIMENSIONS, Scope

# An empty filter means "any value", so this special value selects the calls that have no value.
NONE = "(none)"


class Text(serializers.CharField):
    """An optional parameter, taken exactly as it was sent. Subclasses convert it in `parse`."""

    when_absent: Any = ""

    def __init__(self, help_text: str | None = None) -> None:
        super().__init__(required=False, allow_blank=True, help_text=help_text)

    def get_value(self, dictionary: Any) -> Any:
        return dictionary.get(self.field_name, "")

    def run_validation(self, data: Any = "") -> Any:
        return self.parse(data) if data else self.when_absent

    def parse(self, text: str) -> Any:
        return text

    @property
    def parameter(self) -> str:
        """The name in the query string. A field inside a `Repeated` has no name, so it uses its parent's."""
        return self.field_name or self.parent.field_name or ""


class Choice(Text):
    """One of `choices`, in upper or lower case."""

    def __init__(self, choices: Collection[str], help_text: str | None = None, default: str = "") -> None:
        super().__init__(help_text)
        self.choices, self.when_absent = choices, default
        schema = {"type": "string", "enum": sorted(choices)} | ({"default": default} if default else {})
        set_override(self, "field", schema)  # as `extend_schema_field` does for a whole class

    def parse(self, text: str) -> str:
        return match_choice(self.parameter, text, self.choices)


class DisplayOption(Choice):
    """A choice that only changes how a page looks, so an unknown value falls back to the default."""

    def parse(self, text: str) -> str:
        return text if text in self.choices else self.when_absent


@extend_schema_field(bool)
class Flag(Text):
    """True, false, or None when absent."""

    when_absent = None

    def parse(self, text: str) -> bool:
        return match_choice(self.parameter, text, ("true", "false")) == "true"


class Repeated(serializers.ListField):
    """A parameter that may be given several times."""

    def __init__(self, child: Text, help_text: str | None = None) -> None:
        super().__init__(child=child, required=False, help_text=help_text)

    def get_value(self, dictionary: Any) -> list[str]:
        return [text for text in dictionary.getlist(self.field_name) if text]


def match_choice(name: str, text: str, choices: Collection[str]) -> str:
    if (value := text.strip().lower()) in choices:
        return value
    message = _("“%(name)s” must be one of %(known)s, not “%(given)s”.")
    details = {"name": name, "known": ", ".join(choices), "given": text[:60]}
    raise InvalidRequest(message % details, field=name)


class ScopeQuery(serializers.Serializer):
    """A period, and a filter for each of `dimensions`. `build_scope` turns the values into a `Scope`."""

    dimensions: Collection[str] = DIMENSIONS

    def get_fields(self) -> dict[str, serializers.Field]:
        return {
            "from": Text("ISO 8601. Default: `period` before `to`."),
            "to": Text("ISO 8601, not included. Default: now."),
            "period": Text(f"Such as 90m, 24h or 30d. Default: {periods.DEFAULT}."),
            **{name: Text(f"`{NONE}` matches calls with no {name}.") for name in self.dimensions},
            "hide_built_in": Flag(
                "Leave out the calls of a coding agent's own tools, such as Read and Bash."
            ),
            **super().get_fields(),
        }


def build_scope(query: Mapping[str, Any], project: Project) -> Scope:
    start_us, end_us = periods.window(
        start=query["from"], end=query["to"], period=query["period"], zone=project.zone
    )
    filters = {name: "" if value == NONE else value for name in DIMENSIONS if (value := query.get(name))}
    return Scope(project.id, start_us, end_us, hide_built_in=bool(query["hide_built_in"])).replace(**filters)


class EnvironmentOption(serializers.Serializer):
    """Names the environment whose release a route reads or changes."""

    environment = Text("Whose release is meant. Default: the token's environment, or else production.")
