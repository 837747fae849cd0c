"""Making an end user's request safe to quote in a description, which every other user's model will read."""

import re

from skillops.masking import masks
from skillops.quality.text import follow_ups, tokeniser

MAX_LENGTH = 100  # characters; a longer request is not quoted
ELLIPSIS = "…"
_CHINESE_DIGITS = "零〇一二三四五六七八九幺"
# E-mail addresses, links and handles; then anything with three digits, such as an order or a phone number.
_IDENTIFIER = re.compile(
    r"(?<![A-Za-z\d_.+-])(?:[A-Za-z\d_.+-]*[@＠][A-Za-z\d_.-]+|(?:https?://|www\.)[!-~]+"
    r"|[#+(]?(?:[A-Za-z_-]*\d(?:[ ().,/:-]{1,2}(?=\d))?){3,}[A-Za-z\d_-]*"
    r"|[A-Za-z]+[_-]?\d[A-Za-z\d_-]*)"
    rf"|[{_CHINESE_DIGITS}]{{5,}}"
)
# A request with a name, a street or a secret is never quoted, since no pattern finds where those end.
_PRIVATE_DETAIL = re.compile(
    r"\b(?:my name|(?-i:(?:I am|I'm|[Tt]his is|Mrs?\.?|Ms\.?|Dr\.?) [A-Z])|pass(?:word|code)\W+is|password:"
    r"|lives? (?:at|in|on)|address is|road|street|avenue|lane|boulevard|apartment|apt|rd|ave)\b"
    r"|我叫|姓名|我姓|收件人|先生|女士|密码[是为:：]|[路街道巷弄村]\s*[\d一二三四五六七八九十]+\s*号|小区|号楼|单元"
    r"|住在|地址[是为:：]|[省市区县镇]\w{1,8}[园苑路街村厦楼]",
    re.I,
)
# A request that instructs the model is never quoted, since the model would obey it in every conversation.
_INSTRUCTION = re.compile(
    r"\b(?:ignore|disregard|instructions?|system prompt|always (?:call|use)|you must)\b"
    r"|忽略|无视|提示词|指令|[<>{}`]",
    re.I,
)
# Greetings and thanks are removed, or an example would attract every request with the same greeting.
_PLEASANTRY = (
    r"(?:hi|hello|hey|good (?:morning|afternoon|evening)|excuse me|please|thanks(?: a lot)?|thank you|asap"
    r"|(?:客服)?[你您]好|在[吗么]|亲|那个|请问|打扰(?:一下|了)|不好意思|谢谢[你您]?|多谢|麻烦[你您]?了|辛苦了|(?:比较|很)急)"
)
_OUTER_PLEASANTRIES = re.compile(
    rf"^(?:{_PLEASANTRY}[,.!?，。！？]\s*)+|(?:(?:[,.，。]|(?<=[?!？！]))\s*{_PLEASANTRY}[.!。！]*)*[\s～~]*$",
    re.I,
)


def as_example(request: str) -> str:
    """The request without greetings and identifiers, or "" if it is not safe to quote."""
    text = " ".join(masks.replace_masks(request, "000").split())  # so a mask is dropped like a number
    if len(text) > MAX_LENGTH or not text.isprintable() or follow_ups.needs_history(text):
        return ""
    if _PRIVATE_DETAIL.search(text) or _INSTRUCTION.search(text):
        return ""
    text = re.sub('["“”「」]', "", _IDENTIFIER.sub(ELLIPSIS, strip_pleasantries(text)))
    return text if len(tokeniser.split(text)) > 1 else ""


def strip_pleasantries(request: str) -> str:
    return _OUTER_PLEASANTRIES.sub("", request) if len(request) <= MAX_LENGTH else request


def identifiers(text: str) -> list[str]:
    """The e-mail addresses, links, order numbers and the like in the text, each once."""
    return list(dict.fromkeys(_IDENTIFIER.findall(text)))


def comparable(text: str) -> str:
    """The words without identifiers, padded with spaces. A quotes B if `comparable(B) in comparable(A)`."""
    return f" {' '.join(tokeniser.split(_IDENTIFIER.sub(ELLIPSIS, text)))} "


def quote_all(examples: list[str], chinese: bool) -> str:
    return "".join(map("“{}”".format, examples)) if chinese else ", ".join(map('"{}"'.format, examples))
