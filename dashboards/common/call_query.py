"""The explorer's filters in a query string, which its page, its list and its exports read alike."""

import math
from collections.abc import Collection
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter

from dashboards.common import labels, parameters
from dashboards.common.parameters import NONE
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.masking import policies
from skillops.telemetry.queries import call_list, search
from skillops.telemetry.queries.call_list import BOUNDS, FLAGS, SPENT_ON, CallFilter

MAX_ATTRIBUTES = 10
CHOICES: dict[str, dict[str, Any]] = {
    "status": labels.STATUS,
    "error_class": labels.ERROR_CLASS,
    "outcome": labels.OUTCOME,
    "fallback": {name: labels.FALLBACK[name] for name in ("retry", "alternate")},
    "next_action": labels.ACTION,
}
EXACT = {
    "error_group": "An error message without its ids and numbers.",
    "user_id": "The caller's user.",
    "session_id": "The caller's session.",
    "called_by": "The skill that this call ran inside.",
    "came_after": "The skill of the call before, under the same caller.",
    "stood_in_for": "The skill that this call replaced.",
    "failed_below": "The nested skill whose failure this call passed up.",
}

PARAMETERS = [
    *parameters.PARAMETERS,
    OpenApiParameter(
        "q",
        str,
        description="Literal text in the context, params, result, reply, error or attributes, masked or not.",
    ),
    *(OpenApiParameter(name, str, many=True, enum=[*known, NONE]) for name, known in CHOICES.items()),
    *(OpenApiParameter(name, str, many=True, description=meaning) for name, meaning in EXACT.items()),
    *(OpenApiParameter(name, float, description="Included.") for name in BOUNDS),
    OpenApiParameter("attribute", str, many=True, description="`KEY=VALUE`. All must hold."),
    OpenApiParameter("spent_on", str, enum=list(SPENT_ON), description="It has model calls of this purpose."),
    OpenApiParameter("passed_up", bool, description="The call's failure came from a nested skill."),
    OpenApiParameter("reached_caller", bool, description="The call's failure was passed up by its caller."),
]
NAMES = {parameter.name for parameter in PARAMETERS}
ORDER = OpenApiParameter("order", str, enum=list(call_list.SORT_RANKS), default="newest")


def search_of(query: QueryDict, project: Project) -> search.Search | None:
    text = query.get("q", "").strip()
    if len(text) > search.MAX_LENGTH:
        raise InvalidRequest(_("A search has at most %d characters.") % search.MAX_LENGTH, field="q")
    return search.Search(text, policies.widest_masker(project.id)) if text else None


def selection_of(query: QueryDict, project: Project) -> CallFilter:
    one_of = {}
    for name in (*CHOICES, *EXACT):
        given = [value for value in query.getlist(name) if value]
        if name in CHOICES:
            given = [choice(name, value, [*CHOICES[name], NONE]) for value in given]
        if given:
            one_of[name] = ["" if value == NONE else value for value in given]
    flags = {name: choice(name, query.get(name, ""), ("true", "false")) for name in FLAGS if query.get(name)}
    attributes = _attributes(query)
    return CallFilter(
        parameters.scope_of(query, project),
        search_of(query, project),
        one_of,
        _bounds(query),
        {name: value == "true" for name, value in flags.items()},
        attributes,
        policies.widest_masker(project.id) if attributes else None,
        choice("spent_on", query.get("spent_on", ""), SPENT_ON) if query.get("spent_on") else "",
    )


def order_of(query: QueryDict) -> str:
    return choice("order", query.get("order") or "newest", call_list.SORT_RANKS)


def choice(name: str, given: str, known: Collection[str]) -> str:
    if (value := given.strip().lower()) in known:
        return value
    message = _("“%(name)s” must be one of %(known)s, not “%(given)s”.")
    raise InvalidRequest(message % {"name": name, "known": ", ".join(known), "given": given[:60]}, field=name)


def _bounds(query: QueryDict) -> dict[str, float]:
    bounds = {name: _number(name, given) for name in BOUNDS if (given := query.get(name, "").strip())}
    for low, high in (("min_ms", "max_ms"), ("min_confidence", "max_confidence")):
        if bounds.get(low, 0) > bounds.get(high, math.inf):
            raise InvalidRequest(_("“%(low)s” is above “%(high)s”.") % {"low": low, "high": high}, field=low)
    return bounds


def _number(name: str, given: str) -> float:
    try:
        value = float(given)
    except ValueError:
        value = math.nan
    if name.endswith("_ms"):
        valid = 0 <= value < math.inf
        message = _("“%(name)s” must be a number of milliseconds such as 1500, not “%(given)s”.")
    else:
        valid = 0 <= value <= 1
        message = _("“%(name)s” must be a number from 0 to 1, not “%(given)s”.")
    if not valid:
        raise InvalidRequest(message % {"name": name, "given": given[:60]}, field=name)
    return value


def _attributes(query: QueryDict) -> list[tuple[str, str]]:
    pairs = []
    for given in filter(None, query.getlist("attribute")):
        key, equals, value = given.partition("=")
        if not key.strip() or not equals:
            message = _("An attribute filter is KEY=VALUE, such as region=north, not “%s”.")
            raise InvalidRequest(message % given[:60], field="attribute")
        pairs.append((key.strip(), value.strip()))
    if len(pairs) > MAX_ATTRIBUTES:
        raise InvalidRequest(
            _("At most %d attribute filters apply at once.") % MAX_ATTRIBUTES, field="attribute"
        )
    return pairs
