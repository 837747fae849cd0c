"""The periods in which a definition was shown, which tell a return to it from its use beside another."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from skillops.core.times import DAY, SECOND

Period = tuple[int, int]  # the first and the last sighting, in microseconds

MAX_PERIODS = 40
# A definition's turn ends once it has not been seen for this long. A canary's alternations are one turn.
TURN_GAP_US = DAY
MIN_SHARE_ALONE = 0.8  # of a turn that replaced a definition; the two overlap while each deploy rolls out


def to_text(periods: Iterable[Period]) -> str:
    """Return a text that the database can extend by appending another."""
    return "".join(f"{start}:{end} " for start, end in periods)


def from_text(text: str) -> list[Period]:
    return [(int(start), int(end)) for start, end in (word.split(":") for word in text.split())]


def joined(periods: Iterable[Period], within_us: int = SECOND) -> list[Period]:
    """Sort the periods, and join those that are at most `within_us` apart."""
    result: list[Period] = []
    for start, end in sorted(periods):
        if not result or start - result[-1][1] > within_us:
            result.append((start, end))
        elif end > result[-1][1]:
            result[-1] = result[-1][0], end
    return result


def turns(periods: Iterable[Period]) -> list[Period]:
    return joined(periods, TURN_GAP_US)


def shortened(periods: Iterable[Period], rival_turns: Iterable[Period] = ()) -> list[Period]:
    """Keep at most MAX_PERIODS: the gaps in which another definition had its turn, and then the longest."""
    if len(every := joined(periods)) <= MAX_PERIODS:
        return every
    middles = sorted((start + end) // 2 for start, end in rival_turns)

    def worth(index: int) -> tuple[bool, int]:
        left, back = every[index - 1][1], every[index][0]
        return bisect_right(middles, left) < bisect_left(middles, back), back - left

    cuts = sorted(sorted(range(1, len(every)), key=worth)[1 - MAX_PERIODS :])
    return [(every[a][0], every[b - 1][1]) for a, b in zip([0, *cuts], [*cuts, len(every)], strict=True)]


def last_until(periods: Sequence[Period], moment_us: int) -> int | None:
    """The last time in these sorted periods that is not after `moment_us`."""
    index = bisect_right(periods, moment_us, key=lambda period: period[0])
    return min(periods[index - 1][1], moment_us) if index else None


def returns(periods: Sequence[Period], rival_turns: Iterable[Period]) -> Iterator[int]:
    """Yield the end of each gap in these sorted periods that another definition's turn filled."""
    for start, end in rival_turns:
        index = bisect_right(periods, (start + end) // 2, key=lambda period: period[0])
        if 0 < index < len(periods):
            left, back = periods[index - 1][1], periods[index][0]
            if left < end and min(end, back) - max(start, left) >= MIN_SHARE_ALONE * (end - start):
                yield back
