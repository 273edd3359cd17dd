"""The one road from a schedule to a module of loops."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

from netbake.errors import NetbakeError, suggest
from netbake.lowering.approximate import approximate_math
from netbake.lowering.bounds import check_addresses, check_indices
from netbake.lowering.context import PassContext
from netbake.lowering.flatten import flatten_storage
from netbake.lowering.ir import LoopFunction, Module
from netbake.lowering.isolate import isolate_traces
from netbake.lowering.legalize import legalize
from netbake.lowering.partition import partition_loops
from netbake.lowering.passes import PHASES, Pass, PhasedPass, checked_passes, registered_passes
from netbake.lowering.signature import Arguments, Binds, schedule_to_module
from netbake.lowering.tails import split_tails
from netbake.lowering.unroll import unroll_loops
from netbake.lowering.vectorize import vectorize_loops
from netbake.lowering.verify import verify
from netbake.schedule import Schedule
from netbake.target import generic_func
from netbake.te import Function


@generic_func
def lowering_passes() -> Sequence[tuple[int, Pass]]:
    return (
        (1, isolate_traces),
        (1, flatten_storage),
        (2, split_tails),
        (2, partition_loops),
        (2, vectorize_loops),  # those that unrolling will not change, once and not in every copy
        (2, unroll_loops),  # after partition_loops, so that the tests inside a tile fold
        (2, vectorize_loops),  # after unroll_loops, so that the length of each tail is known
        (3, legalize),
        (3, approximate_math),
    )


# The others only make code faster. Back ends rely on these.
_REQUIRED = (isolate_traces, flatten_storage, legalize)


def lower(
    source: Schedule | Function | Module,
    args: Arguments | None = None,
    *,
    name: str | None = None,
    binds: Binds | None = None,
) -> Module:
    """Runs the phases that `source` has not been through, for the current target and PassContext."""
    if isinstance(source, Schedule | Function):
        return lower(schedule_to_module(source, args, name=name, binds=binds))
    if not isinstance(source, Module):
        hint = "Make a function of tensors with te.create_function."
        raise NetbakeError(f"expected a Schedule, a function or a module, not {type(source).__name__}", hint=hint)
    for key, value in {"args": args, "name": name, "binds": binds}.items():
        if value is not None:
            raise NetbakeError(f"{key} would be ignored for a module", hint="Pass it to schedule_to_module.")
    context = PassContext.current()
    if all(function.phases > context.stop_after for function in source.functions):
        return source
    passes = _pipeline(context)
    return Module(tuple(_run_phases(function, passes, context) for function in source.functions))


def _pipeline(context: PassContext) -> list[PhasedPass]:
    passes = [*checked_passes(lowering_passes()), *registered_passes(), *context.passes]
    for required in _REQUIRED:
        if required.__name__ in context.disabled_pass or not any(step.run is required for step in passes):
            raise NetbakeError(f'the pass "{required.__name__}" cannot be left out: the back ends rely on it')
    if context.check_bounds:
        passes += [PhasedPass(0, check_indices), PhasedPass(len(PHASES) - 1, check_addresses)]
    names = {step.name for step in passes}
    for name in context.disabled_pass:
        if name not in names:
            raise NetbakeError(f'there is no pass "{name}" to disable', hint=suggest(name, names))
    return sorted((step for step in passes if step.name not in context.disabled_pass), key=lambda step: step.phase)


def _run_phases(function: LoopFunction, passes: Sequence[PhasedPass], context: PassContext) -> LoopFunction:
    if function.phases == 0:
        context.record(0, "start", function)
    for phase in range(function.phases, context.stop_after + 1):
        for number, step in enumerate(passes, 1):
            if step.phase == phase:
                started = time.perf_counter()
                result = step.run(function)
                seconds = time.perf_counter() - started
                if not step.is_built_in:
                    is_flat = any(earlier.run is flatten_storage for earlier in passes[:number])
                    _verify(step, function, result, is_flat)
                context.record(number, step.name, function := result, seconds)
        function = dataclasses.replace(function, phases=phase + 1)
    return function


def _verify(step: PhasedPass, before: LoopFunction, after: object, is_flat: bool) -> None:
    try:
        verify(after, before, is_flat=is_flat)
    except NetbakeError as error:
        cause = f'the pass "{step.name}" broke {before.name} in phase {step.phase}: {error.cause}'
        raise NetbakeError(cause, hint=error.hint, place=step.place) from None
