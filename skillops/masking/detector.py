"""Applies a project's rules to text or JSON, to find the ranges that must be masked."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from skillops.masking import (
    command_lines,
    custom_rules,
    escapes,
    inline_keys,
    json_documents,
    keys,
    masks,
    prefilter,
    source_code,
    value_formats,
)
from skillops.masking.json_documents import EXEMPT
from skillops.masking.masks import ADDRESS, CUSTOM, EMAIL, MASK, NAME, NUMBERS, SECRET, Detection
from skillops.masking.rules import API_KEYS, SECRET_KEYS, MaskingRules

MAX_DEPTH = 8  # of JSON inside strings
_NOT_A_NAME = re.compile(r"[\d_]| \S++ \S++ ")  # has a digit, an underscore or four words
# An IP address, a host with its port, a path or a repository. A ticket's "LI/MIA" is a name.
_TECHNICAL = re.compile(
    r"\d++(?:\.\d++){3}(?:/\d++)?|[\w.\[\]:-]*:\d++|(?=.*[a-z])[\w.-]*+(?>/[\w.-]++)++", re.A
)
_PHONE_IN_LIST = re.compile(r"\d{11}(?= \d{11})|[^\s,;/|，；、](?:[^,;/|，；、]*[^\s,;/|，；、])?")
_REFERENCE_CODE = re.compile(r"[\w#./-]{1,64}", re.A)
_SCHEME = re.compile(f"{source_code.SCHEME_PATTERN} (?=.)")


class Detector:
    def __init__(self, rules: MaskingRules) -> None:
        self.enabled = {SECRET if rule == SECRET_KEYS else rule for rule in rules.on} | {CUSTOM}
        self.patterns = [custom_rules.compile_pattern(pattern) for pattern in rules.patterns]
        self._custom_keys = custom_rules.compile_keys(rules.keys)
        self._exempt_keys = custom_rules.compile_keys(rules.exempt_keys)
        self._exempt_values = custom_rules.compile_wildcards(rules.exempt_values)
        self._custom_hints = custom_rules.compile_hints(rules.keys, rules.patterns)
        self.meaning: Callable[[str], str] = lru_cache(maxsize=4096)(self._meaning)

    def suspicious(self, texts: Sequence[bytes]) -> list[int]:
        """The indexes of the texts in which some rule may match. The others need no further work."""
        indexes = set(prefilter.indexes_with_hints(texts))
        for hint in self._custom_hints:
            indexes |= {at for at, text in enumerate(texts) if at not in indexes and hint.search(text)}
        return sorted(indexes)

    def may_mask_key(self, key: str) -> bool:
        """Whether a JSON key could itself be sensitive. No built-in format fits a short identifier."""
        return len(key) > 15 or not key.isidentifier() or bool(self.patterns)

    def may_mask_number(self, number: str) -> bool:
        """Whether a JSON number could be sensitive whatever its key. The shortest format has 11 digits."""
        return len(number) > 10 or bool(self.patterns)

    def in_json(self, stored: str) -> list[Detection]:
        """What to mask in valid JSON."""
        hints = prefilter.hints(stored)
        if any(hint.search(stored.encode()) for hint in self._custom_hints):
            return json_documents.find(stored, self, 0)
        # Many encoders escape all Chinese, and most of it holds nothing to mask.
        only_escapes = set(hints) == {prefilter.ESCAPE} and not self._custom_hints and "%" not in stored
        if not hints or (only_escapes and not prefilter.hints(escapes.decode_unicode_escapes(stored))):
            return []
        if set(hints) <= {prefilter.NUMBER, prefilter.EMAIL} and not self.may_have_exempt_key(stored):
            # Fast path: if every match is inside a sentence, no key matters and no tokenising is needed.
            flat = json_documents.flatten(stored)
            found = self._without_overlaps(flat, self._candidates(flat, hints, ""))
            if all(json_documents.is_in_sentence(flat, detection) for detection in found):
                return found
        return json_documents.find(stored, self, 0)

    def may_have_exempt_key(self, stored: str) -> bool:
        """Whether this JSON may have a key whose value must not be masked, such as a tool definition."""
        return bool(self._exempt_keys) or "tool." in stored or json_documents.NOTE_ATTRIBUTE in stored

    def _meaning(self, name: str) -> str:
        if self._exempt_keys and self._exempt_keys.search(name):
            return EXEMPT
        return CUSTOM if self._custom_keys and self._custom_keys.search(name) else keys.meaning(name)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        """What to mask in a string, in order. `meaning` is that of the key that holds it, if any."""
        if meaning == EXEMPT or not value:
            return []
        if meaning and (whole := self._whole_value(value, meaning)):
            return [detection for detection in _split_phone_numbers(whole) if not self._is_exempt(detection)]
        hints = prefilter.hints(value)
        if not hints and not self._custom_hints:
            return []
        if depth < MAX_DEPTH:
            if json_documents.is_json(value):
                return json_documents.find(value, self, depth)
            if prefix := json_documents.complete_prefix(value):
                # Truncated JSON. The rest is read as text, from the last comma so that it includes its key.
                found = json_documents.find(prefix + "}", self, depth)
                start = max(found[-1].end if found else 1, prefix.rfind(",") + 1)
                return found + self.in_value(" " * start + value[start:], "", depth + 1)
            if (plain := escapes.unescape(value)) != value:
                return escapes.map_back(self.in_value(plain, "", depth + 1), value)
        return self._without_overlaps(value, self._candidates(value, hints, meaning))

    def in_list(self, program: int, previous: str, item: str, alone: bool) -> list[Detection]:
        """What to mask in a list's item, given the one before: `["--password", "x"]`, `["Cookie", "x"]`.

        `program` is from `command_lines.program_number`, and `alone` means that the list has only these two.
        """
        found = command_lines.in_argument(program, previous, item, self.meaning)
        if not found and len(previous) < keys.MAX_LENGTH and previous[:1].isalpha() and " " not in previous:
            name = keys.normalise(previous)
            if self.meaning(name) == SECRET and inline_keys.is_secret_pair(name, item, alone=alone):
                found = Detection(0, len(item), SECRET, item)
        if not (found and (whole := self._whole_value(found.value, found.kind))) or self._is_exempt(whole):
            return []
        return [whole._replace(start=found.start + whole.start, end=found.end)]

    def _whole_value(self, value: str, meaning: str) -> Detection | None:
        """A detection of the whole value, if it is plausible for a key with this meaning."""
        is_name = meaning == keys.PERSON or (meaning == keys.ACCOUNT and keys.is_chinese_name(value))
        kind = NAME if is_name else meaning
        if kind not in self.enabled or value.isspace() or source_code.is_placeholder(value):
            return None
        if kind in NUMBERS and not masks.is_number(kind, value):
            return None
        if kind in (NAME, ADDRESS):
            # An e-mail address, a link, an id or a record is left to the other rules.
            if "@" in value or "://" in value or _TECHNICAL.fullmatch(value) or json_documents.is_json(value):
                return None
            is_number = kind == NAME and masks.ONE_NUMBER.fullmatch(value)
            if is_number or (meaning == keys.PERSON and _NOT_A_NAME.search(value)):
                return None
        scheme = _SCHEME.match(value) if kind == SECRET else None
        start = scheme.end() if scheme else 0
        return Detection(start, len(value), kind, value[start:])

    def _is_exempt(self, found: Detection) -> bool:
        if MASK.fullmatch(found.value):
            return True
        exempt = self._exempt_values
        return bool(exempt) and any(
            exempt.fullmatch(masks.normalise(kind, found.value)) for kind in {found.kind, CUSTOM}
        )

    def _candidates(self, text: str, hints: Sequence[int], meaning: str) -> Iterator[Detection]:
        """Everything that some rule finds in plain text, the most certain first. They may overlap."""
        plain = value_formats.fold_width(text)
        if prefilter.CREDENTIAL in hints and API_KEYS in self.enabled:
            yield from value_formats.credentials(text)
        keyed: list[Detection] = []
        if prefilter.FLAG in hints or self._custom_keys:
            keyed += command_lines.in_text(plain, self.meaning)
        if prefilter.KEY in hints or self._custom_keys or self._exempt_keys:
            keyed += inline_keys.after_separator(plain, self.meaning)
        if prefilter.KEY_AND_SPACE in hints:
            keyed += inline_keys.after_space(plain, self.meaning)
        if prefilter.IDIOM in hints:
            keyed += command_lines.in_idioms(plain)
        personal = []
        for start, end, kind, value, _quote in keyed:
            if kind in (EXEMPT, SECRET, CUSTOM):
                if kind == EXEMPT or kind in self.enabled:
                    yield Detection(start, end, kind, text[start:end])
            elif whole := self._whole_value(value, kind):
                personal.append(whole._replace(start=start, end=end))
        for expression in self.patterns:
            yield from custom_rules.matches(expression, text)
        if prefilter.ESCAPE in hints and "%" in text and (decoded := escapes.percent_decode(text)) != text:
            # After the secrets, since a decoded `&` would end one early.
            other_hints = [hint for hint in prefilter.hints(decoded) if hint != prefilter.ESCAPE]
            in_decoded = list(self._candidates(decoded, other_hints, ""))
            yield from escapes.map_back(in_decoded, text, form=escapes.PERCENT)
        if prefilter.EMAIL in hints and EMAIL in self.enabled:
            yield from value_formats.emails(plain)
        if prefilter.NUMBER in hints and not (meaning == keys.REFERENCE and _REFERENCE_CODE.fullmatch(text)):
            yield from (found for found in value_formats.numbers(plain) if found.kind in self.enabled)
        yield from personal

    def _without_overlaps(self, text: str, candidates: Iterable[Detection]) -> list[Detection]:
        """Drop a candidate that overlaps an earlier one or a mask. A secret or an address is shortened."""
        taken = bytearray(len(text))
        for mask in MASK.finditer(text):
            taken[mask.start() : mask.end()] = b"\1" * len(mask[0])
        chosen = []
        for found in candidates:
            if (overlap := taken.find(1, found.start, found.end)) >= 0:
                if found.kind not in (ADDRESS, SECRET):
                    continue
                value = text[found.start : overlap].rstrip(" ,-(（")
                if value.lower() in source_code.AUTH_SCHEMES:
                    continue
                found = found._replace(end=found.start + len(value), value=value)
            if found.value:
                taken[found.start : found.end] = b"\1" * (found.end - found.start)
                if found.kind != EXEMPT and not self._is_exempt(found):
                    chosen.append(found)
        return sorted(chosen)


def _split_phone_numbers(whole: Detection) -> list[Detection]:
    """Mask several phone numbers under one key separately, so that a search finds each of them."""
    if whole.kind != masks.PHONE or len(whole.value) < 15:
        return [whole]
    parts = [Detection(*part.span(), whole.kind, part[0]) for part in _PHONE_IN_LIST.finditer(whole.value)]
    return parts if all(sum(map(str.isdigit, part.value)) >= 7 for part in parts) else [whole]
