"""The release: who gets which version of a skill, as one immutable value.

`transitions` makes new releases, and `assignment` reads them.
"""

from datetime import datetime
from typing import Any

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from skillops.accounts.models import AuditActions
from skillops.definitions.risk import Risk

INTERNAL_GROUP = "internal"


class Stage(models.TextChoices):
    """The stages of a rollout, in order. Each stage includes the users of the earlier stages."""

    INTERNAL = "internal", _("Internal users")
    WHITELIST = "whitelist", _("Whitelist")
    PERCENT = "percent", _("Percentage")
    FULL = "full", _("Everyone")


class State(models.TextChoices):
    ONLINE = "online", pgettext_lazy("state", "Online")
    GREY = "grey", pgettext_lazy("state", "Grey")  # a rollout is in progress
    OFFLINE = "offline", pgettext_lazy("state", "Offline")


class Step(msgspec.Struct, frozen=True):
    """A position in a rollout. With a minimum, the guard takes the plan's next step once it is met."""

    stage: str
    percent: float = 0  # only in the stage `percent`
    min_minutes: int = 0
    min_users: int = 0  # end users who call the candidate during this step

    @property
    def minimums(self) -> tuple[int, int]:
        return self.min_minutes, self.min_users

    @property
    def width(self) -> tuple[int, float]:
        """A sort key: a wider step reaches more users."""
        return Stage.values.index(self.stage), self.percent


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The guard rolls back at these multiples of the stable version's latency and cost. None is no limit."""

    latency: float | None = 3
    cost: float | None = 3


class Release(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    risk: str = Risk.UNRATED.value  # the skill's rating
    rated_by_hand: bool = False  # a member rated it, so promoting a version does not change `risk`
    rated: frozenset[str] = frozenset()  # the versions whose declared risk the skill's rating overrides
    # A low or medium risk that is still only its author's claim: see `rollouts.approvals.first_ratings`.
    risk_unconfirmed: bool = False

    # The skill had traffic before it was registered, so agents keep their default until a version is stable.
    already_running: bool = False
    stable: str = ""
    earlier: tuple[str, ...] = ()  # former stable versions, oldest first; a rollback restores the last
    candidate: str = ""
    step: Step | None = None  # set while there is a candidate
    plan: tuple[Step, ...] = ()  # further steps, approved with this one
    plan_expires_at: datetime | None = None  # when the plan's approval ends; None if it needed none
    limits: Limits = Limits()  # for the candidate or, if there is none, for the stable version
    # The stable version's limits while there is a candidate. It is guarded for a day after its promotion.
    stable_limits: Limits = Limits()

    internal_group: str = INTERNAL_GROUP  # the group that gets the candidate at the first stage
    whitelist: frozenset[str] = frozenset()  # end users' ids
    groups: frozenset[str] = frozenset()  # shared groups that are part of the whitelist

    switched_off: bool = False  # nobody gets any version
    paused: bool = False  # nobody gets the candidate
    whitelist_off: bool = False  # being on the whitelist does not give the candidate

    @property
    def state(self) -> State:
        if self.switched_off or not self.live:
            return State.OFFLINE
        return State.GREY if self.candidate else State.ONLINE

    @property
    def uses_default(self) -> bool:
        """Whether users who do not get the candidate keep the agent's own default version."""
        return self.already_running and not (self.stable or self.switched_off)

    @property
    def newest(self) -> str:
        """The candidate or, with no rollout in progress, the stable version."""
        return self.candidate or self.stable

    @property
    def previous(self) -> str:
        """The version that was stable before the current stable version, if any."""
        return self.earlier[-1] if self.earlier else ""

    @property
    def live(self) -> set[str]:
        """The stable version and the candidate, where there are any."""
        return {self.stable, self.candidate} - {""}

    @property
    def stage(self) -> str:
        return self.step.stage if self.step else ""

    @property
    def percent(self) -> float:
        return self.step.percent if self.step else 0

    @property
    def advances_by_itself(self) -> bool:
        return bool(self.plan and self.step and any(self.step.minimums))

    @property
    def named_groups(self) -> frozenset[str]:
        """The internal group and the groups on the whitelist."""
        return self.groups | {self.internal_group}

    def limits_of(self, version: str) -> Limits:
        """The limits that a live version is held to. Any other version starts from the defaults."""
        if version == self.newest:
            return self.limits
        return self.stable_limits if version == self.stable else Limits()

    def reaches(self, stage: str) -> bool:
        """Whether a rollout is in progress, and is at this stage or a later stage."""
        return self.step is not None and self.step.width >= Step(stage).width


def to_stored(release: Release) -> dict[str, Any]:
    """The release as JSON data, with its sets sorted so that equal releases compare equal."""
    return msgspec.json.decode(msgspec.json.encode(release, order="deterministic"))


class Action(AuditActions):
    """What can be done to a release or a group. The values are the actions of the audit log."""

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
    SEPARATE = "skill.separated", _("Given its own release")
    REJOIN = "skill.rejoined", _("Returned to production's release")
    SET_GROUP = "group.changed", _("Group changed")
