"""Recognises the end user whom an erasure is about, by user id or by digests of ids and words."""

import hashlib
import unicodedata
from collections.abc import Callable, Set
from dataclasses import dataclass

from django.conf import settings

from skillops.core import ids

# Copies of a request are matched by this many leading characters, the most that a suspect's reason quotes.
PREFIX_LENGTH = 120


@dataclass(frozen=True)
class EndUser:
    id: str  # empty if the erasure was reopened after it had blanked the user id
    trace_ids: Set[str] = frozenset()

    def owns(self, trace_id: str, user_id: str) -> bool:
        """Whether a record is this user's. Without a trace id its user id was typed, so trim it too."""
        if trace_id in self.trace_ids:
            return True
        return bool(self.id) and self.id in (user_id, user_id if trace_id else ids.trimmed(user_id))


def spellings(typed: str) -> list[str]:
    """The ids that typed text may mean, likeliest first: as it is, trimmed, and without full-width forms."""
    trimmed = ids.trimmed(typed)
    return list(filter(None, dict.fromkeys([typed, trimmed, unicodedata.normalize("NFKC", trimmed)])))


def digester(project_id: int) -> Callable[[str], str]:
    """The project's hash function. Without its secret key, an id such as a phone number is guessable."""
    key = hashlib.sha256(f"erasure {project_id} {settings.SECRET_KEY}".encode()).digest()
    return lambda text: hashlib.blake2s(text.encode(), key=key, digest_size=16).hexdigest()
