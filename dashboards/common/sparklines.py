from collections.abc import Sequence

from django.utils.safestring import SafeString, mark_safe

from skillops.telemetry.queries.metrics import Stats

HEIGHT = 22


def volume(buckets: Sequence[Stats]) -> SafeString:
    """Calls as bars, with the failures that are not business ones in red at their foot."""
    peak = max((bucket.calls for bucket in buckets), default=0) or 1

    def bars(counts: Sequence[int]) -> str:
        return "".join(
            f"M{x} {HEIGHT}h.8v-{max(0.6, HEIGHT * n / peak):.1f}h-.8z" for x, n in enumerate(counts) if n
        )

    return mark_safe(  # holds numbers only
        f'<svg class="spark" width="120" height="{HEIGHT}" viewBox="0 0 {len(buckets)} {HEIGHT}"'
        ' preserveAspectRatio="none" aria-hidden="true">'
        f'<path class="calls" d="{bars([bucket.calls for bucket in buckets])}"/>'
        f'<path class="faults" d="{bars([bucket.faults for bucket in buckets])}"/></svg>'
    )
