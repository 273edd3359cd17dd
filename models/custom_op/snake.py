"""A plugin: an operator, a schedule for its kernels, and a lowering pass."""

import math

import netbake
from netbake import ir, te


@netbake.operator("com.example.Snake")
def snake(x: te.Tensor, *, alpha: float = 1.0) -> te.Tensor:
    """The periodic activation of neural vocoders. The name also serves the ONNX node Snake of domain com.example."""
    if alpha == 0:
        raise netbake.NetbakeError("alpha must not be 0")
    wave = te.sin(alpha * x)
    return x + wave * wave / alpha


@netbake.default_schedule.register(["avx2", "neon"])
def schedule_snake(schedule: netbake.Schedule, goal: netbake.Goal) -> None:
    """One flat loop over 32 elements at a time, so that several registers work through the polynomial together."""
    function = schedule.function
    if function.name != "snake" or len(function.blocks) > 1 or function.outputs[0].ndim == 0:
        netbake.default_schedule.default(schedule, goal)
        return
    elements = schedule.fuse(*schedule.get_loops(schedule.get_block(function.outputs[0].name)))
    _, lanes = schedule.split(elements, factors=[None, 32])
    schedule.vectorize(lanes)


@netbake.register_pass(0)
def inline_sines(function: ir.LoopFunction) -> ir.LoopFunction:
    """Expands sines into arithmetic, which vectorises, where the C library would be called for each element."""

    def rule(node: te.Expr) -> te.Expr | None:
        match node:
            case ir.Op("sin", (x,), "float32"):
                return sine(x)
        return None

    return function.with_body(ir.rewrite_expressions(function.body, ir.rewriter(rule)))


def sine(x: te.Expr) -> te.Expr:
    """Taylor's series around the nearest multiple of pi. It suits arguments up to a few hundred."""
    turns = te.rint(x * (1 / math.pi))
    rest = x - turns * math.pi
    series = te.const(1, "float32")
    for n in range(10, 0, -2):
        series = 1 - series * (rest * rest) * (1 / (n * (n + 1)))
    is_odd = turns - 2 * te.floor(turns * 0.5)
    return (1 - 2 * is_odd) * rest * series
