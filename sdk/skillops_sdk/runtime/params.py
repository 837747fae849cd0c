"""Repairing and validating the params that a model wrote, and describing a skill's params to a model."""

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
    """Return the parameters' schema, with `properties` and `required` at the top level."""
    schema = definition.parameters or {}
    return {"properties": {}, "required": []} | Coercer(schema).flatten(schema)


def schema_for_model(definition: Definition) -> Schema:
    """Return the schema of the parameters that a model may fill in."""
    schema = identity.without_identity_params(definition, declared_schema(definition))
    return {key: value for key, value in schema.items() if key not in ("allOf", "$ref")} | {"type": "object"}


def tool_name(skill: str) -> str:
    """Return a name that model providers accept. They refuse names such as 查订单."""
    return skill if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", skill) else f"skill-{files.hashed_name(skill)[:10]}"


def openai_tool(definition: Definition) -> dict[str, Any]:
    """Describe the skill as an OpenAI function tool."""
    name, description = tool_name(definition.name), definition.description or definition.title
    description = description if name == definition.name else f"{definition.name}: {description}"
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema_for_model(definition)},
    }


def repair(definition: Definition, raw: Any, caller: Caller = NOBODY) -> dict[str, Any]:
    """Return valid params, from a dict or from text that is nearly JSON. Raises SkillError otherwise."""
    schema = declared_schema(definition)
    # Identity params, such as `user_id`, always get the caller's id.
    identity_names = [name for name in schema["properties"] if is_identity(definition, name)]
    nested_check = identity.NestedIdentityCheck(definition, caller.user_id)
    coercer = Coercer(definition.parameters or {}, nested_check.value_for)
    try:
        values = lenient_json.parse(raw, may_be_cut=definition.read_only)
        values = {name: value for name, value in values.items() if not is_identity(definition, name)}
        values |= dict.fromkeys(identity_names if caller.user_id else (), caller.user_id)
        params = coercer.params(values, definition.aliases)
        # Refuse a write that names another user: with the id replaced, it would change the caller's data.
        if (checked := nested_check.enforce(params, may_replace=definition.read_only)) != params:
            params = nested_check.enforce(coercer.params(checked, definition.aliases), may_replace=False)
        payloads.strict_json(params).encode()  # refuses NaN and lone surrogates
    except RecursionError:
        raise invalid("they are nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise invalid(str(error)) from None
    for name in identity_names:
        # Coercion may have changed the id: as an integer, the user 007 would be the user 7.
        if str(params.get(name, "")) != caller.user_id or (name in schema["required"] and not caller.user_id):
            detail = f"the caller has no user id that `{name}` can hold"
            raise SkillError("PERMISSION_DENIED", error_class="permission", detail=detail)
    if problems := schemas.problems(definition.parameters, params):
        raise invalid(problems)
    return params


def invalid(detail: str) -> SkillError:
    return SkillError("INVALID_PARAMS", error_class="param", detail=detail)
