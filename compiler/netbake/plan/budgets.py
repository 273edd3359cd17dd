"""Fails a build whose model needs more memory than it was allowed, and says where the memory went."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from netbake.errors import NetbakeError
from netbake.passes.kernels import Kernels
from netbake.plan.params import check_storage
from netbake.plan.plan import Plan
from netbake.te import Tensor

_SHOWN = 5


class Budgets(NamedTuple):
    max_arena_bytes: int | None = None
    max_param_bytes: int | None = None


def check_budgets(model: Kernels, plan: Plan, budgets: Budgets) -> None:
    check_storage(plan.params_bytes, plan.storage, plan.variants[0].target)
    max_arena_bytes, max_param_bytes = budgets
    if max_arena_bytes is not None and plan.arena_bytes > max_arena_bytes:
        outputs = model.input_count + model.state_count
        inside = [*model.buffers[model.input_count : outputs], *model.buffers[outputs + model.output_count :]]
        cause = f"the arena needs {plan.arena_bytes:,} bytes, past max_arena_bytes={max_arena_bytes:,}"
        raise NetbakeError(f"{plan.name}: {cause}", hint=_largest((tensor.nbytes, tensor) for tensor in inside))
    if max_param_bytes is not None and plan.params_bytes > max_param_bytes:
        cause = f"the parameters need {plan.params_bytes:,} bytes, past max_param_bytes={max_param_bytes:,}"
        raise NetbakeError(f"{plan.name}: {cause}", hint=_largest((p.nbytes, p.tensor) for p in plan.params))


def _largest(tensors: Iterable[tuple[int, Tensor]]) -> str:
    largest = sorted(tensors, key=lambda pair: -pair[0])[:_SHOWN]
    lines = [f"  {size:,} bytes: {tensor.name}, {tensor.dtype}{list(tensor.shape)}" for size, tensor in largest]
    advice = 'optimize="size" gives the smallest arena and parameters, and each thread needs scratch of its own.'
    return "\n".join([*(["The largest tensors are:"] if lines else []), *lines, advice])
