from collections.abc import Sequence

from skillops.telemetry.spans import Span


def reconcile(copies: Sequence[Span]) -> Sequence[Span]:
    return copies
