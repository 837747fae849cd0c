"""Asking a team's model, or its own HTTP router, which skill a request should go to."""

import hashlib
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx
import msgspec

from skillops.core.api_client import LOOPBACK_HOSTS, retry_after_s
from skillops.quality.evals import catalogues
from skillops.quality.evals.catalogues import Tools
from skillops.quality.evals.models import Case, Router
from skillops.quality.evals.scoring import Reply

T = TypeVar("T")

MAX_ATTEMPTS = 4
FIRST_PAUSE_S = 0.5  # before the first retry; it then doubles
MAX_PAUSE_S = 60  # if the router asks for a longer wait, the request fails
MAX_BYTES = 2**20  # of a response
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504, 529)
_NO_PARAMETERS = {"type": "object", "properties": {}}


class _RouterError(Exception):
    """The router gave no usable answer. The message is stored, so it is not translated."""

    def __init__(self, message: str, *, temporary: bool = False, pause_s: float | None = None) -> None:
        super().__init__(message)
        self.temporary, self.pause_s = temporary, pause_s


class _Function(msgspec.Struct):  # this and the next four are parts of OpenAI's chat completion
    name: str
    arguments: Any = None


class _Call(msgspec.Struct):
    function: _Function


class _Message(msgspec.Struct):
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class _HttpRouterReply(msgspec.Struct):
    skill: str | None
    params: dict[str, Any] | None = None


def offered_tools(tools: Mapping[str, T], candidates: Sequence[str]) -> dict[str, T]:
    """The tools among the candidates, or all of them if there are no candidates."""
    return {name: tool for name, tool in tools.items() if not candidates or name in candidates}


def question_keys(router: Router, tools: Tools, cases: Sequence[Case]) -> list[str]:
    """For each case, the key under which this router's `Answer` is cached.

    The key covers only the tools on offer, so a change to other tools keeps the cached answer.
    """
    digests = {name: catalogues.digest(tool) for name, tool in tools.items()}
    offers = {
        candidates: catalogues.digest([router.identity, offered_tools(digests, candidates)])
        for candidates in {tuple(case.candidates) for case in cases}
    }
    return [catalogues.digest([offers[tuple(case.candidates)], case.digest]) for case in cases]


def function_names(names: Iterable[str]) -> dict[str, str]:
    """Each skill's name in the form that OpenAI's API takes: at most 64 letters, digits, `_` and `-`."""
    safe_names = {}
    for name in names:
        safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        fits = safe == name and len(name) <= 64
        safe_names[name] = name if fits else f"{safe[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return safe_names


def ask(router: Router, tools: Tools, cases: Sequence[Case], attempts: int = MAX_ATTEMPTS) -> list[Reply]:
    with (
        httpx.Client(
            headers={"Authorization": f"Bearer {router.key}"} if router.key else {},
            timeout=router.timeout_s,
            follow_redirects=False,
            trust_env=httpx.URL(router.url).host not in LOOPBACK_HOSTS,  # no proxy for a local router
        ) as http,
        ThreadPoolExecutor(router.concurrency) as pool,
    ):
        return list(pool.map(lambda case: _ask_one(http, router, tools, case, attempts), cases))


def _ask_one(http: httpx.Client, router: Router, tools: Tools, case: Case, attempts: int) -> Reply:
    if not (tools := offered_tools(tools, case.candidates)):
        return Reply()
    route = _ask_openai if router.kind == Router.Kind.OPENAI else _ask_http
    attempt = 1
    while True:
        started = time.monotonic()
        try:
            skill, params = route(http, router, tools, case)
        except _RouterError as failure:
            pause_s = failure.pause_s or FIRST_PAUSE_S * 2 ** (attempt - 1)
            if not failure.temporary or attempt == attempts or pause_s > MAX_PAUSE_S:
                return Reply(error=_without_api_key(router, str(failure))[:300])
            time.sleep(pause_s)
            attempt += 1
        else:
            ms = (time.monotonic() - started) * 1000
            return Reply(_without_api_key(router, skill)[:500], _without_api_key(router, params), ms)


def _without_api_key(router: Router, text: str) -> str:
    """Remove the API key, which a router may quote back. A very short key would match ordinary words."""
    return (text.replace(router.key, "…") if len(router.key) >= 8 else text).replace("\0", "")


def _ask_openai(http: httpx.Client, router: Router, tools: Tools, case: Case) -> tuple[str, str]:
    names = function_names(tools)
    system = [{"role": "system", "content": router.system_prompt}] if router.system_prompt else []
    functions = [
        {**tool, "name": names[name], "parameters": tool["parameters"] or _NO_PARAMETERS}
        for name, tool in tools.items()
    ]
    body = {
        "model": router.model,
        "messages": [*system, *case.history, {"role": "user", "content": case.request}],
        "tools": [{"type": "function", "function": function} for function in functions],
    }
    url = router.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    choices = _post(http, router, url, body, _Completion).choices
    if not choices:
        raise _RouterError("The answer has no choices.")
    if not (calls := choices[0].message.tool_calls):
        if choices[0].finish_reason in ("length", "content_filter"):
            raise _RouterError(f"The model stopped before it chose: {choices[0].finish_reason}.")
        return "", ""
    first_call = calls[0].function
    skill = next((name for name, alias in names.items() if alias == first_call.name), first_call.name)
    arguments = first_call.arguments or "{}"
    return skill, arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def _ask_http(http: httpx.Client, router: Router, tools: Tools, case: Case) -> tuple[str, str]:
    skills = [{"name": name, **tool} for name, tool in tools.items()]
    body = {"request": case.request, "history": case.history, "skills": skills}
    reply = _post(http, router, router.url, body, _HttpRouterReply)
    return reply.skill or "", "" if reply.params is None else msgspec.json.encode(reply.params).decode()


def _post(http: httpx.Client, router: Router, url: str, body: object, response_type: type[T]) -> T:
    content, deadline = b"", time.monotonic() + router.timeout_s
    try:
        with http.stream("POST", url, json=body) as response:
            for chunk in response.iter_bytes():
                if len(content := content + chunk) > MAX_BYTES:
                    raise _RouterError("The answer is larger than 1 MiB.")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the response is arriving too slowly")
    except httpx.TimeoutException:
        raise _RouterError(f"No answer within {router.timeout_s:g} s.", temporary=True) from None
    except httpx.HTTPError as error:
        reason = error or type(error).__name__
        raise _RouterError(f"Cannot reach the router: {reason}", temporary=True) from None
    status = response.status_code
    if 300 <= status < 400:
        raise _RouterError(f"HTTP {status}: redirects are not followed. Give the final address.")
    if not response.is_success:
        pause_s = retry_after_s(response) if "Retry-After" in response.headers else None
        # When the key is refused, the response often quotes part of it.
        detail = "the key was refused" if status in (401, 403) else content.decode(errors="replace")
        message = f"HTTP {status}: {' '.join(detail.split())}"
        raise _RouterError(message, temporary=status in _RETRIED_STATUSES, pause_s=pause_s)
    try:
        return msgspec.json.decode(content, type=response_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _RouterError(f"The answer is not in the expected form: {error}") from None
