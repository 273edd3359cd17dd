"""Functions as JSON, which is how they pass between build steps. Equal functions give equal text."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from typing import Any

from netbake.te import index
from netbake.te.dtypes import FLOATS
from netbake.te.expr import Affine, Const, Dim, Expr, Load, Lookup, Op, RangedVar, Reduce, Scalar, Traced, Update, Var
from netbake.te.function import Function
from netbake.te.size import Size, as_size
from netbake.te.tensor import Block, Tensor
from netbake.te.view import LayoutDim, View

Json = dict[str, Any]


class _Numbers(dict[Expr, int]):
    """The place of each expression in `nodes`. A closure that called itself would keep them until a collection."""

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []

    def __missing__(self, expr: Expr) -> int:
        bound = expr.axes if isinstance(expr, Reduce) else ()
        self.nodes.append([*_fields(expr), [self[child] for child in (*expr.children, *bound)]])
        return self.setdefault(expr, len(self))


def function_to_json(function: Function) -> Json:
    tensors = list(dict.fromkeys([*function.tensors, *(block.output for block in function.blocks)]))
    assert len({tensor.name for tensor in tensors}) == len(tensors)
    numbers = _Numbers()
    number = numbers.__getitem__
    return {
        "name": function.name,
        "tensors": [[tensor.name, sizes_to_json(tensor.shape), tensor.dtype] for tensor in tensors],
        "params": [param.name if isinstance(param, Tensor) else number(param) for param in function.params],
        "blocks": [
            [b.output.name, list(map(number, b.axes)), number(b.body), None if b.step is None else number(b.step)]
            for b in function.blocks
        ],
        "nodes": numbers.nodes,
        "views": {t.name: view_to_json(function.views[t]) for t in tensors if t in function.views},
        "constants": [tensor.name for tensor in tensors if tensor in function.constants],
    }


def function_from_json(data: Json) -> Function:
    tensors = {name: Tensor(name, sizes_from_json(shape), dtype) for name, shape, dtype in data["tensors"]}
    nodes: list[Any] = []
    for *fields, children in data["nodes"]:
        nodes.append(_node(fields, [nodes[child] for child in children], tensors))
    blocks = tuple(
        Block(tensors[output], tuple(nodes[axis] for axis in axes), nodes[body], None if step is None else nodes[step])
        for output, axes, body, step in data["blocks"]
    )
    return Function(
        data["name"],
        tuple(tensors[param] if isinstance(param, str) else nodes[param] for param in data["params"]),
        blocks,
        {tensors[name]: view_from_json(view) for name, view in data["views"].items()},
        frozenset(tensors[name] for name in data["constants"]),
    )


def view_to_json(view: View) -> list[list[Any]]:
    """Any offset follows the dimensions, in a list of its own."""
    return [*map(sizes_to_json, view.dims), *([sizes_to_json([view.offset])] if view.offset else [])]


def view_from_json(data: list[list[Any]]) -> View:
    rows = [*map(sizes_from_json, data)]
    return View(tuple(LayoutDim(*row) for row in rows if len(row) > 1), *(row[0] for row in rows if len(row) == 1))


def sizes_to_json(sizes: Iterable[int]) -> list[Any]:
    return [expr_to_json(size.expr) if isinstance(size, Size) else size for size in sizes]


def sizes_from_json(data: Iterable[Any]) -> tuple[int, ...]:
    return tuple(item if isinstance(item, int) else as_size(expr_from_json(item)) for item in data)


def expr_to_json(expr: Expr) -> list[Any]:
    """For a size or a condition on sizes, which is short and reads no tensor."""
    return [*_fields(expr), [*map(expr_to_json, expr.children)]]


def expr_from_json(data: list[Any]) -> Expr:
    return _node(list(data[:-1]), [*map(expr_from_json, data[-1])], {})


def _fields(expr: Expr) -> list[Any]:
    match expr:
        case Const(value, dtype):
            return ["const", repr(value) if dtype in FLOATS else value, dtype]  # JSON has no infinity
        case RangedVar(name, _, scope, limit):
            return ["var", name, expr_to_json(limit.expr), scope]
        case Var(name, extent, scope):
            return ["var", name, extent, scope]
        case Dim(name, low, high):
            return ["dim", name, low, high]
        case Scalar(name, dtype):
            return ["scalar", name, dtype]
        case Affine(terms, offset):
            return ["affine", [factor for _, factor in terms], offset]
        case Op(name, _, dtype):
            return ["op", name, dtype]
        case Load(tensor):
            return ["load", tensor.name]
        case Lookup(data, dtype):
            return ["lookup", base64.b64encode(data).decode(), dtype]
        case Reduce(combiner):
            return ["reduce", combiner]
        case Update(combiner):
            return ["update", combiner]
        case Traced(action, name, number):
            return ["traced", action, name, number]
    raise AssertionError(expr)


def _node(fields: list[Any], children: list[Any], tensors: dict[str, Tensor]) -> Expr:
    match fields:
        case ["const", value, dtype]:
            return Const(float(value) if dtype in FLOATS else value, dtype)
        case ["var", name, size, scope]:
            return index.counter(name, sizes_from_json([size])[0], scope)
        case ["dim", name, low, high]:
            return Dim(name, low, high)
        case ["scalar", name, dtype]:
            return Scalar(name, dtype)
        case ["affine", factors, offset]:
            return index.combine(zip(children, factors, strict=True), offset)
        case ["op", name, dtype]:
            return Op(name, tuple(children), dtype)
        case ["load", name]:
            return Load(tensors[name], tuple(children), 1)
        case ["lookup", data, dtype]:
            return Lookup(base64.b64decode(data), dtype, children[0])
        case ["reduce", combiner]:
            return Reduce(combiner, tuple(children[1:]), children[0])
        case ["update", combiner]:
            return Update(combiner, *children)
        case ["traced", action, name, number]:
            return Traced(action, name, number, tuple(children))
    raise AssertionError(fields)
