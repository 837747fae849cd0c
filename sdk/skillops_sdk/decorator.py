"""The `@skill` decorator, which records every call of a function."""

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
    """Use as `@skill` or `@skill("name")`. The arguments become the params, except those in `omit`."""
    if callable(name):
        return _recorded(name, name.__name__, version, omit)
    return lambda function: _recorded(function, name or function.__name__, version, omit)


def _recorded(function: F, name: str, version: str, omit: Collection[str]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is a generator, which returns before it works; use `with record_call(...)` inside it"
        )
    parameters = inspect.signature(function).parameters.values()
    names = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    varargs_name = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
    omitted = {omit} if isinstance(omit, str) else set(omit)
    receiver = names[0] if names and names[0] in ("self", "cls") else ""

    def span_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span:
        params = dict(zip(names, args, strict=False), **kwargs)
        if len(args) > len(names):
            params[varargs_name] = args[len(names) :]
        params.pop(receiver, None)
        if len(params) == 1 and isinstance(params.get("params"), dict):  # as in `handle(params)`
            params = params["params"]
        recorded = {key: value for key, value in params.items() if key not in omitted} if omitted else params
        return Span("skill", name).set(params=recorded, version=version or None)

    if inspect.iscoroutinefunction(function):

        @wraps(function)
        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            with span_for(args, kwargs) as span:
                span.set(result=(result := await function(*args, **kwargs)))
                return result

        return cast(F, async_wrapper)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs) as span:
            span.set(result=(result := function(*args, **kwargs)))
            return result

    return cast(F, wrapper)
