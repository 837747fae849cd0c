"""The report's sentences, shared by its page, its Markdown and its message."""

from datetime import tzinfo

from django.utils.translation import gettext as _

from skillops.core.formatting import count, percent
from skillops.review import rate
from skillops.review.models import Verdict
from skillops.review.onsets import Onset
from skillops.suspects.weeks import Week


def title(week: Week) -> str:
    return _("Mis-routes in the week of %(monday)s") % {"monday": week}


def skill(name: str) -> str:
    return name or _("(no skill)")


def cause(value: str) -> str:
    return str(Verdict.Cause(value).label) if value else _("No cause recorded")


def estimate(one: rate.Estimate) -> str:
    figures = {"judged": count(one.judged), "wrong": count(one.wrong), "enough": rate.ENOUGH}
    if one.rate is None:
        text = _("The rate needs %(enough)s judged calls of the random sample, and has %(judged)s.")
        return text % figures
    if one.is_floor:
        return _(
            "The mis-route rate is at least %(rate)s, since %(confirmed)s mis-routes are confirmed. "
            "It may be up to %(high)s (95%% interval), from %(wrong)s wrong among %(judged)s calls "
            "picked at random."
        ) % {
            **figures,
            "rate": percent(one.rate),
            "high": percent(one.high),
            "confirmed": count(one.confirmed),
        }
    return _(
        "The estimated mis-route rate is %(rate)s (95%% interval: %(low)s to %(high)s), "
        "from %(wrong)s wrong among %(judged)s calls picked at random."
    ) % {**figures, "rate": percent(one.rate), "low": percent(one.low), "high": percent(one.high)}


def confirmed(found: int, judged: int) -> str:
    return _("Confirmed mis-routes: %(found)s. Calls judged: %(judged)s.") % {
        "found": count(found),
        "judged": count(judged),
    }


def pair(chosen: str, expected: str) -> str:
    if not chosen:
        return _("No skill was called where %(expected)s was needed") % {"expected": expected}
    if not expected:
        return _("%(chosen)s was called where no skill was needed") % {"chosen": chosen}
    return _("%(chosen)s was called instead of %(expected)s") % {"chosen": chosen, "expected": expected}


def onset(one: Onset, zone: tzinfo) -> str:
    at, first = (f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" for moment in (one.change.at, one.first_at))
    return _(
        "%(skill)s %(version)s went live with a new description at %(at)s. "
        "Confirmed mis-routes of this pair: %(before)s before it, and %(after)s from %(first)s on."
    ) % {
        "skill": one.skill,
        "version": one.change.new.label,
        "at": at,
        "first": first,
        "before": count(one.before),
        "after": count(one.after),
    }


def taken(one: Onset) -> str:
    return _("Words taken from the description of %(skill)s: %(words)s") % {
        "skill": one.other,
        "words": " · ".join(one.taken),
    }
