"""Finds values in a command line, as text or as a list: `--password x`, `curl -u bob:x`, `mysql -px`."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache

from skillops.masking import keys, source_code
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, NUMBERS, SECRET, Detection

# The forms that a flag's argument can have, besides a plain SECRET.
ATTACHED = "attached"  # a password only if there is no space before it: `mysql -p shop` names a database
LOGIN, SAMBA_LOGIN, PASS_SOURCE, COOKIES = "login", "samba login", "pass source", "cookies"
# What precedes the secret x in each form: `bob:x`, `bob%x`, `pass:x`, and nothing in cookies with a `=`.
# An argument that does not match holds no secret: `-u bob`, `-b jar.txt`.
_SECRET_PREFIXES = {
    LOGIN: re.compile("[^:]*+:"),
    SAMBA_LOGIN: re.compile("[^%]*+%"),
    PASS_SOURCE: re.compile("pass:"),
    COOKIES: re.compile("(?=[^=]*+=)"),
}

# Flags whose meaning depends on the program. `ssh` is listed so that `sshpass -p x ssh -p 22` keeps its port.
_PROGRAMS = {
    "curl": dict.fromkeys(("-u", "-U", "--user", "--proxy-user"), LOGIN) | {"-b": COOKIES},
    "https?|xh": dict.fromkeys(("-a", "--auth"), LOGIN),
    "smbclient|rpcclient": {"-U": SAMBA_LOGIN},
    "openssl": dict.fromkeys(("-pass", "-passin", "-passout", "-password"), PASS_SOURCE),
    "mysql[a-z]*|mariadb(?:-[a-z]+)?|7z[a-z]?|(?:un)?rar": {"-p": ATTACHED},
    "sshpass|mongo[a-z]*|login": {"-p": SECRET},
    "redis-cli|valkey-cli": {"-a": SECRET},
    "sqlcmd|bcp|(?:un)?zip|mosquitto_[ps]ub|ipmitool": {"-P": SECRET},
    "ldap[a-z]+": {"-w": SECRET},
    "ssh|scp|sftp|rsync": {},
}
# Loose patterns by which `prefilter` decides whether to run `in_text` and `in_idioms`.
FLAG_HINT = r"-[puUPawb]|--(?:proxy-)?user|--(?:pass|pw|auth)\b"
IDIOM_HINT = r"chpasswd|htpasswd|sudo -S|-stdin|--with-token|SecureString|auth ?= ?\(|(?:Basic|Digest)Auth\("
_FLAGS_BY_PROGRAM: list[dict[str, str]] = [{}, *_PROGRAMS.values()]  # by `program_number`
_PROGRAM_FLAGS = {flag for flags in _FLAGS_BY_PROGRAM for flag in flags}
_PROGRAM = re.compile(
    rf"""(?<![\w.=-])(?:{"|".join(f"({names})" for names in _PROGRAMS)})(?:\.exe)?(?![^\s"'])""", re.A
)
_NEW_COMMAND = re.compile(r"\n(?<![\\,\[]\n)| \|\|? | && |; ")
_BOOLEAN_FLAG = re.compile(r"--?(?:no|ask|prompt|with|without|use|show|skip|print|reset|generate|require)-")
_PORTS = re.compile(r"[\d.]++(?::\d++){1,2}")  # as in `docker run -p 3306:3306`

_FLAG = re.compile(r"""-(?<![^\s"'`]-)-?[A-Za-z][\w.-]{0,60}+""", re.A)
_ARGUMENT = r"""(?:"([^"\n]{1,4000}+)"|'([^'\n]{1,4000}+)'|((?>[!#-%(-:<-_a-{}~]|[&;](?=\w)){1,4000}+))"""
_UNQUOTED_GROUP = 3  # of _ARGUMENT
_STRING = r"""(?:"[^"\n]{1,200}+"|'[^'\n]{1,200}+')"""
# The space after a flag. If it is wide, a plain word after it is a help text's description and not a value.
_GAP = r"""(?: |[ \t]{1,40}+(?=["']|[^\s\d]{0,40}+\d))"""
_NEXT_ARGUMENT = re.compile(rf"""(?:=|["'],\s{{0,40}}(?=["'])| \\\r?\n\s{{0,40}}|{_GAP}){_ARGUMENT}""")
_ATTACHED_ARGUMENT = re.compile(_ARGUMENT)
_READS_STDIN = "--password-stdin|passwd --stdin|--with-token"
# Idioms: commands in which a password has no flag, and is known only by its position.
_IDIOMS = [
    re.compile(idiom)
    for idiom in (
        rf"echo (?:-n )?{_ARGUMENT} ?\| ?(?:sudo -S|[^|\n]{{0,200}}?(?:{_READS_STDIN}))",
        r"""echo ["']?[\w.-]{1,40}+:([^\s"'|]{1,200}+)["']? ?\| ?(?:sudo )?chpasswd""",
        rf"htpasswd -(?=[A-Za-z]{{0,8}}b)(?:(?=[A-Za-z]{{0,8}}n)|\w++ )\S++ \S++ {_ARGUMENT}",
        rf"ConvertTo-SecureString (?:-String )?(?=[\"']){_ARGUMENT}",
        rf"""(?:auth ?= ?|BasicAuth|DigestAuth)\({_STRING}, ?(?=["']){_ARGUMENT}\)""",
    )
]
# What follows a flag in a manual: "use --token to sign in", "--password PASSWORD".
_MANUAL_WORD = re.compile(
    r"(?:option|flag|argument|parameter|switch|is|are|was|to|and|or|for|with|if|when|in|on|of|as|the|an?|must"
    r"|can|cannot|will|should|not|instead|requires?|required|string|value|TEXT|STRING|VALUE|ARG)s?\W*|[\[<(].*|\W*"
)


def program_number(word: str) -> int:
    """The position in _PROGRAMS, from 1, of the program that this word runs. 0 for any other word."""
    match = len(word) < 200 and _PROGRAM.fullmatch(word.rpartition("/")[2])
    return (match.lastindex or 0) if match else 0


def in_argument(program: int, previous: str, word: str, meaning_of: Callable[[str], str]) -> Detection | None:
    """The sensitive part of a command's `word`, if any. `meaning_of` says what a key holds, such as NAME."""
    flags = _FLAGS_BY_PROGRAM[program]
    if word.startswith("-"):
        kind, start = flags.get(word[:2], ""), 2
    elif previous.startswith("-") and flags.get(previous) != ATTACHED:
        kind, start = flags.get(previous) or _flag_meaning(previous, meaning_of), 0
    else:
        return None
    if kind in _SECRET_PREFIXES:
        prefix = _SECRET_PREFIXES[kind].match(word, start)
        kind, start = SECRET, prefix.end() if prefix else len(word)
    value = word[start:]
    if not (kind and value) or source_code.is_placeholder(value) or _PORTS.fullmatch(value):
        return None
    if kind == ADDRESS and value.isascii() and " " not in value:
        return None  # a server's address
    return Detection(start, len(word), SECRET if kind == ATTACHED else kind, value)


def in_text(text: str, meaning_of: Callable[[str], str]) -> Iterator[Detection]:
    switches = cache(lambda: _program_switches(text))  # computed only if some flag depends on its program
    last_end = 0
    for match in _FLAG.finditer(text):
        flag, at = match[0], match.start()
        needs_program = flag in _PROGRAM_FLAGS or flag[:2] in _PROGRAM_FLAGS
        if at < last_end or not (needs_program or _flag_meaning(flag, meaning_of)):
            continue
        program = _program_at(switches(), at) if needs_program else 0
        is_attached = flag[:2] in _FLAGS_BY_PROGRAM[program] and not _NEXT_ARGUMENT.match(text, at + 2)
        pattern, after_flag = (_ATTACHED_ARGUMENT, at + 2) if is_attached else (_NEXT_ARGUMENT, match.end())
        if not (argument := pattern.match(text, after_flag)):
            continue
        start, end = argument.span(argument.lastindex or 0)
        word, quoted = text[start:end], argument.lastindex != _UNQUOTED_GROUP
        if is_attached:
            detection, start = in_argument(program, "", flag[:2] + word, meaning_of), start - 2
        elif _is_documentation(flag, word, quoted=quoted):
            continue
        else:
            detection = in_argument(program, flag, word, meaning_of)
        if detection and (quoted or not source_code.starts_with_placeholder(text, start + detection.start)):
            last_end = end
            yield detection._replace(start=start + detection.start, end=end)


def in_idioms(text: str) -> Iterator[Detection]:
    for idiom in _IDIOMS:
        for match in idiom.finditer(text):
            start, end = match.span(match.lastindex or 0)
            if not (text[start] == "$" or source_code.is_placeholder(text[start:end])):
                yield Detection(start, end, SECRET, text[start:end])


def _flag_meaning(flag: str, meaning_of: Callable[[str], str]) -> str:
    if "=" in flag or " " in flag or _BOOLEAN_FLAG.match(flag):
        return ""
    kind = SECRET if flag in ("--pass", "--pw") else meaning_of(keys.normalise(flag))
    return kind if kind in (SECRET, CUSTOM, NAME, ADDRESS, *NUMBERS) else ""


def _program_switches(text: str) -> list[tuple[int, int]]:
    """Each position at which a program starts, with its number, or at which a command ends, with 0."""
    programs = [(match.end(), match.lastindex or 0) for match in _PROGRAM.finditer(text)]
    return sorted([(0, 0), *programs, *((match.end(), 0) for match in _NEW_COMMAND.finditer(text))])


def _program_at(switches: list[tuple[int, int]], at: int) -> int:
    started_at, program = switches[bisect_right(switches, (at, len(_FLAGS_BY_PROGRAM))) - 1]
    return program if at - started_at <= source_code.MAX_CONTEXT else 0


def _is_documentation(flag: str, word: str, *, quoted: bool) -> bool:
    """Whether the word after a flag is from a manual or an argument parser, and not a value."""
    if word.isidentifier() and word.isupper() and keys.normalise(flag).endswith(keys.normalise(word)):
        return True
    if quoted:
        return "_" in word and keys.normalise(word).endswith(keys.normalise(flag))
    return bool(_MANUAL_WORD.fullmatch(word))
