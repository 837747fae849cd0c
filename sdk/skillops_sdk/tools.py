"""What an end user's model should be shown of a tool, decided locally. The gateway and adapters use this."""

from dataclasses import dataclass

from skillops_sdk import client
from skillops_sdk.rollouts import Definition, Definitions

REFUSAL = (
    "The tool {skill} is not available to this user at the moment, and nothing was done. Do not call it "
    "again. Use another tool if one fits, or tell the user that this cannot be done right now."
)


@dataclass(frozen=True, kw_only=True)
class Assignment(Definition):
    """One user's version of a skill, with that version's definition."""

    skill: str
    version: str = ""  # empty if the tool is withheld, or if the agent keeps its own default
    withheld: bool = False  # hide the tool, and refuse its calls
    registered: bool = False
    high_risk: bool = False

    @property
    def refusal(self) -> str:
        """The result to give a model that calls a withheld tool."""
        return REFUSAL.format(skill=self.skill)


def assign(skill: str, user_id: str, *, default: str = "") -> Assignment:
    """Decide for one user. `default` is the version that users keep while none is released to them.

    An unregistered tool is left as it is, and so is every tool while no rules are known.
    """
    if (rules := client.get().rules()) is None:
        return Assignment(skill=skill)
    rule, known = rules.get(skill), rules.definitions.get(skill, Definitions())
    version = rule.version_for(user_id, default) if rule else default
    return Assignment(
        **vars(known.versions.get(version, Definition())),
        skill=skill,
        version=version,
        withheld=rule is not None and not version and not rule.uses_default,
        registered=rule is not None or skill in rules.definitions,
        high_risk=known.high_risk,
    )


def definitions(skill: str) -> Definitions:
    """The definitions of a skill's live versions, and the default that a gateway passes to `assign`."""
    rules = client.get().rules()
    return Definitions() if rules is None else rules.definitions.get(skill, Definitions())
