"""Describing a masked value so that it can be found in other text, without keeping the value."""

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
_UNSPACED = re.compile("[\u3040-\ud7af]")  # Chinese, Japanese and Korean
_DIGIT = re.compile(r"\d")
# Long enough to pass for a value, and yet likely to mean something else where they occur again.
_COMMON = re.compile(
    "password|passphrase|secret|redacted|required|optional|undefined|unknown|default|example|anonymous|none"
    "|null|true|false|test|active|inactive|enabled|disabled|pending|success|failed|normal|standard|public"
    "|private|internal|external|localhost|postgres|production|development|staging|admin|administrator|root|system"
    "|user|guest|customer|member|owner|support|team|everyone|all|self|assistant|agent|string|object|number"
    "|will|may|mark|bill|can|the|not|new|long|young|price|page|day|june|april|august|grant|chase|hope"
    "|用户|客户|客服|会员|本人|自己|匿名|未知|测试|系统|默认|先生|女士|管理员|所有人|已完成|处理中|未填写"
)


class Fingerprint(NamedTuple):
    """The longest word of a value says where to look, and the digest of its mask confirms the place."""

    kind: str
    digest: str
    length: int
    word_start: int
    word_length: int
    word_digest: str
    capitalised: bool  # "Brown" is the name, and "brown" is not


_decode = msgspec.json.Decoder(list[Fingerprint]).decode


def encode(fingerprints: Iterable[Fingerprint]) -> str:
    return msgspec.json.encode(sorted(fingerprints)).decode()


def decode(stored: Iterable[str]) -> frozenset[Fingerprint]:
    return frozenset(one for text in set(stored) if text for one in _decode(text))


def by_trace(stored: Iterable[tuple[str, str]]) -> dict[str, frozenset[Fingerprint]]:
    """`stored` has a trace id and the encoded fingerprints of one of its spans."""
    texts = defaultdict(list)
    for trace_id, text in stored:
        texts[trace_id].append(text)
    return {trace_id: decode(each) for trace_id, each in texts.items()}


def checksum(fingerprints: Iterable[Fingerprint]) -> int:
    return zlib.crc32(encode(fingerprints).encode())


def longest_word(value: str) -> re.Match[str]:
    return max(WORD.finditer(value), key=lambda match: len(match[0]))


def word_digest(masker: Masker, trace_id: str, word: str) -> str:
    """Too short to confirm a guess, and different in each trace, so that common surnames do not stand out."""
    return masker.digest(f"{trace_id}\0{word}".encode())[:4]


def create(masker: Masker, trace_id: str, kind: str, value: str) -> Fingerprint:
    word = longest_word(value)
    return Fingerprint(
        kind,
        masker.value_digest(kind, value),
        len(value),
        word.start(),
        len(word[0]),
        word_digest(masker, trace_id, word[0].lower()),
        kind == NAME and value.isalpha() and value[0].isupper(),
    )


def repeatable_values(found: list[Detection]) -> Iterator[tuple[str, str]]:
    """The kind and value of each, and the full names that a first and a last name make."""
    yield from ((one.kind, one.value) for one in found if one.kind != EMAIL)
    for one, other in pairwise(one.value for one in found if one.kind == NAME):
        if _UNSPACED.match(one) and len(one + other) <= 4:
            yield from ((NAME, one + other), (NAME, other + one))
        elif not _UNSPACED.match(one) and " " not in one + other and one != other:
            yield from ((NAME, f"{one} {other}"), (NAME, f"{other} {one}"))


def searchable_spellings(masker: Masker, kind: str, value: str) -> set[str]:
    """What to look for in other text. The rules mask a phone number there by themselves, also one that
    is a part of the value, so this is only what they would leave."""
    parts = {part.strip(" \t\n,，") for part in MASK.split(masker.text(value))}
    if kind in NUMBERS:
        parts |= {masks.normalise(kind, part) for part in parts if part}
    elif kind == ADDRESS:
        parts |= {part.partition(",")[0] for part in parts}  # the street without the city
    return {part for part in parts if _is_distinctive(kind, part)}


def _is_distinctive(kind: str, value: str) -> bool:
    """Whether the same text elsewhere in the trace is almost surely the same value."""
    if not WORD.search(value) or _COMMON.fullmatch(value.lower()):
        return False
    if kind == SECRET:
        if keys.is_secret_key_name(value):
            return False  # from code such as `CLIENT_SECRET = "client_secret"`, where it recurs as a name
        return len(value) >= (8 if value.isalpha() and value.isascii() else 6)
    if not any(map(str.isalpha, value)):
        return len(_DIGIT.findall(value)) >= 6
    if _UNSPACED.search(value):
        return len(value) >= {NAME: 2, ADDRESS: 5}.get(kind, 3) or keys.is_chinese_name(value)
    if kind == NAME:
        return len(value) >= 3
    if _DIGIT.search(value):
        return len(value) >= 4
    return len(value) >= 6 and (kind != ADDRESS or " " in value)
