"""Finds values by their format: phone, ID and card numbers, e-mail addresses and API keys.

Every repetition in these patterns is bounded or possessive, so that no input makes them backtrack for long.
"""

import re
from collections.abc import Iterator
from datetime import date

from skillops.masking import source_code
from skillops.masking.masks import CARD, EMAIL, ID, PHONE, SECRET, Detection

# What `fold_width` replaces. Each character becomes exactly one character, so positions do not change.
DASHES, SPACES = "‐‑‒–—−", "\u00a0\u2009\u202f\u3000"
_FOLDED = {
    **{ord(wide): ord(wide) - 0xFEE0 for wide in "０１２３４５６７８９＋－（）．＠Ｘｘ"},
    **dict.fromkeys(map(ord, DASHES), ord("-")),
    **dict.fromkeys(map(ord, SPACES), ord(" ")),
}
_FOLDABLE = re.compile(f"[{''.join(map(chr, _FOLDED))}]")

_MOBILE = r"1(?:3\d|4[5-9]|5[0-35-9]|6[2567]|7[0-8]|8\d|9[0-35-9])"  # Chinese mobile prefixes
_AREA_CODE = r"(?:10|2\d|[3-9]\d\d)"
# In order: a Chinese mobile number, a North American number, a Chinese landline, any international number.
_PHONE = rf"""
    (?:(?:\(\+?86\)|\+?86|0086)[ -]?)?{_MOBILE}(?:[ .-]?\d{{4}}[ .-]?\d{{4}}|[ -]\d{{3}}[ -]\d{{5}})
  | (?:\+1[ .-]?)?(?:\([2-9]\d\d\)[ ]?[2-9]?\d{{2,3}}[ .-]|[2-9]\d\d-\d{{3}}-|[2-9]\d\d\.\d{{3}}\.)\d{{4}}
  | (?:\(0{_AREA_CODE}\)[ -]?|0{_AREA_CODE}[ -])[1-9]\d{{2,3}}[ -]?\d{{4}}
  | (?:\+[1-9]\d{{0,2}}|\(\+[1-9]\d{{0,2}}\)|00[1-9]\d{{0,2}}(?=[ ]))
    (?:[ .-]?\(\d{{1,4}}\))?[ .-]?\d{{1,12}}+(?:[ .-]\d{{2,8}}+(?![:/])){{0,5}}
"""
_FORMATS = {
    ID: r"[1-8]\d{5}[ -]?(?:19|20)\d\d[ ]?[01]\d[0-3]\d[ -]?\d{3}[\dXx]",
    CARD: r"[2-69]\d{3}(?:\d{11,15}|([ -])\d{4}\1\d{4}\1\d{4}\1\d{1,3}"
    r"|([ -])\d{4}\2\d{4}\2\d{4}|[ -]\d{6}[ -]\d{5})",
    PHONE: _PHONE,
}
# A match must not be the start of a longer code or of a decimal number.
_NUMBER_END = r"(?![0-9A-Za-z]|\.\d|[_-](?!1\d{10}\b)[0-9A-Za-z]{5})"
_NUMBERS = [
    (kind, re.compile(f"(?:{pattern}){_NUMBER_END}", re.A | re.X)) for kind, pattern in _FORMATS.items()
]
_SHORT_CARD = re.compile(rf"\d{{4}}(?:[ -]\d{{4}}){{3}}{_NUMBER_END}", re.A)  # exactly four groups of four
_DIGIT_RUN = re.compile(r"[0-9+(][0-9 ().+-]{8,}+")
_NUMBER_START = re.compile(
    r"(?:(?<![0-9A-Za-z+])(?<![0-9]\.)(?<![0-9A-Z][_-])|(?i:(?<=tel)|(?<=phone)|(?<=mobile))|(?<=TEL-)"
    r"|(?<=\b1\d{10}-))[0-9+(]|(?<=[A-Za-z])[+(]",
    re.A,
)
_CARD_ISSUERS = re.compile(
    r"(?:4\d{3}|5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|35[2-8]\d|6011|65\d\d)\d{12}"
    r"|3[47]\d{13}|62\d{14,17}|(?:436742|60138\d|9559\d\d|9558\d\d)\d{13}"
)
_PROVINCES = re.compile(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")  # how a Chinese ID starts
_REFERENCE_WORDS = "order|tracking|waybill|trace|transaction|trade|invoice|serial|ticket|reference"
_BEFORE_NUMBER = r"""["']?(?: is|是|为)?[\s:：=#"'*]{0,5}$"""
# Text before a number that shows it to be an order number or the like.
_NAMED_REFERENCE = re.compile(
    rf"(?:(?:{_REFERENCE_WORDS})[ _-]?(?:id|no\.?|number|#)"
    rf"|单号|订单编号|流水号|交易号|timestamp|时间戳){_BEFORE_NUMBER}"
    r"|\b(?:order|ord|trace|req|txn)[_-]$"
)
_REFERENCE_WORD_BEFORE = re.compile(rf"(?:{_REFERENCE_WORDS}|订单|运单|快递){_BEFORE_NUMBER}")

_DOMAIN = re.compile(r"(?:@|%40)(?:[A-Za-z0-9-]{1,63}+\.){1,8}([A-Za-z]{2,24}+)(?![0-9])")
_REVERSED_LOCAL_PART = re.compile(r"[A-Za-z0-9_](?:(?:[A-Za-z0-9._+-]|'(?=[A-Za-z])){0,62}[A-Za-z0-9_])?")
_FILE_EXTENSIONS = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "tgz"}

# The prefixes of well-known API keys, and of a JWT. The prefilter uses this too, so it must be valid RE2.
CREDENTIALS = (
    r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|AIza|sko_)[A-Za-z0-9_-]{16}"
    r"|(?:AKIA|ASIA|LTAI|AKID)[A-Za-z0-9]{12}|eyJ[A-Za-z0-9_-]{8}"
)
_CREDENTIAL = re.compile(
    rf"(?<![A-Za-z0-9_-])(?P<key>(?:{CREDENTIALS})[A-Za-z0-9_-]*+)(?P<signed>\.[\w-]{{2,}}+\.[\w-]*+)?"
    r"|[Bb]earer (?P<bearer>[\w.~+/-]{8,}+=*)"
    r"|://[^\s:/@\"']{0,64}+:(?P<login>[^\s/@\"']{1,128}+)@"
    r"|(?P<pem>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?>[\w\s+/=:,]|-(?!----))*+"
    r"(?:-----END [A-Z ]{11,31}-----)?)",
    re.A,
)
_DIGIT_OR_CAPITAL = re.compile(r".[^0-9A-Z]*+[0-9A-Z]")


def fold_width(text: str) -> str:
    """Replace full-width digits, and the dashes and spaces of word processors, with their ASCII forms."""
    return text if text.isascii() or not _FOLDABLE.search(text) else text.translate(_FOLDED)


def numbers(text: str) -> Iterator[Detection]:
    for run in _DIGIT_RUN.finditer(text):
        last_end = 0
        for start in _NUMBER_START.finditer(text, *run.span()):
            at = start.start()
            if at >= last_end and run.end() - at >= 9 and (number := _number_at(text, at)):
                last_end = number.end
                text_before = text[max(0, at - 32) : at].lower()
                # One number in ten passes a card's check by chance, so a word such as "order" rules it out.
                may_be_reference = number.kind == CARD and _REFERENCE_WORD_BEFORE.search(text_before)
                if not (may_be_reference or _NAMED_REFERENCE.search(text_before)):
                    yield number


def _number_at(text: str, at: int) -> Detection | None:
    for kind, pattern in _NUMBERS:
        if match := pattern.match(text, at):
            if _CHECKS[kind](match[0]):
                return Detection(at, match.end(), kind, match[0])
            # What seemed a fifth group may be the expiry date.
            if kind == CARD and (match := _SHORT_CARD.match(text, at)) and _is_card(match[0]):
                return Detection(at, match.end(), kind, match[0])
    return None


def _is_id(text: str) -> bool:
    """Check the date, province and check digit of a Chinese ID number."""
    number = text.replace(" ", "").replace("-", "").upper()
    try:
        date.fromisoformat(number[6:14])
    except ValueError:
        return False
    total = sum(int(digit) << (17 - place) for place, digit in enumerate(number[:17]))
    return bool(_PROVINCES.match(number)) and "10X98765432"[total % 11] == number[17]


def _is_card(text: str) -> bool:
    """Check the issuer's prefix and the Luhn check digit."""
    digits = text.replace(" ", "").replace("-", "")
    if not _CARD_ISSUERS.fullmatch(digits):
        return False
    doubled = digits[-2::-2].translate(str.maketrans("0123456789", "0246813579"))
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


def _is_phone(text: str) -> bool:
    if text[0] == "+" and text.count(".") == 1:
        return text[1:].partition(".")[0] in ("1", "86") and len(text) >= 13  # else a signed decimal
    return 10 <= sum(map(str.isdigit, text)) <= 15 + 2 * text.startswith("00")


_CHECKS = {ID: _is_id, CARD: _is_card, PHONE: _is_phone}


def emails(text: str) -> Iterator[Detection]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        user = _REVERSED_LOCAL_PART.match(text[max(0, at - 65) : at][::-1])
        # git@github.com:org/repo.git is a repository, and deploy@example.com:/srv a folder.
        is_remote = text.startswith((":/", ":~"), domain.end())
        if user and user[0] != "git"[::-1] and not is_remote and domain[1].lower() not in _FILE_EXTENSIONS:
            yield Detection(at - user.end(), domain.end(), EMAIL, text[at - user.end() : domain.end()])


def credentials(text: str) -> Iterator[Detection]:
    for match in _CREDENTIAL.finditer(text):
        start, end = match.span(match.lastgroup or 0)
        if key := match["key"]:
            # Only a token in three parts is a JWT: any JSON in base64 begins with "eyJ".
            is_jwt_like = key.startswith("eyJ")
            if is_jwt_like and not match["signed"]:
                continue
            start, end = match.span() if is_jwt_like else match.span("key")
        elif match["bearer"]:
            end = start + len(match["bearer"].rstrip("."))
        elif match["login"] and source_code.is_placeholder(match["login"]):
            continue
        # Short matches without a digit or capital are prose: "Bearer authentication", "sk-learn-compatible".
        if match["login"] or end - start > 32 or _DIGIT_OR_CAPITAL.match(text, start, end):
            yield Detection(start, end, SECRET, text[start:end])
