"""The report: what a compiled model is and costs, for people and their tools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from netbake.graph.scales import Scale, Scales
from netbake.passes.recipe import weights_in
from netbake.plan.plan import Plan
from netbake.te import Tensor
from netbake.te.serialize import Json

VERSION = 1


def describe(plan: Plan, scales: Scales, objects: Sequence[Path]) -> Json:
    """`objects` are the entry's and then the kernels', or none if no code was generated."""
    code, stack = _footprint(plan, objects)
    return {
        "version": VERSION,
        "name": plan.name,
        "targets": [str(variant.target) for variant in plan.variants],
        "threads": plan.threads,
        "profile": plan.profile,
        "inputs": [_tensor(tensor) | _scale(tensor, scales["inputs"]) for tensor in plan.inputs],
        "outputs": [
            _tensor(tensor)
            | _scale(tensor, scales["outputs"])
            | ({"labels": list(plan.labels[tensor.name])} if tensor.name in plan.labels else {})
            for tensor in plan.outputs
        ],
        "dims": [{"name": dim.name, "min": dim.low, "max": dim.high} for dim in plan.sizes.dims],
        "requires": list(plan.sizes.requires),
        "random": plan.is_random,
        "arena_bytes": plan.arena_bytes,
        "state_bytes": plan.memory.state_bytes,
        "params_bytes": plan.params_bytes,
        "params_bytes_read": [sum(p.nbytes for p in plan.params_read_by(variant)) for variant in plan.variants],
        "code_bytes": sum(code.values()) if code else None,
        "stack_bytes": stack,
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
            {
                "symbols": (symbols := [variant.symbols[n] for variant in plan.variants]),
                "algorithm": plan.variants[0].algorithms[n],
                "algorithms": [variant.algorithms[n] for variant in plan.variants],
                **work._asdict(),
                "code_bytes": sum(code[symbol] for symbol in set(symbols)) if code else None,
            }
            for n, work in enumerate(plan.work)
        ],
    }


def _footprint(plan: Plan, objects: Sequence[Path]) -> tuple[dict[str, int], int | None]:
    """The bytes of code in each object, by its stem, and the bytes of stack."""
    if not objects or plan.base_target.kind != "llvm":
        return {}, None
    from netbake.codegen.llvm.footprint import code_bytes, stack_bytes

    entry, *kernels = objects
    # The entry's constants are names and tables, which a linker drops unless the program reads them.
    code = {path.stem: code_bytes(path, with_constants=path != entry) for path in objects}
    return code, stack_bytes(entry, kernels)


def _scale(tensor: Tensor, scales: Mapping[str, Scale]) -> Json:
    return scales[tensor.name]._asdict() if tensor.name in scales else {}


def _tensor(tensor: Tensor) -> Json:
    sizes = {"sizes": [*map(str, tensor.shape)]} if tensor.is_ranged else {}
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.extents), **sizes}
