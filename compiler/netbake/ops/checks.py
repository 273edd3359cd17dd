"""The checks that operators make of their inputs and attributes, so that all word their errors alike."""

from collections.abc import Collection, Sequence

from netbake.errors import NetbakeError, suggest
from netbake.te import Tensor


def expect_shape(name: str, x: Tensor | None, shape: Sequence[int | str]) -> None:
    """A word in `shape` stands for any size. An optional input that is absent passes."""
    if x is None:
        return
    if x.ndim != len(shape) or any(isinstance(n, int) and n != size for n, size in zip(shape, x.shape, strict=True)):
        raise NetbakeError(f"{name} has shape {list(x.shape)}, expected [{', '.join(map(str, shape))}]")


def expect_rank(name: str, x: Tensor, *, at_least: int) -> None:
    if x.ndim < at_least:
        raise NetbakeError(f"{name} has shape {list(x.shape)}, expected at least {at_least} axes")


def expect_broadcast(name: str, x: Tensor | None, shape: Sequence[int]) -> None:
    """`x` must stretch to `shape` without making it larger."""
    if x is None:
        return
    if x.ndim > len(shape) or any(size not in (1, n) for size, n in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise NetbakeError(f"{name} has shape {list(x.shape)}, which does not broadcast to {list(shape)}")


def expect_choice(name: str, value: str | int, choices: Collection[str | int]) -> None:
    if value not in choices:
        raise NetbakeError(f'unknown {name} "{value}"', hint=suggest(str(value), map(str, choices)))
