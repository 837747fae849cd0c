"""Granting, updating and deleting claims."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.db import models, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from skillops.accounts.models import Project
from skillops.core import locks
from skillops.idempotency.models import Claim

KEEP = timedelta(days=30)  # as long as a runtime keeps a key on its own disk

State = Claim.State


class Answer(models.TextChoices):
    GRANTED = "granted"
    RUNNING = "running"
    FINISHED = "finished"
    UNKNOWN = "unknown"
    OTHER_PARAMS = "other_params"


@dataclass(frozen=True)
class Call:
    """A call, as its runtime describes it."""

    holder: str
    key_digest: str
    user_digest: str
    params_digest: str
    due_in_s: float  # not a time, since the replicas' clocks may differ
    state: str = State.RUNNING
    repeatable: bool = False  # it may run although an earlier call's outcome is unknown


def claim(project: Project, environment: str, call: Call) -> Answer:
    """Grant the key to this call, or say what stands in the way. Asking again gives the same answer."""
    # Keys share 16 locks. The project's lock would make rollout decisions wait for the agents' writes.
    with locks.exclusive(f"claims-{call.key_digest[0]}", wait=True):
        now = timezone.now()
        of_key = project.claims.filter(environment=environment, key_digest=call.key_digest)
        others = list(
            of_key.filter(due__gt=now - KEEP).exclude(holder=call.holder).exclude(state=State.RELEASED)
        )
        if any(other.params_digest != call.params_digest for other in others):
            return Answer.OTHER_PARAMS
        if any(other.state == State.FINISHED for other in others):
            return Answer.FINISHED
        if any(other.state == State.RUNNING and other.due > now for other in others):
            return Answer.RUNNING
        if others and not call.repeatable:
            return Answer.UNKNOWN
        _store(project, environment, call)
        return Answer.GRANTED


def report(project: Project, environment: str, calls: Iterable[Call]) -> None:
    """Record how calls ended, and those that ran without asking. Reports may repeat, in any order."""
    # In a fixed order, since two processes of one machine may send the same reports and would deadlock.
    if ordered := sorted(calls, key=lambda call: call.holder):
        with transaction.atomic():
            for call in ordered:
                _store(project, environment, call)


def of_user(project: Project, user_id: str) -> QuerySet[Claim]:
    digest = hashlib.sha256(user_id.encode(errors="replace")).hexdigest()
    return project.claims.filter(user_digest=_keyed(project, digest))


def expire() -> None:
    Claim.objects.filter(due__lte=timezone.now() - KEEP).delete()


def _store(project: Project, environment: str, call: Call) -> None:
    fields = {
        "user_digest": _keyed(project, call.user_digest),
        "params_digest": call.params_digest,
        "state": call.state,
        "due": timezone.now() + timedelta(seconds=call.due_in_s),
    }
    row, is_new = project.claims.get_or_create(
        defaults=fields, environment=environment, key_digest=call.key_digest, holder=call.holder
    )
    if not is_new:
        earlier_states = State.values[: State.values.index(call.state)]
        Claim.objects.filter(pk=row.pk, state__in=earlier_states).update(state=call.state)


def _keyed(project: Project, user_digest: str) -> str:
    """Without the secret key, the digest of an id such as a phone number could be reversed by guessing."""
    return salted_hmac(f"claims {project.pk}", user_digest, algorithm="sha256").hexdigest()
