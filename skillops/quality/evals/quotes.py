"""End users' requests that an evaluated draft quotes. They are recorded so that an erasure can find them."""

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
    """A request as it was said, and as a draft would quote it."""
    request = request[:MAX_REQUEST_LENGTH]
    return {
        phrases.parse(text)
        for text in (request, quoting.strip_pleasantries(request), quoting.as_example(request))
    } - {()}


def find(project: Project, tools: Tools, changed: Sequence[str]) -> list[dict[str, str]]:
    """The quotations in the changed descriptions, each with the ids of the verdict or case that it is from.

    That one may expire or be deleted. Only the quoted words are kept, which the draft holds anyway.
    """
    sources = {
        source: quoted_forms(source[0]) for source in set(_sources(project, changed)) if any(source[1:])
    }
    finder = phrases.PhraseFinder(form for each in sources.values() for form in each)
    text = "\n".join(tools[name]["description"] for name in changed if name in tools)
    quoted = {phrase: text[start:end] for phrase, start, end in finder.find(text)}
    found = {(quoted[form], *source[1:]) for source, each in sources.items() for form in each & quoted.keys()}
    return [dict(zip(SOURCE_FIELDS, one, strict=True)) for one in sorted(found)]


def redact(snapshot: Snapshot, tools: Tools) -> bool:
    """Replace an evaluated draft with one that lacks an end user's words. Returns whether they differ."""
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
