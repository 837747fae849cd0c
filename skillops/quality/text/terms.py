"""Extracts a text's terms: its stemmed words and pairs of Chinese characters, without stop words."""

import re
from collections.abc import Collection, Iterator

from skillops.quality.text import sentences, tokeniser
from skillops.quality.text.sentences import Part

_STOP_WORDS = frozenset(
    """a about after all also an and any are as ask asked asking asks at be been but by call can could do
    does e eg etc example examples for from g get given has have how i if in into is it its like may me
    must my need needs of on one or our please s should skill so some specific specified such t than
    that the their them then there these they this to tool us use used useful user users uses using want
    wants was we what when whenever where whether which who will with would you your""".split()  # noqa: SIM905
)
_CHINESE_STOP_WORDS = re.compile(
    "用户|询问|使用|调用|用于|技能|工具|可以|是否|例如|比如|以及|或者|[的和或吗呢吧我你您请]"
)


def locate(text: str) -> Iterator[tokeniser.Token]:
    text = _CHINESE_STOP_WORDS.sub(lambda word: " " * len(word[0]), text)
    for word, start, end in tokeniser.locate(text):
        if tokeniser.is_unspaced(word):  # a Chinese or Japanese character, which pairs with the next
            if tokeniser.is_unspaced(text[end : end + 1]):
                yield text[start : end + 1], start, end + 1
        elif word not in _STOP_WORDS and not word.isdigit():
            yield tokeniser.stem(word), start, end


def extract(text: str) -> frozenset[str]:
    return frozenset(term for term, _start, _end in locate(text))


def stated_purpose(description: str) -> str:
    """The description without its labels, and without the sentences that say what the skill is not for."""
    all_sentences = sentences.parse(description)
    return "\n".join(sentence.text for sentence in all_sentences if Part.NOT_FOR not in sentence.parts)


def as_written(text: str, terms: Collection[str]) -> list[str]:
    """These terms as the text spells them, with overlapping pairs of characters joined up again."""
    ranges: list[list[int]] = []  # start and end
    for term, start, end in locate(text):
        if term in terms and ranges and start < ranges[-1][1]:
            ranges[-1][1] = end
        elif term in terms:
            ranges.append([start, end])
    return list(dict.fromkeys(text[start:end].lower() for start, end in ranges))
