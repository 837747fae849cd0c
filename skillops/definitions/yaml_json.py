"""Reads and writes YAML and JSON within size limits, without changing what people wrote.

An unquoted YAML scalar stays text, as an `Unquoted`, until its field's type is known. `to_json_data` gives
each remaining `Unquoted` its meaning in JSON. An *alias* here is YAML's `*name`.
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
from skillops.definitions.skill_yaml_rules import (
    LITERALS,
    NUMBER,
    ODD_SPACES,
    Unquoted,
    is_null,
    resolve,
    with_plain_spaces,
)

MAX_DEPTH = 64
# Limits for one YAML file. An alias counts as the whole value that it refers to.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * 2**20

_TAG = "tag:yaml.org,2002:"


class SizeBudget:
    """The size limit for all the files of one push. Many tiny files could each be full of aliases."""

    MAX_TOTAL_VALUES = 500_000

    def __init__(self) -> None:
        self.values_left, self.characters_left = self.MAX_TOTAL_VALUES, 8 * MAX_CHARACTERS

    def spend(self, values: int, characters: int = 0) -> None:
        self.values_left, self.characters_left = self.values_left - values, self.characters_left - characters
        if self.values_left < 0 or self.characters_left < 0:
            message = _("The definitions are too large: one request may hold %s values, counting aliases.")
            raise InvalidRequest(message % f"{self.MAX_TOTAL_VALUES:,}")


class JsonFloat(float):
    """A JSON number with a fraction. It keeps its text, so that the version 1.10 does not become 1.1."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        number = cls(text)
        number.text = text
        return number


def to_json_data(value: Any, depth: int = 0) -> Any:
    """Convert parsed YAML or JSON to plain JSON data, refusing what JSON cannot hold."""
    if depth > MAX_DEPTH:
        _refuse_depth()
    if isinstance(value, dict):
        return {str(key): to_json_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_data(item, depth + 1) for item in value]
    value = resolve(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if value is None or isinstance(value, str | int):
        return value
    raise InvalidRequest(_("JSON cannot hold the value %s.") % str(value)[:80])


def from_json(text: str, budget: SizeBudget | None = None) -> Any:
    budget = budget or SizeBudget()
    budget.spend(json_limits.count_values(text, budget.values_left))
    try:
        data = json.loads(text, parse_float=JsonFloat.parse, object_pairs_hook=_refuse_duplicate_keys)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # refuses NaN and lone surrogates
    except RecursionError:
        _refuse_depth()
    except ValueError as error:
        raise InvalidRequest(_("This is not valid JSON: %s") % error) from error
    return data


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        key = Counter(key for key, _value in pairs).most_common(1)[0][0]
        raise InvalidRequest(_("The key %r is given twice in one object.") % key[:80])
    return mapping


def _refuse_depth() -> NoReturn:
    raise InvalidRequest(_("Values are nested more than %d deep.") % MAX_DEPTH)


def from_yaml(text: str, budget: SizeBudget | None = None) -> Any:
    text = with_plain_spaces(text)
    builder = _YamlBuilder(yaml.parse(text, yaml.CSafeLoader), budget or SizeBudget())
    try:
        roots = [builder.value(event, 0) for event in builder.events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        raise InvalidRequest(_describe_yaml_error(error, text)) from error
    except yaml.YAMLError as error:
        raise InvalidRequest(_("This is not valid YAML: %s") % " ".join(str(error).split())) from error
    documents = [document for document in roots if not is_null(document)]
    if len(documents) > 1:
        raise InvalidRequest(_("The file holds several YAML documents. Give each skill a file of its own."))
    return documents[0] if documents else None


def _describe_yaml_error(error: yaml.MarkedYAMLError, text: str) -> str:
    line_indexes = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    lines = text.split("\n")
    # A first line that is no `key: value` reads as text, and the parser stumbles only over the next key.
    first_index = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "#", "-")), 0)
    if re.match(r"\w+:[^\s/]", lines[first_index]):
        return _("Line %d needs a space after the colon of its key.") % (first_index + 1)
    for index in (first_index, *line_indexes):
        line = lines[index] if index < len(lines) else ""
        if re.match(r" *\t", line):
            return _("Line %d is indented with a tab. YAML needs spaces.") % (index + 1)
        if re.match(r"[\s-]*[A-Za-z_]+：", line):
            return _("Line %d has a full-width colon after its key. YAML needs `: `.") % (index + 1)
    if (error.problem or "").startswith("mapping values"):
        message = _("Line %d has a `: ` that YAML cannot place. Check its indent, or quote the text.")
        return message % (line_indexes[0] + 1)
    details = {"line": line_indexes[0] + 1, "problem": " ".join(filter(None, (error.problem, error.context)))}
    return _("Line %(line)d is not valid YAML: %(problem)s.") % details


class _YamlBuilder:
    """Builds values from parser events, as PyYAML's loaders allow any depth, alias and duplicate key."""

    def __init__(self, events: Iterator[Any], budget: SizeBudget) -> None:
        self.events, self.budget = events, budget
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, count of values, of characters
        self.values = self.characters = 0

    def value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            _refuse_depth()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = _("Line %(line)d: *%(alias)s names no finished anchor above it.")
                raise InvalidRequest(message % {"line": _line(event), "alias": event.anchor})
            value, values, characters = self.anchors[event.anchor]
            self.count(values, characters)
            return value
        values, characters = self.values, self.characters
        self.count(1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.child_events()]
        else:
            value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - values, self.characters - characters
        return value

    def child_events(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}  # through YAML's merge key, `<<`
        for event in self.child_events():
            key, value = self.value(event, depth), self.value(next(self.events), depth)
            if not isinstance(key, str):
                message = _("Line %d: a key must be text. Quote text that starts with `{`.")
                raise InvalidRequest(message % _line(event))
            if key in explicit:
                raise InvalidRequest(_("Line %d gives this key a second time.") % _line(event), field=key)
            parts = value if isinstance(value, list) else [value]
            if isinstance(key, Unquoted) and key == "<<" and all(isinstance(part, dict) for part in parts):
                merged = {name: item for part in reversed(parts) for name, item in part.items()} | merged
            else:
                explicit[str(key)] = value
        return merged | explicit

    def count(self, values: int, characters: int) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise InvalidRequest(_("With its aliases written out, the file is too large."))
        self.budget.spend(values, characters)


def _scalar(event: Any) -> Any:
    if event.tag in (f"{_TAG}{name}" for name in ("int", "float", "bool", "null")):
        return to_json_data(Unquoted(event.value))
    if event.tag not in (None, "!", f"{_TAG}str"):
        details = {"line": _line(event), "tag": event.tag}
        raise InvalidRequest(_("Line %(line)d: the tag %(tag)s is not supported.") % details)
    return event.value if event.style or event.tag else Unquoted(event.value)


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        needs_quotes = value.isdecimal() or NUMBER.fullmatch(value) or value.lower() in LITERALS
        needs_quotes = needs_quotes or any(space in value for space in ODD_SPACES)
        style = "|" if "\n" in value else "'" if needs_quotes else None
        return self.represent_scalar(f"{_TAG}str", value, style)


_Dumper.add_representer(str, _Dumper.text)


class _TaggingDumper(_Dumper):
    yaml_implicit_resolvers = {}  # with no rules for inferring a type, PyYAML writes the type's tag


def to_yaml(data: Any, *, tagged: bool = False) -> str:
    """Write YAML. With `tagged`, each number and boolean carries its type as a tag."""
    dumper, style = (_TaggingDumper, '"') if tagged else (_Dumper, None)
    return yaml.dump(
        data, Dumper=dumper, allow_unicode=True, sort_keys=False, width=2**30, default_style=style
    )
