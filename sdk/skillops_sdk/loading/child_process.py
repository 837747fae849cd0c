"""The child process that runs an isolated skill. It has none of the parent's installed packages.

It exchanges JSON Lines with the parent. Its first message is `problem`, which is empty if the handler has
loaded. During each call it may send any number of `event` and `call` messages, and the parent answers each
`call` with a result. The call's last message has the key `ended`, with what the handler added to its span.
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
from skillops_sdk.loading import LoadError, in_process
from skillops_sdk.results import Result, SkillError
from skillops_sdk.sender import Event


class ParentConnection(client.Client):
    """The child's client, which sends its events and nested calls to the parent."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # Redirect standard input and output, so that the handler's own I/O is not taken for messages.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._write_lock, self._call_lock = threading.Lock(), threading.Lock()
        self._current_call: object = None

    def send(self, **message: Any) -> None:
        line = json.dumps(message, default=payloads.to_jsonable).encode() + b"\n"
        with self._write_lock:
            self._outgoing.write(line)
            self._outgoing.flush()

    def record(self, event: Event) -> None:
        self.send(event=event)

    def run_call(self, handle: in_process.InProcessHandler, folder: Path, message: dict[str, Any]) -> None:
        def call(skill: str, params: Any, key: str) -> Result:
            with self._call_lock:
                # A thread that outlives its call would otherwise act for the next call's user.
                if self._current_call is not message:
                    raise RuntimeError("the call that this belongs to has ended")
                self.send(call=[skill, params, key])
                return Result(json.loads(self.incoming.readline()))

        self._current_call, span = message, spans.Span._import_from_parent(message["span"])
        context = handlers.HandlerContext(call, message["key"], time.monotonic() + message["left_s"])
        outcome: dict[str, Any]
        try:
            outcome = {"result": handlers.run_handler(handle, message["params"], context)}
        except SkillError as error:
            names = ("code", "user_message", "error_class", "retryable", "detail")
            outcome = {"failure": {name: getattr(error, name) for name in names}}
        except handlers.InvalidResult as error:
            outcome = {"kind": "invalid", "detail": str(error)}
        except BaseException as error:
            kind = "timeout" if handlers.is_timeout(error) else "crash"
            outcome = {"kind": kind, "detail": in_process.describe_exception(error, folder)}
        with self._call_lock:
            self._current_call = None
            sys.stdout.flush()
            self.send(ended=span._export_to_parent(), **outcome)


def serve(path: str) -> None:
    client.use(parent := ParentConnection())
    try:
        handle = in_process.InProcessHandler(folder := Path(path))
    except LoadError as error:
        parent.send(problem=str(error))
        return
    parent.send(problem="")
    for line in parent.incoming:
        Context().run(parent.run_call, handle, folder, json.loads(line))
    os._exit(0)  # without waiting for the handler's threads
