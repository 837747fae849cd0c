"""The runtime: the application's entry point for running skills."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from skillops_sdk import spans, threads
from skillops_sdk.background import PeriodicThread, PerProcess
from skillops_sdk.loading import LoadError, folders
from skillops_sdk.loading.definitions import MAX_NAME_LENGTH, Definition, read_folder
from skillops_sdk.loading.library import Library
from skillops_sdk.loading.sources import FolderSource, Source
from skillops_sdk.results import Result
from skillops_sdk.runtime import fallbacks, idempotency
from skillops_sdk.runtime.attempts import AttemptRunner
from skillops_sdk.runtime.call_context import CallContext
from skillops_sdk.runtime.messages import Messages
from skillops_sdk.runtime.params import openai_tool, tool_name
from skillops_sdk.spans import Caller

# The default of `confirmed`. It is not None, since None (as from a failed look-up) must mean "not confirmed".
_NOT_GIVEN: Any = object()


def has_permission(caller: Caller, skill: Definition) -> bool:
    granted = {name.strip() for name in caller.permission.split(",")}
    return not skill.permission or not granted.isdisjoint(skill.permission)


class Runtime:
    """Runs skills from a folder or a git repository.

    `allow` decides whether a caller may use a skill. With `governed=False`, the server's rollouts are ignored
    and each skill runs in its highest version.
    """

    def __init__(
        self,
        skills: Source,
        *,
        governed: bool = True,
        allow: Callable[[Caller, Definition], bool | Awaitable[bool]] = has_permission,
        language: str = "en",
        messages: Mapping[str, str] | None = None,
        state_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._say = Messages(language, messages or {})
        self.library = Library(skills, state_dir=state_dir)
        self._runner = AttemptRunner(self.library, governed, allow, self._say, self._call)
        report = partial(idempotency.report_waiting, self.library.state_dir)
        self._key_reporter = PerProcess(lambda: PeriodicThread("keys", idempotency.REPORT_EVERY_S, report))
        self._key_reporter.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop watching the folders."""
        self.library.close()
        if reporter := self._key_reporter.if_created():
            reporter.stop()

    def available(self, caller: Caller | None = None) -> list[Definition]:
        """Return the skills that this caller may run now, each in the version that they would get."""
        return self._runner.available(caller or spans.caller())

    def tools(self, caller: Caller | None = None) -> list[dict[str, Any]]:
        """Return the available skills as OpenAI function tools, for an agent that does its own routing."""
        return [openai_tool(definition) for definition in self.available(caller)]

    def call(
        self,
        skill: str,
        params: Any = None,
        *,
        caller: Caller | None = None,
        key: str = "",
        confirmed: bool = _NOT_GIVEN,
        timeout_s: float | None = None,
    ) -> Result:
        """Call a skill. It never raises. `params` is a dict, or the text that a model wrote.

        `key` is the idempotency key. If `confirmed` is given and is not True, a high-risk skill is paused.
        """
        context = CallContext(
            caller or spans.caller(),
            key="" if key is None else str(key),
            confirmed=None if confirmed is _NOT_GIVEN else confirmed is True,
            deadline=math.inf if timeout_s is None else time.monotonic() + timeout_s,
        )
        with nullcontext() if spans.current() else spans.trace(caller=context.caller) as trace:
            result = self._call(skill, params, context)
            if trace and threads.should_stop():
                trace.fail(CancelledError())
            elif trace:
                trace.next("ask_user" if result.result == "paused" else "respond", text=result.user_message)
            return result

    async def acall(
        self,
        skill: str,
        params: Any = None,
        *,
        caller: Caller | None = None,
        key: str = "",
        confirmed: bool = _NOT_GIVEN,
        timeout_s: float | None = None,
    ) -> Result:
        return await threads.offload(
            lambda: self.call(skill, params, caller=caller, key=key, confirmed=confirmed, timeout_s=timeout_s)
        )

    def _call(self, name: str, raw_params: Any, context: CallContext) -> Result:
        self._key_reporter.get()  # a forked child starts its own
        name = str(name)[: MAX_NAME_LENGTH + 1].strip() or "(none)"
        if not self.library.find(name):
            name = next((skill for skill in self.library.names() if tool_name(skill) == name), name)
        return fallbacks.call(self._runner, name, raw_params, context)


def call_standalone(path: Path, params: str, caller: Caller, key: str) -> Result:
    """Call the skill in a folder, with its dependencies from the folders beside it.

    This is `skillops-sdk run`. Raises ValueError if the skill cannot be loaded.
    """
    path = Path(os.path.normpath(path.absolute()))
    folder = path.parent if path.name in (*folders.DEFINITION_FILES, "handler.py") else path
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    to_load = [folder.name]
    try:
        name = read_folder(folder, folder.name).name
        for dependency in to_load:
            depends_on = read_folder(folder.parent / dependency, dependency).depends_on
            to_load += [dep for dep in depends_on if dep not in to_load and (folder.parent / dep).is_dir()]
    except LoadError as error:
        raise ValueError(f"{folder.parent / to_load[-1]}: {error}") from error
    with Runtime(FolderSource(folder.parent, only=to_load)) as runtime:
        if problems := runtime.library.problems:
            raise ValueError("\n".join(text.partition("; version ")[0] for text in problems.values()))
        return runtime.call(name, params, caller=caller, key=key)
