"""Finds values after a key in plain text: `password=x`, `'first_name': 'Mia'`, `my password is x`, `地址：…`.

The search is for a separator. The key before it is matched against the reversed text, since Python's
patterns cannot look behind by a variable length. Throughout, `name` is the key in snake case, and
`meaning_of(name)` is the `kind` of value that it holds, such as SECRET, or "" for nothing sensitive.
"""

import re
from collections.abc import Callable, Iterator

from skillops.masking import keys, source_code
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, NUMBERS, SECRET, Detection

# `:` or `=`, an operator in code before a string, the end of an XML tag, or a verb such as "is".
_SEPARATOR = re.compile(
    r"""(?:(?P<code>,(?<=["'],) ?|\(|={2,3} ?|\|\| |\?\? )(?=["'])|:=|=>(?= ?["'])|[:=：]|(?P<tag>>)"""
    r"|(?P<verb> is\b:?|[是为](?!什)[:：]?|(?<=[密证]码)(?![:=：是为])"
    r"(?:[已经帮我给你您]{0,3}(?:[修更]?[改换]|重置|设置?)[成为][:：]?)?))[ \t*]{0,4}"
)
_REVERSED_KEY = re.compile(r""" ?(?:\](?=["']))?[ "'*]{0,3}([\w.-]{1,40}(?: [A-Za-z]{1,20})?)""")
_QUOTED = re.compile(
    r""""([^"\n]{1,4000}+)|'([^'\n]{1,4000}+)|[“‘「『【]([^“”‘’「」『』【】\n]{1,400}+)|`([^`\s]{1,4000}+)(?=`)"""
)
# What follows the quote in `"password:" + typed`, `"token="+token+"&"` and `"token={}".format(x)`.
_CLOSES_A_STRING = re.compile(r"[ ,)\]}]|\+[A-Za-z_][\w.()]*+(?:[+;,]|$)|\.\w++\(|[;:]\s*+$")
# What precedes the quote in `b'x'` and `SecretStr('x')`.
_STRING_PREFIX = re.compile(r"""([A-Z][A-Za-z]{0,20}\()?[bfru@]{0,2}(?:"(?="")"|'(?='')')?(?=["'])""")
_TYPE_ANNOTATION = re.compile(
    r"&?[A-Za-z][\w.]{0,40}+(?:[\[<][^=\n]{1,60}[\]>])?\??(?: \| \w{1,40}+){0,3} = "
)
_REVERSED_OPENING_TAG = re.compile(r"[\w.:-]{1,40}<")
_XML_CONTENT = re.compile(r"<!\[CDATA\[([^\]]{1,4000}+)\]\]></|([^<\n]{1,4000}+)</")

_CHAR = r"[^\s\"'&,;`<>(){}\[\]\\\x7f-\U0010ffff]"  # a character of an unquoted value
_CAPITALISED = r"[A-ZÀ-Þ][a-zà-ž]{1,20}(?:['-]?[A-Z][a-z]{1,20})?"
_HAN = r"[\u4e00-\u9fff]"  # a Chinese character
# Pasted delivery details often have nothing between a name and the next key.
_AFTER_NAME = "先生|女士|(?:联系|收货|详细)?(?:电话|手机|地址)|联系方式|住址|身份证|性别|年龄|邮箱"
_NUMBER = re.compile(r"[A-Z]{0,2}[+(]{0,2}\d(?>[ ()-]{0,2}\d){4,30}+[A-Z]?(?![0-9A-Za-z@])", re.A)
_UNQUOTED_VALUES = {
    SECRET: re.compile(rf"(?:{source_code.SCHEME_PATTERN} )?({_CHAR}{{3,}}+)"),
    CUSTOM: re.compile(r"""([^\s"'&,;<>(){}\[\]，。；、]++)"""),
    NAME: re.compile(
        rf"({_HAN}{{1,8}}+(?>·{_HAN}{{1,8}}+){{1,3}}+|{_HAN}{{2,4}}?(?={_AFTER_NAME}|(?!{_HAN}))"
        rf"|{_CAPITALISED}(?> {_CAPITALISED}){{0,3}}+(?![\w@:]))"
    ),
    # A Chinese address ends with a number or a kind of place. Others end where lower-case words resume.
    ADDRESS: re.compile(
        r"([\u4e00-\u9fff][\w#（）() -]{2,60}(?:[0-9号室楼层栋幢座路街巷弄村厦苑园]|单元|小区)"
        r"|\d{1,6}[A-Za-z]?,? [A-Z0-9](?:[A-Za-zÀ-ž0-9#'/-]|,? (?![a-z])){2,120}(?<![ ']))"
    ),
    **dict.fromkeys(NUMBERS, re.compile(f"({_NUMBER.pattern})", re.A)),
}
# People put any punctuation into a password. It ends before the next key, and before a closing bracket.
_PASSWORD = re.compile(
    rf"(?={_CHAR}[!-~]{{2}})({_CHAR}++(?>[&,;\\]{{1,3}}+(?![\w.-]{{1,40}}+[=:]){_CHAR}++"
    rf"|(?:\({_CHAR}*+\)|\{{{_CHAR}*+\}}|\[(?![a-z]++#){_CHAR}*+\]){_CHAR}*+|[({{)}}]{_CHAR}++){{0,20}}+)"
)
_YAML_BLOCK = re.compile(r"[|>][+-]?\r?\n {1,80}+")
# `name="password" value="x"`, and `name: DB_PASSWORD` above `value: x`.
_NAME_ATTRIBUTE = re.compile(r"""(?i:name|key)["']? ?[:=] ?["']?([\w.-]{1,60}+)["']?[,\s]{1,40}+["']?$""")
KEY_BEFORE_SPACE = "password|passwd|pass|secret|[a-z_-]key|token|identified by"
_KEY_AND_SPACE = re.compile(rf"(?i:{KEY_BEFORE_SPACE})[ \t]{{1,40}}+")
_CHANGED_TO = re.compile(r"(?i:\b(?:change|(?:re)?set|update)[ds]? (?:[\w']{1,20} ){0,3}password to) ")
_VALUE_AFTER_SPACE = re.compile(
    r""""([^\s"]{1,200}+)"|'([^\s']{1,200}+)'|((?=[!-~]{0,200}?\d)\w[\w+/=!@#$%^*.-]{5,200}+)(?<![.])(?![^\s,;"'])""",
    re.A,
)
# A value that runs to the end of its line, or to a comment.
_REST_OF_LINE = re.compile(
    r"(?![(\[{<])((?>(?![&;,][\w.-]{1,40}=)[!#-&(-_a-~]){6,200}+)(?<![,;])(?=[ \t\r]{0,8}(?:\n|$| #))"
)
_PUNCTUATION = re.compile(r"[&,;<>(){}\[\]\\]\W*+\w")
_LINE_START = re.compile(r"(?:^|\n)[ \t]*+(?:export |- )?$")
# Has a digit, and is not an algorithm, a constant, a file name or a measure such as "12-character".
_LOOKS_LIKE_SECRET = re.compile(
    r"(?=\D*+\d)(?!(?i:base|sha|md|argon|utf|aes|oauth|pbkdf)-?\d|0x|\w++\.\w++$|[\d.]{1,5}(?:-\w++|[a-z]*+)$).{6}"
)
_COOKIES = re.compile(rf"({_CHAR}++(?>; ?{_CHAR}++)*+)")
# What follows a key in a validation message.
_ERROR_WORDS = re.compile(
    r"(?:required|missing|invalid|incorrect|wrong|expired|must|should|field|string|str|input|value|too|not"
    r"|cannot|the|this|please|none|null|true|false)\W*|[\W_]*",
    re.I,
)
_CHINESE_ERROR_WORDS = re.compile(
    "不[能可得正合存]|未[填提找知]|必[填须]|[为是]空|格式|错误|无效|缺[失少]|请[输填提]"
)
_MEASURE = re.compile(r"\d{1,3}(?:[-~]\d{1,3})?(?:位|个|秒|分钟|天|次)")  # "6 digits", "5 minutes"
_IN_A_CONDITION = re.compile(r"\b(?:if|elif|assert|while) \(?$")
_SENTENCE_CONTINUES = re.compile(r",? [A-Za-z]++(?![:=])")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,15}[.!?:]*")


def after_separator(text: str, meaning_of: Callable[[str], str]) -> Iterator[Detection]:
    """The values that follow a key and a separator, with the key's meaning as their kind."""
    last_end = 0
    for separator in _SEPARATOR.finditer(text):
        at = separator.start()
        reversed_text = text[max(0, at - 64) : at][::-1]
        if at < last_end or not (reversed_key := _REVERSED_KEY.match(reversed_text)):
            continue
        name = keys.normalise(reversed_key[1][::-1])
        key_start = at - reversed_key.end(1)
        if name == "value" and (attribute := _NAME_ATTRIBUTE.search(text, max(0, at - 160), key_start)):
            name = keys.normalise(attribute[1])
        if (kind := meaning_of(name)) == keys.PERSON:
            kind = NAME
        if not kind or kind in (keys.ACCOUNT, keys.REFERENCE):
            continue
        # Up to two words were read, as in "api key" or "const token". `key` is the last word's slice.
        end = at - reversed_key.start(1)
        key = slice(end - len(reversed_key[1].partition(" ")[0]), end)
        if separator["tag"]:
            value = _REVERSED_OPENING_TAG.match(reversed_text) and _XML_CONTENT.match(text, separator.end())
        elif separator["code"]:
            value = _string_in_code(text, key, name, separator) if kind == SECRET else None
        else:
            value = _quoted_value(text, separator) or _unquoted_value(text, key, name, kind, separator)
        if not value:
            continue
        start, end = value.span(value.lastindex or 0)
        if kind == SECRET and value.re not in (_QUOTED, _XML_CONTENT):
            end = start + len(text[start:end].rstrip(".*"))
        string = text[start:end]
        if not (source_code.is_placeholder(string) or keys.is_working_directory(name, string)):
            last_end = end
            yield Detection(start, end, kind, string)


def after_space(text: str, meaning_of: Callable[[str], str]) -> Iterator[Detection]:
    """Secrets with only a space before them: `DB_PASSWORD x1`, `IDENTIFIED BY 'x'`, `set password to x1`.

    To rule out prose, the value must hold a digit, unless it is quoted after a key in capitals.
    """
    for lead_in in _CHANGED_TO.finditer(text) if meaning_of("password") == SECRET else ():
        value = _VALUE_AFTER_SPACE.match(text, lead_in.end())
        if value and _LOOKS_LIKE_SECRET.match(word := value[value.lastindex or 0]):
            yield Detection(*value.span(value.lastindex or 0), SECRET, word)
    for lead_in in _KEY_AND_SPACE.finditer(text):
        if not (value := _VALUE_AFTER_SPACE.match(text, lead_in.end())):
            continue
        word, end = value[value.lastindex or 0], lead_in.start() + len(lead_in[0].rstrip())
        quoted = value.lastindex != 3  # the pattern's third group is the unquoted form
        if " " in lead_in[0].rstrip():  # IDENTIFIED BY
            is_secret = quoted
        else:
            reversed_key = _REVERSED_KEY.match(text[max(0, end - 64) : end][::-1])
            key = reversed_key[1].partition(" ")[0][::-1] if reversed_key else ""
            name = keys.normalise(key)
            # "token" by itself does not count, since parsers use the word too.
            is_key = meaning_of(name) == SECRET and (keys.is_password(name) or "_" in name) and key[0] != "-"
            is_secret = is_key and (bool(_LOOKS_LIKE_SECRET.match(word)) or (key.isupper() and quoted))
        if is_secret and not (source_code.is_placeholder(word) or _CLOSES_A_STRING.match(word)):
            yield Detection(*value.span(value.lastindex or 0), SECRET, word)


def is_secret_pair(name: str, value: str, *, is_pair: bool) -> bool:
    """Whether `value` is the secret of the key `name`, the list item before it. A pair is a list of two."""
    return (is_pair or name.endswith(("authorization", "cookie"))) and not source_code.looks_like_label(value)


def _string_in_code(text: str, key: slice, name: str, separator: re.Match[str]) -> re.Match[str] | None:
    """The string in `("X-Api-Key", "x1")`, `setPassword("x1")`, `password == "x1"` or `env.TOKEN || "x1"`."""
    if not (value := _QUOTED.match(text, separator.end())) or _CLOSES_A_STRING.match(value[0], 1):
        return None
    string = value[value.lastindex or 0]
    if separator["code"] == "(":
        return value if name.startswith(("set_", "with_")) or "_set_" in name or "_with_" in name else None
    if separator["code"].startswith(","):
        opens_list = text[max(0, key.start - 2) : key.start].startswith(("(", "["))
        is_pair = opens_list and text.startswith((")", "]"), value.end() + 1)
        return value if text[key.stop] in "\"'" and is_secret_pair(name, string, is_pair=is_pair) else None
    return value if len(string) >= 6 and not source_code.looks_like_label(string) else None


def _quoted_value(text: str, separator: re.Match[str]) -> re.Match[str] | None:
    start = separator.end()
    if separator[0].startswith(":") and (annotation := _TYPE_ANNOTATION.match(text, start)):
        start = annotation.end()
    prefix = _STRING_PREFIX.match(text, start)
    if not (value := _QUOTED.match(text, prefix.end() if prefix else start)):
        return None
    string = value[value.lastindex or 0]
    # `Column("password")` names something, where `SecretStr("swordfish")` holds it.
    is_label = prefix and prefix[1] and "Secret" not in prefix[1] and source_code.looks_like_label(string)
    # In `验证码【某某商城】`, brackets hold a sender's name.
    is_sender = value[0][0] == "【" and separator["verb"] is not None and not string.isascii()
    return None if is_label or is_sender or _CLOSES_A_STRING.match(value[0], 1) else value


def _unquoted_value(
    text: str, key: slice, name: str, kind: str, separator: re.Match[str]
) -> re.Match[str] | None:
    start = separator.end()
    if kind == SECRET and (block := _YAML_BLOCK.match(text, start)):
        start = block.end()
    is_password = kind == SECRET and keys.is_password(name)
    pattern = _COOKIES if name.endswith("cookie") else _UNQUOTED_VALUES.get(kind, _UNQUOTED_VALUES[CUSTOM])
    if is_password:
        pattern = _PASSWORD
    if not (value := pattern.match(text, start)) or _is_prose(kind, name, separator, value):
        value = None
    if kind == SECRET and pattern is not _COOKIES and separator["verb"] is None:
        # On a line of its own, as in a .env file, a password may hold any punctuation.
        line = _REST_OF_LINE.match(text, start)
        if line and _PUNCTUATION.search(line[1]):
            starts_line = _LINE_START.search(text[max(0, key.start - 40) : key.start])
            value = line if starts_line else value
    # `==` and `::` are operators, and `:param token:` begins a description.
    if not value or text[start] in "=:" or text.endswith(":param ", 0, key.start):
        return None
    after_verb = is_password and separator["verb"] is not None
    if after_verb and not _IN_A_CONDITION.search(text, max(0, key.start - 20), key.start):
        return value  # "my password is x", and not `if password is x`
    may_be_a_word = kind != SECRET or is_password
    return None if source_code.is_expression(text, key, start, may_be_a_word=may_be_a_word) else value


def _is_prose(kind: str, name: str, separator: re.Match[str], match: re.Match[str]) -> bool:
    """Whether the match is prose: "Invalid token: expired", "the password is wrong", "收件人是谁"."""
    value, has_verb = match[1], separator["verb"] is not None
    more_words = bool(_SENTENCE_CONTINUES.match(match.string, match.end()))
    if _CHINESE_ERROR_WORDS.match(value) or (kind == SECRET and _MEASURE.match(match.string, match.start(1))):
        return True
    if kind == NAME:
        if not value.isascii():
            return has_verb and value[0] not in keys.SURNAMES
        if _ERROR_WORDS.fullmatch(value):
            return True
        # One capitalised word may only be the start of a sentence.
        return " " not in value and (not name.endswith("name") or (more_words and not has_verb))
    if kind != SECRET:
        return False
    if _ERROR_WORDS.fullmatch(value):
        return True
    if value.lower() in source_code.AUTH_SCHEMES and match.string.startswith(" [", match.end()):
        return True  # what follows it is masked already
    if match.start(1) > match.start() and name.endswith("authorization"):
        return False
    is_word = bool(_PLAIN_WORD.fullmatch(value)) and not separator[0].startswith("=")
    return is_word and (has_verb or more_words or not keys.is_password(name))
