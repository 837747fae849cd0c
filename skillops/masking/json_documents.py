"""Finds what to mask in JSON. It reads tokens instead of parsing, so the rest is stored exactly as sent."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import msgspec

from skillops.masking import command_lines, escapes, keys
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, SECRET, Detection

EXEMPT = "exempt"  # the meaning of a key that the project exempts
NOTE_ATTRIBUTE = "skillops.masked"  # the span attribute that holds the masking note
# Tool definitions are not masked: a developer wrote them, and calls are validated against them.
DEFINITION_ATTRIBUTES = ("tool.json_schema", "tool.parameters", "tool.definitions")

# Group 1 is a string's content, group 2 the colon that makes it a key, and group 3 a number.
_TOKEN = re.compile(r'"([^"\\]*+(?>\\.[^"\\]*+)*+)"(\s*+:)?|(-?\d[\d.eE+-]*+)|[\[\]{}]', re.S)
_SCHEMA = re.compile(
    r'\{\s*+"(?:type|description|title|anyOf|oneOf|allOf|\$ref|enum|default|format|pattern)"'
)
_PROPERTIES = re.compile(rf'"properties"\s*+:\s*+\{{\s*+(?:\}}|"[^"]*+"\s*+:\s*+{_SCHEMA.pattern})')
_OBJECT = re.compile(r'"type"\s*+:\s*+"object"', re.I)
_TRUNCATION_MARK = re.compile(r"…\[cut from \d+ bytes\]$")  # intake appends this to a value that it cuts
_COMPLETE_PREFIX = re.compile(  # JSON's tokens, up to a string that is not closed
    r'(?=[\[{\s]++")[\[{](?>[\s\[\]{}:,\d.eE+-]++|true|false|null|"[^"\\]*+(?>\\.[^"\\]*+)*+")*+', re.S
)
_REVERSED_VALUE_START = re.compile(r'[\w#./-]*+"|-?[\s\\]*+(?:[\0:,\[]|$)', re.A)  # \0: see `flatten`
_VALUE_END = re.compile(r'[\w#./-]*+\\*+"|[\s\\]*+(?:[,\]}]|$)', re.A)
_LIST_ENDS = re.compile(r"\s*+\]")
_PROGRAM_KEYS = {"command", "cmd", "program", "executable"}  # name the program for a list of arguments
# Inside an address or a credential, these keys identify nobody.
_HARMLESS_KEYS = {"type", "kind", "id", "country", "state", "province", "city", "scope", "省", "市", "国家"}
# In an object with one of these keys, `name` is not a person's name.
_PRODUCT_KEYS = {"sku", "price", "product_id", "item_id", "arguments", "parameters", "rating", "cuisine"}

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_decode_prefix = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


class StringDetector(Protocol):
    """What `find` needs from a `Detector`, which in turn calls `find` for JSON inside a string."""

    meaning: Callable[[str], str]

    def may_mask_key(self, key: str) -> bool: ...
    def may_mask_number(self, number: str) -> bool: ...
    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]: ...
    def in_list(self, program: int, previous: str, item: str, is_pair: bool) -> list[Detection]: ...


@dataclass(slots=True)
class _Container:
    """The state of an object or a list that is being read."""

    name: str = ""  # the normalised key that holds this container
    meaning: str = ""  # what that key holds, such as SECRET or keys.PERSON; "" for nothing sensitive
    is_list: bool = True
    name_token: re.Match[str] | None = None  # the value of its key `name`, judged once all keys are read
    pair_key: str = ""  # "password" in {"key": "password", "value": "x"}
    has_person_key: bool = False  # it has a key such as `phone` or `gender`
    has_product_key: bool = False  # it has one of _PRODUCT_KEYS
    string_count: int = 0  # so far, in a list
    previous: str = ""  # the last string in a list
    program: int = 0  # if the list is a command line: see `command_lines.program_number`


def is_json(text: str) -> bool:
    if text.lstrip()[:1] not in ("{", "[", '"'):
        return False
    try:
        _validate(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def complete_prefix(text: str) -> str:
    """For JSON that intake cut short, the part up to its last complete string. For other text, nothing."""
    mark = _TRUNCATION_MARK.search(text[-40:])
    prefix = mark and _COMPLETE_PREFIX.match(text, 0, len(text) - len(mark[0]))
    return prefix[0] if prefix else ""


def flatten(text: str) -> str:
    """Blank out the JSON's escapes and key separators, keeping its length, so that it reads as plain text."""
    for letter in "nrtbf":
        text = text.replace(f"\\{letter}", "\n\n")
    return text.replace('\\"', '""').replace('":', '"\0')


def is_in_sentence(text: str, detection: Detection) -> bool:
    """Whether a detection in flattened JSON is only part of a string, and not a number or a whole value."""
    start, end = detection.start, detection.end
    before, after = text[max(0, start - 64) : start], text[end : end + 64]
    return not (_REVERSED_VALUE_START.match(before[::-1]) and _VALUE_END.match(after))


def find(text: str, detector: StringDetector, depth: int) -> list[Detection]:
    """What to mask in the JSON, in order. `depth` counts the strings that this JSON is nested in."""
    detections: list[Detection] = []
    parent = _Container()
    ancestors: list[_Container] = []
    key = name = meaning = ""  # the current key as written, the key in snake case, and what it holds
    at = 0

    def in_string(token: re.Match[str], meaning: str) -> list[Detection]:
        in_decoded = detector.in_value(escapes.unescape(token[1]), meaning, depth + 1)
        return escapes.map_back(in_decoded, token[1], token.start(1))

    while token := _TOKEN.search(text, at):
        at = token.end()
        if token[2]:  # a key
            key = escapes.unescape(token[1])
            name = keys.normalise(key)
            meaning = _meaning(detector, parent, name)
            parent.has_person_key = parent.has_person_key or keys.describes_a_person(name)
            parent.has_product_key = parent.has_product_key or name in _PRODUCT_KEYS
            if parent.meaning != EXEMPT and detector.may_mask_key(key):
                detections += in_string(token, "")
        elif token[1] is not None:  # a string
            if name in ("name", "key") and not parent.is_list:
                parent.pair_key = keys.normalise(escapes.unescape(token[1][-keys.MAX_LENGTH :]))
            if name == "name" and not (meaning or parent.is_list or parent.name_token):
                parent.name_token = token
            elif parent.is_list and not meaning:
                detections += _in_list_item(detector, parent, token) or in_string(token, "")
            elif meaning == SECRET and keys.is_working_directory(name, token[1]):
                detections += in_string(token, "")
            elif not (key.endswith(DEFINITION_ATTRIBUTES) and _has_schema(escapes.unescape(token[1]))):
                if name in _PROGRAM_KEYS:
                    parent.program = command_lines.program_number(token[1])
                detections += in_string(token, meaning)
        elif number := token[3]:
            if (meaning or detector.may_mask_number(number)) and (
                in_digits := detector.in_value(number, "" if meaning == keys.PERSON else meaning, depth + 1)
            ):
                detections.append(Detection(*token.span(), in_digits[0].kind, number, '"'))
        elif token[0] in "[{":
            may_skip = len(ancestors) == 1 and (key == NOTE_ATTRIBUTE or key.endswith(DEFINITION_ATTRIBUTES))
            if may_skip and (end := _definition_end(text, at - 1, key)):
                at = end
                continue
            is_schema_property = parent.name == "properties" and _SCHEMA.match(text, at - 1)
            ancestors.append(parent)
            child_meaning = "" if is_schema_property else meaning
            parent = _Container(name, child_meaning, is_list=token[0] == "[", program=parent.program)
            key = ""
        elif ancestors:  # a closing bracket
            if name_token := parent.name_token:
                detections += in_string(name_token, NAME if _names_a_person(parent, name_token[1]) else "")
            parent = ancestors.pop()
            key, name, meaning = "", parent.name, parent.meaning
    return sorted(detections)


def _in_list_item(detector: StringDetector, parent: _Container, token: re.Match[str]) -> list[Detection]:
    """What to mask in a list's string because the list is a command line, or a key and its value."""
    item = escapes.unescape(token[1])
    is_pair = parent.string_count == 1 and bool(_LIST_ENDS.match(token.string, token.end()))
    detections = detector.in_list(parent.program, parent.previous, item, is_pair)
    parent.string_count, parent.previous = parent.string_count + 1, item
    parent.program = (not detections and command_lines.program_number(item)) or parent.program
    return escapes.map_back(detections, token[1], token.start(1))


def _meaning(detector: StringDetector, parent: _Container, name: str) -> str:
    """A key's own meaning, or the one that it inherits from the key above it."""
    meaning = detector.meaning(parent.pair_key if name == "value" and parent.pair_key else name)
    if EXEMPT in (meaning, parent.meaning):
        return EXEMPT
    if parent.meaning == CUSTOM:
        return CUSTOM
    if parent.meaning in (SECRET, ADDRESS) and meaning in ("", keys.ACCOUNT) and name not in _HARMLESS_KEYS:
        return NAME if name == "name" and parent.meaning == ADDRESS else parent.meaning
    is_inside_name = parent.meaning == NAME or parent.name == "name"
    if is_inside_name and name in ("first", "last", "middle", "given", "family"):
        return NAME
    inherits = name in ("number", "value") or (name == "id" and parent.meaning == keys.REFERENCE)
    return meaning or (parent.meaning if inherits else "")


def _names_a_person(parent: _Container, escaped_name: str) -> bool:
    if parent.meaning in (keys.PERSON, keys.ACCOUNT):
        return True
    looks_personal = parent.has_person_key or keys.is_chinese_name(escapes.unescape(escaped_name))
    return looks_personal and not parent.has_product_key


def _definition_end(text: str, start: int, key: str) -> int:
    """The end of a masking note or tool definition. 0 if it lacks a schema, as it may then hold params."""
    try:
        end = _decode_prefix(text, start)[1]
    except (ValueError, RecursionError):
        return 0
    return end if key == NOTE_ATTRIBUTE or _has_schema(text[start:end]) else 0


def _has_schema(text: str) -> bool:
    """Whether the text holds a JSON Schema. A key `properties` is not enough: a CRM's contact has one too."""
    text = escapes.unescape(text)
    return '"properties"' in text and bool(_OBJECT.search(text) or _PROPERTIES.search(text))
