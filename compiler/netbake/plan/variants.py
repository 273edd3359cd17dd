"""Which variants a model has, from its list of targets: the x86-64 levels, and VNNI where it would be used."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from netbake.errors import NetbakeError
from netbake.passes.kernels import Kernel, Kernels
from netbake.target import Target
from netbake.target.machine import X86_LEVELS, X86_VNNI
from netbake.te import Expr, Function, dtypes
from netbake.te.analysis import contraction_of


class VariantTargets(NamedTuple):
    """`target` is what the variant needs. Kernels with no integer product take `plain`, and so share its code."""

    target: Target
    plain: Target

    def for_kernel(self, kernel: Kernel) -> Target:
        target = self.target if has_integer_product(kernel.function) else self.plain
        # The vectors of 32-bit NEON count subnormal numbers as zero in every mode. The scalar unit keeps them.
        if "neon32" in target.implied_keys and not kernel.flushes and _computes_with_floats(kernel.function):
            return Target({**json.loads(target.as_json()), "mattr": [*target.features, "-neon"]})
        return target


def _computes_with_floats(function: Function) -> bool:
    nodes = (node for block in function.blocks for node in block.body.walk())
    return any(child.dtype in dtypes.FLOATS for node in nodes for child in node.children)


def has_integer_product(function: Function) -> bool:
    products = filter(None, map(contraction_of, function.blocks))
    return any(x.reduction.dtype == "int32" or (_reads_bytes(x.left) and _reads_bytes(x.right)) for x in products)


def _reads_bytes(factor: Expr) -> bool:
    return any(load.dtype in dtypes.BYTES for load in factor.loads)


def choose_variants(model: Kernels, targets: Sequence[Target]) -> list[VariantTargets]:
    """The most preferred first. The lone target of an architecture is taken as it is."""
    wants_vnni = any(has_integer_product(kernel.function) for kernel in model.kernels)
    variants, architectures = [], [target.architecture for target in targets]
    for level in by_preference(targets):
        if architectures.count(level.architecture) == 1:
            variants.append(VariantTargets(level, level))
            continue
        options = json.loads(level.as_json())
        plain = Target({**options, "mattr": []})
        vnni = X86_VNNI.get(level.cpu) if level.kind == "llvm" else None
        if wants_vnni and vnni and f"-{vnni}" not in level.features:
            extended = Target({**options, "mattr": [f"+{vnni}"], "keys": [*level.own_keys, vnni]})
            variants.append(VariantTargets(extended, plain))
        variants.append(VariantTargets(plain, plain))
    return variants


def by_preference(targets: Sequence[Target]) -> list[Target]:
    """Apple's targets may be for several architectures, which gives a universal archive. x86-64 is then first."""
    if not all(target.machine.object_format == "Mach-O" and target.kind == "llvm" for target in targets):
        return _levels_by_preference(targets)
    architectures = sorted({target.architecture for target in targets}, reverse=True)
    return [t for name in architectures for t in _levels_by_preference([t for t in targets if t.architecture == name])]


def _levels_by_preference(targets: Sequence[Target]) -> list[Target]:
    if len(targets) == 1:
        return list(targets)
    levels = {target.cpu: target for target in targets if _is_level(target)}
    if len(levels) < len(targets) or len({(target.kind, target.triple) for target in targets}) != 1:
        raise NetbakeError(
            "a list of targets must hold distinct x86-64 levels", hint=f"Choose from: {', '.join(X86_LEVELS)}."
        )
    return [levels[level] for level in reversed(X86_LEVELS) if level in levels]


def _is_level(target: Target) -> bool:
    """Its only feature may be one that rules out VNNI."""
    denials = {f"-{feature}" for feature in X86_VNNI.values()}
    return target.cpu in X86_LEVELS and denials.issuperset(target.features)
