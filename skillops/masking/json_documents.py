"""Finding what to mask in JSON, token by token, so that the text around it is never rewritten."""

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from skillops.masking import command_lines, escapes, keys
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, SECRET, Detection

if TYPE_CHECKING:
    from skillops.masking.detector import Detector

EXEMPT = "kept"  # the meaning of a key that the project exempts
NOTE_ATTRIBUTE = "skillops.masked"
# The attributes that hold tool definitions. Those are a developer's text, and calls are checked against them.
DEFINITION_ATTRIBUTES = ("tool.json_schema", "tool.parameters", "tool.definitions")

_TOKEN = re.compile(r'"([^"\\]*+(?>\\.[^"\\]*+)*+)"(\s*+:)?|(-?\d[\d.eE+-]*+)|[\[\]{}]', re.S)
_SCHEMA = re.compile(
    r'\{\s*+"(?:type|description|title|anyOf|oneOf|allOf|\$ref|enum|default|format|pattern)"'
)
_PROPERTIES = re.compile(rf'"properties"\s*+:\s*+\{{\s*+(?:\}}|"[^"]*+"\s*+:\s*+{_SCHEMA.pattern})')
_OBJECT = re.compile(r'"type"\s*+:\s*+"object"', re.I)
_CUT = re.compile(r"…\[cut from \d+ bytes\]$")  # as intake ends a value that is too long
_BEGINNING = re.compile(
    r'(?=[\[{\s]++")[\[{](?>[\s\[\]{}:,\d.eE+-]++|true|false|null|"[^"\\]*+(?>\\.[^"\\]*+)*+")*+', re.S
)
_OPENS = re.compile(r'[\w#./-]*+"|-?[\s\\]*+(?:[\0:,\[]|$)', re.A)  # read backwards
_CLOSES = re.compile(r'[\w#./-]*+\\*+"|[\s\\]*+(?:[,\]}]|$)', re.A)
_LIST_ENDS = re.compile(r"\s*+\]")
_RUNS = {"command", "cmd", "program", "executable"}  # beside a list of its arguments
# Inside an address or a credential, these say what sort it is and not whose.
_HARMLESS = {"type", "kind", "id", "country", "state", "province", "city", "scope", "省", "市", "国家"}
_THINGS = {"sku", "price", "product_id", "item_id", "arguments", "parameters", "rating", "cuisine"}

_check = msgspec.json.Decoder(msgspec.Raw).decode
_skip = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


@dataclass(slots=True)
class _Level:
    """An object or a list that is open."""

    name: str = ""  # of the key that holds it
    meaning: str = ""
    is_list: bool = True
    named: re.Match[str] | None = None  # the value of its `name`, which the other keys explain
    label: str = ""  # in {"key": "password", "value": "x"}
    person: bool = False
    thing: bool = False
    strings: int = 0  # so far, in a list
    previous: str = ""  # the last of them
    program: int = 0  # that the list is a command line of


def is_json(text: str) -> bool:
    if text.lstrip()[:1] not in ("{", "[", '"'):
        return False
    try:
        _check(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def complete_prefix(text: str) -> str:
    """Of JSON that was cut short, the part whose strings are whole. Of any other text, nothing."""
    cut = _CUT.search(text[-40:])
    beginning = cut and _BEGINNING.match(text, 0, len(text) - len(cut[0]))
    return beginning[0] if beginning else ""


def flatten(text: str) -> str:
    """Of the same length, with no escape that reads as a letter and no key that reads as a label."""
    for letter in "nrtbf":
        text = text.replace(f"\\{letter}", "\n\n")
    return text.replace('\\"', '""').replace('":', '"\0')


def is_in_sentence(flat: str, found: Detection) -> bool:
    """False for whatever may be a JSON number, or the whole of a value."""
    before, after = flat[max(0, found.start - 64) : found.start], flat[found.end : found.end + 64]
    return not (_OPENS.match(before[::-1]) and _CLOSES.match(after))


def find(text: str, finder: "Detector", depth: int) -> list[Detection]:
    found: list[Detection] = []
    level = _Level()
    above: list[_Level] = []
    key = name = meaning = ""
    at = 0

    def inside(token: re.Match[str], meaning: str) -> list[Detection]:
        written = token[1]
        return escapes.map_back(
            finder.in_value(escapes.unescape(written), meaning, depth + 1), written, token.start(1)
        )

    while token := _TOKEN.search(text, at):
        at = token.end()
        if token[2]:
            key = escapes.unescape(token[1])
            name = keys.normalise(key)
            meaning = _meaning(finder, level, name)
            level.person = level.person or keys.describes_a_person(name)
            level.thing = level.thing or name in _THINGS
            if level.meaning != EXEMPT and finder.may_mask_key(key):
                found += inside(token, "")
        elif token[1] is not None:
            if name in ("name", "key") and not level.is_list:
                level.label = keys.normalise(escapes.unescape(token[1][-keys.MAX_LENGTH :]))
            if name == "name" and not (meaning or level.is_list or level.named):
                level.named = token
            elif level.is_list and not meaning:
                found += _listed(finder, level, token) or inside(token, "")
            elif meaning == SECRET and keys.is_working_directory(name, token[1]):
                found += inside(token, "")
            elif not (key.endswith(DEFINITION_ATTRIBUTES) and _has_schema(escapes.unescape(token[1]))):
                if name in _RUNS:
                    level.program = command_lines.program_number(token[1])
                found += inside(token, meaning)
        elif number := token[3]:
            if (meaning or finder.may_mask_number(number)) and (
                within := finder.in_value(number, "" if meaning == keys.PERSON else meaning, depth + 1)
            ):
                found.append(Detection(*token.span(), within[0].kind, number, '"'))
        elif token[0] in "[{":
            whole = len(above) == 1 and (key == NOTE_ATTRIBUTE or key.endswith(DEFINITION_ATTRIBUTES))
            if whole and (end := _definition_end(text, at - 1, key)):
                at = end
                continue
            described = level.name == "properties" and _SCHEMA.match(text, at - 1)
            above.append(level)
            level = _Level(name, "" if described else meaning, token[0] == "[", program=level.program)
            key = ""
        elif above:
            if level.named:
                found += inside(level.named, NAME if _names_a_person(level, level.named[1]) else "")
            level = above.pop()
            key, name, meaning = "", level.name, level.meaning
    return sorted(found)


def _listed(finder: "Detector", level: _Level, token: re.Match[str]) -> list[Detection]:
    """A string of a list, which may be a command line or a key and its value."""
    item = escapes.unescape(token[1])
    alone = level.strings == 1 and bool(_LIST_ENDS.match(token.string, token.end()))
    found = finder.in_list(level.program, level.previous, item, alone)
    level.strings, level.previous = level.strings + 1, item
    level.program = (not found and command_lines.program_number(item)) or level.program
    return escapes.map_back(found, token[1], token.start(1))


def _meaning(finder: "Detector", level: _Level, name: str) -> str:
    """What a key says, or else what the keys above it said."""
    own = finder.meaning(level.label if name == "value" and level.label else name)
    if EXEMPT in (own, level.meaning):
        return EXEMPT
    if level.meaning == CUSTOM:
        return CUSTOM
    if level.meaning in (SECRET, ADDRESS) and own in ("", keys.ACCOUNT) and name not in _HARMLESS:
        return NAME if name == "name" and level.meaning == ADDRESS else level.meaning
    if name in ("first", "last", "middle", "given", "family") and (
        level.meaning == NAME or level.name == "name"
    ):
        return NAME
    inherits = name in ("number", "value") or (name == "id" and level.meaning == keys.REFERENCE)
    return own or (level.meaning if inherits else "")


def _names_a_person(level: _Level, written: str) -> bool:
    if level.meaning in (keys.PERSON, keys.ACCOUNT):
        return True
    return not level.thing and (level.person or keys.is_chinese_name(escapes.unescape(written)))


def _definition_end(text: str, start: int, key: str) -> int:
    """Where a value that is left whole ends, or 0: some frameworks put a call's arguments there."""
    try:
        end = _skip(text, start)[1]
    except (ValueError, RecursionError):
        return 0
    return end if key == NOTE_ATTRIBUTE or _has_schema(text[start:end]) else 0


def _has_schema(text: str) -> bool:
    """A call's arguments may have a key `properties` too, as those of a CRM's contact do."""
    text = escapes.unescape(text)
    return '"properties"' in text and bool(_OBJECT.search(text) or _PROPERTIES.search(text))
