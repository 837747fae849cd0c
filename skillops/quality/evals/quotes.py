"""Recording which end users' requests an evaluated draft quotes, so that an erasure can find them."""

from collections.abc import Sequence

import msgspec
from django.db.models import Q

from skillops.accounts.models import Project
from skillops.quality.evals import catalogues
from skillops.quality.evals.catalogues import Tools
from skillops.quality.evals.models import Contribution, Snapshot
from skillops.quality.text import phrases, quoting
from skillops.quality.text.phrases import Phrase

# `Run.cause` says what a run evaluates. A draft, or files sent by CI, may hold text that the registry lacks.
UNREGISTERED_CAUSES = ("draft", "files")
SOURCE_FIELDS = ("request", "trace_id", "user_id")
MAX_REQUEST_LENGTH = 2000


def quoted_forms(request: str) -> set[Phrase]:
    """The ways in which a description may quote a request: as it was said, or as a draft cleans it up."""
    request = request[:MAX_REQUEST_LENGTH]
    forms = request, quoting.strip_pleasantries(request), quoting.as_example(request)
    return set(map(phrases.parse, forms)) - {()}


def find(project: Project, tools: Tools, changed: Sequence[str]) -> list[dict[str, str]]:
    """The requests that the changed descriptions quote, each with the trace and user id of its source.

    The ids are copied because the source, a verdict or a case, may be deleted. Only quoted words are kept.
    """
    verdicts = project.verdicts.filter(Q(skill__in=changed) | Q(expected_skill__in=changed))
    origins = Contribution.objects.filter(case__project=project, is_origin=True)
    sources = set(verdicts.values_list(*SOURCE_FIELDS))
    sources.update(origins.values_list("case__request", "trace_id", "user_id"))
    forms = [(form, ids) for request, *ids in sources if any(ids) for form in quoted_forms(request)]
    finder = phrases.PhraseFinder(form for form, _ids in forms)
    text = "\n".join(tools[name]["description"] for name in changed if name in tools)
    wording = {phrase: text[start:end] for phrase, start, end in finder.find(text)}
    quotes = {(wording[form], *ids) for form, ids in forms if form in wording}
    return [dict(zip(SOURCE_FIELDS, quote, strict=True)) for quote in sorted(quotes)]


def redact(snapshot: Snapshot, tools: Tools) -> bool:
    """Store redacted `tools` in the snapshot. Returns whether they differ from the stored tools."""
    if tools == snapshot.tools:
        return False
    # No catalogue has this digest, so the run is never reused for the original or the redacted text.
    snapshot.digest = catalogues.digest(["redacted", snapshot.pk])
    snapshot.content, snapshot.redacted = msgspec.json.encode(tools).decode(), True
    snapshot.save()
    return True
