"""Keys in running text: `password=x`, `'first_name': 'Mia'`, `收货地址：…`, `my password is x`."""

import re
from collections.abc import Callable, Iterator

from skillops.masking import keys
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, NUMBERS, SECRET, Found

SCHEMES = ("bearer", "basic", "token", "apikey", "appcode", "negotiate")  # of HTTP authorization

_SEPARATOR = re.compile(
    r"(?::=|=>(?= ?[\"'])|[:=：]|(?P<tag>>)"
    r"|(?P<verb> is\b:?|[是为](?!什)[:：]?|(?<=[密证]码)(?![:=：是为])))[ \t*]{0,4}"
)
_KEY_BACKWARDS = re.compile(r"""[ "'*]{0,3}([\w.-]{1,40}(?: [A-Za-z]{1,20})?)""")
_QUOTED = re.compile(r""""([^"\n]{1,4000}+)|'([^'\n]{1,4000}+)|[“‘「『【]([^“”‘’「」『』【】\n]{1,400}+)""")
_WRAPPER = re.compile(r"""(?:[A-Z][A-Za-z]{0,20}\()?[bu]?(?=["'])""")  # b'x', SecretStr('x')
_TAG_BACKWARDS = re.compile(r"[\w.:-]{1,40}<")
_ELEMENT = re.compile(r"<!\[CDATA\[([^\]]{1,4000}+)\]\]></|([^<\n]{1,4000}+)</")

_WORD = r"[^\s\"'&,;`<>(){}\[\]\\\x7f-\U0010ffff]"
_CAPITALISED = r"[A-ZÀ-Þ][a-zà-ž]{1,20}(?:['-]?[A-Z][a-z]{1,20})?"
_HAN = r"[\u4e00-\u9fff]"
# Pasted delivery details often have nothing between a name and the next key.
_AFTER_NAME = "先生|女士|(?:联系|收货|详细)?(?:电话|手机|地址)|联系方式|住址|身份证|性别|年龄|邮箱"
_NUMBER = re.compile(r"[A-Z]{0,2}[+(]{0,2}\d(?>[ ()-]{0,2}\d){4,30}+[A-Z]?(?![0-9A-Za-z@])", re.A)
_BARE = {
    SECRET: re.compile(rf"(?:(?i:{'|'.join(SCHEMES)}) )?({_WORD}{{3,}}+)"),
    CUSTOM: re.compile(r"""([^\s"'&,;<>(){}\[\]，。；、]++)"""),
    NAME: re.compile(
        rf"({_HAN}{{1,8}}+(?>·{_HAN}{{1,8}}+){{1,3}}+|{_HAN}{{2,4}}?(?={_AFTER_NAME}|(?!{_HAN}))"
        rf"|{_CAPITALISED}(?> {_CAPITALISED}){{0,3}}+(?![\w@:]))"
    ),
    # A Chinese address ends with a number or a kind of place, and another with its sentence.
    ADDRESS: re.compile(
        r"([\u4e00-\u9fff][\w#（）() -]{2,60}(?:[0-9号室楼层栋幢座路街巷弄村厦苑园]|单元|小区)"
        r"|\d{1,6}[A-Za-z]?,? [A-Z0-9](?:[A-Za-zÀ-ž0-9#'/-]|,? (?![a-z])){2,120}(?<![ ']))"
    ),
    **dict.fromkeys(NUMBERS, re.compile(f"({_NUMBER.pattern})", re.A)),
}
_COOKIES = re.compile(rf"({_WORD}++(?>; ?{_WORD}++)*+)")
_COMPLAINTS = re.compile(
    r"(?:required|missing|invalid|incorrect|wrong|expired|must|should|field|string|str|input|value|too|not"
    r"|cannot|the|this|please|none|null|true|false)\W*|[\W_]*",
    re.I,
)
_CHINESE_COMPLAINTS = re.compile(
    "不[能可得正合存]|未[填提找知]|必[填须]|[为是]空|格式|错误|无效|缺[失少]|请[输填提]"
)
_MEASURE = re.compile(r"\d{1,3}(?:[-~]\d{1,3})?(?:位|个|秒|分钟|天|次)")
_GOES_ON = re.compile(r",? [A-Za-z]++(?![:=])")
_LETTERS = re.compile(r"[A-Za-z][a-z]{0,15}[.!?:]*")


def labelled(text: str, meaning: Callable[[str], str]) -> Iterator[Found]:
    """Values after a key, with the key's meaning as their kind."""
    done = 0
    for separator in _SEPARATOR.finditer(text):
        at = separator.start()
        if at < done or not (key := _KEY_BACKWARDS.match(text[max(0, at - 64) : at][::-1])):
            continue
        name = keys.words(key[1][::-1])
        if (kind := meaning(name)) == keys.PERSON:
            kind = NAME
        if not kind or kind in (keys.ACCOUNT, keys.REFERENCE):
            continue
        wrapper = _WRAPPER.match(text, separator.end())
        if separator["tag"]:
            opens = _TAG_BACKWARDS.match(text[max(0, at - 64) : at][::-1])
            if not (value := opens and _ELEMENT.match(text, separator.end())):
                continue
        elif value := _QUOTED.match(text, (wrapper or separator).end()):
            # In `"password:" + typed`, the quote closes a string.
            if value[0][1] in " ,)]}":
                continue
            # In `验证码【某某商城】`, brackets hold a sender's name.
            if value[0][0] == "【" and separator["verb"] is not None and not value[3].isascii():
                continue
        else:
            form = _COOKIES if name.endswith("cookie") else _BARE.get(kind, _BARE[CUSTOM])
            value = form.match(text, separator.end())
            if not value or _is_prose(kind, name, separator, value):
                continue
        start, done = value.span(value.lastindex or 0)
        if kind == SECRET and value.re not in (_QUOTED, _ELEMENT):
            done = start + len(text[start:done].rstrip(".*"))
        yield Found(start, done, kind, text[start:done])


def _is_prose(kind: str, name: str, separator: re.Match[str], match: re.Match[str]) -> bool:
    """As in "Invalid token: expired", "the password is incorrect" and "收件人是谁呢"."""
    value, verb = match[1], separator["verb"] is not None
    goes_on = bool(_GOES_ON.match(match.string, match.end()))
    if _CHINESE_COMPLAINTS.match(value) or (kind == SECRET and _MEASURE.match(match.string, match.start(1))):
        return True
    if kind == NAME:
        if not value.isascii():
            return verb and value[0] not in keys.SURNAMES
        # One capitalised word may only be the start of a sentence.
        return " " not in value and (not name.endswith("name") or (goes_on and not verb))
    if kind != SECRET:
        return False
    if _COMPLAINTS.fullmatch(value):
        return True
    if value.lower() in SCHEMES and match.string.startswith(" [", match.end()):
        return True  # what follows it is masked already
    if match.start(1) > match.start() and name.endswith("authorization"):
        return False
    is_word = bool(_LETTERS.fullmatch(value)) and not separator[0].startswith("=")
    return is_word and (verb or goes_on or not keys.is_password(name))
