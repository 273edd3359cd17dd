"""The registry of functions that traces and C call by name. In Python, each of them is a generic function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from netbake.errors import NetbakeError
from netbake.target.generic import generic_func, generic_funcs_named, get_generic_func

F = TypeVar("F", bound=Callable[..., Any])


@overload
def register_func(name: F, *, allow_override: bool = False) -> F: ...
@overload
def register_func(name: str, keys: F, *, allow_override: bool = False) -> F: ...
@overload
def register_func(
    name: str, keys: str | Sequence[str] | None = None, *, allow_override: bool = False
) -> Callable[[F], F]: ...
def register_func(name: Any, keys: Any = None, *, allow_override: bool = False) -> Any:
    """A decorator that registers a function under `name`: for the target `keys`, or else as the default.

    Used bare, it takes the function's own name. `register_func(name, function)` registers a default at once.
    """
    if callable(name) and getattr(name, "__name__", "").isidentifier():
        return register_func(name.__name__, keys, allow_override=allow_override)(name)
    if callable(keys):
        return register_func(name, allow_override=allow_override)(keys)
    if not isinstance(name, str) or not name or "\0" in name:
        raise NetbakeError(f"register_func takes a name, not {name!r}", hint='As in @netbake.register_func("watch").')

    def add(function: F) -> F:
        named = get_generic_func(name) if generic_funcs_named(name) else generic_func(name)
        if keys is None:
            named.set_default(function, allow_override=allow_override)
        else:
            named.register(keys, allow_override=allow_override)(function)
        return function

    return add


def remove_func(name: str, key: str | None = None) -> None:
    """Removes the entry for a target key, or else the default."""
    get_generic_func(name).remove(key)
