"""The library: it watches a source (a folder or git repository), and reloads its skills as they change."""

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
from skillops_sdk.loading import LoadError, definitions, folders, sources
from skillops_sdk.loading.folders import Listing
from skillops_sdk.loading.sources import Source
from skillops_sdk.loading.versions import LoadedSkill, VersionStore

POLL_EVERY_S = 0.5
RETRY_LOAD_AFTER_S = 30  # a load may fail for a temporary reason, such as a package index that is down
SLOW_LOAD_S = 60  # a load that takes longer is reported as a problem, and no longer waited for

LoadTask = Callable[[], None]


@dataclass
class _FolderState:
    """What is loaded from one skill's folder."""

    current: LoadedSkill | None = None
    # Versions that the folder held before and that are still released. None marks one that failed to load.
    old_versions: dict[str, LoadedSkill | None] = field(default_factory=dict)
    last_listing: Listing | None = None  # the folder's file names, sizes and times at its last load
    last_load_at: float = 0
    loading_pid: int = 0  # a pid, because a forked child does not continue its parent's load
    problem: StandingWarning = field(default_factory=StandingWarning)

    @property
    def is_loading(self) -> bool:
        return self.loading_pid == os.getpid()

    @property
    def loaded_skills(self) -> list[LoadedSkill]:
        return [skill for skill in (self.current, *self.old_versions.values()) if skill]


class Library:
    """The skills of one source. A background thread reloads each folder when it changes."""

    def __init__(self, source: Source, *, state_dir: str | os.PathLike[str] | None = None) -> None:
        self.state_dir = Path(state_dir).expanduser().absolute() if state_dir else client.get().state_dir
        self._source = sources.open_source(source, self.state_dir)
        self._store = VersionStore(self.state_dir, self._source.name)  # keeps each version's files on disk
        self._folders: dict[str, _FolderState] = {}
        self._last_scan: dict[str, Listing] = {}
        self._source_problem, self._duplicate_warning = StandingWarning(), StandingWarning()
        # By name, highest version first. The mapping is replaced and never mutated, so readers need no lock.
        self._skills: Mapping[str, list[LoadedSkill]] = {}
        self._locks = PerProcess[dict[object, Any]](dict)
        self._watcher = PerProcess(self._watch)
        self._watcher.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop watching. Skills that are loaded stay usable."""
        if watcher := self._watcher.if_created():
            watcher.stop()

    def names(self) -> list[str]:
        self._watcher.get()
        return sorted(self._skills)

    def find(self, name: str, version: str | None = None) -> LoadedSkill | None:
        """Return a loaded skill, by default in the highest version that a folder holds."""
        self._watcher.get()
        versions = self._skills.get(name, [])
        match = next((skill for skill in versions if version in (None, skill.definition.version)), None)
        return match or (self._old_version(name, version) if versions and version else None)

    @property
    def problems(self) -> dict[str, str]:
        """Why each broken folder's current files are not loaded. The key "" is for the whole source."""
        by_folder = {folder: state.problem.text for folder, state in list(self._folders.items())}
        by_folder[""] = "; ".join(filter(None, (self._source_problem.text, self._duplicate_warning.text)))
        return {folder: text for folder, text in sorted(by_folder.items()) if text}

    def refresh(self) -> None:
        """Check the source now, and load what has changed."""
        deadline = time.monotonic() + SLOW_LOAD_S
        while self._is_loading() and time.monotonic() < deadline:
            time.sleep(0.01)
        # Load in this thread. A handler may import the module that is calling us, and another thread would
        # wait for that import forever.
        for load in (loads := self._poll(settled_only=False)):
            load()
        if loads:
            self._load_in_background()

    def _is_loading(self) -> bool:
        return any(state.is_loading for state in self._folders.copy().values())

    def _lock(self, purpose: object) -> AbstractContextManager[object]:
        return self._locks.get().setdefault(purpose, threading.RLock())

    def _watch(self) -> PeriodicThread:
        self.refresh()  # a forked child's first call may come hours after the fork
        return PeriodicThread("loader", POLL_EVERY_S, self._load_in_background)

    def _load_in_background(self) -> None:
        for load in self._poll(settled_only=True):
            background.start_thread("loading", load)  # so that a slow installation delays no other skill

    def _poll(self, *, settled_only: bool) -> list[LoadTask]:
        with self._lock("polling"):
            problems, loads = [], list[LoadTask]()
            for step in (self._source.update, lambda: loads.extend(self._find_changes(settled_only))):
                try:
                    step()
                except (LoadError, OSError) as error:
                    problems.append(str(error))
            self._source_problem.set("; ".join(problems))
            self._rebuild_index()
            self._store.sweep([skill for state in self._folders.values() for skill in state.loaded_skills])
            return loads

    def _find_changes(self, settled_only: bool) -> Iterator[LoadTask]:
        with self._source.read_lock():
            before, self._last_scan = self._last_scan, (scan := self._source.scan())
            # A folder is settled once two scans agree. Then files saved in a row load together.
            unsettled = {key for key in scan | before if settled_only and scan.get(key) != before.get(key)}
            for folder in sorted(scan.keys() - unsettled, key=_precedence):
                state = self._folders.setdefault(folder, _FolderState())
                yield from self._load_if_changed(folder, state, scan[folder])
        # A folder that is gone may have been renamed, so keep its skill until the new folder has loaded.
        new_states = [state for state in self._folders.values() if state.is_loading and not state.current]
        still_loading = any(time.monotonic() - state.last_load_at < SLOW_LOAD_S for state in new_states)
        if unsettled - self._folders.keys() or still_loading:
            return
        unreadable = [key for key, listing in scan.items() if listing.problem]
        for folder in self._folders.keys() - scan.keys() - unsettled:
            if not any(Path(folder).is_relative_to(parent) for parent in unreadable):
                del self._folders[folder]
                self._store.forget(folder)

    def _load_if_changed(self, folder: str, state: _FolderState, listing: Listing) -> Iterator[LoadTask]:
        waited_s = time.monotonic() - state.last_load_at
        if state.is_loading:
            if waited_s > SLOW_LOAD_S:
                self._set_problem(folder, state, f"it has been loading for more than {SLOW_LOAD_S} s")
        elif listing != state.last_listing or (state.problem.text and waited_s > RETRY_LOAD_AFTER_S):
            copy: Path | Exception  # a snapshot of the folder to run from, or why none could be made
            try:
                copy = folders.copy(self._source.root / folder, listing, self._store.copies)
            except (LoadError, OSError) as error:
                copy = error
            state.last_load_at, state.loading_pid = time.monotonic(), os.getpid()
            yield partial(self._reload, folder, state, listing, copy)

    def _reload(self, folder: str, state: _FolderState, listing: Listing, copy: Path | Exception) -> None:
        try:
            if isinstance(copy, Exception):
                raise copy
            if not state.current or state.current.copy != copy:
                self._make_current(folder, state, self._load(folder, copy))
            state.problem.set("")
        except Exception as error:
            # Fall back to the last good copy, so that a new process serves what the running ones do.
            if not state.current and (last_copy := self._store.saved_copy(folder, None)):
                with suppress(LoadError, OSError):
                    self._make_current(folder, state, self._load(folder, last_copy))
            reason = str(error) if isinstance(error, LoadError | OSError) else repr(error)
            self._set_problem(folder, state, reason)
        finally:
            state.last_listing, state.loading_pid = listing, 0

    def _load(self, folder: str, copy: Path) -> LoadedSkill:
        folder_name = Path(os.path.normpath(self._source.root / folder)).name
        definition = definitions.read_folder(copy, folder_name)
        with self._lock(("skill", definition.name)):
            return self._store.load(copy, definition)

    def _make_current(self, folder: str, state: _FolderState, skill: LoadedSkill) -> None:
        name, version, previous = skill.definition.name, skill.definition.version, state.current
        self._store.save_pointers(folder, skill, released=version in _released_versions(name))
        if self._store.saved_copy(folder, version) != skill.copy:
            log.warning("SkillOps: %s %s is released, and has changed without a new version", name, version)
        with self._lock("index"):
            if not previous or previous.definition.name != name:
                state.old_versions = {}
            elif self._store.saved_copy(folder, previous.definition.version) == previous.copy:
                state.old_versions = state.old_versions | {previous.definition.version: previous}
            state.current = skill
            self._rebuild_index()

    def _set_problem(self, folder: str, state: _FolderState, reason: str) -> None:
        if state.current:
            reason += f"; version {state.current.definition.version or '(none)'} goes on serving"
        state.problem.set(f"{folder} is not loaded: {reason}")

    def _old_version(self, name: str, version: str) -> LoadedSkill | None:
        for folder, state in list(self._folders.items()):
            if not state.current or state.current.definition.name != name:
                continue
            if version not in state.old_versions and (copy := self._store.saved_copy(folder, version)):
                with self._lock(("old version", name)):
                    if version not in state.old_versions:
                        try:
                            skill = self._load(folder, copy)
                        except (LoadError, OSError) as error:
                            log.warning(
                                "SkillOps: version %s of %s cannot be loaded again: %s", version, name, error
                            )
                            skill = None
                        with self._lock("index"):
                            state.old_versions = state.old_versions | {version: skill}
            if (old_skill := state.old_versions.get(version)) and old_skill.definition.name == name:
                return old_skill
        return None

    def _rebuild_index(self) -> None:
        """Rebuild `_skills`, in which calls look up a skill's loaded versions."""
        with self._lock("index"):
            skills: dict[str, dict[str, LoadedSkill]] = {}
            duplicates = []
            for folder, state in sorted(self._folders.copy().items(), key=lambda item: _precedence(item[0])):
                if not (skill := state.current):
                    continue
                name, version = skill.definition.name, skill.definition.version
                if state.old_versions:
                    released = _released_versions(name)
                    state.old_versions = {
                        label: old for label, old in state.old_versions.items() if label in released
                    }
                # A folder copied to make the next version must not take over before it is renumbered.
                is_serving = skill in self._skills.get(name, [])
                if version in skills.setdefault(name, {}):
                    duplicates.append(f"{folder} and another folder both hold version {version} of {name}")
                if is_serving or version not in skills[name]:
                    skills[name][version] = skill
            self._duplicate_warning.set("; ".join(duplicates))
            self._skills = {
                name: [versions[label] for label in sorted(versions, key=_version_order, reverse=True)]
                for name, versions in skills.items()
            }


def _released_versions(name: str) -> tuple[str, ...]:
    rule = rules.get(name) if (rules := client.get().rules()) else None
    return (rule.stable, rule.candidate) if rule else ()


def _precedence(folder: str) -> tuple[int, int, str]:
    """Sort originals first. Of two folders with one version, the longer path is probably the copy."""
    return folder.count("/"), len(folder), folder


def _version_order(version: str) -> list[tuple[int, int | str]]:
    """Sort versions so that 1.10 is above 1.9, and 2.0 above 2.0-rc1."""
    parts = re.findall(r"[0-9]+|[^\W\d_]+", version.lower().removeprefix("v"))
    return [*((2, int(part)) if part.isdecimal() else (0, part) for part in parts), (1, 0)]
