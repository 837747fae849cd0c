r"""Decodes text in which a JSON encoder wrote `你好` as `\u4f60\u597d`.

Spans are stored as they were sent, because what looks like an escape is also part of paths (`D:\u2024`),
patterns (`[\u4e00-\u9fa5]`) and source code. Pages, exports and analysis decode them on reading.
"""

import json
import re

MAX_DEPTH = 8  # how many levels of JSON inside JSON strings are decoded

_STRING_CONTENT = r'(?>[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
# Groups: the content, and the closing quote. Text that intake cut short ends in "…" and a note instead,
# perhaps within an escape.
_STRING = re.compile(rf'"({_STRING_CONTENT})("|(?:\\\w{{0,4}}(?:…[^"]{{0,40}})?)?\Z)')
_JSON_TOKENS = rf"(?>[\s\[\]{{}}:,\d.eE+-]++|true|false|null|NaN|{_STRING.pattern})*+"
_DOCUMENT = re.compile(rf'\s*+(?=[\["]){_JSON_TOKENS}(?:[a-z]{{0,4}}….{{0,40}})?')
_OBJECT = re.compile(rf'\{{\s*+"{_STRING_CONTENT}"\s*+:{_JSON_TOKENS}')
_UNQUOTED_STRING = re.compile(_STRING_CONTENT)
_TWO_ESCAPED_LETTERS = re.compile(r"\\u(?!2|00)[0-9a-fA-F]{4}\\u")  # not punctuation or Latin-1
_REGEX_OR_PATH = re.compile(r"\\\\|\[\^?\\u|\\u[0-9a-fA-F]{4}-\\u")
_SURROGATE = re.compile("[\ud800-\udfff]")


def readable(text: str, depth: int = 0) -> str:
    r"""The text with `\u` escapes decoded wherever it is JSON. Valid JSON stays valid.

    The JSON may be the whole text, an object within it (as in an HTTP error), or inside a JSON string.
    """
    if "\\u" not in text or depth > MAX_DEPTH:
        return text
    if _is_unquoted_string(text):
        return _unescape(text)

    def decode_string(token: re.Match[str]) -> str:
        if "\\u" not in token[1]:
            return token[0]
        quoted = json.dumps(readable(_unescape(token[1]), depth + 1), ensure_ascii=False)
        return quoted.removesuffix('"') + token[2]

    if _DOCUMENT.fullmatch(text):
        return _STRING.sub(decode_string, text)
    return _OBJECT.sub(lambda match: _STRING.sub(decode_string, match[0]), text)


def _is_unquoted_string(text: str) -> bool:
    """Whether the text is a JSON string without its quotes, at least half of which is escapes."""
    return (
        text.isascii()
        and 12 * text.count("\\u") >= len(text)  # an escape has six characters
        and bool(_UNQUOTED_STRING.fullmatch(text) and _TWO_ESCAPED_LETTERS.search(text))
        and not _REGEX_OR_PATH.search(text)
    )


def _unescape(characters: str) -> str:
    return _SURROGATE.sub("\ufffd", json.loads(f'"{characters}"', strict=False))
