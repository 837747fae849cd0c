"""Who runs which version of a skill, as one value. `moves` changes it, and `deciding` reads it."""

from typing import Any

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from skillops.accounts.models import AuditActions
from skillops.definitions.risk import Risk

INTERNAL_GROUP = "internal"


class Stage(models.TextChoices):
    """Each includes those before it."""

    INTERNAL = "internal", _("Internal users")
    WHITELIST = "whitelist", _("Whitelist")
    PERCENT = "percent", _("Percentage")
    FULL = "full", _("Everyone")


class State(models.TextChoices):
    ONLINE = "online", pgettext_lazy("state", "Online")
    GREY = "grey", pgettext_lazy("state", "Grey")
    OFFLINE = "offline", pgettext_lazy("state", "Offline")


class Step(msgspec.Struct, frozen=True):
    stage: str
    percent: float = 0  # only in the stage of that name

    @property
    def width(self) -> tuple[int, float]:
        return Stage.values.index(self.stage), self.percent


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The multiples of the stable version's latency and cost at which the guard rolls back. None: never."""

    latency: float | None = 3
    cost: float | None = 3


class Release(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    risk: str = Risk.UNRATED.value
    rated_by_hand: bool = False
    # Versions for which the skill's rating stands in place of what their definitions say.
    rated: frozenset[str] = frozenset()
    # A low or medium risk that is only its author's claim so far: see `first_ratings`.
    risk_unconfirmed: bool = False

    # It served traffic before it was registered. Until a version is stable, agents keep running their own.
    already_running: bool = False
    stable: str = ""
    earlier: tuple[str, ...] = ()  # what rollbacks restore, last first
    candidate: str = ""
    step: Step | None = None  # set while there is a candidate
    plan: tuple[Step, ...] = ()  # further steps, approved with this one
    limits: Limits = Limits()  # the candidate's, or with no candidate the stable version's
    # Set while there is a candidate, since the stable version may still be in its day of watch after `full`.
    stable_limits: Limits = Limits()

    internal_group: str = INTERNAL_GROUP
    whitelist: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()  # shared groups that are part of the whitelist

    switched_off: bool = False
    paused: bool = False
    whitelist_off: bool = False

    @property
    def state(self) -> State:
        if self.switched_off or not (self.stable or self.candidate):
            return State.OFFLINE
        return State.GREY if self.candidate else State.ONLINE

    @property
    def uses_default(self) -> bool:
        """Whether users who do not get the candidate keep the agent's own default version."""
        return self.already_running and not (self.stable or self.switched_off)

    @property
    def stage(self) -> str:
        return self.step.stage if self.step else ""

    @property
    def percent(self) -> float:
        return self.step.percent if self.step else 0

    @property
    def named_groups(self) -> frozenset[str]:
        return self.groups | {self.internal_group}

    def limits_of(self, version: str) -> Limits:
        """The limits that a live version is held to. Any other version starts from the defaults."""
        if version == (self.candidate or self.stable):
            return self.limits
        return self.stable_limits if version == self.stable else Limits()

    def reaches(self, stage: str) -> bool:
        return self.step is not None and self.step.width >= Step(stage).width


def to_stored(release: Release) -> dict[str, Any]:
    """As JSON gives it back, with its sets sorted."""
    return msgspec.json.decode(msgspec.json.encode(release, order="deterministic"))


class Action(AuditActions):
    """The values are the audit log's."""

    BASELINE = "skill.baseline", _("Recorded as live")
    ROLL_OUT = "skill.rolled_out", _("Rolled out")
    ROLL_BACK = "skill.rolled_back", _("Rolled back")
    PAUSE = "skill.paused", _("Rollout paused")
    RESUME = "skill.resumed", _("Rollout resumed")
    SWITCH_OFF = "skill.switched_off", _("Taken offline")
    SWITCH_ON = "skill.switched_on", _("Brought online")
    WHITELIST_OFF = "skill.whitelist_off", _("Whitelist switched off")
    WHITELIST_ON = "skill.whitelist_on", _("Whitelist switched on")
    SET_WHITELIST = "skill.whitelist_changed", _("Whitelist changed")
    RATE = "skill.rated", _("Risk rated")
    SET_GROUP = "group.changed", _("Group changed")
