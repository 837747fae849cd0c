"""A proposed description: advice on writing it, a preview with its patch, and its eval.

`publishing.descriptions` registers it as a version.
"""

import re
from dataclasses import dataclass
from difflib import unified_diff

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, InvalidRequest
from skillops.definitions import formats, names, skill_yaml, text_diff
from skillops.definitions.manifest import Manifest
from skillops.quality.descriptions import checks, drafts, evidence
from skillops.quality.evals import runs
from skillops.quality.evals.models import Run
from skillops.quality.text import quoting
from skillops.registry import skills
from skillops.registry.models import Skill

MAX_CHARACTERS = 20_000


@dataclass(frozen=True)
class Advice:
    skill: str
    base: str  # the version that the draft starts from
    description: str
    warnings: checks.Warnings
    draft: drafts.DescriptionDraft
    next_version: str
    later: list[str]  # versions registered after `base`, which the draft does not build on


@dataclass(frozen=True)
class Preview:
    pieces: list[text_diff.Piece]  # the diff of the two descriptions
    warnings: checks.Warnings
    quotes: list[evidence.Quote]
    identifiers: list[str]  # new ones that may be personal, such as an order number
    path: str
    patch: str
    skill_yaml: str


def advise(project: Project, name: str) -> Advice:
    skill = skills.named(project, name)
    current = _current_manifest(skill)
    live = {manifest.name: manifest for manifest in skills.live_manifests(project)}
    text = current.behaviour.description
    return Advice(
        skill.name,
        current.version,
        text,
        checks.check(skill.name, text, {name: other.behaviour.description for name, other in live.items()}),
        drafts.draft(current, live, evidence.confirmed_requests(project, skill.name)),
        next_label(skill, current),
        [version.label for version in skill.versions.filter(id__gt=skills.current_version(skill).pk)],
    )


def preview(project: Project, name: str, *, description: str, version: str = "", base: str = "") -> Preview:
    skill = skills.named(project, name)
    old, new = _old_and_new(skill, description, version, base)
    before, after = old.behaviour.description, new.behaviour.description
    live = checks.live_descriptions(project)
    path = f"{formats.folder_names(list({*live, skill.name}))[skill.name]}/{skill_yaml.FILE}"
    files = [skill_yaml.write(manifest) for manifest in (old, new if before != after else old)]
    # Not `splitlines`, which also splits at characters that `patch` does not.
    first, second = (re.findall(r"[^\n]*\n", file) for file in files)
    return Preview(
        text_diff.compare(before, after),
        checks.check(skill.name, after, live),
        evidence.new_quotes(project, evidence.confirmed_requests(project, skill.name), before, after),
        [one for one in quoting.identifiers(after) if one not in before and not any(one in n for n in live)],
        path,
        "".join(unified_diff(first, second, f"a/{path}", f"b/{path}")),
        files[1],
    )


def evaluate(*, actor: Actor, name: str, description: str, version: str = "", base: str = "") -> Run:
    actor.require(Right.EDIT)
    project = actor.project
    new = changed_manifest(skills.named(project, name), description, version, base)
    return runs.request(project=project, changed={new.name: new.behaviour}, by=actor.user, cause="draft")


def next_label(skill: Skill, current: Manifest) -> str:
    """The first free label after the current one, or "" where labels are derived from the content."""
    if current.version == current.behaviour.digest[:12]:
        return ""
    taken = set(skill.versions.values_list("label", flat=True))
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", current.version)
    numbered = None if is_date else re.fullmatch(r"(.*\D|)(\d{1,6})", current.version)
    stem, digits = numbered.groups() if numbered else (f"{current.version}.", "0")
    number = int(digits) + 1
    while (label := f"{stem}{number:0{len(digits)}}") in taken:
        number += 1
    return label if names.is_valid(label) else ""


def _current_manifest(skill: Skill) -> Manifest:
    return skills.manifest_of(skill, skills.current_version(skill))


def _old_and_new(skill: Skill, description: str, version: str, base: str) -> tuple[Manifest, Manifest]:
    old = _current_manifest(skill)
    if base and base != old.version:
        text = _("%(skill)s is now at %(now)s, not %(base)s. Copy your text, and reload to draft from there.")
        raise Conflict(text % {"skill": skill, "now": old.version, "base": base}, field="base")
    if not (text := description.replace("\r\n", "\n").strip()):
        raise InvalidRequest(_("The description is empty."), field="description")
    same = text == old.behaviour.description.replace("\r\n", "\n").strip()
    behaviour = old.behaviour if same else replace(old.behaviour, description=text)
    label = names.validate(version, "version") if version else next_label(skill, old)
    return old, replace(old, behaviour=behaviour, declared_version=label)


def changed_manifest(skill: Skill, description: str, version: str, base: str) -> Manifest:
    """The skill's manifest with the new description. Refuses a description that changes nothing."""
    old, new = _old_and_new(skill, description, version, base)
    if old.behaviour == new.behaviour:
        raise InvalidRequest(_("This is the current description. Edit it first."), field="description")
    return new
