"""Functions that have an entry for each target key."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Generic, ParamSpec, TypeVar

from netbake.errors import NetbakeError
from netbake.target.target import Target

P = ParamSpec("P")
R = TypeVar("R")


class GenericFunction(Generic[P, R]):
    """Calls the entry of the current target's first key that has one, and else the default."""

    def __init__(self, default: Callable[P, R]) -> None:
        functools.update_wrapper(self, default)
        self.name = default.__name__
        self._default = default
        self._entries: dict[str, Callable[P, R]] = {}

    def register(
        self, keys: str | Sequence[str], *, allow_override: bool = False
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        listed = [keys] if isinstance(keys, str) else list(keys)

        def add(entry: Callable[P, R]) -> Callable[P, R]:
            if not allow_override and (taken := [key for key in listed if key in self._entries]):
                raise NetbakeError(
                    f'"{self.name}" already has an entry for "{taken[0]}"',
                    hint="Pass allow_override=True to replace it.",
                )
            self._entries.update(dict.fromkeys(listed, entry))
            return entry

        return add

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        target = Target.current()
        entries = (self._entries[key] for key in (target.keys if target else ()) if key in self._entries)
        return next(entries, self._default)(*args, **kwargs)


def generic_func(default: Callable[P, R]) -> GenericFunction[P, R]:
    return GenericFunction(default)
