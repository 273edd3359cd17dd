"""Matrix products."""

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import expect_broadcast, expect_rank, expect_shape
from netbake.ops.registry import operator
from netbake.te import Expr, Tensor
from netbake.te.tensor import broadcast_shapes


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    expect_rank("A", a, at_least=1)
    expect_rank("B", b, at_least=1)
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise NetbakeError(f"cannot multiply the matrices {list(a.shape)} and {list(b.shape)}")
    # A vector has no rows on the left, and no columns on the right.
    batch, rows, columns = broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:-1], b.shape[1:][-1:]
    k = te.reduce_axis(a.shape[-1])

    def element(*at: Expr) -> Expr:
        outer, row, column = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        return te.sum(a.broadcast_at([*outer, *row, k]) * b.broadcast_at([*outer, k, *column]), k)

    return te.compute([*batch, *rows, *columns], element, name="matmul")


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    expect_rank("A", a, at_least=1)  # since opset 29 it need not be a matrix
    if transA and a.ndim > 1:
        a = a.transpose([*range(a.ndim - 2), -1, -2])
    *rows, depth = a.shape
    expect_shape("B", b, ["columns", depth] if transB else [depth, "columns"])
    shape, k = (*rows, b.shape[0 if transB else 1]), te.reduce_axis(depth)
    expect_broadcast("C", c, shape)
    bias = None if c is None or beta == 0 else c if beta == 1 else c * beta

    def element(*at: Expr) -> Expr:
        total = te.sum(a[*at[:-1], k] * (b[at[-1], k] if transB else b[k, at[-1]]), k) * alpha
        return total if bias is None else total + bias.broadcast_at(at)

    return te.compute(shape, element, name="gemm")
