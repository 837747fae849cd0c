"""YAML whose unquoted values wait for their field: YAML 1.1 alone reads `1.10` as 1.1 and `no` as false."""

import json
import re
import unicodedata
from collections import Counter
from typing import Any

import yaml

from skillops_sdk.loading.errors import LoadError

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,200})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
YES, NO = {"true", "yes", "y", "on", "1", "是"}, {"false", "no", "n", "off", "0", "否"}
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


class Unquoted(str):
    pass


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1 and key != "<<":
                raise LoadError(f"skill.yaml gives `{key}` twice")
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def unquoted(self, node: yaml.ScalarNode) -> Unquoted | None:
        return None if node.value.lower() in ("", "~", "null") else Unquoted(node.value)


_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])
_Loader.add_implicit_resolver("!unquoted", re.compile(""), None)
_Loader.add_constructor("!unquoted", _Loader.unquoted)


def load(content: bytes) -> Any:
    try:
        documents = [one for one in yaml.load_all(content.decode("utf-8-sig"), _Loader) if one is not None]
    except UnicodeDecodeError as error:
        raise LoadError("skill.yaml is not UTF-8; save it as that") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise LoadError(f"skill.yaml is not valid YAML at line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise LoadError(f"skill.yaml is not valid YAML: {' '.join(str(error).split())}") from error
    if len(documents) > 1:
        raise LoadError("skill.yaml holds several YAML documents")
    return documents[0] if documents else None


def as_json(value: Any, kind: Any = None) -> Any:
    """What a value means where the JSON type `kind` is expected, or else what it would mean in JSON."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item, kind) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if kind == "string":
        return str(value)
    if kind in ("integer", "number") and value.isascii() and value.isdecimal():
        return int(value)
    if value.lower() in ("true", "false") or (
        kind == "boolean" and value.lower() in ("yes", "no", "on", "off")
    ):
        return flag(value)
    return json.loads(value) if NUMBER.fullmatch(value) else str(value)


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise LoadError("must be text")
    return str(value).strip()


def word(value: Any) -> str:
    """Without case, and without the full width that a Chinese input method gives."""
    return unicodedata.normalize("NFKC", text(value)).casefold()


def narrow(value: str) -> str:
    """Only without the full width, so that 10² does not become 102."""
    return value.translate(_NARROW)


def flag(value: Any) -> bool:
    if word(value) not in YES | NO:
        raise LoadError(f"must be true or false, not {text(value)!r}")
    return word(value) in YES


def names(value: Any) -> tuple[str, ...]:
    """A list, or text with commas."""
    items = value if isinstance(value, list) else re.split(r"[,，、\n]", text(value))
    return tuple(dict.fromkeys(filter(None, (text(item) for item in items if item is not None))))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LoadError("must be a mapping of keys to values")
    return value
