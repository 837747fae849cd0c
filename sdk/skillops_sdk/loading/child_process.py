"""The process of a skill with its own environment, which has none of the host's packages.

It first says `problem`, which is empty if the handler has loaded. For each call it may send any number of
`event` and `call`, of which the latter is answered with a result, and last says how the call `ended`.
"""

import json
import os
import sys
import threading
import time
from contextvars import Context
from pathlib import Path
from typing import Any

from skillops_sdk import client, handlers, payloads, spans
from skillops_sdk.loading import in_process
from skillops_sdk.loading.errors import LoadError
from skillops_sdk.results import Result, SkillError
from skillops_sdk.sender import Event


class Host(client.Client):
    def __init__(self) -> None:
        super().__init__(Path())
        self.incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # What the handler prints or reads must not pass for a message.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._writing, self._calling = threading.Lock(), threading.Lock()
        self._serving: object = None

    def say(self, **message: Any) -> None:
        line = json.dumps(message, default=payloads.to_jsonable).encode() + b"\n"
        with self._writing:
            self._outgoing.write(line)
            self._outgoing.flush()

    def record(self, event: Event) -> None:
        self.say(event=event)

    def answer(self, handle: in_process.InProcessHandler, folder: Path, asked: dict[str, Any]) -> None:
        def call(skill: str, params: Any, key: str) -> Result:
            with self._calling:
                # A thread that outlives its call would otherwise act for the next call's user.
                if self._serving is not asked:
                    raise RuntimeError("the call that this belongs to has ended")
                self.say(call=[skill, params, key])
                return Result(json.loads(self.incoming.readline()))

        self._serving, span = asked, spans.Span._take_over(asked["span"])
        terms = handlers.HandlerContext(call, asked["key"], time.monotonic() + asked["left_s"])
        outcome: dict[str, Any]
        try:
            outcome = {"result": handlers.run_handler(handle, asked["params"], terms)}
        except SkillError as error:
            names = ("code", "user_message", "error_class", "retryable", "detail")
            outcome = {"failure": {name: getattr(error, name) for name in names}}
        except handlers.InvalidResult as error:
            outcome = {"kind": "invalid", "said": str(error)}
        except BaseException as error:
            outcome = {
                "kind": "timeout" if handlers.is_timeout(error) else "crash",
                "said": in_process.describe_exception(error, folder),
            }
        with self._calling:
            self._serving = None
            sys.stdout.flush()
            self.say(ended=span._hand_back(), **outcome)


def serve(path: str) -> None:
    client.use(host := Host())
    try:
        handle = in_process.InProcessHandler(folder := Path(path))
    except LoadError as error:
        host.say(problem=str(error))
        return
    host.say(problem="")
    for line in host.incoming:
        Context().run(host.answer, handle, folder, json.loads(line))
    os._exit(0)  # without waiting for the handler's threads
