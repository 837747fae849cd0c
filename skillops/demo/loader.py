"""Loads the demo once per data folder, and resumes a load that was interrupted."""

import itertools
import os
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec
from django.conf import settings
from django.db import connection
from django.utils import timezone

from skillops.accounts import audit, projects, tokens, users
from skillops.accounts.models import Project, Role, User
from skillops.core.api_client import Client
from skillops.core.errors import Conflict, InvalidRequest, NotFound, Unavailable
from skillops.demo import alerts, governance, reviews, traffic
from skillops.demo.story import PROJECT, TIME_ZONE, Story

SENDER = "demo-agent"  # the machine account that sends the traffic
TOKEN_LABEL = "Loading the demo"
TRACES_PER_BATCH = 250
MISROUTE_MISTAKES = ("misroute", "missed_call", "unknown_skill")  # values of `Turn.mistake`


class Progress(msgspec.Struct):
    """The inputs that reproduce the same events, and how many batches of them have been sent."""

    now: datetime
    size: int  # about how many traces
    project_id: int | None = None
    batches: int = 0
    ready: bool = False


def run(url: str) -> None:
    """Load the demo through the running server at `url`, and print the outcome."""
    try:
        project = load(url)
    except InvalidRequest as error:
        print(f"The demo did not load: {error}", file=sys.stderr, flush=True)
    except (Unavailable, OSError) as error:
        print(f"The demo did not load: {error}; a restart resumes it", file=sys.stderr, flush=True)
    else:
        print(f"The demo is ready, in the project “{project}”.", flush=True)
    finally:
        connection.close()


def load(url: str) -> Project:
    progress = saved_progress() or _begin()
    project = _project(progress)
    if progress.ready:
        return project
    if admin := User.objects.filter(is_superuser=True).order_by("id").first():
        users.grant_at_least(user=admin, project=project, role=Role.ADMIN)
    story = Story.ending(progress.now)
    governance.prepare(project, story)
    sender = users.get_or_create(SENDER, machine=True)
    users.grant_at_least(user=sender, project=project, role=Role.RUNTIME)
    _, secret = tokens.issue(project=project, user=sender, role=Role.RUNTIME, label=TOKEN_LABEL)
    print(f"Loading about {progress.size:,} demo traces…", flush=True)
    try:
        with Client(url, secret) as client:
            mistakes = _send(client, progress)
            _wait_until_stored(client)
            reviews.write_cases(project, story)
            governance.load(project, story, sender)
            reviews.scan(project, story)
            _wait_until_stored(client)
            reviews.review(project, story, mistakes)
            _wait_until_stored(client)
    finally:
        # Remove this token, and any that an interrupted load left behind.
        demo_tokens = project.tokens.filter(user=sender, label=TOKEN_LABEL)
        tokens.revoke_all(demo_tokens, by=audit.SERVER)
        demo_tokens.delete()
    alerts.load(project, story)
    progress.ready = True
    _save_progress(progress)
    return project


def saved_progress() -> Progress | None:
    """This data folder's progress, or None if no demo was started in it."""
    if not _path().exists():
        return None
    try:
        return msgspec.json.decode(_path().read_bytes(), type=Progress)
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"{_path()} is damaged ({error})") from error


def _begin() -> Progress:
    if Project.objects.filter(name=PROJECT).exists():
        raise Conflict(f"a project named “{PROJECT}” exists already, and the demo adds nothing to it")
    progress = Progress(timezone.now().replace(microsecond=0), settings.DEMO_TRACES)
    _save_progress(progress)
    return progress


def _project(progress: Progress) -> Project:
    if progress.project_id is None:
        progress.project_id = projects.get_or_create(PROJECT, time_zone=TIME_ZONE).id
        _save_progress(progress)
    if project := Project.objects.filter(id=progress.project_id).first():
        return project
    raise NotFound(f"its project was deleted; remove {_path()} to load a new one")


def _wait_until_stored(client: Client) -> None:
    while (status := client.get("/api/v1/status"))["pending"]:
        time.sleep(0.25)
    if status["parked"]:
        raise InvalidRequest(f"{status['parked']} of its batches are parked; `skillops parked` says why")


def _send(client: Client, progress: Progress) -> reviews.Mistakes:
    mistakes: dict[str, str] = {}  # for each mis-routed trace, the skill that should have been called
    # A batch that was stored but not noted in `progress` is sent again with the same ids, and counts once.
    for batch in itertools.islice(_batches(progress, mistakes), progress.batches, None):
        answer = client.json_object(client.request("POST", "/api/v1/events", content=batch))
        if answer["rejected"]:
            raise InvalidRequest(f"an event was rejected: {answer['rejected'][0]['message']}")
        progress.batches += 1
        _save_progress(progress)
    return mistakes


def _batches(progress: Progress, mistakes: dict[str, str]) -> Iterator[bytes]:
    """Yield the demo's events in batches, and add each batch's mis-routes to `mistakes`."""
    turns = traffic.turns(Story.ending(progress.now), progress.size)
    while batch := list(itertools.islice(turns, TRACES_PER_BATCH)):
        mistakes |= {turn.trace_id: turn.intent for turn in batch if turn.mistake in MISROUTE_MISTAKES}
        yield msgspec.json.encode([event for turn in batch for event in turn.events])


def _save_progress(progress: Progress) -> None:
    draft = _path().with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(progress))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(_path())


def _path() -> Path:
    return settings.DATA_DIR / "demo.json"
