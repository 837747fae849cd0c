"""What a user's model is shown of a tool, and whether a call of it may still run."""

import asyncio
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from skillops_sdk import client, spans, tools
from skillops_sdk.background import log
from skillops_sdk.rollouts import Definition, Rule
from skillops_sdk.spans import Caller
from skillops_sdk.tool_names import qualified_name
from skillops_sdk.tool_schemas import Schema, canonical_schema

WITHDRAWN = (
    "The tool {skill} has changed since it was shown to you, and nothing was done. Read its description "
    "again, and call it again if it still fits."
)
_STAMPED = ("version", "missing_version", "withheld")


@dataclass(frozen=True)
class Offer:
    """One tool, as one request to a model shows it. None is a part that stays as the tool has it."""

    skill: str
    version: str = ""
    withheld: bool = False
    description: str | None = None
    parameters: Schema | None = None
    missing_version: str = ""  # the user's candidate, if the tool's code cannot take its parameters

    @property
    def stamp(self) -> dict[str, Any]:
        """What a call must know of this offer, as JSON that a framework can keep with its messages."""
        return {name: value for name in _STAMPED if (value := getattr(self, name))}


def offer(skill: str, caller: Caller, own_schema: Callable[[], Schema]) -> Offer:
    """Decide what to show. `own_schema` gives the parameters that the tool's code takes."""
    assigned = tools.assign(skill, caller.user_id)
    shown = Offer(skill, assigned.version, assigned.withheld, assigned.description)
    if assigned.withheld or not assigned.parameters:
        return shown
    own = own_schema()
    if not (problem := _mismatch(assigned.parameters, own)):
        return replace(shown, parameters=_if_different(assigned.parameters, own))
    _warn_once(f"{skill} cannot take the parameters of its version {assigned.version}: {problem}")
    rule = _rule(skill)
    stable = tools.definitions(skill).versions.get(rule.stable if rule else "", Definition())
    if not rule or stable.parameters == assigned.parameters:  # they are not what is being rolled out
        return shown
    # As in the runtime, a user whose candidate is not deployed gets what everyone else gets.
    fits = stable.parameters and not _mismatch(stable.parameters, own)
    parameters = _if_different(stable.parameters, own) if stable.parameters and fits else None
    withheld = not (rule.stable or rule.uses_default)
    return Offer(skill, rule.stable, withheld, stable.description, parameters, assigned.version)


def recall(skill: str, caller: Caller, stamp: Mapping[str, Any] | None) -> Offer:
    """The offer that a call was chosen from. With no stamp, no adapter showed the tool to the model."""
    if stamp is None:
        return Offer(skill, tools.assign(skill, caller.user_id).version)
    return Offer(skill, **{name: stamp[name] for name in _STAMPED if name in stamp})


def refusal(shown: Offer, caller: Caller) -> str:
    """The message for the model if this call must not run now, or else ""."""
    if (assigned := tools.assign(shown.skill, caller.user_id)).withheld or shown.withheld:
        return assigned.refusal
    # A call may wait hours for an approval, and must not then run a version that has been rolled back.
    rule = _rule(shown.skill)
    if rule and shown.version not in ("", rule.stable, rule.candidate):
        return WITHDRAWN.format(skill=shown.skill)
    return ""


def skill_of(tool: str, server: str | None) -> str:
    """The skill that an MCP server's tool counts as. If two servers have it, the second's has a prefix."""
    long_name = qualified_name(server or "", tool)
    return long_name if server and tools.assign(long_name, "").registered else tool


def caller_in(*contexts: Any) -> Caller:
    """The caller that a framework's context names as `user_id`, or else that of the SDK's current trace."""
    current = spans.caller()
    for context in contexts:
        user_id = (
            context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)
        )
        if user_id not in (None, ""):
            return replace(current, user_id=str(user_id))
    return current


async def rules_loaded() -> None:
    """Wait for a process's first rules in a thread, so that the event loop does not."""
    if isinstance(current := client.get(), client.ConnectedClient):
        await asyncio.to_thread(current.rules)


def _rule(skill: str) -> Rule | None:
    return rules.get(skill) if (rules := client.get().rules()) else None


def _mismatch(released: Schema, own: Schema) -> str:
    """Why a call that follows the released schema would not suit the tool's code, or else ""."""
    is_open = own.get("additionalProperties") not in (None, False)  # canonical schemas do not say
    own = canonical_schema(own)
    return _field_mismatch(
        canonical_schema(released), own if is_open else {"properties": {}} | own, "", is_open
    )


def _field_mismatch(released: Any, own: Any, path: str, is_open: bool = False) -> str:
    """`_mismatch` at any depth, since a tool's parameters are often the fields of one model."""
    if not (isinstance(released, dict) and isinstance(own, dict)):
        return ""
    if _types(own) and not _types(released) <= _types(own):
        return f"its {path} has another type"
    if "enum" in own and (added := [each for each in released.get("enum", ()) if each not in own["enum"]]):
        return f"its {path} cannot be {added[0]!r}"
    prefix = path and f"{path}."
    released_fields, own_fields = released.get("properties", {}), own.get("properties", {})
    is_open = is_open or "properties" not in own or "additionalProperties" in own
    if (unknown := released_fields.keys() - own_fields.keys()) and not is_open:
        return f"it has no parameter {prefix}{min(unknown)}"
    missing = set(own.get("required", ())) - set(released.get("required", ()))
    if missing and (released_fields or not path):  # a bare `object` says nothing about its fields
        return f"it requires {prefix}{min(missing)}"
    inner = [(field, own_fields.get(name), prefix + name) for name, field in released_fields.items()]
    inner.append((released.get("items"), own.get("items"), f"{path}[]"))
    return next(filter(None, (_field_mismatch(*each) for each in inner)), "")


def _types(field: Schema) -> set[str]:
    stated = field.get("type", [])
    types = {stated} if isinstance(stated, str) else set(stated)
    return types | {"integer"} if "number" in types else types


def _if_different(released: Schema, own: Schema) -> Schema | None:
    if canonical_schema(released) == canonical_schema(own):
        return None
    # A copy, since frameworks change schemas in place. OpenAI refuses an object without `properties`.
    return {"type": "object", "properties": {}} | deepcopy(released)


@cache
def _warn_once(text: str) -> None:
    log.warning("SkillOps: %s", text)
