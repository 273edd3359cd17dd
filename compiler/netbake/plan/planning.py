"""Makes the plan: an algorithm and a trace for each kernel, the layout of the parameters, and the arena."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence

from netbake.autoschedule import Goal
from netbake.autoschedule.records import Record, Records, warn_unused
from netbake.errors import NetbakeError
from netbake.graph.ir import COUNTER
from netbake.passes.kernels import Kernel, Kernels, Slot
from netbake.plan.budgets import Budgets, check_budgets
from netbake.plan.calls import Scheduled, schedule_calls
from netbake.plan.memory import Address, KernelCall, Needs, plan_memory
from netbake.plan.overlap import Overlap
from netbake.plan.params import ParamLayout, Storage
from netbake.plan.plan import Plan, Variant, Work
from netbake.plan.scheduling import Solution
from netbake.plan.variants import choose_variants, has_integer_product
from netbake.target import Target
from netbake.te.analysis import count_flops


class Planner:
    """For one model with the attributes of its build, under any tuning records."""

    def __init__(
        self, model: Kernels, name: str, targets: Sequence[Target], goal: Goal, storage: Storage, budgets: Budgets
    ) -> None:
        self.model, self._name, self._storage, self._budgets = model, name, storage, budgets
        self._goal = dataclasses.replace(goal, has_state=bool(model.state_count or model.windows))
        self._variants = choose_variants(model, targets)
        self.targets = [variant.target for variant in self._variants]

    @property
    def label(self) -> str:
        """Tells apart the models that share a tuning file. The first target counts, since others take its packing."""
        model, first = self.model, self.targets[0]
        inputs = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in model.buffers[: model.input_count])
        return f"{self._name}({inputs}) on {first.cpu or first.architecture or first.kind}"

    def plan(self, records: Records) -> Plan:
        plan, calls = self.solve(records)
        for record in self.stale_records(records, calls):
            cause = f"the record for {record.kernel} fits no kernel of this model"
            warn_unused(NetbakeError(cause, place=record.place))
        return plan

    def solve(self, records: Records) -> tuple[Plan, list[list[Scheduled]]]:
        """To fit its budgets, a model gives up its variants' own weights, and then its larger algorithms."""
        goal, may_copy = self._goal, not self._goal.is_size
        while True:
            calls = schedule_calls(self.model, self._variants, goal, records, may_copy)
            try:
                return self._lay_out(calls), calls
            except NetbakeError:
                if may_copy and not all(scheduled.is_shared for _, *later in calls for scheduled in later):
                    may_copy = False
                elif not goal.is_size and not goal.is_frugal:
                    goal, may_copy = dataclasses.replace(goal, is_frugal=True), False
                else:
                    raise

    def stale_records(self, records: Records, calls: Sequence[Sequence[Scheduled]]) -> list[Record]:
        """Those that were made for this model and these targets, but for a kernel that it no longer has."""
        problems = [scheduled.solution.problem for call in calls for scheduled in call if records]
        used = {key for problem in problems for key in problem.keys} & records.keys()
        # A record that names no model is taken for this one's if others are, and if a kernel of its operators has none.
        bare = {problem.function.name for problem in problems if used and used.isdisjoint(problem.keys)}
        unused = [x for key, x in records.items() if key not in used and x.is_for(self.targets, self._goal)]
        # It may also be for any layer that has since joined a chain.
        if not self._goal.is_size and any(call[0].solution.algorithm.name == "strips" for call in calls):
            bare = {record.kernel for record in unused}
        return [x for x in unused if self.label in x.models or (not x.form and x.kernel in bare)]

    def _lay_out(self, calls: Sequence[Sequence[Scheduled]]) -> Plan:
        model, params = self.model, ParamLayout(self._storage, self.targets[0])
        slots = [[self._slots(kernel, x) for x in call] for kernel, call in zip(model.kernels, calls, strict=True)]
        needs = [_needs([x.solution for x in call], own) for call, own in zip(calls, slots, strict=True)]
        memory, placed = plan_memory(model, needs, self.targets[0].core.alignment)
        variants, kernels = [], dict[str, str]()
        # A variant's own parameters lie together, so the pages of those that do not run are never read.
        for n, target in enumerate(self.targets):
            solutions = [call[n].solution for call in calls]
            symbols = tuple(_symbol(self._name, solution) for solution in solutions)
            kernels |= {symbol: solution.description for symbol, solution in zip(symbols, solutions, strict=True)}
            addresses = []
            for call, own, (_, every, _), (scratch, places) in zip(calls, slots, needs, placed, strict=True):
                arguments = _params(call[n], params) | {at: places[every.index(slot)] for at, slot in own[n].items()}
                addresses.append(KernelCall(scratch, tuple(arguments[at] for at in sorted(arguments))))
            variants.append(Variant(target, symbols, tuple(x.algorithm.name for x in solutions), tuple(addresses)))

        outputs_start = model.input_count + model.state_count
        plan = Plan(
            self._name,
            model.buffers[: model.input_count],
            model.buffers[outputs_start : outputs_start + model.output_count],
            self._goal.threads,
            memory,
            params.finish(),
            self._storage,
            tuple(variants),
            tuple(Work(x.layers, count_flops(x.function), has_integer_product(x.function)) for x in model.kernels),
            kernels,
            model.labels,
            any(state.name == COUNTER for state in model.buffers[model.input_count : outputs_start]),
            tuple(kernel.flushes for kernel in model.kernels),
            model.sizes,
        )
        check_budgets(model, plan, self._budgets)
        return plan

    def _slots(self, kernel: Kernel, scheduled: Scheduled) -> dict[int, Slot]:
        """The arguments that are no parameters, by their places in the call. Dimensions follow the tensors."""
        holders = dict(self.model.sizes.held)
        tensors = [kernel.arguments[source] if isinstance(source, int) else None for source in scheduled.sources]
        arguments = [*tensors, *(Slot(holders[dim], 0) for dim in scheduled.solution.function.dims)]
        return {at: slot for at, slot in enumerate(arguments) if isinstance(slot, Slot)}


def _params(scheduled: Scheduled, layout: ParamLayout) -> dict[int, Address]:
    """By their places in the call."""
    solution = scheduled.solution
    return {
        at: Address("params", 0, layout.offset_of(solution.function.tensors[at], source, solution.views[at]))
        for at, source in enumerate(scheduled.sources)
        if not isinstance(source, int)
    }


def _needs(solutions: Sequence[Solution], slots: Sequence[dict[int, Slot]]) -> Needs:
    """Of one call on all variants. The overlaps are those that every one allows."""
    every = [*slots[0].values()]
    every += dict.fromkeys(slot for own in slots for slot in own.values() if slot not in every)
    gaps = [
        {(own[x.output], own[x.input], x.is_exact): x.gap for x in solution.overlaps if {*x[:2]} <= own.keys()}
        for solution, own in zip(solutions, slots, strict=True)
    ]
    allowed = [pair for pair in gaps[0] if all(pair in own for own in gaps)]
    overlaps = [
        Overlap(every.index(new), every.index(old), max(own[new, old, is_exact] for own in gaps), is_exact)
        for new, old, is_exact in allowed
    ]
    return Needs(max(solution.scratch_bytes for solution in solutions), every, overlaps)


def _symbol(model: str, solution: Solution) -> str:
    return f"{model}_{solution.function.name}_{hashlib.sha256(solution.description.encode()).hexdigest()[:10]}"
