"""Parses a description into sentences, and tells which `Part` of a good description each sentence gives.

A part is recognised by its label, such as "Examples:", or by cues in ordinary prose.
"""

import re
from dataclasses import dataclass

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.quality.text.tokeniser import HAN


class Part(models.TextChoices):
    DOES = "does", _("What it does")
    WHEN = "when", _("When to use it")
    EXAMPLES = "examples", _("Example requests")
    NOT_FOR = "not_for", _("When not to use it")


_LABEL_WORDS = {
    Part.DOES: "功能(?:描述|说明)?|作用|用途|描述|简介|what it does|description|purpose|function|summary",
    Part.WHEN: "(?:适用|使用|触发)(?:场景|时机|条件|范围|于)?|何时使用|when to use(?: it| this \\w+)?"
    "|use (?:it |this )?(?:when|for)|use cases?|triggers?(?: when)?",
    Part.EXAMPLES: "(?:示例|典型)(?:问题|请求|问法)?|例子|例如|比如|举例"
    "|(?:example|sample) (?:requests?|quer(?:y|ies)|questions?|prompts?)|examples?",
    Part.NOT_FOR: "不适用(?:场景|范围|于)?|不适合|不要用于|何时不用|not for"
    "|when not to use(?: it| this \\w+)?|(?:do not|don['’]t) (?:use|trigger)(?: it| this)?(?: for| when)?",
}
_ANY_LABEL = "|".join(f"(?P<{part.value}>{words})" for part, words in _LABEL_WORDS.items())
# "Label:", "**Label:**", "【Label】" or a heading.
_LABEL = re.compile(
    rf"(?:[-#*\d.、 \t]{{0,8}})[【\[]?(?:{_ANY_LABEL})\**[ \t]?(?:[:：】\]][:：]?\**|(?=\n))\s*", re.I
)
QUOTED = r"“[^”\n]{1,200}”|「[^」\n]{1,200}」|\"[^\"\n]{1,200}\"|(?<!\w)['‘][^'’\n]{1,200}['’](?!\w)"
_SENTENCE = re.compile(rf"(?:{QUOTED}|\b(?:e\.g|i\.e)\.|[.?!](?=[!-~])|[^\n.?!。？！])*[.?!。？！]*\s*", re.I)
_NOT_FOR_CUE = re.compile(
    r"\b(?:do not|don['’]t|never|should not|must not|avoid) (?:be )?(?:us|call|trigger|invok)"
    r"|\bnot (?:for|(?:intended|meant|suitable|designed|used) (?:for|to|when|if)|to be used)\b"
    r"|\bskip (?:it |this )?(?:only )?(?:when|if|for)\b"
    r"|\b(?:use|call|prefer)\b[^.\n]{1,80}\binstead\b(?! of)"
    r"|\b(?:does not|doesn['’]t|cannot|can['’]t) (?:handle|cover|support|answer|be used)"
    r"|不能(?:查询|处理|回答)|(?:不要|不能|别)用来"
    r"|不适[用合]|不[要能可应得]?用于|(?:不要|请勿|不应|禁止|不得)(?:使用|调用)|不处理|不负责|不支持|请?改用",
    re.I,
)
_WHEN_CUE = re.compile(
    r"\b(?:use[ds]?|call(?:ed)?|invoked?|trigger(?:ed|s)?|useful|helpful)\b[^.\n]{0,80}\b(?:when|whenever|if)\b"
    r"|\b(?:when|whenever|if) (?:the |a )?(?:user|customer|someone|you (?:need|want)|asked)"
    r"|\b(?:use (?:it |this (?:\w+ )?)?|(?:useful|best|ideal|suitable) )for\b"
    r"|\bwhenever\b|\buse (?:it|this(?: \w+)?) to\b|的时候|用于[^。\n]{1,60}(?:场景|情况)"
    r"|(?<!不)适[用合]|当[^。\n]{1,60}时|(?:如果|若)用户|时[，,]?\s?(?:请|应|可|才)?(?:使用|调用|触发)",
    re.I,
)
_ONLY_A_CONDITION = re.compile(
    r"\W*(?:(?:use|call|invoke|trigger)(?: it| this(?: \w+)?)?(?: only)? )?(?:when|whenever|if)\b"
    r"|\W*(?:当|如果|若|适[用合]|用户|e\.g\.|for example|examples?\b|例如|比如)",
    re.I,
)
_EXAMPLE_CUE = re.compile(
    rf"(?:e\.g\.|for (?:example|instance)|such as|\blike|\bsays?|\basks?|如|问|说)"
    rf"[,:，： ]{{0,3}}(?:{QUOTED})"
    r"|[?？][”\"」'’]|(?:for example|e\.g\.|例如|比如)[^\n]{2,80}[?？]",
    re.I,
)
_CLAUSE_START = re.compile(r"[,;，；(（]\s*")


@dataclass(frozen=True)
class Sentence:
    """One sentence. Joining `label + text` of all the sentences gives the description back exactly."""

    label: str  # such as "Examples: ", if one comes directly before the text
    text: str
    parts: frozenset[Part]
    section: Part | None = None  # the part named by the nearest label above it


def parse(description: str) -> list[Sentence]:
    sentences: list[Sentence] = []
    position, section = 0, None
    while position < len(description):
        label = _LABEL.match(description, position)
        if label:
            position, section = label.end(), Part(str(label.lastgroup))
        match = _SENTENCE.match(description, position)
        assert match
        # A label with nothing under it must not take the next label as its content.
        text = "" if label and _LABEL.match(description, position) else match[0]
        position += len(text)
        sentences += _classify(label[0] if label else "", text, section)
        if text.count("\n") > 1:
            section = None
    return sentences


def missing_parts(description: str) -> list[Part]:
    present_parts = {part for sentence in parse(description) for part in sentence.parts}
    return [part for part in Part if part not in present_parts]


def is_chinese(text: str) -> bool:
    """Whether the text has more Chinese characters than English words."""
    return len(re.findall(f"[{HAN}]", text)) > len(re.findall(r"[A-Za-z_]+", text))


def _classify(label: str, text: str, section: Part | None) -> list[Sentence]:
    """The sentence with its parts. It is split in two where a "not for" clause starts inside it."""
    if not re.search(r"\w", text):
        return [Sentence(label, text, frozenset(), section)]
    if section in (Part.EXAMPLES, Part.NOT_FOR) and (label or not _NOT_FOR_CUE.match(text)):
        return [Sentence(label, text, frozenset({section}), section)]
    if cue := _NOT_FOR_CUE.search(text):
        starts = [clause.end() for clause in _CLAUSE_START.finditer(text, 0, cue.start())]
        # In "For refunds, use X instead", the clause before the cue also says what the skill is not for.
        redirects = re.match(r"use|call|prefer|请?改用", cue[0], re.I)
        cut = ([0, *starts[:-1]] if redirects else [0, *starts])[-1]
        tail = Sentence("" if cut else label, text[cut:], frozenset({Part.NOT_FOR}))
        return [Sentence(label, text[:cut], _parts_in(text[:cut], section), section), tail] if cut else [tail]
    return [Sentence(label, text, _parts_in(text, section), section)]


def _parts_in(text: str, section: Part | None) -> frozenset[Part]:
    parts = {Part.WHEN} if _WHEN_CUE.search(text) else set()
    parts |= {Part.EXAMPLES} if _EXAMPLE_CUE.search(text) else set()
    if section:
        parts.add(section)
    elif not (parts and _ONLY_A_CONDITION.match(text)):
        parts.add(Part.DOES)
    return frozenset(parts)
