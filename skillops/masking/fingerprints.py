"""A fingerprint describes a masked value well enough to find it in other text, without storing the value."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec

from skillops.masking import keys, masks
from skillops.masking.masker import Masker
from skillops.masking.masks import ADDRESS, EMAIL, MASK, NAME, NUMBERS, SECRET, Detection

# Chinese has no breaks between words, so each letter outside ASCII counts as one.
WORD = re.compile(r"[0-9A-Za-z]+|[^\W\0-\x7f]")
_CJK = re.compile("[\u3040-\ud7af]")  # Chinese, Japanese and Korean
_DIGIT = re.compile(r"\d")
# Values that are never looked for elsewhere in a trace, since there they most likely mean something else.
_COMMON_WORDS = re.compile(
    "password|passphrase|secret|redacted|required|optional|undefined|unknown|default|example|anonymous|none"
    "|null|true|false|test|active|inactive|enabled|disabled|pending|success|failed|normal|standard|public"
    "|private|internal|external|localhost|postgres|production|development|staging|admin|administrator|root|system"
    "|user|guest|customer|member|owner|support|team|everyone|all|self|assistant|agent|string|object|number"
    "|will|may|mark|bill|can|the|not|new|long|young|price|page|day|june|april|august|grant|chase|hope"
    "|用户|客户|客服|会员|本人|自己|匿名|未知|测试|系统|默认|先生|女士|管理员|所有人|已完成|处理中|未填写"
)


class Fingerprint(NamedTuple):
    """The `word_` fields describe the value's longest word, which finds a match. `digest` confirms it.

    Spans store these as JSON arrays, so the order of the fields must not change.
    """

    kind: str  # the kind of mask, such as NAME
    digest: str  # this and `length` describe the whole value
    length: int
    word_start: int
    word_length: int
    word_digest: str
    capitalised: bool  # "Brown" is the name, and "brown" is not


_decode = msgspec.json.Decoder(list[Fingerprint]).decode


def encode(fingerprints: Iterable[Fingerprint]) -> str:
    return msgspec.json.encode(sorted(fingerprints)).decode()


def decode(encoded_lists: Iterable[str]) -> frozenset[Fingerprint]:
    return frozenset(fingerprint for text in set(encoded_lists) if text for fingerprint in _decode(text))


def by_trace(rows: Iterable[tuple[str, str]]) -> dict[str, frozenset[Fingerprint]]:
    """Each row holds a trace id, and the encoded fingerprints of one span of that trace."""
    texts = defaultdict(list)
    for trace_id, text in rows:
        texts[trace_id].append(text)
    return {trace_id: decode(trace_texts) for trace_id, trace_texts in texts.items()}


def checksum(fingerprints: Iterable[Fingerprint]) -> int:
    return zlib.crc32(encode(fingerprints).encode())


def longest_word(value: str) -> re.Match[str]:
    return max(WORD.finditer(value), key=lambda match: len(match[0]))


def word_digest(masker: Masker, trace_id: str, word: str) -> str:
    """A digest too short to confirm a guess. It is salted by trace, so common surnames do not stand out."""
    return masker.digest(f"{trace_id}\0{word}".encode())[:4]


def create(masker: Masker, trace_id: str, kind: str, value: str) -> Fingerprint:
    word = longest_word(value)
    word_fields = word.start(), len(word[0]), word_digest(masker, trace_id, word[0].lower())
    capitalised = kind == NAME and value.isalpha() and value[0].isupper()
    return Fingerprint(kind, masker.value_digest(kind, value), len(value), *word_fields, capitalised)


def repeatable_values(detections: list[Detection]) -> Iterator[tuple[str, str]]:
    """The kind and value of each detection, plus the full names that adjacent first and last names make.

    E-mail addresses are left out, since their format finds them everywhere.
    """
    yield from ((item.kind, item.value) for item in detections if item.kind != EMAIL)
    for first, second in pairwise(item.value for item in detections if item.kind == NAME):
        if _CJK.match(first) and len(first + second) <= 4:
            yield from ((NAME, first + second), (NAME, second + first))
        elif not _CJK.match(first) and " " not in first + second and first != second:
            yield from ((NAME, f"{first} {second}"), (NAME, f"{second} {first}"))


def searchable_spellings(masker: Masker, kind: str, value: str) -> set[str]:
    """The forms of a value to look for in other text.

    The rules mask some things anywhere, such as a phone number in an address, so those parts are left out.
    """
    parts = {part.strip(" \t\n,，") for part in MASK.split(masker.text(value))}
    if kind in NUMBERS:
        parts |= {masks.normalise(kind, part) for part in parts if part}
    elif kind == ADDRESS:
        parts |= {part.partition(",")[0] for part in parts}  # the street without the city
    return {part for part in parts if _is_distinctive(kind, part)}


def _is_distinctive(kind: str, value: str) -> bool:
    """Whether the same text elsewhere in the trace is almost surely the same value."""
    if not WORD.search(value) or _COMMON_WORDS.fullmatch(value.lower()):
        return False
    if kind == SECRET:
        if keys.is_secret_key_name(value):
            return False  # from code such as `CLIENT_SECRET = "client_secret"`, where it recurs as a name
        return len(value) >= (8 if value.isalpha() and value.isascii() else 6)
    if not any(map(str.isalpha, value)):
        return len(_DIGIT.findall(value)) >= 6
    if _CJK.search(value):
        return len(value) >= {NAME: 2, ADDRESS: 5}.get(kind, 3) or keys.is_chinese_name(value)
    if kind == NAME:
        return len(value) >= 3
    if _DIGIT.search(value):
        return len(value) >= 4
    return len(value) >= 6 and (kind != ADDRESS or " " in value)
