"""Follow-ups: requests such as "yes please", which can be understood only with the turns before them."""

import re
from collections.abc import Mapping, Sequence

from skillops.masking import masks

# Words that agree, refuse, point at something or give a number, without naming a subject.
_FILLER = re.compile(
    r"(?>\b(?:yes|yeah|yep|yup|no|nope|ok|okay|sure|please|pls|right|correct|fine|alright|confirm|confirmed"
    r"|go|ahead|on|do|it|its|s|is|that|this|one|the|first|second|third|last|same|again|try|continue|proceed"
    r"|sounds|good|here|my|order|number|id|and|then)\b"
    r"|[a-z_-]*\d[a-z\d_-]*"
    r"|没问题|可以|确认|确定|同意|继续|麻烦|订?单号|第[一二三]|再试|一[次下]|[好的是对嗯行要不用就这那个样吧啊呀哦了请你]"
    r"|[\W_])*+"
)
MAX_FILLER_LENGTH = 60  # characters; a longer request is never a follow-up
HISTORY_TURNS = 3  # how many earlier turns are read with a follow-up


def needs_history(request: str) -> bool:
    """Whether the request is a follow-up, such as "好的", "yes please" or a bare order number."""
    text = masks.replace_masks(request).strip().lower()
    return 0 < len(text) <= MAX_FILLER_LENGTH and bool(_FILLER.fullmatch(text))


def with_history(request: str, history: Sequence[Mapping[str, str]]) -> str:
    """The request as it is, or a follow-up after the messages since the last request with a subject."""
    if not needs_history(request):
        return request
    messages = [request]
    for message in reversed(history[-2 * HISTORY_TURNS :]):
        messages.append(message["content"])
        if message["role"] == "user" and not needs_history(message["content"]):
            break
    return "\n".join(reversed(messages))
