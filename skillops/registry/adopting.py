"""Registering a skill from what its traffic says about it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts.roles import Actor, Right
from skillops.errors import Missing, Refused
from skillops.registry import drift, registering, skills
from skillops.registry.manifest import Behaviour, Manifest
from skillops.registry.models import ADOPTED
from skillops.telemetry import lineage, skill_attributes
from skillops.telemetry.scope import Scope


def adopt(*, actor: Actor, scope: Scope, names: Sequence[str]) -> list[str]:
    """Each becomes unrated and offline, at its most called version. Returns those that were new."""
    actor.require(Right.EDIT)
    wanted = [name for name in dict.fromkeys(names) if not skills.find(actor.project, name)]
    seen, edges = drift.versions_seen(scope), lineage.nested(scope)
    manifests = []
    for name in wanted:
        if name not in seen:
            raise Missing(_("No call of %s matches this period and these filters.") % name[:200])
        version = drift.most_called(seen[name])
        if why := drift.obstacle(name, version):
            raise Refused(why, field="skills")
        said = skill_attributes.latest(scope.but(skill=name, version=version))
        behaviour = Behaviour(
            description=_first(said, str, "tool.description") or "",
            parameters=_first(said, dict, "tool.json_schema", "tool.parameters"),
            depends_on=tuple(sorted({edge.target for edge in edges if edge.source == name} - {name})),
        )
        manifests.append(Manifest(name=name, behaviour=behaviour, declared_version=version, source=ADOPTED))
    # ClickHouse has been read by now, so the project's lock is not held while it answers.
    with transaction.atomic():
        for manifest in manifests:
            registering.register(actor=actor, manifest=manifest)
    return wanted


def _first(attributes: dict[str, Any], kind: type, *endings: str) -> Any:
    """OpenInference names these attributes bare, and the GenAI conventions after `gen_ai.`."""
    for key, value in attributes.items():
        if key.endswith(endings):
            if kind is dict and isinstance(value, str):
                with suppress(msgspec.DecodeError):
                    value = msgspec.json.decode(value)
            if isinstance(value, kind):
                return value
    return None
