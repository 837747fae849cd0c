"""Which end user an erasure is about."""

import hashlib
import unicodedata
from collections.abc import Callable, Set
from dataclasses import dataclass

from django.conf import settings

from skillops.core import ids


@dataclass(frozen=True)
class EndUser:
    id: str  # empty where an erasure starts over after it has forgotten the id
    trace_ids: Set[str] = frozenset()

    def owns(self, trace_id: str, user_id: str) -> bool:
        """Whether a record with these ids is theirs. A user id without a trace was typed by someone."""
        if trace_id in self.trace_ids:
            return True
        return bool(self.id) and self.id in (user_id, user_id if trace_id else ids.trimmed(user_id))


def spellings(typed: str) -> list[str]:
    """The ids that typed text may mean, likeliest first: itself, trimmed, and not in full width."""
    trimmed = ids.trimmed(typed)
    return list(filter(None, dict.fromkeys([typed, trimmed, unicodedata.normalize("NFKC", trimmed)])))


# As much of a request as a suspect's reason quotes. Every other copy is at least as long.
PREFIX_LENGTH = 120


def digester(project_id: int) -> Callable[[str], str]:
    """Keyed, since an id such as a phone number could otherwise be found by trying them all."""
    key = hashlib.sha256(f"erasure {project_id} {settings.SECRET_KEY}".encode()).digest()
    return lambda text: hashlib.blake2s(text.encode(), key=key, digest_size=16).hexdigest()
