"""Telling code from values: `token = await f()` and `password: ${DB_PASSWORD}` hold no secret.

Where a bare word could be either, as in `password: swordfish`, it is a value unless its context is code.
"""

import re

from skillops.masking import keys

# Of HTTP authorization.
AUTH_SCHEMES = (
    "bearer",
    "basic",
    "token",
    "apikey",
    "api-key",
    "appcode",
    "negotiate",
    "oauth",
    "bot",
    "ssws",
)
MAX_CONTEXT = 300  # characters of context on each side

_SCHEME = rf"(?i:{'|'.join(AUTH_SCHEMES)})"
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
_STARTS_WITH_PLACEHOLDER = re.compile(rf"(?:{_SCHEME} )?(?:{_PLACEHOLDER.pattern})", re.A)
_ONLY_A_SCHEME = re.compile(rf"(?:{_SCHEME}\b)?[\s:/.,;@_-]*+")
_NOTHING = re.compile(rf"{_SCHEME} |\*++|/")  # `"bearer " + token`, `"****"`, `"/".join(…)`
_WORDS = re.compile(rf"(?!{_SCHEME} \S++$)(?>[^\W\d]|[ .,:/'!?()*-]){{2,}}+")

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
_REFERENCE = re.compile(rf"[$@:!]?{_NAME}(?>(?:[?!]?\.|->|::)[$#]?{_NAME}){{0,12}}+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CALL = re.compile(
    r"""!?[(\[{](?:[\s"']|$|.*[,(\[{]\s*$|.*?[)\]}](?:[\s.,;:()\[\]}?"'`]|$))|<[A-Za-z][\w<>, .?\[\]]*>"""
)
_ENDS = re.compile(r"""[!?]?(?:[\s,;)\]}"'`]|$)|[:.](?:\s|$)|\|""")
_CLOSES_BELOW = re.compile(r"\n[ \t]{0,80}+([)}])")
_GOES_ON = re.compile(r"[!?]?(?: ?[,;)\]}]| (?:or|and|if|else|as|in|is|for|[-+|?=%&*/]{1,2}) )")
_ROOT = re.compile(
    r"\$?(?:self|this|cls|os|process|env|settings|config|cfg|conf|args|opts|options|req|request|ctx|var|local)\W"
)
_TYPE = re.compile(
    r"(?:(?:t|typing)\.)?(?:[Ss]tr(?:ing)?|[Bb]ytes|bytearray|[Ii]nt(?:eger)?|[Bb]ool(?:ean)?|float|[Nn]umber"
    r"|[Aa]ny|AnyStr|[Oo]bject|unknown|dict|list|tuple|Text|Optional|Secret(?:Str|Bytes|String))"
)
_NAMES_A_SECRET = re.compile(rf"(?:^|_)(?:{_SECRET_WORDS})s?$")
_SOURCE = re.compile(
    r"\b(?:def|func|fn|function) [\w(*]|\b(?:self|this)\.\w|\b(?:const|let|var|val|final) \w+ ?[\w:=]"
    r"|^[ \t]*(?:return\b|import \w|from \S+ import|class \w+[(:]|(?:public|private|interface) \w+ [\w{])"
    r"|\)(?:[:;]| \{| ->.*:)$|\w = [\w.]+\(| := |\) => ",
    re.M,
)
_SECTION = re.compile(r"^\[[\w .:-]+\]\r?$", re.M)  # of an INI file


def is_placeholder(value: str) -> bool:
    """Whether a whole value only says where the real one comes from: `Bearer {token}`, `$API_KEY`."""
    if len(value) > MAX_CONTEXT:
        return False
    if _NOTHING.fullmatch(value):
        return True
    rest, count = _PLACEHOLDER.subn("", value)
    return bool((count or rest[:1].isupper()) and _ONLY_A_SCHEME.fullmatch(rest))


def starts_with_placeholder(text: str, start: int) -> bool:
    return bool(_STARTS_WITH_PLACEHOLDER.match(text, start, start + MAX_CONTEXT))


def looks_like_label(value: str) -> bool:
    """Whether a string may well be a label or the name of a field, as in `["password", "email"]`."""
    return bool(_WORDS.fullmatch(value) or keys.meaning(keys.normalise(value)))


def is_expression(text: str, key: slice, start: int, *, may_be_a_word: bool) -> bool:
    """Whether what follows the key, from `start` and without quotes, is code.

    `may_be_a_word` is for values that people choose, such as a password. A token is never a plain word.
    """
    line = text[start : start + MAX_CONTEXT].partition("\n")[0]
    if starts_with_placeholder(text, start) or _KEYWORD.match(line):
        return True
    if not (reference := _REFERENCE.match(line)):
        return False
    name, after = reference[0], line[reference.end() :]
    if not after and (closing := _CLOSES_BELOW.match(text, start + len(name))):
        after = closing[1]
    if _looks_random(name):
        return False
    if _CALL.match(after) or (_TYPE.fullmatch(name) and after.startswith("=")):
        return True
    if not _ENDS.match(after):
        return False
    if name == text[key] and not may_be_a_word:
        return True  # `cookies=cookies`
    return bool(_TYPE.fullmatch(name) or _ROOT.match(name)) or _is_variable(
        text, key, start, name, after, may_be_a_word
    )


def _looks_random(name: str) -> bool:
    pieces = _PIECE.findall(name)
    digit_runs = len(re.findall(r"\d+", name))
    short = sum(len(piece) < 3 for piece in pieces)
    return digit_runs > 2 or max(map(len, pieces), default=0) > 24 or short > max(3, len(pieces) // 2)


def _is_variable(text: str, key: slice, start: int, name: str, after: str, may_be_a_word: bool) -> bool:
    before = text[max(0, key.start - MAX_CONTEXT) : key.start].rpartition("\n")[2]
    operator, words = text[key.stop : start].lstrip("\"']"), keys.normalise(name)
    dotted = bool(re.search(r"\.|->|::", name))
    own_name = keys.normalise(text[key].rpartition(".")[2])
    named_alike = words == own_name or ("_" in words and bool(_NAMES_A_SECRET.search(words)))
    goes_on = bool(_GOES_ON.match(after))
    # `token: OAuth2Token` gives a type.
    is_camel_case = name[0].isupper() and len(_PIECE.findall(name)) > 1 and name[-1].islower()
    if (
        operator == ": "
        and is_camel_case
        and keys.normalise(text[key]).rstrip("s") in words
        and not may_be_a_word
    ):
        return True
    if any(map(str.isdigit, name)) and not (dotted and named_alike):
        return False
    # `db.password=my.pass` and `spring.datasource.password = my_pass` are lines of a properties file.
    dots = text[key].count(".")
    is_property = dots > (operator != "=") and not (before.strip() or after or _ROOT.match(text[key]))
    if may_be_a_word and is_property and not text[key].endswith(f".{name}"):
        return False
    if ":=" in operator or (dotted and named_alike) or (named_alike and after.startswith(" if ")):
        return True
    # After a quoted key, a string would have quotes too.
    if goes_on and text[key.stop] in "\"'":
        return True
    in_string = (before.count('"') + (text[key.stop] == '"')) % 2 == 1
    is_setting = operator == "=" and (
        before.endswith(("?", "&", ";")) or text[key.start] == "-" or after[:1] not in (",", ")")
    )
    if in_string or (is_setting and (text[key].isupper() or not (dotted or "." in text[key]))):
        return False
    context = text[max(0, key.start - MAX_CONTEXT) : start + MAX_CONTEXT]
    in_source = bool(_SOURCE.search(context))
    if operator.startswith(" ="):
        if in_source or goes_on:
            return True
        return not _SECTION.search(context) and ("_" in words or named_alike or not may_be_a_word)
    if named_alike or dotted:
        return goes_on or in_source
    # A type that the program defines, or a variable among other arguments.
    return in_source and (goes_on or (name[0].isupper() and not may_be_a_word))
