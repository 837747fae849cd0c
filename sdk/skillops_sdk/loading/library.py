"""The skills of a source, kept loaded as its folders change."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from skillops_sdk import background, client
from skillops_sdk.background import PeriodicThread, PerProcess, StandingWarning, log
from skillops_sdk.loading import folders, sources
from skillops_sdk.loading.errors import LoadError
from skillops_sdk.loading.folders import Listing
from skillops_sdk.loading.sources import Source
from skillops_sdk.loading.versions import LoadedSkill, VersionStore

EVERY_S = 0.5
# A load may have failed for a passing reason, such as a package index that was away.
AGAIN_AFTER_S = 30
PATIENCE_S = 60

Load = Callable[[], None]


@dataclass
class _Slot:
    """One folder."""

    current: LoadedSkill | None = None
    # Versions that the folder held before, and that are still wanted. None for one that would not load.
    earlier: dict[str, LoadedSkill | None] = field(default_factory=dict)
    tried: Listing | None = None
    tried_at: float = 0
    loading_in: int = 0  # the process's id, since a fork does not go on with its parent's load
    problem: StandingWarning = field(default_factory=StandingWarning)

    @property
    def loading(self) -> bool:
        return self.loading_in == os.getpid()

    @property
    def loaded(self) -> list[LoadedSkill]:
        return [one for one in (self.current, *self.earlier.values()) if one]


class Library:
    def __init__(self, source: Source, *, state_dir: str | os.PathLike[str] | None = None) -> None:
        self.state_dir = Path(state_dir).expanduser().absolute() if state_dir else client.get().state_dir
        self._source = sources.open_source(source, self.state_dir)
        self._shelf = VersionStore(self.state_dir, self._source.name)
        self._slots: dict[str, _Slot] = {}
        self._seen: dict[str, Listing] = {}
        self._problem, self._twins = StandingWarning(), StandingWarning()
        # By name, the highest version first. Replaced whole, and never changed.
        self._skills: Mapping[str, list[LoadedSkill]] = {}
        self._locks = PerProcess[dict[object, Any]](dict)
        self._watcher = PerProcess(self._watch)
        self._watcher.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop watching. What is loaded stays so for as long as anything holds it."""
        if watcher := self._watcher.if_made():
            watcher.stop()

    def names(self) -> list[str]:
        self._watcher.get()
        return sorted(self._skills)

    def find(self, name: str, version: str | None = None) -> LoadedSkill | None:
        """Without a version, the highest that a folder holds."""
        self._watcher.get()
        loaded = self._skills.get(name, [])
        found = next((one for one in loaded if version in (None, one.definition.version)), None)
        return found or (self._earlier(name, version) if loaded and version else None)

    @property
    def problems(self) -> dict[str, str]:
        """Why each broken folder is not loaded as it is now. The key "" is for the source as a whole."""
        found = {folder: slot.problem.text for folder, slot in list(self._slots.items())}
        found[""] = "; ".join(filter(None, (self._problem.text, self._twins.text)))
        return {folder: text for folder, text in sorted(found.items()) if text}

    def refresh(self) -> None:
        """Look now, and load what has changed."""
        deadline = time.monotonic() + PATIENCE_S
        while any(slot.loading for slot in self._slots.copy().values()) and time.monotonic() < deadline:
            time.sleep(0.01)
        # In this thread: a handler may import the application's module, which may be the one that is asking.
        for load in (loads := self._look(settled_only=False)):
            load()
        if loads:
            self._tick()

    def _lock(self, purpose: object) -> AbstractContextManager[object]:
        return self._locks.get().setdefault(purpose, threading.RLock())

    def _watch(self) -> PeriodicThread:
        self.refresh()  # a fork may be hours older than its first call
        return PeriodicThread("loader", EVERY_S, self._tick)

    def _tick(self) -> None:
        for load in self._look(settled_only=True):
            background.start_thread(
                "loading", load
            )  # so that one skill's slow installation holds up no other

    def _look(self, *, settled_only: bool) -> list[Load]:
        with self._lock("looking"):
            problems, loads = [], list[Load]()
            for step in (self._source.update, lambda: loads.extend(self._compare(settled_only))):
                try:
                    step()
                except (LoadError, OSError) as error:
                    problems.append(str(error))
            self._problem.set("; ".join(problems))
            self._publish()
            self._shelf.sweep([one for slot in self._slots.values() for one in slot.loaded])
            return loads

    def _compare(self, settled_only: bool) -> Iterator[Load]:
        with self._source.reading():
            before, self._seen = self._seen, (found := self._source.scan())
            # Files that are saved one after another are taken together, once they rest.
            moving = {
                key
                for key in found.keys() | before.keys()
                if settled_only and found.get(key) != before.get(key)
            }
            for folder in sorted(found.keys() - moving, key=_precedence):
                yield from self._update(folder, self._slots.setdefault(folder, _Slot()), found[folder])
        # What looks deleted may have been renamed, and goes only once it serves from its new folder.
        new = [slot for slot in self._slots.values() if slot.loading and not slot.current]
        if moving - self._slots.keys() or any(time.monotonic() - slot.tried_at < PATIENCE_S for slot in new):
            return
        unreadable = [key for key, listing in found.items() if listing.problem]
        for folder in self._slots.keys() - found.keys() - moving:
            if not any(Path(folder).is_relative_to(one) for one in unreadable):
                del self._slots[folder]
                self._shelf.forget(folder)

    def _update(self, folder: str, slot: _Slot, listing: Listing) -> Iterator[Load]:
        waited_s = time.monotonic() - slot.tried_at
        if slot.loading:
            if waited_s > PATIENCE_S:
                self._complain(folder, slot, f"it has been loading for more than {PATIENCE_S} s")
        elif listing != slot.tried or (slot.problem.text and waited_s > AGAIN_AFTER_S):
            copy: Path | Exception
            try:
                copy = folders.copy(self._source.root / folder, listing, self._shelf.copies)
            except (LoadError, OSError) as error:
                copy = error
            slot.tried_at, slot.loading_in = time.monotonic(), os.getpid()
            yield partial(self._replace, folder, slot, listing, copy)

    def _replace(self, folder: str, slot: _Slot, listing: Listing, copy: Path | Exception) -> None:
        try:
            if isinstance(copy, Exception):
                raise copy
            if not slot.current or slot.current.copy != copy:
                self._swap(folder, slot, self._load(folder, copy))
            slot.problem.set("")
        except Exception as error:
            # A process that starts now must serve what the others do.
            if not slot.current and (last := self._shelf.recall(folder, None)):
                with suppress(LoadError, OSError):
                    self._swap(folder, slot, self._load(folder, last))
            self._complain(
                folder, slot, str(error) if isinstance(error, LoadError | OSError) else repr(error)
            )
        finally:
            slot.tried, slot.loading_in = listing, 0

    def _load(self, folder: str, copy: Path) -> LoadedSkill:
        definition = self._shelf.define(copy, Path(os.path.normpath(self._source.root / folder)).name)
        with self._lock(("skill", definition.name)):
            return self._shelf.load(copy, definition)

    def _swap(self, folder: str, slot: _Slot, skill: LoadedSkill) -> None:
        name, version, old = skill.definition.name, skill.definition.version, slot.current
        self._shelf.remember(folder, skill, released=version in _released(name))
        if self._shelf.recall(folder, version) != skill.copy:
            log.warning("SkillOps: %s %s is released, and has changed without a new version", name, version)
        with self._lock("publishing"):
            if not old or old.definition.name != name:
                slot.earlier = {}
            elif self._shelf.recall(folder, old.definition.version) == old.copy:
                slot.earlier = slot.earlier | {old.definition.version: old}
            slot.current = skill
            self._publish()

    def _complain(self, folder: str, slot: _Slot, reason: str) -> None:
        serving = (
            f"; version {slot.current.definition.version or '(none)'} goes on serving" if slot.current else ""
        )
        slot.problem.set(f"{folder} is not loaded: {reason}{serving}")

    def _earlier(self, name: str, version: str) -> LoadedSkill | None:
        for folder, slot in list(self._slots.items()):
            if not slot.current or slot.current.definition.name != name:
                continue
            if version not in slot.earlier and (copy := self._shelf.recall(folder, version)):
                with self._lock(("earlier", name)):
                    if version not in slot.earlier:
                        try:
                            skill = self._load(folder, copy)
                        except (LoadError, OSError) as error:
                            log.warning(
                                "SkillOps: version %s of %s cannot be loaded again: %s", version, name, error
                            )
                            skill = None
                        with self._lock("publishing"):
                            slot.earlier = slot.earlier | {version: skill}
            if (found := slot.earlier.get(version)) and found.definition.name == name:
                return found
        return None

    def _publish(self) -> None:
        with self._lock("publishing"):
            skills: dict[str, dict[str, LoadedSkill]] = {}
            twins = []
            for folder, slot in sorted(self._slots.copy().items(), key=lambda item: _precedence(item[0])):
                if not (skill := slot.current):
                    continue
                name, version = skill.definition.name, skill.definition.version
                if slot.earlier:
                    wanted = _released(name)
                    slot.earlier = {label: one for label, one in slot.earlier.items() if label in wanted}
                # A folder copied to make the next version must not take over before it is renumbered.
                serving = next((one for one in self._skills.get(name, []) if one is skill), None)
                if version in skills.setdefault(name, {}):
                    twins.append(f"{folder} and another folder both hold version {version} of {name}")
                if serving or version not in skills[name]:
                    skills[name][version] = skill
            self._twins.set("; ".join(twins))
            self._skills = {
                name: [versions[label] for label in sorted(versions, key=_rank, reverse=True)]
                for name, versions in skills.items()
            }


def _released(name: str) -> tuple[str, ...]:
    rule = (((rollouts := client.get().rollouts) and rollouts.rules()) or {}).get(name)
    return (rule.stable, rule.candidate) if rule else ()


def _precedence(folder: str) -> tuple[int, int, str]:
    """Of two folders with one version, the copy is most likely the one with the longer path."""
    return folder.count("/"), len(folder), folder


def _rank(version: str) -> list[tuple[int, int | str]]:
    """1.10 is above 1.9, and 2.0 above 2.0-rc1."""
    parts = re.findall(r"[0-9]+|[^\W\d_]+", version.lower().removeprefix("v"))
    return [*((2, int(part)) if part.isdecimal() else (0, part) for part in parts), (1, 0)]
