"""Immutable objects of which there is only one for each value.

A build makes some 100,000 of them, and tests their classes far more often. So there is no metaclass, which would slow
`isinstance`, and no `WeakValueDictionary`, which runs Python code for each entry that comes or goes.
"""

from __future__ import annotations

import inspect
import threading
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, dataclass_transform

T = TypeVar("T")

_MIN_SWEPT = 1 << 14


class _Table:
    """It forgets the dead whenever it has doubled."""

    def __init__(self) -> None:
        self.entries: dict[object, weakref.ref[Any]] = {}
        self._lock, self._limit = threading.Lock(), _MIN_SWEPT

    def add(self, key: object, new: T) -> T:
        """Gives `new`, unless another thread was first."""
        with self._lock:
            if (entry := self.entries.get(key)) is not None and (old := entry()) is not None:
                return old  # type: ignore[no-any-return]
            self.entries[key] = weakref.ref(new)
            if len(self.entries) > self._limit:
                self._sweep()
        return new

    def _sweep(self) -> None:
        # The newest go first, since their keys keep older ones alive.
        keys = [*self.entries]
        while keys:
            if self.entries[key := keys.pop()]() is None:
                del self.entries[key]
        self._limit = max(2 * len(self.entries), _MIN_SWEPT)


_TABLE = _Table()


class Interned:
    """Its subclasses declare their fields under `@interned`."""

    __match_args__: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *fields: Any) -> Self:
        key = cls, cls._key(fields)
        found: Self | None = entry() if (entry := _TABLE.entries.get(key)) else None
        if found is not None:
            return found
        attributes = vars(new := object.__new__(cls))
        attributes.update(zip(cls.__match_args__, fields, strict=True))
        attributes.update(new._derived())
        return _TABLE.add(key, new)

    @staticmethod
    def _key(fields: tuple[Any, ...]) -> object:
        """What tells one value from another."""
        return fields

    def _derived(self) -> dict[str, Any]:
        """Attributes that follow from the fields, and are asked for too often to be properties."""
        return {}

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")


@dataclass_transform(eq_default=False, frozen_default=True)
def interned(cls: type[T]) -> type[T]:
    """The class's annotations become its fields, after those that it inherits."""
    cls.__match_args__ += tuple(inspect.get_annotations(cls))  # type: ignore[attr-defined, misc]
    return cls


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As that of `functools` from Python 3.12 on. The one of 3.11 takes a lock, and three times as long."""

        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.compute.__name__] = self.compute(instance)
            return value
