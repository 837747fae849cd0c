"""Choosing the loaded version of a skill that the rollout rules give a user."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from skillops_sdk import client
from skillops_sdk.loading.definitions import RISKS, Definition
from skillops_sdk.loading.library import Library
from skillops_sdk.loading.versions import LoadedSkill
from skillops_sdk.results import SkillError
from skillops_sdk.rollouts import Rule


class ResolvedVersion(NamedTuple):
    skill: LoadedSkill
    definition: Definition  # with the higher of the server's risk level and its own
    missing_version: str = ""  # the user's candidate, if it is not loaded and the stable version runs


def rules() -> Mapping[str, Rule] | None:
    """Return the rollout rules, or None without a server. If it has never answered, nothing is released."""
    rollouts = client.get().rollouts
    return (rollouts.rules() or {}) if rollouts else None


def unregistered_warning(library: Library) -> str:
    """Return a warning about skills that the server does not know, which are silently not offered."""
    if (known := rules()) is None or not (names := sorted(set(library.names()) - set(known))):
        return ""
    return (
        f"not offered, since the server has not released them: {', '.join(names)}. "
        "Push and release them, or run without SKILLOPS_URL or with governed=False"
    )


def resolve(library: Library, known: Mapping[str, Rule] | None, name: str, user_id: str) -> ResolvedVersion:
    latest, rule = library.find(name), (known or {}).get(name)
    if not latest and not rule:
        raise SkillError("UNKNOWN_SKILL", error_class="param", detail=f"unknown skill {name}")
    if latest and known is None:
        return ResolvedVersion(latest, latest.definition)
    if not rule or not (version := rule.version_for(user_id)):
        detail = (
            "no version is released to this user"
            if rule
            else "it is not registered or released, or no rules are known yet"
        )
        raise SkillError("NOT_RELEASED", error_class="permission", detail=detail)
    # If the candidate is not loaded, use the stable version, which is released to everyone.
    if not (skill := library.find(name, version) or (rule.stable and library.find(name, rule.stable))):
        holds = f"holds {latest.definition.version or 'no version'}" if latest else "is missing or broken"
        raise SkillError(
            "NOT_LOADED", error_class="system", detail=f"{version} is released, but the folder {holds}"
        )
    risks = [rule.risk if rule.risk in RISKS else "high", *{skill.definition.risk} - {"unrated"}]
    definition = replace(skill.definition, risk=max(risks, key=RISKS.index))
    return ResolvedVersion(skill, definition, version if version != definition.version else "")
