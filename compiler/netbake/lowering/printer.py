"""Prints the loop IR much as Python would write it."""

from __future__ import annotations

from collections.abc import Iterator

from netbake.lowering.ir import Allocate, Body, For, If, Let, LoopFunction, Prefetch, Store
from netbake.te.printer import show_element
from netbake.te.tensor import Tensor


def show_function(function: LoopFunction) -> str:
    params = (repr(p) if isinstance(p, Tensor) else f"{p.name}: {p.dtype}" for p in function.params)
    return "\n".join([f"def {function.name}({', '.join(params)}):", *_lines(function.body, 1)])


def _lines(body: Body, depth: int) -> Iterator[str]:
    indent = "    " * depth
    for statement in body:
        match statement:
            case For(var, kind, inner):
                yield f"{indent}for {var.name} in {kind.value}({var.extent}):"
                yield from _lines(inner, depth + 1)
            case If(condition, inner):
                yield f"{indent}if {condition}:"
                yield from _lines(inner, depth + 1)
            case Let(var, value, inner):
                yield f"{indent}{var.name} = {value}"
                yield from _lines(inner, depth)
            case Allocate(tensor, offset, inner):
                yield f"{indent}{tensor!r} = {'local()' if offset is None else f'scratch({offset})'}"
                yield from _lines(inner, depth)
            case Store(tensor, indices, value, width):
                yield f"{indent}{show_element(tensor.name, indices, width)} = {value}"
            case Prefetch(tensor, address):
                yield f"{indent}prefetch({tensor.name} + {address})"
