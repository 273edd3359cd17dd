"""The length of a whole signal, and the axis along which a tensor has it."""

from __future__ import annotations

from netbake.errors import NetbakeError
from netbake.te import Tensor
from netbake.te.expr import Dim
from netbake.te.interning import interned
from netbake.te.size import Size, dims_of

# Longer than any receptive field. No slice is then clamped, so each length is the signal's plus a constant.
SHORTEST, LONGEST = 1 << 20, 1 << 21


@interned
class WholeSignal(Dim):
    """The streamed dimension, as the model sees it. `piece` is the size that it has in a call."""

    piece: int

    def is_in(self, *sizes: object) -> bool:
        return self in dims_of(sizes)

    def axis_of(self, x: Tensor) -> int | None:
        """The axis that has a step for each of the signal's, if there is one."""
        axes = [axis for axis, size in enumerate(x.shape) if self.is_in(size)]
        if len(axes) > 1:
            raise self.refusal(f"relates all its steps to each other, in a tensor of shape {list(x.shape)}")
        if axes and isinstance(x.shape[axes[0]] - Size(self), Size):
            cause = f"strides along it, resamples it or joins it to another axis, which gives the shape {list(x.shape)}"
            raise self.refusal(cause)
        return axes[0] if axes else None

    def excess(self, x: Tensor) -> int:
        """How many more steps it has than the signal."""
        length: int = Size(self)
        return next(size for size in x.shape if self.is_in(size)) - length

    def refusal(self, deed: str, *, hint: str = "", layer: str = "") -> NetbakeError:
        return NetbakeError(f'cannot stream "{self.name}": this layer {deed}', hint=hint, layer=layer)


def whole_signal(name: str, piece: int) -> WholeSignal:
    return WholeSignal(str(name), SHORTEST, LONGEST, piece)
