"""What the models of `ai.onnx.ml` do to their scores last."""

import math
from collections.abc import Callable

from netbake import te
from netbake.ops.normalization import softmax
from netbake.ops.registry import operator
from netbake.te import Tensor


def _softmax_of_nonzero(x: Tensor) -> Tensor:
    weights = te.where(abs(x) > 1e-7, te.exp(x - x.max(1, keepdims=True)), 0)
    return weights / weights.sum(1, keepdims=True)


def _probit(p: Tensor) -> Tensor:
    """Winitzki's approximation of the inverse of erf, which is what ONNX Runtime gives. It is good to 0.2%."""
    a, x = 0.147, 2 * p - 1
    log = te.log1p(-x * x)
    middle = 2 / (math.pi * a) + log / 2
    root = te.sqrt(middle * middle - log / a)
    size = te.sqrt(2 * te.where(middle > 0, -log / a / (root + middle), root - middle))
    return te.where(x < 0, -size, size)


@operator("netbake.Transform")
def transform(scores: Tensor, *, kind: str) -> Tensor:
    """The `post_transform` of `scores[row, class]`."""
    return TRANSFORMS[kind](scores)


# In the order of ONNX Runtime's numbers for them in TreeEnsemble.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "LOGISTIC": te.sigmoid,
    "SOFTMAX": softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
