"""Recording which end users' requests an evaluated draft quotes, so that an erasure can find them."""

from collections.abc import Iterator, Sequence

import msgspec
from django.db.models import Q

from skillops.accounts.models import Project
from skillops.quality.evals import catalogues
from skillops.quality.evals.catalogues import Tools
from skillops.quality.evals.models import Contribution, Snapshot
from skillops.quality.text import phrases, quoting
from skillops.quality.text.phrases import Phrase

# The causes of runs whose descriptions need not be registered.
UNREGISTERED_CAUSES = ("draft", "files")
SOURCE_FIELDS = ("request", "trace_id", "user_id")
MAX_REQUEST_LENGTH = 2000  # characters of a request


def quoted_forms(request: str) -> set[Phrase]:
    """The ways in which a description may quote a request: as it was said, or as a draft cleans it up."""
    request = request[:MAX_REQUEST_LENGTH]
    return {
        phrases.parse(text)
        for text in (request, quoting.strip_pleasantries(request), quoting.as_example(request))
    } - {()}


def find(project: Project, tools: Tools, changed: Sequence[str]) -> list[dict[str, str]]:
    """The requests that the changed descriptions quote, each with the trace and user id of its source.

    The source, a verdict or a case, may later be deleted. Only the words in the draft are kept.
    """
    sources = {
        source: quoted_forms(source[0]) for source in set(_sources(project, changed)) if any(source[1:])
    }
    finder = phrases.PhraseFinder(form for forms in sources.values() for form in forms)
    text = "\n".join(tools[name]["description"] for name in changed if name in tools)
    quoted = {phrase: text[start:end] for phrase, start, end in finder.find(text)}
    found = {
        (quoted[form], *source[1:]) for source, forms in sources.items() for form in forms & quoted.keys()
    }
    return [dict(zip(SOURCE_FIELDS, one, strict=True)) for one in sorted(found)]


def redact(snapshot: Snapshot, tools: Tools) -> bool:
    """Replace a snapshot's tools with ones that lack an end user's words. Returns whether they differ."""
    if tools == snapshot.tools:
        return False
    # No catalogue has this digest, so the run is never taken for the eval of either text.
    snapshot.digest = catalogues.digest(["redacted", snapshot.pk])
    snapshot.content, snapshot.redacted = msgspec.json.encode(tools).decode(), True
    snapshot.save()
    return True


def _sources(project: Project, skills: Sequence[str]) -> Iterator[tuple[str, ...]]:
    yield from project.verdicts.filter(Q(skill__in=skills) | Q(expected_skill__in=skills)).values_list(
        *SOURCE_FIELDS
    )
    origins = Contribution.objects.filter(case__project=project, is_origin=True)
    yield from origins.values_list("case__request", "trace_id", "user_id")
