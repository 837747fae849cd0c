"""YAML and JSON text as data, without changing what people wrote.

YAML 1.1 reads `1.10` as 1.1, `no` as false and `010` as 8. So an unquoted scalar stays a `Unquoted`
until its field is known, and `resolved` gives the rest the meaning that they have in JSON.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import yaml
from django.utils.translation import gettext as _

from skillops.core import json_limits
from skillops.core.errors import InvalidRequest

MAX_DEPTH = 64
# Of one YAML file, with each alias counted as what it stands for.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * 2**20

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,200})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_TAG = "tag:yaml.org,2002:"


class SizeBudget:
    """What the files of one push may hold together. Each of a thousand tiny ones may be full of aliases."""

    VALUES = 500_000

    def __init__(self) -> None:
        self.values, self.characters = self.VALUES, 8 * MAX_CHARACTERS

    def spend(self, values: int, characters: int = 0) -> None:
        self.values, self.characters = self.values - values, self.characters - characters
        if self.values < 0 or self.characters < 0:
            message = _("The definitions are too large: one request may hold %s values, counting aliases.")
            raise InvalidRequest(message % f"{self.VALUES:,}")


class Unquoted(str):
    """An unquoted YAML scalar."""


class JsonFloat(float):
    """A JSON number with a fraction, which remembers its digits."""

    text: str

    @classmethod
    def of(cls, text: str) -> Self:
        figure = cls(text)
        figure.text = text
        return figure


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null"))


def to_json_data(value: Any, depth: int = 0) -> Any:
    """As plain JSON data."""
    if depth > MAX_DEPTH:
        _refuse_depth()
    if isinstance(value, dict):
        return {str(key): to_json_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_data(item, depth + 1) for item in value]
    if isinstance(value, Unquoted):
        value = json.loads(value) if _NUMBER.fullmatch(value) else _WORDS.get(value.lower(), str(value))
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if value is None or isinstance(value, str | int):
        return value
    raise InvalidRequest(_("JSON cannot hold the value %s.") % str(value)[:80])


def from_json(text: str, allowance: SizeBudget | None = None) -> Any:
    allowance = allowance or SizeBudget()
    allowance.spend(json_limits.count_values(text, allowance.values))
    try:
        data = json.loads(text, parse_float=JsonFloat.of, object_pairs_hook=_once_each)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # refuses NaN and lone surrogates
    except RecursionError:
        _refuse_depth()
    except ValueError as error:
        raise InvalidRequest(_("This is not valid JSON: %s") % error) from error
    return data


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _value in pairs).most_common(1)[0][0]
        raise InvalidRequest(_("The key %r is given twice in one object.") % key[:80])
    return found


def _refuse_depth() -> NoReturn:
    raise InvalidRequest(_("Values are nested more than %d deep.") % MAX_DEPTH)


def from_yaml(text: str, allowance: SizeBudget | None = None) -> Any:
    builder = _Builder(yaml.parse(text, yaml.CSafeLoader), allowance or SizeBudget())
    try:
        found = [builder.value(event, 0) for event in builder.events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        raise InvalidRequest(_explained(error, text)) from error
    except yaml.YAMLError as error:
        raise InvalidRequest(_("This is not valid YAML: %s") % " ".join(str(error).split())) from error
    documents = [one for one in found if not is_null(one)]
    if len(documents) > 1:
        raise InvalidRequest(_("The file holds several YAML documents. Give each skill a file of its own."))
    return documents[0] if documents else None


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    lines = text.split("\n")
    for number in marks:
        line = lines[number] if number < len(lines) else ""
        if re.match(r" *\t", line):
            return _("Line %d is indented with a tab. YAML needs spaces.") % (number + 1)
        if re.match(r"[\s-]*[A-Za-z_]+：", line):
            return _("Line %d has a full-width colon after its key. YAML needs `: `.") % (number + 1)
        if re.match(r"[\s-]*\w+:[\xa0\u3000]|[ -]*[\xa0\u3000]", line):
            return _("Line %d has a non-breaking or full-width space. YAML needs a plain one.") % (number + 1)
    if (error.problem or "").startswith("mapping values"):
        return _("Line %d has a `: ` that YAML cannot place. Check its indent, or quote the text.") % (
            marks[0] + 1
        )
    words = {"line": marks[0] + 1, "problem": " ".join(filter(None, (error.problem, error.context)))}
    return _("Line %(line)d is not valid YAML: %(problem)s.") % words


class _Builder:
    """From events, because PyYAML's loaders bound neither depth nor aliases, and let a key repeat."""

    def __init__(self, events: Iterator[Any], allowance: SizeBudget) -> None:
        self.events, self.allowance = events, allowance
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = self.characters = 0

    def value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            _refuse_depth()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                words = {"line": _line(event), "alias": event.anchor}
                raise InvalidRequest(
                    _("Line %(line)d: *%(alias)s names no finished anchor above it.") % words
                )
            found, values, characters = self.anchors[event.anchor]
            self.count(values, characters)
            return found
        values, characters = self.values, self.characters
        self.count(1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            found = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            found = [self.value(item, depth + 1) for item in self.members()]
        else:
            found = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = found, self.values - values, self.characters - characters
        return found

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self.members():
            key, value = self.value(event, depth), self.value(next(self.events), depth)
            if not isinstance(key, str):
                raise InvalidRequest(
                    _("Line %d: a key must be text. Quote text that starts with `{`.") % _line(event)
                )
            if key in own:
                raise InvalidRequest(_("Line %d gives this key a second time.") % _line(event), field=key)
            parts = value if isinstance(value, list) else [value]
            if isinstance(key, Unquoted) and key == "<<" and all(isinstance(part, dict) for part in parts):
                merged = {name: item for part in reversed(parts) for name, item in part.items()} | merged
            else:
                own[str(key)] = value
        return merged | own

    def count(self, values: int, characters: int) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise InvalidRequest(_("With its aliases written out, the file is too large."))
        self.allowance.spend(values, characters)


def _scalar(event: Any) -> Any:
    if event.tag in (f"{_TAG}{name}" for name in ("int", "float", "bool", "null")):
        return to_json_data(Unquoted(event.value))
    if event.tag not in (None, "!", f"{_TAG}str"):
        words = {"line": _line(event), "tag": event.tag}
        raise InvalidRequest(_("Line %(line)d: the tag %(tag)s is not supported.") % words)
    return event.value if event.style or event.tag else Unquoted(event.value)


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        mistakable = value.isdecimal() or _NUMBER.fullmatch(value) or value.lower() in _WORDS
        return self.represent_scalar(
            f"{_TAG}str", value, "|" if "\n" in value else "'" if mistakable else None
        )


_Dumper.add_representer(str, _Dumper.text)


class _TaggingDumper(_Dumper):
    yaml_implicit_resolvers = {}


def to_yaml(data: Any, *, tagged: bool = False) -> str:
    """`tagged` states the type of each number and truth value."""
    dumper, style = (_TaggingDumper, '"') if tagged else (_Dumper, None)
    return yaml.dump(
        data, Dumper=dumper, allow_unicode=True, sort_keys=False, width=2**30, default_style=style
    )
