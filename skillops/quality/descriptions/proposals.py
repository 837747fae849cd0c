"""Advises on a new description for a skill, previews it as a patch, and requests its eval.

`publishing.descriptions` registers the description as a version.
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
    description: str  # `base`'s description, which `warnings` are about
    warnings: checks.Warnings
    draft: drafts.DescriptionDraft
    next_version: str  # the label suggested for the new version; see `next_label`
    later: list[str]  # versions registered after `base`, which the draft does not build on


@dataclass(frozen=True)
class Preview:
    pieces: list[text_diff.Piece]  # the diff of the two descriptions
    warnings: checks.Warnings
    quotes: list[evidence.Quote]  # end users' requests that the new text quotes, and the old did not
    identifiers: list[str]  # added by the new text, and possibly personal, such as an order number
    path: str  # of the skill.yaml that `patch` changes
    patch: str
    skill_yaml: str  # the whole file, with the new description


def advise(project: Project, name: str) -> Advice:
    skill = skills.named(project, name)
    current = _current_manifest(skill)
    catalogue = {manifest.name: manifest for manifest in skills.live_manifests(project)}
    text = current.behaviour.description
    return Advice(
        skill.name,
        current.version,
        text,
        checks.check(skill.name, text, {name: catalogue[name].behaviour.description for name in catalogue}),
        drafts.draft(current, catalogue, evidence.confirmed_requests(project, skill.name)),
        next_label(skill, current),
        [version.label for version in skill.versions.filter(id__gt=skills.current_version(skill).pk)],
    )


def preview(project: Project, name: str, *, description: str, version: str = "", base: str = "") -> Preview:
    skill = skills.named(project, name)
    old, new = _old_and_new(skill, description, version, base)
    before, after = old.behaviour.description, new.behaviour.description
    catalogue = checks.live_descriptions(project)
    path = f"{formats.folder_names(list({*catalogue, skill.name}))[skill.name]}/{skill_yaml.FILE}"
    files = [skill_yaml.write(manifest) for manifest in (old, new if before != after else old)]
    # Not `splitlines`, which also splits at characters that `patch` does not.
    old_lines, new_lines = (re.findall(r"[^\n]*\n", file) for file in files)
    known_texts = before, *catalogue  # an identifier in the old text or in a skill's name is not personal
    return Preview(
        text_diff.compare(before, after),
        checks.check(skill.name, after, catalogue),
        evidence.new_quotes(project, evidence.confirmed_requests(project, skill.name), before, after),
        [word for word in quoting.identifiers(after) if not any(word in text for text in known_texts)],
        path,
        "".join(unified_diff(old_lines, new_lines, f"a/{path}", f"b/{path}")),
        files[1],
    )


def evaluate(*, actor: Actor, name: str, description: str, version: str = "", base: str = "") -> Run:
    actor.require(Right.EDIT)
    project = actor.project
    new = changed_manifest(skills.named(project, name), description, version, base)
    return runs.request(project=project, changed={new.name: new.behaviour}, by=actor.user, cause="draft")


def next_label(skill: Skill, current: Manifest) -> str:
    """The first free version label after the current label, or "" if labels are content digests."""
    if current.version == current.behaviour.digest[:12]:
        return ""
    used_labels = set(skill.versions.values_list("label", flat=True))
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", current.version)
    numbered = None if is_date else re.fullmatch(r"(.*\D|)(\d{1,6})", current.version)
    stem, digits = numbered.groups() if numbered else (f"{current.version}.", "0")
    number = int(digits) + 1
    while (label := f"{stem}{number:0{len(digits)}}") in used_labels:
        number += 1
    return label if names.is_valid(label) else ""


def _current_manifest(skill: Skill) -> Manifest:
    return skills.manifest_of(skill, skills.current_version(skill))


def _old_and_new(skill: Skill, description: str, version: str, base: str) -> tuple[Manifest, Manifest]:
    old = _current_manifest(skill)
    if base and base != old.version:  # `base` is the version that the member drafted from
        text = _("%(skill)s is now at %(now)s, not %(base)s. Copy your text, and reload to draft from there.")
        raise Conflict(text % {"skill": skill, "now": old.version, "base": base}, field="base")
    if not (text := description.replace("\r\n", "\n").strip()):
        raise InvalidRequest(_("The description is empty."), field="description")
    is_unchanged = text == old.behaviour.description.replace("\r\n", "\n").strip()
    behaviour = old.behaviour if is_unchanged else replace(old.behaviour, description=text)
    label = names.validate(version, "version") if version else next_label(skill, old)
    return old, replace(old, behaviour=behaviour, declared_version=label)


def changed_manifest(skill: Skill, description: str, version: str, base: str) -> Manifest:
    """The skill's manifest with the new description. Refuses a description that changes nothing."""
    old, new = _old_and_new(skill, description, version, base)
    if old.behaviour == new.behaviour:
        raise InvalidRequest(_("This is the current description. Edit it first."), field="description")
    return new
