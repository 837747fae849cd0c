"""Loading skill.yaml with its unquoted values kept as text, and reading single values from it."""

import re
import unicodedata
from collections import Counter
from typing import Any

import yaml

from skillops_sdk.loading import LoadError
from skillops_sdk.loading.skill_yaml_rules import (
    FLAGS,
    NAME_SEPARATOR,
    Unquoted,
    is_null,
    resolve,
    with_plain_spaces,
)

_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1 and key != "<<":
                raise LoadError(f"skill.yaml gives `{key}` twice")
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def unquoted(self, node: yaml.ScalarNode) -> Unquoted | None:
        return None if is_null(value := Unquoted(node.value)) else value


_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])
_Loader.add_implicit_resolver("!unquoted", re.compile(""), None)
_Loader.add_constructor("!unquoted", _Loader.unquoted)


def load(content: bytes) -> Any:
    try:
        source = with_plain_spaces(content.decode("utf-8-sig"))
        documents = [doc for doc in yaml.load_all(source, _Loader) if doc is not None]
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


def as_json(value: Any, json_type: Any = None) -> Any:
    """Resolve every unquoted scalar. `json_type` applies to the value, or to the items of a list."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item, json_type) for item in value]
    return resolve(value, json_type)


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise LoadError("must be text")
    return str(value).strip()


def word(value: Any) -> str:
    """Normalise case, and the full-width letters and digits that a Chinese input method types."""
    return unicodedata.normalize("NFKC", text(value)).casefold()


def half_width(value: str) -> str:
    """Convert full-width characters and nothing else. `word` would also turn 10² into 102."""
    return value.translate(_FULL_WIDTH_TO_ASCII)


def flag(value: Any) -> bool:
    if word(value) not in FLAGS:
        raise LoadError(f"must be true or false, not {text(value)!r}")
    return FLAGS[word(value)]


def names(value: Any) -> tuple[str, ...]:
    """Read a list of names, or text that separates them with commas."""
    items = value if isinstance(value, list) else NAME_SEPARATOR.split(text(value))
    return tuple(dict.fromkeys(filter(None, (text(item) for item in items if item is not None))))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LoadError("must be a mapping of keys to values")
    return value
