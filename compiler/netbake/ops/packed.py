"""Products with weights of a few bits each, packed into bytes and scaled block by block."""

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import expect_choice
from netbake.ops.fused import add_bias
from netbake.ops.linear import matmul
from netbake.ops.registry import operator
from netbake.te import Expr, Tensor


def _rows(name: str, x: Tensor, rows: int, columns: int) -> Tensor:
    """Writers differ in the shapes that they give to the same elements."""
    if x.size != rows * columns:
        raise NetbakeError(f"{name} has shape {list(x.shape)}, expected {rows} rows of {columns} elements")
    return x.reshape([rows, columns])


def _unpacked(name: str, packed: Tensor, rows: int, columns: int, bits: int) -> Tensor:
    """Each row starts a byte, and a byte's first value is in its lowest bits."""
    if packed.dtype != "uint8":
        raise NetbakeError(f"{name} must be uint8, not {packed.dtype}")
    each = 8 // bits
    lines = _rows(name, packed, rows, -(-columns // each))

    def element(row: Expr, column: Expr) -> Expr:
        return (lines[row, column // each].astype("int32") >> column % each * bits) & ((1 << bits) - 1)

    return te.compute([rows, columns], element, name="unpacked")


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # allows less precision than float32, and never demands it
    bits: int = 4,
) -> Tensor:
    expect_choice("bits", bits, (2, 4, 8))
    if min(K, N, block_size) < 1:
        raise NetbakeError("K, N and block_size must be positive")
    if g_idx is not None:
        raise NetbakeError("g_idx is not supported", hint="Quantise the model without reordering its features.")
    blocks = -(-K // block_size)
    levels, factors = _unpacked("B", b, N, blocks * block_size, bits), _rows("scales", scales, N, blocks)
    if zero_points is None:
        zeros = te.full([N, blocks], 2 ** (bits - 1), a.dtype)
    elif zero_points.dtype == a.dtype:
        zeros = _rows("zero_points", zero_points, N, blocks)
    else:
        zeros = _unpacked("zero_points", zero_points, N, blocks, bits).astype(a.dtype)

    def weight(k: Expr, column: Expr) -> Expr:
        return (levels[column, k].astype(a.dtype) - zeros[column, k // block_size]) * factors[column, k // block_size]

    return add_bias(matmul(a, te.compute([K, N], weight, name="weight")), bias)
