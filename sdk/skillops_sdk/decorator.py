"""Recording every call of a function."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar, cast, overload

from skillops_sdk.spans import Span

F = TypeVar("F", bound=Callable[..., Any])


@overload
def skill(name: F, /) -> F: ...
@overload
def skill(name: str = "", /, *, version: str = "", omit: Collection[str] = ()) -> Callable[[F], F]: ...
def skill(name: Any = "", /, *, version: str = "", omit: Collection[str] = ()) -> Any:
    """`@skill` or `@skill("name")`. The arguments are the params, but for those that `omit` names."""
    if callable(name):
        return _recorded(name, name.__name__, version, omit)
    return lambda function: _recorded(function, name or function.__name__, version, omit)


def _recorded(function: F, name: str, version: str, omit: Collection[str]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is a generator, which returns before it works; use `with record_call(...)` inside it"
        )
    parameters = inspect.signature(function).parameters.values()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    rest = next((one.name for one in parameters if one.kind is one.VAR_POSITIONAL), "args")
    left_out = {omit} if isinstance(omit, str) else set(omit)
    receiver = names[0] if names and names[0] in ("self", "cls") else ""

    def span_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span:
        params = dict(zip(names, args, strict=False), **kwargs)
        if len(args) > len(names):
            params[rest] = args[len(names) :]
        params.pop(receiver, None)
        if len(params) == 1 and isinstance(params.get("params"), dict):  # as in `handle(params)`
            params = params["params"]
        whole = {key: value for key, value in params.items() if key not in left_out} if left_out else params
        return Span("skill", name).set(params=whole, version=version or None)

    if inspect.iscoroutinefunction(function):

        @wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with span_for(args, kwargs) as span:
                span.set(result=(result := await function(*args, **kwargs)))
                return result

        return cast(F, awaited)

    @wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs) as span:
            span.set(result=(result := function(*args, **kwargs)))
            return result

    return cast(F, called)
