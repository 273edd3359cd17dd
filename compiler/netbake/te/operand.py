"""Python's operators, for expressions and, element by element with broadcasting, for whole tensors."""

from __future__ import annotations

from typing import Any, Generic, NoReturn, TypeVar

from netbake.errors import NetbakeError

T = TypeVar("T")


class Operand(Generic[T]):
    """`==` stays identity, so that operands can be keys: `te.equal` compares values."""

    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to us

    def _apply(self, name: str, *operands: Any) -> T:
        """The primitive `name` on `operands`, of which this is one."""
        raise NotImplementedError

    def __add__(self, other: T | float) -> T:
        return self._apply("add", self, other)

    def __radd__(self, other: float) -> T:
        return self._apply("add", other, self)

    def __sub__(self, other: T | float) -> T:
        return self._apply("sub", self, other)

    def __rsub__(self, other: float) -> T:
        return self._apply("sub", other, self)

    def __mul__(self, other: T | float) -> T:
        return self._apply("mul", self, other)

    def __rmul__(self, other: float) -> T:
        return self._apply("mul", other, self)

    def __truediv__(self, other: T | float) -> T:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: float) -> T:
        return self._apply("div", other, self)

    def __floordiv__(self, other: T | int) -> T:
        return self._apply("floordiv", self, other)

    def __mod__(self, other: T | int) -> T:
        return self._apply("mod", self, other)

    def __neg__(self) -> T:
        return self._apply("neg", self)

    def __abs__(self) -> T:
        return self._apply("abs", self)

    def __lt__(self, other: T | float) -> T:
        return self._apply("lt", self, other)

    def __le__(self, other: T | float) -> T:
        return self._apply("le", self, other)

    def __gt__(self, other: T | float) -> T:
        return self._apply("lt", other, self)

    def __ge__(self, other: T | float) -> T:
        return self._apply("le", other, self)

    def __and__(self, other: T | int) -> T:
        return self._apply("and", self, other)

    def __or__(self, other: T | int) -> T:
        return self._apply("or", self, other)

    def __xor__(self, other: T | int) -> T:
        return self._apply("xor", self, other)

    def __invert__(self) -> T:
        return self._apply("not", self)

    def __lshift__(self, other: T | int) -> T:
        return self._apply("shl", self, other)

    def __rshift__(self, other: T | int) -> T:
        return self._apply("shr", self, other)

    def astype(self, dtype: str) -> T:
        return self._apply("cast", self, dtype)

    def __bool__(self) -> NoReturn:
        raise NetbakeError(
            "the value of an expression is not known until it runs",
            hint="Use te.where, &, | and ~ in place of if, and, or and not.",
        )
