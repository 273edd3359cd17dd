"""What ONNX Runtime's optimiser makes of a product or a bias and its neighbours. The passes fuse the parts anew."""

from collections.abc import Sequence
from typing import Any

from netbake.errors import NetbakeError
from netbake.ops.activation import gelu, swish
from netbake.ops.checks import expect_choice, expect_rank, expect_shape
from netbake.ops.convolution import conv
from netbake.ops.linear import gemm, matmul
from netbake.ops.registry import Operator, forwards_to, operator, operator_versions
from netbake.te import Tensor

_ACTIVATIONS = (
    *("Celu", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh"),
    *("Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
)


def _activation(name: str) -> Operator:
    """The oldest version, in which Clip's bounds are attributes too."""
    expect_choice("activation", name, _ACTIVATIONS)
    return operator_versions(name)[0]


@operator("com.microsoft.FusedConv")
@forwards_to(conv)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = conv(x, weight, bias, **attributes)
    expect_shape("Z", residual, y.shape)
    y = y if residual is None else y + residual
    if not activation:
        return y
    function = _activation(activation)
    if len(activation_params) != len(function.attributes):
        raise NetbakeError(
            f"{activation} takes {len(function.attributes)} activation_params, not {len(activation_params)}"
        )
    return function([y], dict(zip(function.attributes, activation_params, strict=True)), 1)[0]


@operator("com.microsoft.FusedGemm")
@forwards_to(gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    function = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    taken = {key: value for key, value in given.items() if value is not None and key in function.attributes}
    return function([gemm(a, b, c, **attributes)], taken, 1)[0]


def _transposed(x: Tensor, matrix: int, batch: int) -> Tensor:
    """With `batch`, the rows of the matrices are the first axis. A vector stays as it is."""
    if batch:
        expect_rank("an operand with transBatch", x, at_least=3)
        x = x.transpose([*range(1, x.ndim - 1), 0, -1])
    return x.transpose([*range(x.ndim - 2), -1, -2]) if matrix and x.ndim > 1 else x


@operator("com.microsoft.FusedMatMul")
@operator("com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = matmul(_transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Adds a vector along the last axis."""
    expect_shape("the bias", bias, x.shape[-1:])
    return x if bias is None else x + bias


@operator("com.microsoft.Gelu")
def exact_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(add_bias(x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(add_bias(x, bias), approximate="tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)
