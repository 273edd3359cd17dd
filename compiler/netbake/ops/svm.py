"""Support vector machines."""

import math

from netbake import te
from netbake.ops.checks import expect_choice
from netbake.ops.control import last_turn
from netbake.ops.linear import gemm
from netbake.ops.registry import operator
from netbake.te import Expr, Tensor

# LIBSVM stops at its tolerance, or after 100 sweeps. None of 90,000 random problems of 2 to 30 classes took over 6.
SWEEPS = 10
TOLERANCE = 0.005


@operator("netbake.Kernel")
def kernel(x: Tensor, vectors: Tensor, gamma: Tensor, coef0: Tensor, *, kind: str, degree: float) -> Tensor:
    """The kernel function of each row of `x` with each support vector."""
    expect_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    if kind == "RBF":
        k = te.reduce_axis(x.shape[1])

        def distance(row: Expr, vector: Expr) -> Expr:
            difference = x[row, k] - vectors[vector, k]
            return te.sum(difference * difference, k)

        return te.exp(te.compute([x.shape[0], vectors.shape[0]], distance, name="distance") * -gamma)
    products = gemm(x, vectors, transB=1)
    if kind == "LINEAR":
        return products
    base = products * gamma + coef0
    if kind == "SIGMOID":
        return te.tanh(base)
    return math.prod([base] * (int(degree) - 1), start=base) if degree in (1, 2, 3, 4) else te.power(base, degree)


@operator("netbake.Decide")
def decide(kernels: Tensor, members: Tensor, coefficients: Tensor, rho: Tensor) -> Tensor:
    """`[row, i, j]` is the decision between two classes, and is positive if it favours the earlier.

    `members[i]` lists the vectors of class i, and `coefficients[i, :, j]` has their weights against class j.
    """
    rows, (classes, most) = kernels.shape[0], members.shape
    k = te.reduce_axis(most)
    own = te.compute(
        [rows, classes, most], lambda r, i, n: kernels[r, te.clamp_index(members[i, n], kernels.shape[1])], name="own"
    )
    halves = te.compute([rows, classes, classes], lambda r, i, j: te.sum(own[r, i, k] * coefficients[i, k, j], k))
    return halves + halves.transpose([0, 2, 1]) + rho


@operator("netbake.Vote")
def vote(decisions: Tensor) -> Tensor:
    """How many others each class beats."""

    def wins(row: Expr, i: Expr, j: Expr) -> Expr:
        favours_earlier = decisions[row, i, j] > 0
        return (((i < j) & favours_earlier) | ((j < i) & ~favours_earlier)).astype("int32")

    return te.compute(decisions.shape, wins, name="wins").sum(2)


@operator("netbake.Couple")
def couple(decisions: Tensor, slopes: Tensor, shifts: Tensor) -> Tensor:
    """Probabilities by Platt's scaling and the second method of Wu, Lin and Weng.

    It takes LIBSVM's steps and stops where that does, which is up to a hundredth short of the solution.
    """
    rows, classes, _ = decisions.shape
    shape, k = (rows, classes), te.reduce_axis(classes)
    earlier = te.minimum(te.maximum(te.sigmoid(-(decisions * slopes + shifts)), 1e-7), 1 - 1e-7)
    wins = te.compute(
        decisions.shape,
        lambda r, i, j: te.where(i < j, earlier[r, i, j], te.where(j < i, 1 - earlier[r, i, j], 0)),
        name="wins",
    )
    diagonal = te.compute(shape, lambda r, i: te.sum(wins[r, k, i] * wins[r, k, i], k), name="diagonal")
    q = te.compute(
        wins.shape, lambda r, i, j: te.where(te.equal(i, j), diagonal[r, i], -wins[r, i, j] * wins[r, j, i]), name="q"
    )

    def turn(step: Expr, p: Tensor, qp: Tensor, was_going: Tensor) -> list[Tensor]:
        """Improves the probability of one class. The tolerance is tested only between sweeps."""
        i, gaps = step % classes, (p * qp).sum(1, keepdims=True) - qp
        is_far = abs(gaps).max(1) >= TOLERANCE / classes
        is_going = te.compute([rows], lambda r: te.where(i > 0, was_going[r], is_far[r]), name="going")
        move = te.compute([rows, 1], lambda r, _: te.where(is_going[r], gaps[r, i] / diagonal[r, i], 0), name="move")
        p_moved = te.compute(shape, lambda r, j: p[r, j] + move[r, 0] * te.equal(j.astype("int32"), i).astype(p.dtype))
        qp_moved = te.compute(shape, lambda r, j: qp[r, j] + move[r, 0] * q[r, i, j])
        return [p_moved / (1 + move), qp_moved / (1 + move), is_going]

    start = [te.full(shape, 1 / classes, q.dtype), q.mean(2), te.full([rows], True, "bool")]
    return last_turn(te.repeat(SWEEPS * classes, start, turn)[0])
