"""Functions that have an entry for each target key."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from netbake.errors import NetbakeError, suggest
from netbake.scopes import Registry
from netbake.target.target import Target

P = ParamSpec("P")
R = TypeVar("R")

_EVERY_KEY = "*"  # only `override` can use it


@dataclass(frozen=True)
class Entry(Generic[P, R]):
    """The key of the default is None."""

    key: str | None
    function: Callable[P, R]


class GenericFunction(Generic[P, R]):
    """Calls the entry of the current target's first key that has one, and else the default."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._entries: Registry[str | None, Callable[P, R]] = Registry()

    @property
    def default(self) -> Callable[P, R]:
        if None not in self._entries.entries:
            raise NetbakeError(f'"{self.name}" has no default')
        return self._entries.entries[None]

    def set_default(self, function: Callable[P, R], *, allow_override: bool = False) -> Callable[P, R]:
        return self._add([None], function, allow_override)

    @overload
    def register(
        self, keys: str | Sequence[str], *, allow_override: bool = False
    ) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
    @overload
    def register(
        self, keys: str | Sequence[str], function: Callable[P, R], *, allow_override: bool = False
    ) -> Callable[P, R]: ...
    def register(
        self, keys: str | Sequence[str], function: Callable[P, R] | None = None, *, allow_override: bool = False
    ) -> Callable[..., Any]:
        """Makes a function the entry for all of the keys, or fails and changes nothing. Without one, it decorates."""
        listed = self._checked_keys(keys)
        if function is not None:
            return self._add(listed, function, allow_override)
        return lambda function: self._add(listed, function, allow_override)

    def remove(self, key: str | None) -> None:
        """Removes the entry for a key, or with None the default."""
        if not self._entries.discard(key):
            raise NetbakeError(f'"{self.name}" has no ' + ("default" if key is None else f'entry for "{key}"'))

    def override(
        self, function: Callable[P, R], keys: str | Sequence[str] | None = None
    ) -> AbstractContextManager[None]:
        """Makes `function` the entry for `keys`, or for every target, in a `with` block on this thread."""
        listed = [_EVERY_KEY] if keys is None else self._checked_keys(keys)
        return self._entries.overriding(dict.fromkeys(listed, self._checked_entry(function)))

    def resolve(self, target: Target | str | None = None) -> Entry[P, R]:
        """The entry that wins for a target, by default the current one."""
        target = Target.current() if target is None else Target(target)
        return self.resolve_keys(target.keys if target else ())

    def resolve_keys(self, keys: Sequence[str]) -> Entry[P, R]:
        entries = self._entries.entries
        for key in (_EVERY_KEY, *keys, None):
            if key in entries:
                return Entry(key, entries[key])
        lack = f"no entry for any of the keys {', '.join(keys)}" if keys else "there is no current target"
        known = ", ".join(sorted(map(str, entries))) or "no key"
        raise NetbakeError(f'"{self.name}" has no default, and {lack}', hint=f"It has entries for {known}.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.resolve().function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<generic function {self.name}>"

    def _add(self, keys: Sequence[str | None], function: Callable[P, R], allow_override: bool) -> Callable[P, R]:
        for key in keys:
            if key in self._entries.entries and not allow_override:
                taken = "a default" if key is None else f'an entry for "{key}"'
                raise NetbakeError(f'"{self.name}" already has {taken}', hint="Pass allow_override=True to replace it.")
        self._entries.add(dict.fromkeys(keys, self._checked_entry(function)))
        return function

    def _checked_entry(self, function: Callable[P, R]) -> Callable[P, R]:
        if not callable(function):
            raise NetbakeError(f'an entry of "{self.name}" must be a function, not {function!r}')
        return function

    def _checked_keys(self, keys: str | Sequence[str]) -> list[str]:
        listed = list(keys) if isinstance(keys, list | tuple) else [keys]
        words = [key for key in listed if isinstance(key, str) and re.fullmatch(r"[^\s,*]+", key)]
        if not words or words != listed:
            raise NetbakeError(f'"{self.name}" needs a target key or a list of them, such as "avx2", not {keys!r}')
        return words


_FUNCTIONS: Registry[str, GenericFunction[..., Any]] = Registry()


@overload
def generic_func(default: Callable[P, R], /) -> GenericFunction[P, R]: ...
@overload
def generic_func(name: str, /) -> GenericFunction[..., Any]: ...
def generic_func(default: Callable[..., Any] | str, /) -> GenericFunction[..., Any]:
    """Makes a generic function from its default, as a decorator; or from a name, with no default."""
    if isinstance(default, str):
        if default in _FUNCTIONS.entries:
            raise NetbakeError(f'the generic function "{default}" already exists', hint="Use get_generic_func.")
        function: GenericFunction[..., Any] = GenericFunction(default)
        _FUNCTIONS.add({default: function})
        return function
    if not hasattr(default, "__name__"):
        raise NetbakeError(f"generic_func takes a function or a name, not {default!r}")
    function = GenericFunction(default.__name__)
    function.set_default(default)
    functools.update_wrapper(function, default, updated=())
    # As in Python itself, running a `def` again replaces it, and other modules may use the same name.
    _FUNCTIONS.add({f"{default.__module__}.{default.__name__}": function})
    return function


def generic_funcs_named(name: str) -> list[str]:
    """The full names of those that `name` could mean."""
    functions = _FUNCTIONS.entries
    return [name] if name in functions else [full for full, function in functions.items() if function.name == name]


def get_generic_func(name: str) -> GenericFunction[..., Any]:
    """A generic function by its name. Where several modules use one name, it takes "module.name"."""
    functions, matches = _FUNCTIONS.entries, generic_funcs_named(name)
    if not matches:
        names = {function.name for function in functions.values()}
        raise NetbakeError(f'there is no generic function "{name}"', hint=suggest(str(name), names))
    if len(matches) > 1:
        raise NetbakeError(f'several generic functions are called "{name}"', hint=f"Choose from: {', '.join(matches)}.")
    return functions[matches[0]]
