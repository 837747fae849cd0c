"""Sending the demo's traffic through the server's own intake, once."""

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

from skillops.accounts import people, projects, tokens
from skillops.accounts.models import Project, Role, User
from skillops.client import Client
from skillops.demo import traffic
from skillops.demo.story import PROJECT, TIME_ZONE, Story
from skillops.errors import Conflict, Refused, Unavailable

SENDER = "demo-agent"
TRACES_PER_BATCH = 250


class Progress(msgspec.Struct):
    """What it takes to make the same events again, and how many batches of them were acknowledged."""

    now: datetime
    size: int
    batches: int = 0
    sent: bool = False


def run(url: str) -> None:
    """Load the demo beside a running server, and say how that ended."""
    try:
        project = load(url)
    except (Refused, Unavailable, OSError) as error:
        print(f"The demo did not load: {error}. `serve --demo` resumes it.", file=sys.stderr, flush=True)
    else:
        print(f"The demo is ready, in the project “{project}”.", flush=True)
    finally:
        connection.close()


def load(url: str) -> Project:
    progress = recorded() or _begin()
    project = projects.get_or_create(PROJECT, time_zone=TIME_ZONE)
    if admin := User.objects.filter(is_superuser=True).order_by("id").first():
        people.grant_at_least(user=admin, project=project, role=Role.ADMIN)
    sender = people.get_or_create(SENDER)
    people.grant_at_least(user=sender, project=project, role=Role.RUNTIME)
    _, secret = tokens.issue(project=project, user=sender, role=Role.RUNTIME, label="Loading the demo")
    try:
        with Client(url, secret) as client:
            if not progress.sent:
                print(f"Loading about {progress.size:,} demo traces…", flush=True)
                _send(client, progress)
            while client.get("/api/v1/status")["pending"]:
                time.sleep(0.25)
    finally:
        # This one, and any that an interrupted load left behind.
        project.tokens.filter(user=sender, label="Loading the demo").delete()
    return project


def recorded() -> Progress | None:
    """`Story.ending(recorded().now)` is the story that this data folder holds."""
    if not _path().exists():
        return None
    try:
        return msgspec.json.decode(_path().read_bytes(), type=Progress)
    except msgspec.DecodeError as error:
        raise Refused(f"{_path()} is damaged ({error})") from error


def _begin() -> Progress:
    if Project.objects.filter(name=PROJECT).exists():
        raise Conflict(f"a project named “{PROJECT}” exists, and was not made from this data folder")
    progress = Progress(timezone.now().replace(microsecond=0), settings.DEMO_TRACES)
    _record(progress)
    return progress


def _send(client: Client, progress: Progress) -> None:
    # A batch that was stored but not recorded is sent again with the same ids, and counts once.
    for batch in itertools.islice(_batches(progress), progress.batches, None):
        answer = client.answer(client.request("POST", "/api/v1/events", content=batch))
        if answer["rejected"]:
            raise Refused(f"an event was rejected: {answer['rejected'][0]['message']}")
        progress.batches += 1
        _record(progress)
    progress.sent = True
    _record(progress)


def _batches(progress: Progress) -> Iterator[bytes]:
    turns = traffic.turns(Story.ending(progress.now), progress.size)
    while events := [event for turn in itertools.islice(turns, TRACES_PER_BATCH) for event in turn.events]:
        yield msgspec.json.encode(events)


def _record(progress: Progress) -> None:
    draft = _path().with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(progress))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(_path())


def _path() -> Path:
    return settings.DATA_DIR / "demo.json"
