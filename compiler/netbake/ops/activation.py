"""Activation functions. They use exp, log, log1p, tanh and erf where they can, because those vectorise."""

import math

import numpy as np

from netbake import te
from netbake.ops.checks import expect_broadcast, expect_choice, scalar
from netbake.ops.registry import operator
from netbake.te import Expr, Tensor

FLOAT32_MAX = float(np.finfo("float32").max)


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return te.maximum(x, 0)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -FLOAT32_MAX, max: float = FLOAT32_MAX) -> Tensor:
    return te.elementwise(_clamp, x, min, max, name="clip")


@operator("Clip", since=11)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    low, high = (None if bound is None else scalar(bound) for bound in (min, max))
    return te.elementwise(_clamp, x, low, high, name="clip")


def _clamp(x: Expr, low: Expr | float | None, high: Expr | float | None) -> Expr:
    x = x if low is None else te.maximum(x, low)
    return x if high is None else te.minimum(x, high)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return te.elementwise(_leak, x, alpha, name="leaky_relu")


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    expect_broadcast("the slope", slope, x.shape)
    return te.elementwise(_leak, x, slope, name="prelu")


def _leak(x: Expr, slope: Expr | float) -> Expr:
    return te.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return te.elementwise(lambda x: te.where(x > alpha, x, 0), x, name="thresholded_relu")


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def element(x: Expr) -> Expr:
        return te.where(x < -lambd, x + bias, te.where(x > lambd, x - bias, 0))

    return te.elementwise(element, x if x.dtype in te.dtypes.FLOATS else x.astype("float64")).astype(x.dtype)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return te.elementwise(lambda x: te.where(x < 0, alpha * _expm1(x), x), x, name="elu")


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return te.elementwise(lambda x: te.where(x < 0, alpha * _expm1(x / alpha), x), x, name="celu")


def _expm1(x: Expr) -> Expr:
    """`exp(x) - 1` for negative x, without the cancellation near zero."""
    half = te.tanh(x * 0.5)
    return 2 * half / (1 - half)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return te.elementwise(te.sigmoid, x, name="sigmoid")


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return te.elementwise(lambda x: _clamp(x * alpha + beta, 0, 1), x, name="hard_sigmoid")


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return te.elementwise(lambda x: x * te.sigmoid(x * alpha), x, name="swish")


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return te.elementwise(lambda x: te.maximum(x, 0) + te.log1p(te.exp(-abs(x))), x, name="softplus")


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return te.elementwise(lambda x: x / (1 + abs(x)), x, name="softsign")


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * te.tanh(softplus(x))


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    expect_choice("approximation", approximate, ("none", "tanh"))

    def element(x: Expr) -> Expr:
        if approximate == "tanh":
            return 0.5 * x * (1 + te.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
        return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))

    return te.elementwise(element, x, name="gelu")
