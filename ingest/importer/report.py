"""Collecting what an import accepted and rejected, and printing its summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ingest.importer.files import Location, Timestamp
from skillops.core.times import HOUR, SECOND

MAX_REASONS = 50  # how many warnings, and how many reasons for rejection, the summary lists
MAX_UTC_OFFSET_US = 14 * HOUR  # how far off a time without a zone may be
ZONE_HINT = " (in the project's time zone where there is no Z)"


class ImportReport:
    def __init__(self) -> None:
        self.accepted = Counter[str]()  # by noun: "span" or "log record"
        self.conversations = 0
        self.undated_conversations = 0  # conversations without any time
        self.skipped_exports = 0  # OTLP exports of metrics
        self.skipped_files = 0  # files in a folder that hold no traffic
        self.warnings: list[str] = []
        self.rejected: dict[Location, str] = {}
        self._time_bounds: set[Timestamp] = set()  # the earliest and the latest, with a zone and without

    def accept(self, count: int, starts: Iterable[Timestamp | None], noun: str = "span") -> None:
        self.accepted[noun] += count
        times = [*self._time_bounds, *filter(None, starts)]
        groups = [[time for time in times if time.has_zone == has_zone] for has_zone in (True, False)]
        self._time_bounds = {bound(group) for group in groups if group for bound in (min, max)}

    def reject(self, location: Location, reason: object) -> None:
        self.rejected.setdefault(location, str(reason))

    def warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_REASONS and warning not in self.warnings:
            self.warnings.append(warning)

    def period(self) -> dict[str, str]:
        """`from` and `to` for a page that shows everything accepted. With no `to`, it runs until now."""
        if not self._time_bounds:
            return {}
        first, last = min(self._time_bounds), max(self._time_bounds)
        margin = MAX_UTC_OFFSET_US if len({bound.has_zone for bound in self._time_bounds}) > 1 else 0
        period = {"from": first._replace(us=first.us - margin).iso("seconds")}
        if not self.undated_conversations:
            period["to"] = last._replace(us=last.us + margin + SECOND).iso("seconds")
        return period

    def summary(self, project: str, link: str) -> str:
        # Names and reasons quote the files, whose control characters must not reach a terminal.
        return "\n".join(
            "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
            for line in self._lines(project, link)
        )

    def _lines(self, project: str, link: str) -> Iterator[str]:
        source = f" ({pluralize(self.conversations, 'conversation')})" if self.conversations else ""
        counts = " and ".join(pluralize(count, noun) for noun, count in self.accepted.items())
        yield f"Imported {counts or '0 spans'}{source} into {project}."
        if self._time_bounds:
            first, last = min(self._time_bounds), max(self._time_bounds)
            zone = "" if first.has_zone and last.has_zone else ZONE_HINT
            yield f"From {first.iso('seconds')} to {last.iso('seconds')}{zone}"
        if self.accepted.total():
            yield link
        if self.undated_conversations:
            undated = pluralize(self.undated_conversations, "conversation")
            yield f"No times in {undated}: dated at first import, without latency."
        if self.skipped_exports:
            yield f"Skipped {pluralize(self.skipped_exports, 'export')} of OTLP metrics."
        if self.skipped_files:
            yield f"Skipped {pluralize(self.skipped_files, 'file')} without traffic."
        yield from (f"Warning: {warning}" for warning in self.warnings)
        if self.rejected:
            yield "Rejected:"
            yield from self._rejections()

    def _rejections(self) -> Iterator[str]:
        groups: dict[tuple[str, str], list[Location]] = defaultdict(list)
        for location, reason in sorted(self.rejected.items()):
            if location.line and len(groups) >= MAX_REASONS and (location.file, reason) not in groups:
                reason = "other reasons, which show once those above are fixed"
            groups[location.file, reason].append(location)
        for (file, reason), locations in groups.items():
            noun = "lines" if len(locations) > 1 else "line"
            where = f", {noun} {_ranges(locations)}" if locations[0].line else ""
            yield f"  {file}{where}: {reason}"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _ranges(locations: list[Location]) -> str:
    """Format locations like `2, 5-9, 12 (item 3), 14 (items 1-40)`."""
    ranges: list[tuple[Location, Location]] = []
    for location in locations:
        file, line, item = location
        previous = Location(file, line, item - 1) if item else Location(file, line - 1)
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == previous else location, location))
    return ", ".join(_range(first, last) for first, last in ranges)


def _range(first: Location, last: Location) -> str:
    if not first.item:
        return str(first.line) if first == last else f"{first.line}-{last.line}"
    items = f"item {first.item}" if first == last else f"items {first.item}-{last.item}"
    return f"{first.line} ({items})"
