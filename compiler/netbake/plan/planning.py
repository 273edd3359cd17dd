"""Makes the plan: an algorithm and a trace for each kernel, the layout of the parameters, and the arena."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netbake.autoschedule import Algorithm, Goal
from netbake.autoschedule.records import Record, Records, warn_unused
from netbake.errors import NetbakeError, blame
from netbake.graph.ir import COUNTER
from netbake.passes.codec import to_json
from netbake.passes.kernels import Kernel, Kernels, Slot
from netbake.passes.recipe import Recipe, hoist_constants
from netbake.plan.memory import Address, Needs, plan_memory
from netbake.plan.overlap import Overlap
from netbake.plan.params import ParamLayout, Storage
from netbake.plan.plan import Plan, Variant, Work
from netbake.plan.scheduling import Problem, Solution, solve
from netbake.plan.variants import VariantTargets, choose_variants, has_integer_product
from netbake.target import Target
from netbake.te.analysis import count_flops
from netbake.te.serialize import function_to_json
from netbake.te.view import View


class Scheduled(NamedTuple):
    """What all the layers with one function share. There is a solution for each variant."""

    algorithm: Algorithm
    solutions: tuple[Solution, ...]


def make_plan(
    model: Kernels, name: str, targets: Sequence[Target], goal: Goal, storage: Storage, records: Records
) -> Plan:
    variants = choose_variants(model, targets)
    targets = [variant.target for variant in variants]
    params = ParamLayout(storage, targets[0])
    calls, work, descriptions, holders = [], [], [], dict(model.sizes.held)
    scheduled = schedule_kernels(model, variants, goal, records)
    for record in stale_records(records, model_label(name, model, targets), scheduled, targets, goal):
        warn_unused(NetbakeError(f"the record for {record.kernel} fits no kernel of this model", place=record.place))
    for kernel, (algorithm, solutions) in zip(model.kernels, scheduled, strict=True):
        function, sources = hoist_constants(algorithm.function, _recipes(kernel))
        arguments: list[Slot | Address] = []
        for tensor, source, view in zip(function.tensors, sources, solutions[0].views, strict=True):
            if isinstance(source, int):
                slot = kernel.arguments[source]
                assert isinstance(slot, Slot)
                arguments.append(slot)
            else:
                arguments.append(Address("params", 0, params.offset_of(tensor, source, view)))
        arguments += [Slot(holders[dim], 0) for dim in function.dims]
        calls.append(Needs(max(solution.scratch_bytes for solution in solutions), arguments, _overlaps(solutions)))
        work.append(
            Work(kernel.layers, algorithm.name, count_flops(kernel.function), has_integer_product(kernel.function))
        )
        descriptions.append([(_symbol(name, function.name, s.description), s.description) for s in solutions])

    outputs_start = model.input_count + model.state_count
    return Plan(
        name,
        model.buffers[: model.input_count],
        model.buffers[outputs_start : outputs_start + model.output_count],
        goal.threads,
        plan_memory(model, calls, targets[0].core.alignment),
        params.finish(),
        storage,
        tuple(Variant(target, tuple(call[n][0] for call in descriptions)) for n, target in enumerate(targets)),
        tuple(work),
        {symbol: text for call in descriptions for symbol, text in call},
        model.labels,
        any(state.name == COUNTER for state in model.buffers[model.input_count : outputs_start]),
        tuple(kernel.flushes for kernel in model.kernels),
        model.sizes,
    )


def model_label(name: str, model: Kernels, targets: Sequence[Target]) -> str:
    """Tells apart the models that share a tuning file. The first target counts, since it fixes the others' packing."""
    inputs = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in model.buffers[: model.input_count])
    return f"{name}({inputs}) on {targets[0].cpu or targets[0].architecture or targets[0].kind}"


def stale_records(
    records: Records, label: str, scheduled: Sequence[Scheduled], targets: Sequence[Target], goal: Goal
) -> list[Record]:
    """Those that were made for this model and these targets, but for a kernel that it no longer has."""
    problems = [solution.problem for _, solutions in scheduled for solution in solutions if records]
    used = {key for problem in problems for key in problem.keys} & records.keys()
    # A record that names no model is taken for this one's if others are, and if a kernel of its operators has none.
    bare = {problem.function.name for problem in problems if used and used.isdisjoint(problem.keys)}
    unused = [record for key, record in records.items() if key not in used and record.is_for(targets, goal)]
    return [record for record in unused if label in record.models or (not record.form and record.kernel in bare)]


def schedule_kernels(
    model: Kernels, variants: Sequence[VariantTargets], goal: Goal, records: Records
) -> list[Scheduled]:
    """A shared weight is stored once: the kernel with the most work packs it, and the others read it as it lies."""
    done: dict[str, Scheduled] = {}

    def schedule(kernel: Kernel, given: Mapping[int, View]) -> Scheduled:
        targets = [variant.for_kernel(kernel) for variant in variants]
        views = {n: view.dims for n, view in given.items()}
        if (key := json.dumps([function_to_json(kernel.function), views, [*map(str, targets)]])) not in done:
            with blame(layer=kernel.layers[0] if kernel.layers else ""):
                done[key] = _schedule(kernel, targets, goal, given, records)
        return done[key]

    packings: dict[str, View] = {}
    results: dict[Kernel, Scheduled] = {}
    for kernel in sorted(model.kernels, key=lambda kernel: -count_flops(kernel.function)):
        scheduled = schedule(kernel, {})
        _, sources = hoist_constants(scheduled.algorithm.function, _recipes(kernel))
        recipes = {n: json.dumps(to_json(r)) for n, r in enumerate(sources) if not isinstance(r, int)}
        given = {n: packings[recipe] for n, recipe in recipes.items() if recipe in packings}
        if any(view != scheduled.solutions[0].views[n] for n, view in given.items()):
            scheduled = schedule(kernel, given)
        packings.update({recipe: scheduled.solutions[0].views[n] for n, recipe in recipes.items()})
        results[kernel] = scheduled
    return [results[kernel] for kernel in model.kernels]


def _schedule(
    kernel: Kernel, targets: Sequence[Target], goal: Goal, given: Mapping[int, View], records: Records
) -> Scheduled:
    """The first target fixes the algorithm and the packing. The others choose only loops, and share its parameters."""
    first = solve(Problem(kernel.function, targets[0], goal), records)
    algorithm = first.algorithm
    if given:
        first = solve(first.loops_for(targets[0], {first.function.tensors[n]: v for n, v in given.items()}), records)
    solutions = {targets[0]: first}
    for target in targets:
        if target not in solutions:
            solutions[target] = solve(first.loops_for(target, first.packings), records)
    return Scheduled(algorithm, tuple(solutions[target] for target in targets))


def _overlaps(solutions: Sequence[Solution]) -> list[Overlap]:
    """Those that every variant allows."""
    gaps = [{overlap[:2]: overlap.gap for overlap in solution.overlaps} for solution in solutions]
    return [Overlap(*pair, max(own[pair] for own in gaps)) for pair in gaps[0] if all(pair in own for own in gaps)]


def _recipes(kernel: Kernel) -> list[Recipe | None]:
    return [None if isinstance(argument, Slot) else argument for argument in kernel.arguments]


def _symbol(model: str, label: str, description: str) -> str:
    return f"{model}_{label}_{hashlib.sha256(description.encode()).hexdigest()[:10]}"
