"""The risk levels of skills."""

from collections.abc import Iterable

from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy


class Risk(models.TextChoices):
    """In rising order. Unrated needs approval as high does, but ranks lower so that high counts as a rise."""

    LOW = "low", pgettext_lazy("risk", "Low")
    MEDIUM = "medium", pgettext_lazy("risk", "Medium")
    UNRATED = "unrated", pgettext_lazy("risk", "Unrated")
    HIGH = "high", pgettext_lazy("risk", "High")


RATINGS = (Risk.LOW, Risk.MEDIUM, Risk.HIGH)  # the levels that a member can choose
MEANINGS = {
    Risk.LOW: _("Reads nothing sensitive"),
    Risk.MEDIUM: _("Changes data, or sees other people's"),
    Risk.UNRATED: _("Treated as high until someone rates it"),
    Risk.HIGH: _("Money, accounts or bulk messages"),
}


def rank(risk: str) -> int:
    return Risk.values.index(risk)


def highest(risks: Iterable[str]) -> str:
    return max(risks, key=rank)


def needs_approval(risk: str) -> bool:
    return risk in (Risk.UNRATED, Risk.HIGH)
