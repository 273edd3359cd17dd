"""The registry of functions that traces and C call by name. In Python, each of them is a generic function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from netbake.errors import NetbakeError
from netbake.target.generic import generic_func, generic_funcs_named, get_generic_func

F = TypeVar("F", bound=Callable[..., Any])


def register_func(
    name: str, keys: str | Sequence[str] | None = None, *, allow_override: bool = False
) -> Callable[[F], F]:
    """A decorator that registers a function under `name`: for the target `keys`, or else as the default."""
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
