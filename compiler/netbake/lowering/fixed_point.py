"""Spells the two primitives of fixed-point arithmetic in plain integers, where a machine has nothing better."""

from __future__ import annotations

from netbake import te
from netbake.target import Target
from netbake.te.arithmetic import make
from netbake.te.expr import Expr, Op

PRIMITIVES = ("high_product", "rounding_shift")


def spelled(op: Op, target: Target) -> Expr | None:
    keys = {*target.implied_keys} if target.kind == "llvm" and op.lanes > 1 else set()
    if keys & {"helium", "neon32"} or {"arm64", "neon"} <= keys:
        return None
    a, b = op.args
    if op.name == "high_product":
        if "x86" in keys and op.lanes % 2 == 0 and op.lanes > 2:
            return None
        return ((a.astype("int64") * b.astype("int64") + 2**30) >> 31).astype("int32")
    # The magnitude has room for the half, as an unsigned number.
    amount = b.astype("uint32")
    half = make("shl", (te.const(1, "uint32"), amount), "uint32") >> 1
    magnitude = make("shr", (abs(a).astype("uint32") + half, amount), "uint32").astype("int32")
    return te.where(a < 0, -magnitude, magnitude)
