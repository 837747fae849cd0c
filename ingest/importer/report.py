"""What an import did, and its summary."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ingest.importer.files import Location
from ingest.importer.timestamps import Timestamp
from skillops.core.times import HOUR, SECOND

MAX_REASONS = 50
WIDEST_OFFSET = 14 * HOUR


class ImportReport:
    def __init__(self) -> None:
        self.spans = 0
        self.conversations = 0
        self.undated = 0
        self.other_signals = 0
        self.warnings: list[str] = []
        self.rejected: dict[Location, str] = {}
        self._ends: set[Timestamp] = set()  # the earliest and the latest, with a zone and without

    def accept(self, spans: int, starts: Iterable[Timestamp | None]) -> None:
        self.spans += spans
        known = [*self._ends, *filter(None, starts)]
        kinds = [[moment for moment in known if moment.zoned == zoned] for zoned in (True, False)]
        self._ends = {end(kind) for kind in kinds if kind for end in (min, max)}

    def reject(self, place: Location, reason: object) -> None:
        self.rejected.setdefault(place, str(reason))

    def warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_REASONS:
            self.warnings.append(warning)

    def period(self) -> dict[str, str]:
        """`from` and `to` for a page that shows everything accepted. With no `to`, it runs until now."""
        if not self._ends:
            return {}
        first, last = min(self._ends), max(self._ends)
        margin = WIDEST_OFFSET if len({end.zoned for end in self._ends}) > 1 else 0
        period = {"from": first._replace(us=first.us - margin).iso("seconds")}
        if not self.undated:
            period["to"] = last._replace(us=last.us + margin + SECOND).iso("seconds")
        return period

    def summary(self, project: str, link: str) -> str:
        # Names and reasons quote the files, whose control characters must not reach a terminal.
        return "\n".join(
            "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
            for line in self._lines(project, link)
        )

    def _lines(self, project: str, link: str) -> Iterator[str]:
        source = f" ({pluralize(self.conversations, 'conversation')})" if self.conversations else ""
        yield f"Imported {pluralize(self.spans, 'span')}{source} into {project}."
        if self._ends:
            first, last = min(self._ends), max(self._ends)
            zone = "" if first.zoned and last.zoned else " (in the project's time zone where there is no Z)"
            yield f"From {first.iso('seconds')} to {last.iso('seconds')}{zone}"
        if self.spans:
            yield link
        if self.undated:
            undated = pluralize(self.undated, "conversation")
            yield f"No times in {undated}: dated at first import, without latency."
        if self.other_signals:
            yield f"Skipped {pluralize(self.other_signals, 'export')} of OTLP metrics or logs."
        yield from (f"Warning: {warning}" for warning in self.warnings)
        if self.rejected:
            yield "Rejected:"
            yield from self._rejections()

    def _rejections(self) -> Iterator[str]:
        groups: dict[tuple[str, str], list[Location]] = defaultdict(list)
        for place, reason in sorted(self.rejected.items()):
            if place.line and len(groups) >= MAX_REASONS and (place.file, reason) not in groups:
                reason = "other reasons, which show once those above are fixed"
            groups[place.file, reason].append(place)
        for (file, reason), places in groups.items():
            noun = "lines" if len(places) > 1 else "line"
            yield f"  {file}, {noun} {_ranges(places)}: {reason}" if places[0].line else f"  {file}: {reason}"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _ranges(places: list[Location]) -> str:
    """Such as `2, 5-9, 12 (item 3), 14 (items 1-40)`."""
    runs: list[tuple[Location, Location]] = []
    for place in places:
        before = place._replace(item=place.item - 1) if place.item else place._replace(line=place.line - 1)
        runs.append((runs.pop()[0] if runs and runs[-1][1] == before else place, place))
    return ", ".join(_run(first, last) for first, last in runs)


def _run(first: Location, last: Location) -> str:
    if not first.item:
        return str(first.line) if first == last else f"{first.line}-{last.line}"
    return (
        f"{first.line} (item {first.item})"
        if first == last
        else f"{first.line} (items {first.item}-{last.item})"
    )
