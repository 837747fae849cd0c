"""Tells code from values: `token = await f()` and `password: ${DB_PASSWORD}` hold no secret.

A bare word, as in `password: swordfish`, could be either. It counts as a value unless its context is code.
"""

import re

from skillops.masking import keys

# The words that precede the credential in an HTTP Authorization header.
_SCHEME_NAMES = "bearer|basic|token|apikey|api-key|appcode|negotiate|oauth|bot|ssws"
AUTH_SCHEMES = _SCHEME_NAMES.split("|")
SCHEME_PATTERN = f"(?i:{_SCHEME_NAMES})"
MAX_CONTEXT = 300  # characters of context on each side

_SECRET_WORDS = "token|pass(?:word|wd|phrase)?|pwd?|secret|key|cookie|credential|cred|auth|authorization|jwt"
_PLACEHOLDER = re.compile(
    # Templates
    r"\$?\{\{[^\n]{1,200}?\}\}|\{%[^\n]{1,200}?%\}|<%[^\n]{1,200}?%>"
    # Shells
    r"|\$\{[\w.\[\]()'\"!#]{1,100}+(?::?[-?](?:\?[^}\n]{0,100})?|:\?[^}\n]{0,100})?\}|\$\([^\n]{1,200}\)"
    # Format strings
    r"|#?\{(?:\d?|[A-Za-z_]{1,60}+(?:[.\[(!:][^{}\n]{0,100})?)\}|%(?:\(\w{1,60}\))?[srvq](?!\w)"
    # Variables of the environment, and a manual's <your-key>
    rf"|\$(?:env:\w++|\d|[A-Z]++|[A-Za-z0-9]*+_\w++|[A-Za-z]{{0,30}}?(?i:{_SECRET_WORDS}))(?![\w$@#!%])"
    r"|%[A-Z_]{2,60}%|<[A-Za-z_ -]{2,60}>",
    re.A,
)
_STARTS_WITH_PLACEHOLDER = re.compile(rf"(?:{SCHEME_PATTERN} )?(?:{_PLACEHOLDER.pattern})", re.A)
_ONLY_A_SCHEME = re.compile(rf"(?:{SCHEME_PATTERN}\b)?[\s:/.,;@_-]*+")
_NO_VALUE = re.compile(rf"{SCHEME_PATTERN} |\*++|/")  # `"bearer " + token`, `"****"`, `"/".join(…)`
_PLAIN_WORDS = re.compile(rf"(?!{SCHEME_PATTERN} \S++$)(?>[^\W\d]|[ .,:/'!?()*-]){{2,}}+")

# How an expression starts in common languages.
_KEYWORD = re.compile(
    r"(?:await|new|yield|lambda|not|async|function|func|typeof|try|if|match|case|return"
    r"|raise|throw|mut|const)[ (:]"
    r"|(?:self|this|nil|undefined|nullptr)(?![\w@#$%-])|\$[({]"
    r"|(?:Read|Get|New|ConvertTo)-[A-Z][A-Za-z]+(?:\s|$)"  # PowerShell
    r"|![A-Z][A-Za-z]+ |!(?:vault|secret|env) "
    # Perl, YAML's anchors, patterns, and C's types and constants
    r"|\$\w++->|&[a-z_]++(?:\s|$)|/\^|qr/|u?int\d\d_t\b|0x[0-9A-Fa-f]{1,6}\b"
)
_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,60}+"
_DOTTED_NAME = re.compile(rf"[$@:!]?{_NAME}(?>(?:[?!]?\.|->|::)[$#]?{_NAME}){{0,12}}+")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# What follows a name in a call, a subscript or a generic type.
_CALL = re.compile(
    r"""!?[(\[{](?:[\s"']|$|.*[,(\[{]\s*$|.*?[)\]}](?:[\s.,;:()\[\]}?"'`]|$))|<[A-Za-z][\w<>, .?\[\]]*>"""
)
# A call or a subscript whose result is used: `f(x)`, `f(x)+tail`, `f(x)if x else y`.
_WHOLE_CALL = re.compile(
    r"(?:\([^()]*+\)|\[[^\[\]]*+\])(?:(?:[-+*/%]|\|\||&&|\?\?)\w++|if|or|and)?(?:[\s.,;(`]|$)"
)
_PREFIX_OPERATOR = re.compile(r"(?:[&*]|\+\+|--|!!)?")
_NUMBERED_WORDS = re.compile(r"(?>[a-z]++\d{0,2}+[._]?)++")  # `r2.text`, `key2`
_EXPRESSION_END = re.compile(r"""[!?]?(?:[\s,;)\]}"'`]|$)|[:.](?:\s|$)|\|""")
_BRACKET_ON_NEXT_LINE = re.compile(r"\n[ \t]{0,80}+([)}])")
_EXPRESSION_CONTINUES = re.compile(r"[!?]?(?: ?[,;)\]}]| (?:or|and|if|else|as|in|is|for|[-+|?=%&*/]{1,2}) )")
_COMMON_OBJECT = re.compile(
    r"\$?(?:self|this|cls|os|process|env|settings|config|cfg|conf|args|opts|options|req|request|ctx|var|local)\W"
)
_TYPE = re.compile(
    r"(?:(?:t|typing)\.)?(?:[Ss]tr(?:ing)?|[Bb]ytes|bytearray|[Ii]nt(?:eger)?|[Bb]ool(?:ean)?|float|[Nn]umber"
    r"|[Aa]ny|AnyStr|[Oo]bject|unknown|dict|list|tuple|Text|Optional|Secret(?:Str|Bytes|String))"
)
_NAMES_A_SECRET = re.compile(rf"(?:^|_)(?:{_SECRET_WORDS})s?$")
_SOURCE_CODE = re.compile(
    r"\b(?:def|func|fn|function) [\w(*]|\b(?:self|this)\.\w|\b(?:const|let|var|val|final) \w+ ?[\w:=]"
    r"|^[ \t]*(?:return\b|import \w|from \S+ import|class \w+[(:]|(?:public|private|interface) \w+ [\w{])"
    r"|\)(?:[:;]| \{| ->.*:)$|\w = [\w.]+\(| := |\) => ",
    re.M,
)
_INI_SECTION = re.compile(r"^\[[\w .:-]+\]\r?$", re.M)


def is_placeholder(value: str) -> bool:
    """Whether a whole value only says where the real one comes from: `Bearer {token}`, `$API_KEY`."""
    if len(value) > MAX_CONTEXT:
        return False
    if _NO_VALUE.fullmatch(value):
        return True
    rest, count = _PLACEHOLDER.subn("", value)
    return bool((count or rest[:1].isupper()) and _ONLY_A_SCHEME.fullmatch(rest))


def starts_with_placeholder(text: str, start: int) -> bool:
    return bool(_STARTS_WITH_PLACEHOLDER.match(text, start, start + MAX_CONTEXT))


def looks_like_label(value: str) -> bool:
    """Whether a string may well be a label or the name of a field, as in `["password", "email"]`."""
    return bool(_PLAIN_WORDS.fullmatch(value) or keys.meaning(keys.normalise(value)))


def is_expression(text: str, key: slice, start: int, *, may_be_a_word: bool) -> bool:
    """Whether the unquoted text at `start`, which follows the key at `text[key]`, is code.

    `may_be_a_word` is for values that people choose, such as a password. A token is never a plain word.
    """
    line = text[start : start + MAX_CONTEXT].partition("\n")[0]
    if starts_with_placeholder(text, start) or _KEYWORD.match(line):
        return True
    # Settings files put spaces around `=` too, but their tokens have no operators or brackets.
    is_statement = not may_be_a_word and text[key.stop : start] in (" = ", " := ")
    operator = _PREFIX_OPERATOR.match(line) if is_statement else None
    if not (identifier := _DOTTED_NAME.match(line, operator.end() if operator else 0)):
        return False
    name, rest_of_line = identifier[0], line[identifier.end() :]
    is_made_of_words = not _looks_random(name) or (not name.isalnum() and _NUMBERED_WORDS.fullmatch(name))
    if is_statement and is_made_of_words and _WHOLE_CALL.match(rest_of_line):
        return True
    if not rest_of_line and (closing := _BRACKET_ON_NEXT_LINE.match(text, start + identifier.end())):
        rest_of_line = closing[1]
    if _looks_random(name):
        return False
    if _CALL.match(rest_of_line) or (_TYPE.fullmatch(name) and rest_of_line.startswith("=")):
        return True
    if not _EXPRESSION_END.match(rest_of_line):
        return False
    if name == text[key] and not may_be_a_word:
        return True  # `cookies=cookies`
    is_known_name = bool(_TYPE.fullmatch(name) or _COMMON_OBJECT.match(name))
    return is_known_name or _is_variable(text, key, start, name, rest_of_line, may_be_a_word)


def _looks_random(name: str) -> bool:
    """Whether an identifier looks generated, like a token, and not made of words."""
    parts = _NAME_PART.findall(name)
    digit_runs = len(re.findall(r"\d+", name))
    short_parts = sum(len(part) < 3 for part in parts)
    return digit_runs > 2 or max(map(len, parts), default=0) > 24 or short_parts > max(3, len(parts) // 2)


def _is_variable(text: str, key: slice, start: int, name: str, after: str, may_be_a_word: bool) -> bool:
    """Whether `name`, the value at `start`, is a variable or a type. `after` is the rest of its line."""
    line_start = text[max(0, key.start - MAX_CONTEXT) : key.start].rpartition("\n")[2]
    operator, snake_name = text[key.stop : start].lstrip("\"']"), keys.normalise(name)
    dotted = bool(re.search(r"\.|->|::", name))
    key_name = keys.normalise(text[key].rpartition(".")[2])
    named_like_key = snake_name == key_name or bool("_" in snake_name and _NAMES_A_SECRET.search(snake_name))
    in_expression = bool(_EXPRESSION_CONTINUES.match(after))
    # `token: OAuth2Token` gives a type.
    is_camel_case = name[0].isupper() and len(_NAME_PART.findall(name)) > 1 and name[-1].islower()
    contains_key = key_name.rstrip("s") in snake_name
    if operator == ": " and is_camel_case and contains_key and not may_be_a_word:
        return True
    context = text[max(0, key.start - MAX_CONTEXT) : start + MAX_CONTEXT]
    if any(map(str.isdigit, name)) and not (dotted and named_like_key):
        # `tok2` may well be a token, unless the code around it defines that name.
        is_plain = operator == " = " and not may_be_a_word and _NUMBERED_WORDS.fullmatch(name)
        return bool(is_plain and re.search(rf"\b{name.partition('.')[0]}(?: :?=|\):)", context))
    # `db.password=my.pass` and `spring.datasource.password = my_pass` are lines of a properties file.
    is_dotted_key = text[key].count(".") >= (1 if operator == "=" else 2)
    is_property = is_dotted_key and not (line_start.strip() or after or _COMMON_OBJECT.match(text[key]))
    if may_be_a_word and is_property and not text[key].endswith(f".{name}"):
        return False
    if ":=" in operator or (dotted and named_like_key) or (named_like_key and after.startswith(" if ")):
        return True
    # After a quoted key, a literal value would be quoted too, so this is a variable.
    if in_expression and text[key.stop] in "\"'":
        return True
    in_string = (line_start.count('"') + (text[key.stop] == '"')) % 2 == 1
    # `key=value` in a URL, a flag or a .env file, as opposed to a keyword argument.
    in_url_or_flag = line_start.endswith(("?", "&", ";")) or text[key.start] == "-"
    is_setting = operator == "=" and (in_url_or_flag or after[:1] not in (",", ")"))
    if in_string or (is_setting and (text[key].isupper() or not (dotted or "." in text[key]))):
        return False
    in_source = bool(_SOURCE_CODE.search(context))
    if operator.startswith(" ="):
        if in_source or in_expression:
            return True
        return not _INI_SECTION.search(context) and ("_" in snake_name or named_like_key or not may_be_a_word)
    if named_like_key or dotted:
        return in_expression or in_source
    # A type that the program defines, or a variable among other arguments.
    return in_source and (in_expression or (name[0].isupper() and not may_be_a_word))
