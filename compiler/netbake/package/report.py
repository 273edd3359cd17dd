"""The report: what a compiled model is and costs, for people and their tools."""

from __future__ import annotations

from netbake.passes.recipe import weights_in
from netbake.plan.plan import Plan
from netbake.te import Tensor
from netbake.te.serialize import Json

VERSION = 1


def describe(plan: Plan) -> Json:
    return {
        "version": VERSION,
        "name": plan.name,
        "targets": [str(variant.target) for variant in plan.variants],
        "threads": plan.threads,
        "profile": plan.profile,
        "inputs": [_tensor(tensor) for tensor in plan.inputs],
        "outputs": [
            _tensor(tensor) | ({"labels": list(plan.labels[tensor.name])} if tensor.name in plan.labels else {})
            for tensor in plan.outputs
        ],
        "random": plan.is_random,
        "arena_bytes": plan.arena_bytes,
        "state_bytes": plan.memory.state_bytes,
        "params_bytes": plan.params_bytes,
        "params_external": plan.storage.is_external,
        "params": [
            {
                **_tensor(p.tensor),
                "weights": [*dict.fromkeys(weights_in(p.recipe))],
                "offset": p.offset,
                "bytes": p.nbytes,
            }
            for p in plan.params
        ],
        "flops": sum(work.flops for work in plan.work),
        "kernels": [
            {"symbols": [variant.symbols[n] for variant in plan.variants], **work._asdict()}
            for n, work in enumerate(plan.work)
        ],
    }


def _tensor(tensor: Tensor) -> Json:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.shape)}
