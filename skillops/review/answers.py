"""What a verdict says, and whether it can be said of a choice."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.evals import case_fields
from skillops.review.models import Verdict
from skillops.suspects.models import Suspect
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope

Kind = Verdict.Kind
RAN_WITHIN = 35 * times.DAY


@dataclass(frozen=True)
class Answer:
    kind: str
    expected_skill: str = ""  # only for `wrong_skill`
    expected_params: str = ""  # JSON text
    cause: str = ""
    note: str = ""

    def expected(self, chosen: str) -> str:
        """The skill that should have been called, given the one that was."""
        if self.kind == Kind.WRONG_SKILL:
            if not self.expected_skill:
                raise InvalidRequest(
                    _("Name the skill that should have been called."), field="expected_skill"
                )
            if self.expected_skill == chosen:
                raise InvalidRequest(
                    _("%(skill)s is the skill that was called. Name another, or judge it correct.")
                    % {"skill": chosen},
                    field="expected_skill",
                )
            return self.expected_skill
        if not chosen and self.kind != Kind.CORRECT:
            raise InvalidRequest(
                _("No skill was called here. Judge that correct, or name a skill."), field="kind"
            )
        expected = "" if self.kind == Kind.NO_SKILL else chosen
        if self.expected_skill not in ("", expected):
            raise InvalidRequest(
                _("Only the verdict wrong_skill names another skill."), field="expected_skill"
            )
        return expected

    def params(self, expected: str) -> str:
        """As a case would store them."""
        if (text := case_fields.params(self.expected_params)) and not expected:
            raise InvalidRequest(
                _("Where no skill is expected, no params are either."), field="expected_params"
            )
        return text


def known_skills(project: Project, also: Iterable[str] = ()) -> list[str]:
    """Registered or seen by a scan, since a team may review before it has a registry."""
    seen = Suspect.objects.filter(scan__project=project).order_by().values_list("skill", "suggested_skill")
    names = {name for pair in seen.distinct() for name in pair}
    return sorted({*project.skills.values_list("name", flat=True), *names, *also} - {""})


def require_known(project: Project, name: str, also: Iterable[str]) -> None:
    """A misspelt name would become a case that no router can pass."""
    if not name or name in (known := known_skills(project, also)):
        return
    # Asked last, so that most verdicts need no ClickHouse.
    lately = Scope(project.id, times.now_us() - RAN_WITHIN, times.now_us())
    if name in (ran := metrics.by_skill(lately, ["calls"])):
        return
    if meant := get_close_matches(name, [*known, *ran], 1):
        text = _("There is no skill named %(name)s. Did you mean %(meant)s?") % {
            "name": name,
            "meant": meant[0],
        }
    else:
        text = _("There is no skill named %(name)s. Register it first.") % {"name": name}
    raise InvalidRequest(text, field="expected_skill")
