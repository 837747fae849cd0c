"""What the values in a skill.yaml mean. The SDK and the server both use this one file.

The server's `skillops/definitions/skill_yaml_rules.py` is a symlink to this file, and each wheel gets a copy,
so neither package needs the other installed. This file may therefore import only PyYAML and the standard
library. It raises no errors, because the server translates its messages and the SDK cannot.

A `word` is a value that the caller has stripped, put in lower case and normalised with NFKC.
"""

import json
import re
from decimal import Decimal
from typing import Any

import yaml

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,200})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1", "是"), True)
FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0", "否"), False)
NAME_SEPARATOR = re.compile(r"[,，、\n]")
KEY_SYNONYMS = {"timeout_ms": "timeout", "risk_level": "risk"}
IDEMPOTENCY_LEVELS = ("read_only", "idempotent", "key", "none")
MAX_TIMEOUT_MS = 7 * 24 * 3600 * 1000

TYPE_SYNONYMS = {"str": "string", "text": "string", "int": "integer", "long": "integer", "float": "number"}
TYPE_SYNONYMS |= {"double": "number", "bool": "boolean", "list": "array", "dict": "object", "map": "object"}
# JSON Schema keywords that hold values of the schema's own type, and those that always hold text.
VALUE_KEYWORDS = ("enum", "const", "default")
TEXT_KEYWORDS = ("description", "title", "pattern", "format")
# In a schema these keys never hold a mapping. If one does, it is a field that happens to be so named.
_SCHEMA_KEYWORDS = ("type", "$ref", "$schema", "anyOf", "oneOf", "allOf", "enum", "required")

_UNITS_MS = {
    **dict.fromkeys(("", "ms", "毫秒"), 1),
    **dict.fromkeys(("s", "sec", "second", "seconds", "秒"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes", "分钟"), 60_000),
}

# No-break, typographic and full-width spaces, which come with text from a web page or an input method.
ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u202f\u3000"
_TO_PLAIN_SPACES = dict.fromkeys(map(ord, ODD_SPACES), " ")
_LINE_START = re.compile(r"""(\s*+(?>-\s++)*+)((?:[\w$.-]++|"[^"]*+"|'[^']*+')\s*+:(?:\s++|$))?""")
_QUOTED_OR_SPACES = re.compile(r"""("[^"]*+"|'[^']*+')|(?<=[,:\[{])\s++|(?<!\s)\s++(?=[\]}]|#\s|$)""")
_QUOTED_OR_LINE_END = re.compile(r"""^("[^"]*+"|'[^']*+')|(?<!\s)\s++(?=#\s|$)""")


class Unquoted(str):
    """An unquoted YAML scalar, kept as text until its field's type is known.

    YAML 1.1 on its own would read `1.10` as 1.1, `no` as false and `010` as 8.
    """


def _count_odd_spaces(text: str) -> int:
    return sum(map(text.count, ODD_SPACES))


def _quoted_text(text: str) -> str:
    """Return the quoted and block values of valid YAML, whose spaces are certainly meant. Else return ""."""
    values, depth = [], 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > 200:  # the file will be refused, and the parser slows down with each level
                return ""
            if isinstance(event, yaml.ScalarEvent) and event.style:
                values.append(event.value)
    except yaml.YAMLError:
        return ""
    return "".join(values)


def with_plain_spaces(text: str) -> str:
    """Replace odd spaces where YAML needs plain ones, as in indents and after `key:`. Values keep theirs."""
    if not (count := _count_odd_spaces(text)) or count <= _count_odd_spaces(_quoted_text(text)):
        return text
    lines, text_indent = [], None  # lines that are indented further than `text_indent` continue a text
    for line in text.split("\n"):
        start = _LINE_START.match(line)
        if not start or (text_indent is not None and line.startswith(" " * (text_indent + 1))):
            lines.append(line)
            continue
        value = line[start.end() :]
        if text_indent is None or (line.strip() and len(start[1]) <= text_indent):
            is_flow = value.startswith(("[", "{"))
            is_text = start[2] and value and not is_flow and not value.startswith(("#", "&", "!"))
            text_indent = len(start[1]) if is_text else None
            pattern = _QUOTED_OR_SPACES if is_flow else _QUOTED_OR_LINE_END
            value = pattern.sub(lambda match: match[1] or match[0].translate(_TO_PLAIN_SPACES), value)
        lines.append(start[0].translate(_TO_PLAIN_SPACES) + value)
    return "\n".join(lines)


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null"))


def resolve(value: Any, json_type: Any = None) -> Any:
    """Read an unquoted scalar as `json_type` if it can be, else by JSON's rules. Other values stay."""
    if not isinstance(value, Unquoted):
        return value
    if json_type == "string" and not is_null(value):
        return str(value)
    if json_type in ("integer", "number") and re.fullmatch(r"0[0-9]{1,30}", value):
        return int(value)
    if json_type == "boolean" and value.lower() in ("yes", "on", "no", "off"):
        return FLAGS[value.lower()]
    return json.loads(value) if NUMBER.fullmatch(value) else LITERALS.get(value.lower(), str(value))


def is_schema(value: Any) -> bool:
    """Whether the value is a JSON Schema, and not a list of fields or a mapping of fields by name."""
    if not isinstance(value, dict):
        return False
    has_keyword = any(key in value and not isinstance(value[key], dict) for key in _SCHEMA_KEYWORDS)
    return has_keyword or not value or "properties" in value or "additionalProperties" in value


def risk(word: str) -> str:
    """Return the standard spelling of a risk level. An unknown word is returned for the caller to refuse."""
    word = word.removesuffix("风险")
    return {"低": "low", "中": "medium", "高": "high", "": "unrated"}.get(word, word)


def idempotency(word: str) -> str:
    """Return the standard spelling of an idempotency level. An unknown word is returned unchanged."""
    if word in FLAGS:
        return "idempotent" if FLAGS[word] else "none"
    return re.sub(r"^read[- ]?only$", "read_only", word)


def milliseconds(word: str) -> int | None:
    """Read a timeout such as `3000` or `1.5 s`. Return None if it is invalid or ambiguous."""
    match = re.fullmatch(r"([0-9]+|[0-9]{1,3}(?:[,_ ][0-9]{3})+)(\.[0-9]+)? *(\w*)", word)
    if not match or match[3] not in _UNITS_MS:
        return None
    whole, fraction, unit_ms = match[1], match[2] or "", _UNITS_MS[match[3]]
    # Refuse what depends on the locale: `1,500 s` may mean 1.5 s, and `3.000` may mean 3000 ms.
    if "," in whole if unit_ms > 1 else len(fraction) == 4:
        return None
    amount = Decimal(re.sub(r"\D", "", whole) + fraction) * unit_ms
    return int(amount) if 0 < amount <= MAX_TIMEOUT_MS and amount == int(amount) else None
