"""Applies a project's rules to text or JSON, to find the ranges that must be masked.

A key's "meaning" is what its name says that it holds: a kind of mask, EXEMPT, or a constant of `keys`.
A "hint" is a cheap, loose pattern that must match before the rules behind it are run: see `prefilter`.
"""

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

MAX_DEPTH = 8  # how many levels of JSON inside JSON strings are read
_NOT_A_NAME = re.compile(r"[\d_]| \S++ \S++ ")  # has a digit, an underscore or four words
# An IP address, a host with its port, a path or a repository, but not a name as on air tickets: "LI/MIA".
_LOCATOR = re.compile(
    r"\d++(?:\.\d++){3}(?:/\d++)?|[\w.\[\]:-]*:\d++|(?=.*[a-z])[\w.-]*+(?>/[\w.-]++)++", re.A
)
_PHONE_IN_LIST = re.compile(r"\d{11}(?= \d{11})|[^\s,;/|，；、](?:[^,;/|，；、]*[^\s,;/|，；、])?")
_REFERENCE_CODE = re.compile(r"[\w#./-]{1,64}", re.A)  # an order number or the like, with no prose around it
_SCHEME = re.compile(f"{source_code.SCHEME_PATTERN} (?=.)")  # such as "Bearer ", which stays unmasked


class Detector:
    def __init__(self, rules: MaskingRules) -> None:
        self.enabled = {SECRET if rule == SECRET_KEYS else rule for rule in rules.on} | {CUSTOM}
        self.patterns = [custom_rules.compile_pattern(pattern) for pattern in rules.patterns]
        self._custom_keys = custom_rules.compile_keys(rules.keys)
        self._exempt_keys = custom_rules.compile_keys(rules.exempt_keys)
        self._exempt_values = custom_rules.compile_wildcards(rules.exempt_values)
        self._custom_hints = custom_rules.compile_hints(rules.keys, rules.patterns)
        self.meaning: Callable[[str], str] = lru_cache(maxsize=4096)(self._meaning)

    def indexes_to_check(self, texts: Sequence[bytes]) -> list[int]:
        """The indexes of the texts in which some rule may match. The others need no further work."""
        indexes = set(prefilter.indexes_with_hints(texts))
        for hint in self._custom_hints:
            indexes |= {i for i, text in enumerate(texts) if i not in indexes and hint.search(text)}
        return sorted(indexes)

    def may_mask_key(self, key: str) -> bool:
        """Whether a JSON key could itself be sensitive. No built-in format fits a short identifier."""
        return len(key) > 15 or not key.isidentifier() or bool(self.patterns)

    def may_mask_number(self, number: str) -> bool:
        """Whether a JSON number could be sensitive whatever its key. The shortest format has 11 digits."""
        return len(number) > 10 or bool(self.patterns)

    def in_json(self, json_text: str) -> list[Detection]:
        """What to mask in valid JSON."""
        hints = prefilter.hints(json_text)
        if any(hint.search(json_text.encode()) for hint in self._custom_hints):
            return json_documents.find(json_text, self, 0)
        # Many encoders escape all Chinese, and most of it holds nothing to mask.
        only_escapes = set(hints) == {prefilter.ESCAPE} and not self._custom_hints and "%" not in json_text
        if not hints or (only_escapes and not prefilter.hints(escapes.decode_unicode_escapes(json_text))):
            return []
        if set(hints) <= {prefilter.NUMBER, prefilter.EMAIL} and not self.may_have_exempt_key(json_text):
            # Fast path: if every match is inside a sentence, no key matters and no tokenising is needed.
            flat = json_documents.flatten(json_text)
            detections = self._without_overlaps(flat, self._candidates(flat, hints, ""))
            if all(json_documents.is_in_sentence(flat, detection) for detection in detections):
                return detections
        return json_documents.find(json_text, self, 0)

    def may_have_exempt_key(self, json_text: str) -> bool:
        """Whether this JSON may have a key whose value must not be masked, such as a tool definition."""
        return bool(self._exempt_keys) or "tool." in json_text or json_documents.NOTE_ATTRIBUTE in json_text

    def _meaning(self, name: str) -> str:
        if self._exempt_keys and self._exempt_keys.search(name):
            return EXEMPT
        return CUSTOM if self._custom_keys and self._custom_keys.search(name) else keys.meaning(name)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        """What to mask in a string, in order. `meaning` is that of the string's key, if any: see `keys`."""
        if meaning == EXEMPT or not value:
            return []
        if meaning and (whole_value := self._whole_value(value, meaning)):
            return [part for part in _split_phone_numbers(whole_value) if not self._is_exempt(part)]
        hints = prefilter.hints(value)
        if not hints and not self._custom_hints:
            return []
        if depth < MAX_DEPTH:
            if json_documents.is_json(value):
                return json_documents.find(value, self, depth)
            if prefix := json_documents.complete_prefix(value):
                # Truncated JSON. The rest is read as text, from the last comma so that it includes its key.
                detections = json_documents.find(prefix + "}", self, depth)
                start = max(detections[-1].end if detections else 1, prefix.rfind(",") + 1)
                return detections + self.in_value(" " * start + value[start:], "", depth + 1)
            if (unescaped := escapes.unescape(value)) != value:
                return escapes.map_back(self.in_value(unescaped, "", depth + 1), value)
        return self._without_overlaps(value, self._candidates(value, hints, meaning))

    def in_list(self, program: int, previous: str, item: str, is_pair: bool) -> list[Detection]:
        """What to mask in a list's item, given the one before: `["--password", "x"]`, `["Cookie", "x"]`.

        `program` is from `command_lines.program_number`, and `is_pair` means that the list has two items.
        """
        candidate = command_lines.in_argument(program, previous, item, self.meaning)
        may_follow_key = len(previous) < keys.MAX_LENGTH and previous[:1].isalpha() and " " not in previous
        if not candidate and may_follow_key:
            name = keys.normalise(previous)
            if self.meaning(name) == SECRET and inline_keys.is_secret_pair(name, item, is_pair=is_pair):
                candidate = Detection(0, len(item), SECRET, item)
        detection = candidate and self._whole_value(candidate.value, candidate.kind)
        if not (candidate and detection) or self._is_exempt(detection):
            return []
        return [detection._replace(start=candidate.start + detection.start, end=candidate.end)]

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
            if "@" in value or "://" in value or _LOCATOR.fullmatch(value) or json_documents.is_json(value):
                return None
            is_number = kind == NAME and masks.ONE_NUMBER.fullmatch(value)
            if is_number or (meaning == keys.PERSON and _NOT_A_NAME.search(value)):
                return None
        scheme = _SCHEME.match(value) if kind == SECRET else None
        start = scheme.end() if scheme else 0
        return Detection(start, len(value), kind, value[start:])

    def _is_exempt(self, detection: Detection) -> bool:
        if MASK.fullmatch(detection.value):
            return True
        spellings = (masks.normalise(kind, detection.value) for kind in {detection.kind, CUSTOM})
        return bool(self._exempt_values) and any(map(self._exempt_values.fullmatch, spellings))

    def _candidates(self, text: str, hints: Sequence[int], meaning: str) -> Iterator[Detection]:
        """Everything that some rule finds in plain text, the most certain first. They may overlap."""
        folded = value_formats.fold_width(text)
        if prefilter.CREDENTIAL in hints and API_KEYS in self.enabled:
            yield from value_formats.credentials(text)
        after_keys: list[Detection] = []
        if prefilter.FLAG in hints or self._custom_keys:
            after_keys += command_lines.in_text(folded, self.meaning)
        if prefilter.KEY in hints or self._custom_keys or self._exempt_keys:
            after_keys += inline_keys.after_separator(folded, self.meaning)
        if prefilter.KEY_AND_SPACE in hints:
            after_keys += inline_keys.after_space(folded, self.meaning)
        if prefilter.IDIOM in hints:
            after_keys += command_lines.in_idioms(folded)
        personal_data = []
        for start, end, kind, value, _quote in after_keys:
            if kind in (EXEMPT, SECRET, CUSTOM):
                if kind == EXEMPT or kind in self.enabled:
                    yield Detection(start, end, kind, text[start:end])
            elif detection := self._whole_value(value, kind):
                personal_data.append(detection._replace(start=start, end=end))
        for expression in self.patterns:
            yield from custom_rules.matches(expression, text)
        if prefilter.ESCAPE in hints and "%" in text and (decoded := escapes.percent_decode(text)) != text:
            # After the secrets, since a decoded `&` would end one early.
            other_hints = [hint for hint in prefilter.hints(decoded) if hint != prefilter.ESCAPE]
            candidates = list(self._candidates(decoded, other_hints, ""))
            yield from escapes.map_back(candidates, text, pattern=escapes.PERCENT)
        if prefilter.EMAIL in hints and EMAIL in self.enabled:
            yield from value_formats.emails(folded)
        if prefilter.NUMBER in hints and not (meaning == keys.REFERENCE and _REFERENCE_CODE.fullmatch(text)):
            yield from (number for number in value_formats.numbers(folded) if number.kind in self.enabled)
        yield from personal_data

    def _without_overlaps(self, text: str, candidates: Iterable[Detection]) -> list[Detection]:
        """Drop candidates that overlap an earlier one or a mask, but only shorten secrets and addresses."""
        is_covered = bytearray(len(text))
        for mask in MASK.finditer(text):
            is_covered[mask.start() : mask.end()] = b"\1" * len(mask[0])
        detections = []
        for candidate in candidates:
            if (overlap := is_covered.find(1, candidate.start, candidate.end)) >= 0:
                if candidate.kind not in (ADDRESS, SECRET):
                    continue
                value = text[candidate.start : overlap].rstrip(" ,-(（")
                if value.lower() in source_code.AUTH_SCHEMES:
                    continue
                candidate = candidate._replace(end=candidate.start + len(value), value=value)
            if candidate.value:
                is_covered[candidate.start : candidate.end] = b"\1" * (candidate.end - candidate.start)
                if candidate.kind != EXEMPT and not self._is_exempt(candidate):
                    detections.append(candidate)
        return sorted(detections)


def _split_phone_numbers(field: Detection) -> list[Detection]:
    """Mask several phone numbers under one key separately, so that a search finds each of them."""
    if field.kind != masks.PHONE or len(field.value) < 15:
        return [field]
    parts = [Detection(*part.span(), field.kind, part[0]) for part in _PHONE_IN_LIST.finditer(field.value)]
    return parts if all(sum(map(str.isdigit, part.value)) >= 7 for part in parts) else [field]
