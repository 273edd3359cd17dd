"""State that lasts for a `with` block on one thread, and the registries that users extend."""

from __future__ import annotations

import itertools
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from netbake.errors import NetbakeError

K = TypeVar("K")
V = TypeVar("V")


class Scopes(threading.local, Generic[V]):
    """A stack for each thread."""

    def __init__(self) -> None:
        self.stack: list[V] = []

    @property
    def innermost(self) -> V | None:
        return self.stack[-1] if self.stack else None

    def leave(self, value: V) -> None:
        """Ends the innermost scope, which must be that of `value`. Otherwise nothing changes."""
        if self.innermost is not value:
            is_open = any(entered is value for entered in self.stack)
            reason = f"that of {self.innermost!r}, inside it, is still open" if is_open else "this thread is not in it"
            raise NetbakeError(f"cannot leave the scope of {value!r}: {reason}", hint="Leave the innermost first.")
        self.stack.pop()

    @contextmanager
    def entered(self, value: V) -> Iterator[V]:
        self.stack.append(value)
        try:
            yield value
        finally:
            self.stack.pop()


@dataclass
class _Layer:
    """Entries that hide those below. An isolating layer also takes all that is registered while it lasts."""

    is_isolating: bool
    entries: dict[Registry[Any, Any], dict[Any, Any]] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)  # whose import registered something


_layers: Scopes[_Layer] = Scopes()
pass_contexts: Scopes[Any] = Scopes()
_has_changed = threading.Event()  # whether anyone but netbake has changed a registry of the whole process


def is_extended() -> bool:
    """Whether this thread's compiler may differ from a fresh one, by what is registered or by a PassContext."""
    return _has_changed.is_set() or bool(pass_contexts.stack) or any(layer.entries for layer in _layers.stack)


class Registry(Generic[K, V]):
    """A table for the whole process, except for what is added under `isolated`."""

    def __init__(self) -> None:
        self._shared: dict[K, V] = {}

    def add(self, entries: Mapping[K, V]) -> None:
        layer = next((layer for layer in reversed(_layers.stack) if layer.is_isolating), None)
        importing = _modules_being_imported()
        innermost = [*itertools.islice(importing, 1)]
        # Our own modules load on first use, which may well be inside a plugin.
        if innermost and innermost[0].startswith("netbake."):
            self._shared.update(entries)
        elif layer is None:
            _has_changed.set()
            self._shared.update(entries)
        else:
            layer.entries.setdefault(self, {}).update(entries)
            layer.modules.update(innermost, importing)

    def discard(self, key: K) -> bool:
        """Removes an entry, and says whether there was one. Under `isolated`, only those added there count."""
        layer = next((layer for layer in reversed(_layers.stack) if layer.is_isolating), None)
        if layer is None:
            _has_changed.set()
        return (self._shared if layer is None else layer.entries.get(self, {})).pop(key, None) is not None

    @contextmanager
    def overriding(self, entries: Mapping[K, V]) -> Iterator[None]:
        with _layers.entered(_Layer(is_isolating=False, entries={self: dict(entries)})):
            yield

    @property
    def entries(self) -> Mapping[K, V]:
        """What this thread sees now."""
        visible = self._shared
        for layer in _layers.stack:
            if self in layer.entries:
                visible = visible | layer.entries[self]
        return visible


@contextmanager
def isolated() -> Iterator[None]:
    """What this thread registers inside, no other thread sees, and nothing sees afterwards."""
    loaded = set(sys.modules)
    with _layers.entered(_Layer(is_isolating=True)) as layer:
        try:
            yield
        finally:
            # Their entries are gone, so the next import has to run them again.
            for name in layer.modules - loaded:
                sys.modules.pop(name, None)


def _modules_being_imported() -> Iterator[str]:
    """Innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    return (frame.f_globals.get("__name__", "") for frame in frames)
