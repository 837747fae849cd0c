"""Applying a project's rules to a value, to find the stretches that must be masked."""

import re
from collections.abc import Iterator, Sequence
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
_NO_NAME = re.compile(r"[\d_]| \S++ \S++ ")
# An IP address, a host with its port, a path or a repository. A ticket's "LI/MIA" is a name.
_TECHNICAL = re.compile(
    r"\d++(?:\.\d++){3}(?:/\d++)?|[\w.\[\]:-]*:\d++|(?=.*[a-z])[\w.-]*+(?>/[\w.-]++)++", re.A
)
_LISTED = re.compile(r"\d{11}(?= \d{11})|[^\s,;/|，；、](?:[^,;/|，；、]*[^\s,;/|，；、])?")
_CODE = re.compile(r"[\w#./-]{1,64}", re.A)
_SCHEME = re.compile(f"(?:{'|'.join(source_code.AUTH_SCHEMES)}) (?=.)", re.I)


class Detector:
    def __init__(self, rules: MaskingRules) -> None:
        self.on = {SECRET if rule == SECRET_KEYS else rule for rule in rules.on} | {CUSTOM}
        self.patterns = [custom_rules.compile_pattern(pattern) for pattern in rules.patterns]
        self._keys, self._exempt_keys = (
            custom_rules.compile_keys(rules.keys),
            custom_rules.compile_keys(rules.exempt_keys),
        )
        self._exempt_values = custom_rules.compile_wildcards(rules.exempt_values)
        self._signs = custom_rules.compile_hints(rules.keys, rules.patterns)
        self.meaning = lru_cache(maxsize=4096)(self._meaning)

    def suspicious(self, texts: Sequence[bytes]) -> list[int]:
        """The indexes of the stored texts that are worth a closer look."""
        indexes = set(prefilter.indexes_with_hints(texts))
        for sign in self._signs:
            indexes.update(at for at, text in enumerate(texts) if at not in indexes and sign.search(text))
        return sorted(indexes)

    def may_mask_key(self, key: str) -> bool:
        return len(key) > 15 or not key.isidentifier() or bool(self.patterns)

    def may_mask_number(self, number: str) -> bool:
        return len(number) > 10 or bool(self.patterns)

    def in_json(self, stored: str) -> list[Detection]:
        signs = prefilter.hints(stored)
        if any(sign.search(stored.encode()) for sign in self._signs):
            return json_documents.find(stored, self, 0)
        # Many encoders escape all Chinese, and most of it holds nothing to mask.
        if not signs or (set(signs) == {prefilter.ESCAPE} and self._is_only_escaped(stored)):
            return []
        if set(signs) <= {prefilter.NUMBER, prefilter.EMAIL} and not self.may_spare(stored):
            # Most often a number stands in a sentence. No key has a say then, and tokens need not be read.
            flat = json_documents.flatten(stored)
            found = self._chosen(flat, self._in_text(flat, signs, ""))
            if all(json_documents.is_in_sentence(flat, one) for one in found):
                return found
        return json_documents.find(stored, self, 0)

    def may_spare(self, stored: str) -> bool:
        """Whether some key of this JSON may keep its value from being masked."""
        return bool(self._exempt_keys) or "tool." in stored or json_documents.NOTE_ATTRIBUTE in stored

    def _is_only_escaped(self, stored: str) -> bool:
        return not (self._signs or "%" in stored or prefilter.hints(escapes.decode_unicode_escapes(stored)))

    def _meaning(self, name: str) -> str:
        if self._exempt_keys and self._exempt_keys.search(name):
            return EXEMPT
        return CUSTOM if self._keys and self._keys.search(name) else keys.meaning(name)

    def in_value(self, value: str, meaning: str = "", depth: int = 0) -> list[Detection]:
        """In order, and without overlaps. `meaning` is that of the key that holds the value."""
        if meaning == EXEMPT or not value:
            return []
        if meaning and (whole := self._by_key(value, meaning)):
            return [one for one in _separately(whole) if not self._spared(one)]
        signs = prefilter.hints(value)
        if not signs and not self._signs:
            return []
        if depth < MAX_DEPTH:
            if json_documents.is_json(value):
                return json_documents.find(value, self, depth)
            if beginning := json_documents.complete_prefix(value):
                # The rest is read as text, with enough before it to hold its key.
                found = json_documents.find(beginning + "}", self, depth)
                start = max(found[-1].end if found else 1, beginning.rfind(",") + 1)
                return found + self.in_value(" " * start + value[start:], "", depth + 1)
            if (plain := escapes.unescape(value)) != value:
                return escapes.map_back(self.in_value(plain, "", depth + 1), value)
        return self._chosen(value, self._in_text(value, signs, meaning))

    def in_list(self, running: int, previous: str, item: str, alone: bool) -> list[Detection]:
        """What the string before it gives away: `["--password", "x"]`, `["Authorization", "x"]`."""
        found = command_lines.in_argument(running, previous, item, self.meaning)
        if not found and len(previous) < keys.MAX_LENGTH and previous[:1].isalpha() and " " not in previous:
            name = keys.normalise(previous)
            if self.meaning(name) == SECRET and inline_keys.is_secret_pair(name, item, alone=alone):
                found = Detection(0, len(item), SECRET, item)
        if not (found and (whole := self._by_key(found.value, found.kind))) or self._spared(whole):
            return []
        return [whole._replace(start=found.start + whole.start, end=found.end)]

    def _by_key(self, value: str, meaning: str) -> Detection | None:
        named = meaning == keys.PERSON or (meaning == keys.ACCOUNT and keys.is_chinese_name(value))
        kind = NAME if named else meaning
        if kind not in self.on or value.isspace() or source_code.is_placeholder(value):
            return None
        if kind in NUMBERS and not masks.is_number(kind, value):
            return None
        if kind in (NAME, ADDRESS):
            # An e-mail address, a link, an id or a record is left to the other rules.
            if "@" in value or "://" in value or _TECHNICAL.fullmatch(value) or json_documents.is_json(value):
                return None
            if (meaning == keys.PERSON and _NO_NAME.search(value)) or (
                kind == NAME and masks.ONE_NUMBER.fullmatch(value)
            ):
                return None
        scheme = _SCHEME.match(value) if kind == SECRET else None
        start = scheme.end() if scheme else 0
        return Detection(start, len(value), kind, value[start:])

    def _spared(self, found: Detection) -> bool:
        if MASK.fullmatch(found.value):
            return True
        exempt = self._exempt_values
        return bool(exempt) and any(
            exempt.fullmatch(masks.normalise(kind, found.value)) for kind in {found.kind, CUSTOM}
        )

    def _in_text(self, text: str, signs: Sequence[int], meaning: str) -> Iterator[Detection]:
        """The surest first."""
        plain = value_formats.fold_width(text)
        if prefilter.CREDENTIAL in signs and API_KEYS in self.on:
            yield from value_formats.credentials(text)
        keyed: list[Detection] = []
        if prefilter.FLAG in signs or self._keys:
            keyed += command_lines.in_text(plain, self.meaning)
        if prefilter.KEY in signs or self._keys or self._exempt_keys:
            keyed += inline_keys.after_separator(plain, self.meaning)
        if prefilter.KEY_AND_SPACE in signs:
            keyed += inline_keys.after_space(plain, self.meaning)
        if prefilter.IDIOM in signs:
            keyed += command_lines.in_idioms(plain)
        labelled = []
        for start, end, kind, value, _quote in keyed:
            if kind in (EXEMPT, SECRET, CUSTOM):
                if kind == EXEMPT or kind in self.on:
                    yield Detection(start, end, kind, text[start:end])
            elif whole := self._by_key(value, kind):
                labelled.append(whole._replace(start=start, end=end))
        for expression in self.patterns:
            yield from custom_rules.matches(expression, text)
        if prefilter.ESCAPE in signs and "%" in text and (decoded := escapes.percent_decode(text)) != text:
            # After the secrets, since a decoded `&` would end one early.
            within = self._in_text(
                decoded, [one for one in prefilter.hints(decoded) if one != prefilter.ESCAPE], ""
            )
            yield from escapes.map_back(list(within), text, form=escapes.PERCENT)
        if prefilter.EMAIL in signs and EMAIL in self.on:
            yield from value_formats.emails(plain)
        if prefilter.NUMBER in signs and not (meaning == keys.REFERENCE and _CODE.fullmatch(text)):
            yield from (found for found in value_formats.numbers(plain) if found.kind in self.on)
        yield from labelled

    def _chosen(self, text: str, candidates: Iterator[Detection]) -> list[Detection]:
        """A candidate that overlaps an earlier one, or a mask, keeps only the part before it."""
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
                if found.kind != EXEMPT and not self._spared(found):
                    chosen.append(found)
        return sorted(chosen)


def _separately(whole: Detection) -> list[Detection]:
    """A key may hold several phone numbers, and a search is for one of them."""
    if whole.kind != masks.PHONE or len(whole.value) < 15:
        return [whole]
    parts = [Detection(*part.span(), whole.kind, part[0]) for part in _LISTED.finditer(whole.value)]
    if all(sum(map(str.isdigit, part.value)) >= 7 for part in parts):
        return parts
    return [whole]
