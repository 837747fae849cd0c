"""Redacting an end user from text that stays: evaluated drafts, the audit log, reasons and notes.

Nothing links such text to a user, so it is searched for their id, their trace ids, their requests, and the
numbers and addresses in their requests and params. Words also in another user's verdict or case stay.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Model, QuerySet

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.alerts.models import Delivery
from skillops.core import escaped_json
from skillops.findings.models import Mute
from skillops.quality.evals import quotes
from skillops.quality.evals.models import Case, Contribution, Override, Snapshot
from skillops.quality.review.models import CaseVerdict, Verdict
from skillops.quality.suspects.models import Suspect
from skillops.quality.text import phrases, quoting
from skillops.quality.text.phrases import Phrase, PhraseFinder
from skillops.registry.models import Version
from skillops.retention.end_users import EndUser
from skillops.rollouts.models import Change

# For each model, the lookup that leads to its project, and its fields of free text.
FREE_TEXT_FIELDS: dict[type[Model], tuple[str, tuple[str, ...]]] = {
    Verdict: ("project", ("note",)),
    CaseVerdict: ("project", ("note",)),
    Case: ("project", ("note",)),
    Contribution: ("case__project", ("note",)),
    Override: ("run__project", ("reason",)),
    Change: ("project", ("reason", "comment")),
    Mute: ("project", ("reason",)),
    Delivery: ("destination__project", ("body",)),
}
# Lists of user ids, and of trace ids, in the details of audit entries.
USER_LISTS = ("users_added", "users_removed")
TRACE_LISTS = ("example_traces",)
# Shorter phrases, such as "thank you" and "404", turn up by chance in text about something else.
MIN_REQUEST_LENGTH = 12
MIN_IDENTIFIER_LENGTH = 6
_SOURCE_FIELDS = ("trace_id", "user_id", "request", "params")
_DATE_OR_VERSION = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ][\d:.+Z-]*)?|v?\d{1,3}(?:\.\d{1,3}){1,2}")
_QUOTED = re.compile(r'"([^"\n]+)"|“([^“”\n]+)”')


class Redaction:
    """One redaction pass over a project. It takes no lock, so that it never holds up a rollback."""

    def __init__(self, project: Project, user: EndUser, placeholder: str, traced: Iterable[tuple[str, str]]):
        """`traced` pairs each request in the user's traces with its params."""
        self.project, self.user, self.placeholder = project, user, placeholder
        user_rows, other_rows = set(traced), set[tuple[str, str]]()
        for trace_id, user_id, request, params in _copied_requests(project):
            (user_rows if user.owns(trace_id, user_id) else other_rows).add((request, params))
        suspects = Suspect.objects.filter(scan__project=project).values_list(*_SOURCE_FIELDS)
        user_rows |= {(request, params) for *ids, request, params in suspects.iterator() if user.owns(*ids)}
        self.runs = list(project.eval_runs.filter(cause__in=quotes.UNREGISTERED_CAUSES).defer("failures"))
        quoted = (quote for run in self.runs for quote in run.quotes or ())
        user_rows |= {(quote["request"], "") for quote in quoted if self._owns(quote)}

        self.others_requests, others_identifiers = _phrases(other_rows)
        requests, identifiers = _phrases(user_rows)
        self.requests = requests - self.others_requests  # what only this user said
        ids = {phrases.parse(trace_id) for trace_id in user.trace_ids if _is_distinctive(trace_id)}
        # An id with no data may be a mistake, such as `test`, and that word must not be redacted everywhere.
        if _is_distinctive(user.id) and (user_rows or user.trace_ids or _identifiers(user.id)):
            ids.add(phrases.parse(user.id))
        long_requests = {words for words in self.requests if phrases.length(words) >= MIN_REQUEST_LENGTH}
        self.finder = PhraseFinder(ids | long_requests | (identifiers - others_identifiers))
        self.registered: dict[str, dict[str, str]] = defaultdict(dict)  # descriptions, by skill and version
        for version in Version.objects.filter(skill__project=project).select_related("skill"):
            self.registered[version.skill.name][version.label] = version.behaviour.description

    def apply(self, still_listed: Iterable[str]) -> int:
        """Redact, and count the records changed. Whitelists that still list the id keep it in their audit."""
        redacted = self._redact_drafts() + self._redact_free_text() + self._redact_changes()
        return redacted + self._redact_audit_log(set(still_listed))

    def quoting_versions(self) -> list[str]:
        """The registered versions that mention the user. Versions never change, so these are reported."""
        return [
            f"{name} {label}"
            for name, descriptions in sorted(self.registered.items())
            for label, text in descriptions.items()
            if self.finder.phrases_in(text) or self.requests.intersection(_quotations(text))
        ]

    def _redact_drafts(self) -> int:
        """Redact evaluated drafts, except for the words that they inherit from a registered version."""
        redacted = 0
        # Old evals, whose `quotes` is null, did not record whose words a draft quotes. There, any example
        # that no remaining verdict or case accounts for may be this user's.
        unrecorded = {run.new_id for run in self.runs if run.quotes is None}
        any_request = PhraseFinder(self.requests)
        for pk, changed in {(run.new_id, tuple(run.changed)) for run in self.runs}:
            snapshot = Snapshot.objects.get(pk=pk)  # the catalogue with the draft in it
            tools, had_user = snapshot.tools, False
            for name in tools.keys() & changed:
                if (text := tools[name]["description"]) in (registered := self.registered[name].values()):
                    continue
                requests = any_request.phrases_in(text)
                ownerless = set(_quotations(text)) - self.others_requests if pk in unrecorded else set()
                inherited = PhraseFinder(requests | ownerless).phrases_in("\n".join(registered))
                user_phrases = self.finder.phrases_in(text) | (requests - inherited)
                unwanted = PhraseFinder(user_phrases | (ownerless - inherited))
                tools[name]["description"] = unwanted.replace(text, quoting.ELLIPSIS)
                had_user |= bool(user_phrases)
            if quotes.redact(snapshot, tools):
                redacted += had_user
        for run in self.runs:
            if any(map(self._owns, run.quotes or ())):
                run.quotes = [quote for quote in run.quotes or () if not self._owns(quote)]
                run.save(update_fields=["quotes"])
        return redacted

    def _redact_free_text(self) -> int:
        redacted = 0
        for model, (path, fields) in FREE_TEXT_FIELDS.items():
            rows: QuerySet = model._default_manager.filter(**{path: self.project})
            for field in fields:
                for text in set(rows.exclude(**{field: ""}).values_list(field, flat=True)):
                    if (new_text := self._redact(text)) != text:
                        redacted += rows.filter(**{field: text}).update(**{field: new_text})
        return redacted

    def _redact_changes(self) -> int:
        """Redact closed change requests. A pending request keeps the id: approval applies its list."""

        def without_id(side: Any) -> Any:
            if isinstance(side, list):  # a group's members
                return [self.placeholder if member == self.user.id else member for member in side]
            return side | {"whitelist": without_id(side["whitelist"])} if "whitelist" in side else side

        closed, redacted = self.project.changes.exclude(state=Change.State.PENDING), 0
        for pk in list(closed.values_list("pk", flat=True)):
            before, after = closed.values_list("before", "after").get(pk=pk)
            if (without_id(before), without_id(after)) != (before, after):
                redacted += closed.filter(pk=pk).update(before=without_id(before), after=without_id(after))
        return redacted

    def _redact_audit_log(self, still_listed: set[str]) -> int:
        changed = []
        entries = self.project.audit_entries.values_list("pk", "subject", "reason", "details")
        for pk, subject, reason, details in entries.iterator(chunk_size=100):
            user_id = "" if subject in still_listed else self.user.id
            if (new := (self._redact(reason), self._redact_details(details, user_id))) != (reason, details):
                changed.append((pk, *new))
        for pk, reason, details in changed:
            audit.redact(pk, reason=reason, details=details)
        return len(changed)

    def _redact_details(self, value: Any, user_id: str, key: str = "") -> Any:
        """Redact an audit entry's details, but only under the keys that can name a user.

        Otherwise a user id such as `low` or `admin` would rewrite a risk level or an author.
        """
        if isinstance(value, dict):
            return {name: self._redact_details(item, user_id, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._redact_details(item, user_id, key) for item in value]
        if (key in USER_LISTS and value == user_id) or (key in TRACE_LISTS and value in self.user.trace_ids):
            return self.placeholder
        return self._redact(value) if key == "file" else value

    def _redact(self, text: str) -> str:
        # Skip the placeholders, or for a user named `erased` each pass would nest another inside them.
        pieces = text.split(self.placeholder)
        return self.placeholder.join(self.finder.replace(piece, self.placeholder) for piece in pieces)

    def _owns(self, quote: dict[str, str]) -> bool:
        return self.user.owns(quote["trace_id"], quote["user_id"])


def _copied_requests(project: Project) -> Iterator[tuple[str, ...]]:
    """The trace id, user id, request and params of each verdict, and of each source of a case's request."""
    verdicts = project.verdicts.values_list(*_SOURCE_FIELDS, "expected_params")
    for *fields, params, expected in verdicts.iterator():
        yield *fields, f"{params} {expected}"
    origins = Contribution.objects.filter(case__project=project, is_origin=True)
    for *fields, answer in origins.values_list("trace_id", "user_id", "case__request", "answer").iterator():
        yield *fields, answer.get("expected_params", "")


def _phrases(pairs: Iterable[tuple[str, str]]) -> tuple[set[Phrase], set[Phrase]]:
    """The forms of the requests, and the identifiers in the requests and params."""
    requests, identifiers = set(), set()
    for request, params in pairs:
        requests |= quotes.quoted_forms(request) | quotes.quoted_forms(escaped_json.readable(request))
        identifiers |= _identifiers(request) | _identifiers(params)
    return requests, identifiers


def _identifiers(text: str) -> set[Phrase]:
    matches = quoting.identifiers(escaped_json.readable(text[: quotes.MAX_REQUEST_LENGTH]))
    return {
        phrases.parse(identifier)
        for identifier in matches
        if len(identifier) >= MIN_IDENTIFIER_LENGTH and not _DATE_OR_VERSION.fullmatch(identifier)
    }


def _is_distinctive(identifier: str) -> bool:
    """Whether this id, found as a word in a text, is likely to mean the id. `7` or `a` is not."""
    words = phrases.parse(identifier)
    if "".join(words).isdecimal():
        return phrases.length(words) >= 5
    return phrases.length(words) >= (2 if re.search(r"\d", identifier) else 3)


def _quotations(text: str) -> Iterator[Phrase]:
    return (phrases.parse(english or chinese) for english, chinese in _QUOTED.findall(text))
