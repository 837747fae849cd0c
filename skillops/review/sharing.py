"""The report as Markdown, and as a message."""

import re
from collections.abc import Iterable, Iterator, Sequence

from django.db import transaction
from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops.accounts import addresses
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.core.errors import Conflict
from skillops.core.formatting import count, percent
from skillops.review import report, wording
from skillops.review.report import Report
from skillops.suspects.weeks import Week

PAIRS_SENT = 3
EXAMPLE = 200  # characters
# What could start markup, a link or a mention. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")


def markdown(project: Project, found: Report) -> str:
    return "\n\n".join(_blocks(project, found)) + "\n"


def _blocks(project: Project, found: Report) -> Iterator[str]:
    yield f"# {_text(project.name)}: {wording.title(found.week)}"
    yield wording.estimate(found.estimate)
    yield wording.confirmed(found.estimate.confirmed, found.judged)
    if trend := [one for one in found.trend if one.judged or one.confirmed]:
        yield f"## {_('Mis-route rate by week')}"
        yield _table(
            [
                _("Week"),
                _("Mis-route rate"),
                _("From"),
                _("To"),
                _("Sample judged"),
                _("Confirmed mis-routes"),
            ],
            (
                [one.week, *map(percent, (one.rate, one.low, one.high)), one.judged, one.confirmed]
                for one in trend
            ),
        )
    if found.pairs:
        yield f"## {_('Worst pairs')}"
        yield _table(
            [_("Chosen"), _("Expected"), _("Calls"), _("Example request")],
            (
                [wording.skill(one.chosen), wording.skill(one.expected), one.calls, one.example[:EXAMPLE]]
                for one in found.pairs
            ),
        )
        yield from _changes(project, found)
        yield f"## {_('Chosen against expected')}"
        (rows, columns), counts = found.axes, found.counts
        yield _table(
            [_("Chosen ↓ Expected →"), *map(wording.skill, columns)],
            ([wording.skill(row), *(counts.get((row, column), "") for column in columns)] for row in rows),
        )
    if found.causes:
        yield f"## {_('Causes')}"
        yield _table(
            [_("Cause"), _("Calls")], ([wording.cause(one.cause), one.calls] for one in found.causes)
        )
    yield f"<{addresses.page_url(project, 'report', week=found.week)}>"


def _changes(project: Project, found: Report) -> Iterator[str]:
    for pairs in found.changes:
        for pair, onset in pairs:
            yield f"### {_text(wording.pair(pair.chosen, pair.expected))}"
            yield _text(wording.onset(onset, project.zone))
            if onset.taken:
                yield _text(wording.taken(onset))
        # Each line starts with a sign, so none can close the block.
        signed = zip("-+", onset.change.texts, strict=True)
        lines = [f"{sign} {line}" for sign, text in signed for line in text.splitlines()]
        yield "\n".join(["```diff", *lines, "```"])


def _text(value: object) -> str:
    return _MARKUP.sub(lambda sign: _escaped(sign[0]), " ".join(str(value).split()))


def _escaped(sign: str) -> str:
    """Outside CommonMark a backslash works on some signs only, and `\\<` still opens a tag."""
    return f"&#{ord(sign)};" if sign in "<&~$@:" else f"\\{sign}"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(_text, head), ["---"] * len(head), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def send(*, actor: Actor, week: Week) -> int:
    """Returns how many destinations take it. The message holds no end user's words."""
    actor.require(Right.EDIT)
    project = actor.project
    title, body = lazy(wording.title, str)(week), lazy(_message, str)(report.of(project, week))
    with transaction.atomic():
        link = addresses.page_url(project, "report", week=week)
        if taken := outbox.notify(project, title, body, link, topic=Topic.REPORTS):
            return taken
    raise Conflict(_("No destination takes weekly reports. An admin can add one under Alerts."))


def _message(found: Report) -> str:
    lines = [wording.estimate(found.estimate), wording.confirmed(found.estimate.confirmed, found.judged)]
    for pair in found.pairs[:PAIRS_SENT]:
        lines += ["", f"{wording.pair(pair.chosen, pair.expected)} × {count(pair.calls)}"]
        if pair.onset:
            lines.append(wording.onset(pair.onset, found.week.zone))
            lines += [wording.taken(pair.onset)[: 2 * EXAMPLE]] if pair.onset.taken else []
    return "\n".join(lines)
