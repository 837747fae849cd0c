"""What a model wrote, as params that a skill can trust."""

import re
from typing import Any

from skillops_sdk import files, payloads
from skillops_sdk.loading import schemas
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.loading.schemas import Schema
from skillops_sdk.results import SkillError
from skillops_sdk.runtime import identity, lenient_json
from skillops_sdk.runtime.coercion import Coercer
from skillops_sdk.runtime.identity import is_identity
from skillops_sdk.spans import NOBODY, Caller


def declared_schema(definition: Definition) -> Schema:
    """The parameters with their `properties` and `required` in one place."""
    schema = definition.parameters or {}
    return {"properties": {}, "required": []} | Coercer(schema).whole(schema)


def schema_for_model(definition: Definition) -> Schema:
    """The parameters that are a model's to fill in."""
    schema = identity.without_identity_params(definition, declared_schema(definition))
    return {key: value for key, value in schema.items() if key not in ("allOf", "$ref")} | {"type": "object"}


def tool_name(skill: str) -> str:
    """Providers refuse a name such as 查订单."""
    return skill if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", skill) else f"skill-{files.hashed_name(skill)[:10]}"


def openai_tool(definition: Definition) -> dict[str, Any]:
    """As an OpenAI function tool."""
    name, said = tool_name(definition.name), definition.description or definition.title
    said = said if name == definition.name else f"{definition.name}: {said}"
    return {
        "type": "function",
        "function": {"name": name, "description": said, "parameters": schema_for_model(definition)},
    }


def repair(definition: Definition, raw: Any, caller: Caller = NOBODY) -> dict[str, Any]:
    """Valid params, from a dictionary or from text that is nearly JSON. Raises SkillError otherwise."""
    schema = declared_schema(definition)
    identities = [name for name in schema["properties"] if is_identity(definition, name)]
    nested = identity.NestedIdentityCheck(definition, caller.user_id)
    fitter = Coercer(definition.parameters or {}, nested.value_for)
    try:
        given = lenient_json.parse(raw, may_be_cut=definition.read_only)
        given = {name: value for name, value in given.items() if not is_identity(definition, name)}
        given |= dict.fromkeys(identities if caller.user_id else (), caller.user_id)
        params = fitter.params(given, definition.aliases)
        # A write that was meant for someone else is refused, since it must not be made for the caller.
        if (own := nested.enforced(params, may_replace=definition.read_only)) != params:
            params = nested.enforced(fitter.params(own, definition.aliases), may_replace=False)
        payloads.strict_json(params).encode()  # which refuses NaN and half of a surrogate pair
    except RecursionError:
        raise invalid("they are nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise invalid(str(error)) from None
    for name in identities:
        # As an integer, the user 007 would be the user 7.
        if str(params.get(name, "")) != caller.user_id or (name in schema["required"] and not caller.user_id):
            detail = f"the caller has no user id that `{name}` can hold"
            raise SkillError("PERMISSION_DENIED", error_class="permission", detail=detail)
    if problems := schemas.problems(definition.parameters, params):
        raise invalid(problems)
    return params


def invalid(why: str) -> SkillError:
    return SkillError("INVALID_PARAMS", error_class="param", detail=why)
