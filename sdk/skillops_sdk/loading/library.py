"""The library: it watches a source's folders, and keeps their skills loaded as they change."""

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

EVERY_S = 0.5
# A load may fail for a temporary reason, such as a package index that is down.
RETRY_LOAD_AFTER_S = 30
SLOW_LOAD_S = 60

Load = Callable[[], None]


@dataclass
class _FolderState:
    """What is loaded from one skill's folder."""

    current: LoadedSkill | None = None
    # Versions that the folder held before and that are still released. None if loading one failed.
    earlier: dict[str, LoadedSkill | None] = field(default_factory=dict)
    last_listing: Listing | None = None
    last_load_at: float = 0
    loading_pid: int = 0  # a pid, because a forked child does not continue its parent's load
    problem: StandingWarning = field(default_factory=StandingWarning)

    @property
    def loading(self) -> bool:
        return self.loading_pid == os.getpid()

    @property
    def loaded(self) -> list[LoadedSkill]:
        return [each for each in (self.current, *self.earlier.values()) if each]


class Library:
    """The skills of one source. A background thread reloads each folder when it changes."""

    def __init__(self, source: Source, *, state_dir: str | os.PathLike[str] | None = None) -> None:
        self.state_dir = Path(state_dir).expanduser().absolute() if state_dir else client.get().state_dir
        self._source = sources.open_source(source, self.state_dir)
        self._store = VersionStore(self.state_dir, self._source.name)
        self._folders: dict[str, _FolderState] = {}
        self._seen: dict[str, Listing] = {}
        self._problem, self._duplicates = StandingWarning(), StandingWarning()
        # By name, highest version first. It is replaced and never changed, so readers need no lock.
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
        if watcher := self._watcher.if_made():
            watcher.stop()

    def names(self) -> list[str]:
        self._watcher.get()
        return sorted(self._skills)

    def find(self, name: str, version: str | None = None) -> LoadedSkill | None:
        """Return a loaded skill, by default in the highest version that a folder holds."""
        self._watcher.get()
        loaded = self._skills.get(name, [])
        found = next((each for each in loaded if version in (None, each.definition.version)), None)
        return found or (self._earlier_version(name, version) if loaded and version else None)

    @property
    def problems(self) -> dict[str, str]:
        """Why each broken folder is not loaded as it is now. The key "" is for the source as a whole."""
        found = {folder: state.problem.text for folder, state in list(self._folders.items())}
        found[""] = "; ".join(filter(None, (self._problem.text, self._duplicates.text)))
        return {folder: text for folder, text in sorted(found.items()) if text}

    def refresh(self) -> None:
        """Check the source now, and load what has changed."""
        deadline = time.monotonic() + SLOW_LOAD_S
        while any(state.loading for state in self._folders.copy().values()) and time.monotonic() < deadline:
            time.sleep(0.01)
        # Load in this thread. A handler may import the module that is calling us, and another thread would
        # wait for that import forever.
        for load in (loads := self._poll(stable_only=False)):
            load()
        if loads:
            self._load_in_background()

    def _lock(self, purpose: object) -> AbstractContextManager[object]:
        return self._locks.get().setdefault(purpose, threading.RLock())

    def _watch(self) -> PeriodicThread:
        self.refresh()  # a forked child's first call may come hours after the fork
        return PeriodicThread("loader", EVERY_S, self._load_in_background)

    def _load_in_background(self) -> None:
        for load in self._poll(stable_only=True):
            background.start_thread("loading", load)  # so that a slow installation delays no other skill

    def _poll(self, *, stable_only: bool) -> list[Load]:
        with self._lock("polling"):
            problems, loads = [], list[Load]()
            for step in (self._source.update, lambda: loads.extend(self._find_changes(stable_only))):
                try:
                    step()
                except (LoadError, OSError) as error:
                    problems.append(str(error))
            self._problem.set("; ".join(problems))
            self._publish()
            self._store.sweep([each for state in self._folders.values() for each in state.loaded])
            return loads

    def _find_changes(self, stable_only: bool) -> Iterator[Load]:
        with self._source.reading():
            before, self._seen = self._seen, (found := self._source.scan())
            # Wait until a folder is unchanged between two scans, so that files saved in a row load together.
            changing = {key for key in found | before if stable_only and found.get(key) != before.get(key)}
            for folder in sorted(found.keys() - changing, key=_precedence):
                state = self._folders.setdefault(folder, _FolderState())
                yield from self._update(folder, state, found[folder])
        # A folder that is gone may have been renamed, so keep its skill until the new folder has loaded.
        new = [state for state in self._folders.values() if state.loading and not state.current]
        still_loading = any(time.monotonic() - state.last_load_at < SLOW_LOAD_S for state in new)
        if changing - self._folders.keys() or still_loading:
            return
        unreadable = [key for key, listing in found.items() if listing.problem]
        for folder in self._folders.keys() - found.keys() - changing:
            if not any(Path(folder).is_relative_to(each) for each in unreadable):
                del self._folders[folder]
                self._store.forget(folder)

    def _update(self, folder: str, state: _FolderState, listing: Listing) -> Iterator[Load]:
        waited_s = time.monotonic() - state.last_load_at
        if state.loading:
            if waited_s > SLOW_LOAD_S:
                self._set_problem(folder, state, f"it has been loading for more than {SLOW_LOAD_S} s")
        elif listing != state.last_listing or (state.problem.text and waited_s > RETRY_LOAD_AFTER_S):
            copy: Path | Exception
            try:
                copy = folders.copy(self._source.root / folder, listing, self._store.copies)
            except (LoadError, OSError) as error:
                copy = error
            state.last_load_at, state.loading_pid = time.monotonic(), os.getpid()
            yield partial(self._replace, folder, state, listing, copy)

    def _replace(self, folder: str, state: _FolderState, listing: Listing, copy: Path | Exception) -> None:
        try:
            if isinstance(copy, Exception):
                raise copy
            if not state.current or state.current.copy != copy:
                self._swap(folder, state, self._load(folder, copy))
            state.problem.set("")
        except Exception as error:
            # Fall back to the last good copy, so that a new process serves what the running ones do.
            if not state.current and (last := self._store.recall(folder, None)):
                with suppress(LoadError, OSError):
                    self._swap(folder, state, self._load(folder, last))
            reason = str(error) if isinstance(error, LoadError | OSError) else repr(error)
            self._set_problem(folder, state, reason)
        finally:
            state.last_listing, state.loading_pid = listing, 0

    def _load(self, folder: str, copy: Path) -> LoadedSkill:
        folder_name = Path(os.path.normpath(self._source.root / folder)).name
        definition = definitions.read_folder(copy, folder_name)
        with self._lock(("skill", definition.name)):
            return self._store.load(copy, definition)

    def _swap(self, folder: str, state: _FolderState, skill: LoadedSkill) -> None:
        name, version, old = skill.definition.name, skill.definition.version, state.current
        self._store.remember(folder, skill, released=version in _released_versions(name))
        if self._store.recall(folder, version) != skill.copy:
            log.warning("SkillOps: %s %s is released, and has changed without a new version", name, version)
        with self._lock("publishing"):
            if not old or old.definition.name != name:
                state.earlier = {}
            elif self._store.recall(folder, old.definition.version) == old.copy:
                state.earlier = state.earlier | {old.definition.version: old}
            state.current = skill
            self._publish()

    def _set_problem(self, folder: str, state: _FolderState, reason: str) -> None:
        if state.current:
            reason += f"; version {state.current.definition.version or '(none)'} goes on serving"
        state.problem.set(f"{folder} is not loaded: {reason}")

    def _earlier_version(self, name: str, version: str) -> LoadedSkill | None:
        for folder, state in list(self._folders.items()):
            if not state.current or state.current.definition.name != name:
                continue
            if version not in state.earlier and (copy := self._store.recall(folder, version)):
                with self._lock(("earlier", name)):
                    if version not in state.earlier:
                        try:
                            skill = self._load(folder, copy)
                        except (LoadError, OSError) as error:
                            log.warning(
                                "SkillOps: version %s of %s cannot be loaded again: %s", version, name, error
                            )
                            skill = None
                        with self._lock("publishing"):
                            state.earlier = state.earlier | {version: skill}
            if (found := state.earlier.get(version)) and found.definition.name == name:
                return found
        return None

    def _publish(self) -> None:
        """Rebuild the mapping of names to versions that calls read."""
        with self._lock("publishing"):
            skills: dict[str, dict[str, LoadedSkill]] = {}
            duplicates = []
            for folder, state in sorted(self._folders.copy().items(), key=lambda item: _precedence(item[0])):
                if not (skill := state.current):
                    continue
                name, version = skill.definition.name, skill.definition.version
                if state.earlier:
                    wanted = _released_versions(name)
                    state.earlier = {label: each for label, each in state.earlier.items() if label in wanted}
                # A folder copied to make the next version must not take over before it is renumbered.
                serving = next((each for each in self._skills.get(name, []) if each is skill), None)
                if version in skills.setdefault(name, {}):
                    duplicates.append(f"{folder} and another folder both hold version {version} of {name}")
                if serving or version not in skills[name]:
                    skills[name][version] = skill
            self._duplicates.set("; ".join(duplicates))
            self._skills = {
                name: [versions[label] for label in sorted(versions, key=_version_order, reverse=True)]
                for name, versions in skills.items()
            }


def _released_versions(name: str) -> tuple[str, ...]:
    rule = (client.get().rules() or {}).get(name)
    return (rule.stable, rule.candidate) if rule else ()


def _precedence(folder: str) -> tuple[int, int, str]:
    """Sort originals first. Of two folders with one version, the longer path is probably the copy."""
    return folder.count("/"), len(folder), folder


def _version_order(version: str) -> list[tuple[int, int | str]]:
    """Sort versions so that 1.10 is above 1.9, and 2.0 above 2.0-rc1."""
    parts = re.findall(r"[0-9]+|[^\W\d_]+", version.lower().removeprefix("v"))
    return [*((2, int(part)) if part.isdecimal() else (0, part) for part in parts), (1, 0)]
