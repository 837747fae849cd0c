"""Values on a command line, written out or as a list: `--password x`, `curl -u bob:x`, `mysql -px`."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache

from skillops.masking import keys, source_code
from skillops.masking.masks import ADDRESS, CUSTOM, NAME, NUMBERS, SECRET, Detection

ATTACHED = "attached"  # takes a password only without a space: `mysql -p shop` names a database
LOGIN, SAMBA_LOGIN, PASS_SOURCE, COOKIES = "login", "samba login", "pass source", "cookies"
# What stands before the secret in these arguments. One without it holds none: `-u bob`, `-b jar.txt`.
_PREFIXES = {
    LOGIN: re.compile("[^:]*+:"),
    SAMBA_LOGIN: re.compile("[^%]*+%"),
    PASS_SOURCE: re.compile("pass:"),
    COOKIES: re.compile("(?=[^=]*+=)"),
}

# Flags whose names say nothing, by program. `ssh -p 22` ends the reach of an `sshpass` before it.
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
# For the gate.
FLAG_HINT = r"-[puUPawb]|--(?:proxy-)?user|--(?:pass|pw|auth)\b"
IDIOM_HINT = r"chpasswd|htpasswd|sudo -S|-stdin|--with-token|SecureString|auth ?= ?\(|(?:Basic|Digest)Auth\("
_FLAGS = list(_PROGRAMS.values())
_ANY_FLAG = {flag for flags in _FLAGS for flag in flags}
_PROGRAM = re.compile(
    rf"""(?<![\w.=-])(?:{"|".join(f"({names})" for names in _PROGRAMS)})(?:\.exe)?(?![^\s"'])""", re.A
)
_NEW_COMMAND = re.compile(r"\n(?<![\\,\[]\n)| \|\|? | && |; ")
_SWITCH = re.compile(r"--?(?:no|ask|prompt|with|without|use|show|skip|print|reset|generate|require)-")
_PORTS = re.compile(r"[\d.]++(?::\d++){1,2}")

_FLAG = re.compile(r"""-(?<![^\s"'`]-)-?[A-Za-z][\w.-]{0,60}+""", re.A)
_ARGUMENT = r"""(?:"([^"\n]{1,4000}+)"|'([^'\n]{1,4000}+)'|((?>[!#-%(-:<-_a-{}~]|[&;](?=\w)){1,4000}+))"""
_STRING = r"""(?:"[^"\n]{1,200}+"|'[^'\n]{1,200}+')"""
# After a wider gap, a plain word begins the flag's description.
_GAP = r"""(?: |[ \t]{1,40}+(?=["']|[^\s\d]{0,40}+\d))"""
_NEXT = re.compile(rf"""(?:=|["'],\s{{0,40}}(?=["'])| \\\r?\n\s{{0,40}}|{_GAP}){_ARGUMENT}""")
_REST = re.compile(_ARGUMENT)
_READS_A_SECRET = "--password-stdin|passwd --stdin|--with-token"
# Where only its place says that a word is a password.
_IDIOMS = [
    re.compile(idiom)
    for idiom in (
        rf"echo (?:-n )?{_ARGUMENT} ?\| ?(?:sudo -S|[^|\n]{{0,200}}?(?:{_READS_A_SECRET}))",
        r"""echo ["']?[\w.-]{1,40}+:([^\s"'|]{1,200}+)["']? ?\| ?(?:sudo )?chpasswd""",
        rf"htpasswd -(?=[A-Za-z]{{0,8}}b)(?:(?=[A-Za-z]{{0,8}}n)|\w++ )\S++ \S++ {_ARGUMENT}",
        rf"ConvertTo-SecureString (?:-String )?(?=[\"']){_ARGUMENT}",
        rf"""(?:auth ?= ?|BasicAuth|DigestAuth)\({_STRING}, ?(?=["']){_ARGUMENT}\)""",
    )
]
# What follows a flag in a manual: "use --token to sign in", "--password PASSWORD".
_MANUAL = re.compile(
    r"(?:option|flag|argument|parameter|switch|is|are|was|to|and|or|for|with|if|when|in|on|of|as|the|an?|must"
    r"|can|cannot|will|should|not|instead|requires?|required|string|value|TEXT|STRING|VALUE|ARG)s?\W*|[\[<(].*|\W*"
)


def program_number(word: str) -> int:
    """A number for the program that this word runs, or 0 if none of its short flags takes a secret."""
    found = len(word) < 200 and _PROGRAM.fullmatch(word.rpartition("/")[2])
    return (found.lastindex or 0) if found else 0


def in_argument(running: int, previous: str, word: str, meaning: Callable[[str], str]) -> Detection | None:
    """The part of one word of a command that is a value, with the flag's meaning as its kind."""
    flags = _FLAGS[running - 1] if running else {}
    if word.startswith("-"):
        kind, start = flags.get(word[:2], ""), 2
    elif previous.startswith("-"):
        kind, start = flags.get(previous) or _named(previous, meaning), 0
        if kind == ATTACHED:
            return None
    else:
        return None
    if kind in _PREFIXES:
        prefix = _PREFIXES[kind].match(word, start)
        kind, start = SECRET, prefix.end() if prefix else len(word)
    value = word[start:]
    if not (kind and value) or source_code.is_placeholder(value) or _PORTS.fullmatch(value):
        return None
    if kind == ADDRESS and value.isascii() and " " not in value:
        return None  # of a server
    return Detection(start, len(word), SECRET if kind == ATTACHED else kind, value)


def in_text(text: str, meaning: Callable[[str], str]) -> Iterator[Detection]:
    done, changes = 0, cache(lambda: _program_changes(text))
    for match in _FLAG.finditer(text):
        flag, at = match[0], match.start()
        is_short = flag in _ANY_FLAG or flag[:2] in _ANY_FLAG
        if at < done or not (is_short or _named(flag, meaning)):
            continue
        running = _running(changes(), at) if is_short else 0
        attached = bool(running) and flag[:2] in _FLAGS[running - 1] and not _NEXT.match(text, at + 2)
        if not (value := _REST.match(text, at + 2) if attached else _NEXT.match(text, match.end())):
            continue
        start, end = value.span(value.lastindex or 0)
        word = text[start:end]
        if attached:
            found, start = in_argument(running, "", flag[:2] + word, meaning), start - 2
        elif _describes(flag, word, quoted=value.lastindex != 3):
            continue
        else:
            found = in_argument(running, flag, word, meaning)
        if found and not (
            value.lastindex == 3 and source_code.starts_with_placeholder(text, start + found.start)
        ):
            done = end
            yield found._replace(start=start + found.start, end=end)


def in_idioms(text: str) -> Iterator[Detection]:
    for idiom in _IDIOMS:
        for match in idiom.finditer(text):
            start, end = match.span(match.lastindex or 0)
            if not (text[start] == "$" or source_code.is_placeholder(text[start:end])):
                yield Detection(start, end, SECRET, text[start:end])


def _named(flag: str, meaning: Callable[[str], str]) -> str:
    if "=" in flag or " " in flag or _SWITCH.match(flag):
        return ""
    kind = SECRET if flag in ("--pass", "--pw") else meaning(keys.normalise(flag))
    return kind if kind in (SECRET, CUSTOM, NAME, ADDRESS, *NUMBERS) else ""


def _program_changes(text: str) -> list[tuple[int, int]]:
    """Each place from which another program runs, with its number, or 0 where a command ends."""
    programs = [(match.end(), match.lastindex or 0) for match in _PROGRAM.finditer(text)]
    return sorted([(0, 0), *programs, *((match.end(), 0) for match in _NEW_COMMAND.finditer(text))])


def _running(changes: list[tuple[int, int]], at: int) -> int:
    since, running = changes[bisect_right(changes, (at, len(_FLAGS))) - 1]
    return running if at - since <= source_code.MAX_CONTEXT else 0


def _describes(flag: str, word: str, *, quoted: bool) -> bool:
    """Whether the word after a flag belongs to its manual or its declaration."""
    if word.isidentifier() and word.isupper() and keys.normalise(flag).endswith(keys.normalise(word)):
        return True
    if quoted:
        return "_" in word and keys.normalise(word).endswith(keys.normalise(flag))
    return bool(_MANUAL.fullmatch(word))
