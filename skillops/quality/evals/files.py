"""Evaluating definitions that are not registered, as CI has them."""

from collections.abc import Sequence

from skillops.accounts.roles import Actor, Right
from skillops.definitions import source_files
from skillops.definitions.problems import ProblemLog
from skillops.definitions.source_files import SourceFile
from skillops.quality.evals import runs
from skillops.quality.evals.models import Run
from skillops.registry import live_catalogue


def request_files(*, actor: Actor, files: Sequence[SourceFile]) -> Run:
    """Raises `Invalid` as a push does. Of several versions of a skill, it takes the newest."""
    actor.require(Right.EDIT)
    notes = ProblemLog()
    found = source_files.parse(files, notes)
    notes.refuse_if_any()
    known = {skill.name: skill for skill in actor.project.skills.all()}
    changed = {
        name: (
            live_catalogue.match_live_version(known[name], versions[-1]) if name in known else versions[-1]
        ).behaviour
        for name, versions in found.items()
    }
    return runs.request(project=actor.project, changed=changed, by=actor.user, cause="files")
