"""The weekly report in words: sentences for its page, its Markdown export, and its chat message."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo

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
from skillops.quality.review import rate, report
from skillops.quality.review.models import Verdict
from skillops.quality.review.onsets import Onset
from skillops.quality.review.report import WeeklyReport
from skillops.quality.suspects.weeks import Week

MAX_PAIRS_IN_MESSAGE = 3
MAX_EXAMPLE_LENGTH = 200  # characters
# What could start markup, a link or a mention. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")


def report_title(week: Week) -> str:
    return _("Mis-routes in the week of %(monday)s") % {"monday": week}


def skill_label(name: str) -> str:
    return name or _("(no skill)")


def cause_label(value: str) -> str:
    return str(Verdict.Cause(value).label) if value else _("No cause recorded")


def describe_estimate(estimate: rate.Estimate) -> str:
    if estimate.rate is None:
        text = _("The rate needs %(enough)s judged calls of the random sample, and has %(judged)s.")
    elif estimate.is_floor:  # the confirmed mis-routes alone exceed the sample's estimate
        text = _(
            "The mis-route rate is at least %(rate)s, since %(confirmed)s mis-routes are confirmed. "
            "It may be up to %(high)s (95%% interval), from %(wrong)s wrong among %(judged)s calls "
            "picked at random."
        )
    else:
        text = _(
            "The estimated mis-route rate is %(rate)s (95%% interval: %(low)s to %(high)s), "
            "from %(wrong)s wrong among %(judged)s calls picked at random."
        )
    counts = {name: count(getattr(estimate, name)) for name in ("judged", "wrong", "confirmed")}
    shares = {"rate": percent(estimate.rate), "low": percent(estimate.low), "high": percent(estimate.high)}
    return text % {"enough": rate.MIN_JUDGED, **counts, **shares}


def describe_confirmed(misroutes: int, judged: int) -> str:
    counts = {"found": count(misroutes), "judged": count(judged)}
    return _("Confirmed mis-routes: %(found)s. Calls judged: %(judged)s.") % counts


def describe_pair(chosen: str, expected: str) -> str:
    if not chosen:
        return _("No skill was called where %(expected)s was needed") % {"expected": expected}
    if not expected:
        return _("%(chosen)s was called where no skill was needed") % {"chosen": chosen}
    return _("%(chosen)s was called instead of %(expected)s") % {"chosen": chosen, "expected": expected}


def describe_onset(onset: Onset, zone: tzinfo) -> str:
    """Say which description change came just before a pair's mis-routes began."""
    at, first = (f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" for moment in (onset.change.at, onset.first_at))
    text = _(
        "%(skill)s %(version)s went live with a new description at %(at)s. "
        "Confirmed mis-routes of this pair: %(before)s before it, and %(after)s from %(first)s on."
    )
    if onset.change.observed:
        text = _(
            "Models were first shown a new description of %(skill)s at %(at)s, just before the mis-routes. "
            "Confirmed mis-routes of this pair: %(before)s before it, and %(after)s from %(first)s on."
        )
    moments = {"at": at, "first": first}
    counts = {"before": count(onset.before), "after": count(onset.after)}
    return text % {"skill": onset.skill, "version": onset.change.new, **moments, **counts}


def describe_borrowed(onset: Onset) -> str:
    text = _("Words taken from the description of %(skill)s: %(words)s")
    return text % {"skill": onset.other, "words": " · ".join(onset.taken)}


def markdown(project: Project, weekly: WeeklyReport) -> str:
    return "\n\n".join(_markdown_blocks(project, weekly)) + "\n"


def _markdown_blocks(project: Project, weekly: WeeklyReport) -> Iterator[str]:
    yield f"# {_escape(project.name)}: {report_title(weekly.week)}"
    yield describe_estimate(weekly.estimate)
    yield describe_confirmed(weekly.estimate.confirmed, weekly.judged)
    if trend := [week for week in weekly.trend if week.judged or week.confirmed]:
        yield f"## {_('Mis-route rate by week')}"
        header = [_("Week"), _("Mis-route rate"), _("From"), _("To"), _("Sample judged")]
        yield _table([*header, _("Confirmed mis-routes")], map(_trend_row, trend))
    if weekly.pairs:
        yield f"## {_('Worst pairs')}"
        header = [_("Chosen"), _("Expected"), _("Calls"), _("Example request")]
        yield _table(header, map(_pair_row, weekly.pairs))
        yield from _change_blocks(project, weekly)
        yield f"## {_('Chosen against expected')}"
        (rows, columns), counts = weekly.axes, weekly.counts
        cells = ([skill_label(row), *(counts.get((row, column), "") for column in columns)] for row in rows)
        yield _table([_("Chosen ↓ Expected →"), *map(skill_label, columns)], cells)
    if weekly.causes:
        yield f"## {_('Causes')}"
        yield _table([_("Cause"), _("Calls")], ([cause_label(row.cause), row.calls] for row in weekly.causes))
    yield f"<{addresses.page_url(project, 'report', week=weekly.week)}>"


def _trend_row(row: rate.Estimate) -> list[object]:
    return [row.week, *map(percent, (row.rate, row.low, row.high)), row.judged, row.confirmed]


def _pair_row(pair: report.ConfusedPair) -> list[object]:
    return [*map(skill_label, (pair.chosen, pair.expected)), pair.calls, pair.example[:MAX_EXAMPLE_LENGTH]]


def _change_blocks(project: Project, weekly: WeeklyReport) -> Iterator[str]:
    for pairs in weekly.changes:
        for pair, onset in pairs:
            yield f"### {_escape(describe_pair(pair.chosen, pair.expected))}"
            yield _escape(describe_onset(onset, project.zone))
            if onset.taken:  # phrases that the change copied from the other skill's description
                yield _escape(describe_borrowed(onset))
        # Each line starts with - or +, so no line of a description can close the code block.
        signed = zip("-+", onset.change.texts, strict=True)
        lines = [f"{sign} {line}" for sign, text in signed for line in text.splitlines()]
        yield "\n".join(["```diff", *lines, "```"])


def _escape(value: object) -> str:
    """Escape Markdown. Signs for which some dialects ignore a backslash become HTML entities."""
    text = " ".join(str(value).split())
    return _MARKUP.sub(lambda sign: f"&#{ord(sign[0])};" if sign[0] in "<&~$@:" else f"\\{sign[0]}", text)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(_escape, header), ["---"] * len(header), *(map(_escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def send(*, actor: Actor, week: Week) -> int:
    """Send the report, and return how many destinations take it. The message holds no end user's words."""
    actor.require(Right.EDIT)
    project = actor.project
    title, body = lazy(report_title, str)(week), lazy(_message, str)(report.build(project, week))
    with transaction.atomic():
        link = addresses.page_url(project, "report", week=week)
        if destination_count := outbox.notify(project, title, body, link, topic=Topic.REPORTS):
            return destination_count
    raise Conflict(_("No destination takes weekly reports. An admin can add one under Alerts."))


def _message(weekly: WeeklyReport) -> str:
    lines = [describe_estimate(weekly.estimate), describe_confirmed(weekly.estimate.confirmed, weekly.judged)]
    for pair in weekly.pairs[:MAX_PAIRS_IN_MESSAGE]:
        lines += ["", f"{describe_pair(pair.chosen, pair.expected)} × {count(pair.calls)}"]
        if pair.onset:
            lines.append(describe_onset(pair.onset, weekly.week.zone))
            lines += [describe_borrowed(pair.onset)[: 2 * MAX_EXAMPLE_LENGTH]] if pair.onset.taken else []
    return "\n".join(lines)
