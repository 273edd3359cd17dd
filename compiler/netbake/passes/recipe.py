"""Recipes: how each parameter is made from the weights. Only the `params` step runs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netbake.te import Function, Tensor, evaluate
from netbake.te.dtypes import Array
from netbake.te.evaluator import evaluate_rows
from netbake.te.function import rename_blocks
from netbake.te.tensor import Block
from netbake.te.view import Slab


@dataclass(frozen=True, eq=False)
class Derived:
    """The last parameter of `function`, given `sources` for the others."""

    function: Function
    sources: tuple[Recipe, ...]


# A weight, by its name, or something made from weights.
Recipe: TypeAlias = str | Derived


def derive(tensor: Tensor, blocks: Mapping[Tensor, Block], source: Callable[[Tensor], Recipe]) -> Recipe:
    """The recipe for `tensor`, from those of `blocks` that it needs. `source` gives the recipes of other tensors."""
    if tensor not in blocks:
        return source(tensor)
    needed: dict[Tensor, None] = {}
    stack = [(tensor, False)]
    while stack:
        current, expanded = stack.pop()
        if expanded or current not in blocks:
            needed[current] = None
        elif current not in needed:
            stack += [(current, True), *((read, False) for read in reversed(blocks[current].inputs))]
    own = {old: Tensor(f"t{number}", old.shape, old.dtype) for number, old in enumerate(needed)}
    given = [old for old in needed if old not in blocks]
    formulas = rename_blocks([blocks[old] for old in needed if old in blocks], own)
    return Derived(
        Function("recipe", tuple(own[old] for old in [*given, tensor]), tuple(formulas)), (*map(source, given),)
    )


def hoist_constants(function: Function, recipes: Sequence[Recipe | None]) -> tuple[Function, list[Recipe | int]]:
    """Moves the blocks that read only constants to build time. `recipes` has one for each constant parameter.

    Gives the function that is left, and for each of its parameters a recipe or else its place among the old ones.
    """
    known = {param: recipe for param, recipe in zip(function.tensors, recipes, strict=True) if recipe is not None}
    early: dict[Tensor, Block] = {}
    stay = {*function.params, *(block.base for block in function.blocks)}
    for block in function.blocks:
        is_inner = block.step is None and block.output not in stay and not block.is_traced and not block.dims
        if is_inner and block.inputs and all(tensor in known or tensor in early for tensor in block.inputs):
            early[block.output] = block
    blocks = tuple(block for block in function.blocks if block.output not in early)
    read = {tensor for block in blocks for tensor in block.inputs}
    params = [tensor for tensor in [*function.tensors, *early] if tensor in read or tensor in function.outputs]
    constants = frozenset(tensor for tensor in params if tensor in known or tensor in early)
    sources = [derive(t, early, known.__getitem__) if t in constants else function.tensors.index(t) for t in params]
    return dataclasses.replace(function, params=tuple(params), blocks=blocks, constants=constants), sources


def run_recipe(recipe: Recipe, weight: Callable[[str], Array]) -> Array:
    if isinstance(recipe, str):
        return weight(recipe)
    return evaluate(recipe.function, *(run_recipe(source, weight) for source in recipe.sources))[0]


def stored_slabs(recipe: Recipe, slabs: Sequence[Slab], weight: Callable[[str], Array]) -> Iterator[Array]:
    """The memory of each slab. A result may be several times its weights' size, so it is never held whole."""
    axis, parts = slabs[0].axis, [slab.rows for slab in slabs if slab.rows]
    values: Iterable[Array]
    if not parts:
        values = [run_recipe(recipe, weight)]
    elif isinstance(recipe, str):
        values = np.split(weight(recipe), [rows.start for rows in parts[1:]], axis)
    else:
        values = evaluate_rows(recipe.function, [run_recipe(source, weight) for source in recipe.sources], axis, parts)
    for slab, part in zip(slabs, values, strict=True):
        yield slab.view.store(part)


def weights_in(recipe: Recipe) -> list[str]:
    return [recipe] if isinstance(recipe, str) else [name for source in recipe.sources for name in weights_in(source)]
