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
        return _wrap(name, name.__name__, version, omit)
    return lambda function: _wrap(function, name or function.__name__, version, omit)


def _wrap(function: F, name: str, version: str, omit: Collection[str]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is a generator, which returns before it works; use `with record_call(...)` inside it"
        )
    declared = inspect.signature(function).parameters.values()
    arg_names = [arg.name for arg in declared if arg.kind in (arg.POSITIONAL_ONLY, arg.POSITIONAL_OR_KEYWORD)]
    varargs_name = next((arg.name for arg in declared if arg.kind is arg.VAR_POSITIONAL), "args")
    omitted = {omit} if isinstance(omit, str) else set(omit)
    self_name = arg_names[0] if arg_names and arg_names[0] in ("self", "cls") else ""

    def span_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span:
        params = dict(zip(arg_names, args, strict=False), **kwargs)
        if len(args) > len(arg_names):
            params[varargs_name] = args[len(arg_names) :]
        params.pop(self_name, None)
        if len(params) == 1 and isinstance(params.get("params"), dict) and "params" not in omitted:
            params = params["params"]  # as in `handle(params)`
        params = {key: value for key, value in params.items() if key not in omitted} if omitted else params
        return Span("skill", name).set(params=params, version=version or None)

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
