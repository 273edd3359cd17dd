"""Guesses what a model's file leaves open: ranges or sizes that it accepts, and its state."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from netbake.cli.carried import alike, carried
from netbake.cli.draft import Draft, Input
from netbake.errors import NetbakeError
from netbake.frontend.dims import Dims
from netbake.graph.builder import NotConstantError
from netbake.graph.choosing import Calls
from netbake.graph.ir import Graph
from netbake.te import arithmetic, dtypes
from netbake.te.size import dims_of

# The upper ends: of a sequence or the side of an image, of a cache, and of what a call adds to a cache or a volume has.
_LONGEST, _LONGEST_CACHE, _SHORT = 512, 2048, 128
_LONGEST_SIGNAL = 1 << 16  # for a model that accepts nothing as short as those
# For a model that takes no range: usual lengths of sequences and sides of images, in the order that they are tried.
_LENGTHS = (128, 224, 256, 512, 32, 1)

# How exporters name a decoder's caches.
_PAST, _PRESENT = (re.compile(rf"({word}(?:_key_values?)?)(.*)", re.DOTALL) for word in ("past", "present"))

Accepted = tuple[Draft, Graph]


def guess_spec(model: Path, dims: Dims) -> Accepted:
    """`dims` need no guess."""
    draft, graph = _with_sizes(Draft.of(model, dims))
    if pairs := carried(graph):
        with contextlib.suppress(NetbakeError):
            draft, graph = _accepted(replace(draft, state={**draft.state, **pairs}))
    return replace(draft, alike=alike(graph)), graph


def _with_sizes(blank: Draft) -> Accepted:
    ranges = _widest(blank, _LONGEST)
    if state := _caches(blank):
        with contextlib.suppress(NetbakeError):
            return _with_state(replace(blank, sizes=ranges, state=state))
    with contextlib.suppress(NetbakeError):
        return _narrowed(replace(blank, sizes=ranges))
    try:
        accepted = _with_fixed_sizes(blank)
    except NetbakeError:
        with contextlib.suppress(NetbakeError):
            return _narrowed(replace(blank, sizes=_widest(blank, _LONGEST_SIGNAL)))
        raise
    for name in (name for name, size in ranges.items() if isinstance(size, str)):
        with contextlib.suppress(NetbakeError):
            wider = _narrowed(replace(accepted[0], sizes={**accepted[0].sizes, name: ranges[name]}))
            accepted = wider if len(wider[1].dims) > len(accepted[1].dims) else accepted
    return accepted


def _open_axes(draft: Draft) -> Iterator[tuple[str, Input, int]]:
    for x in draft.inputs.values():
        yield from (
            (dim, x, axis) for axis, dim in enumerate(x.shape) if isinstance(dim, str) and dim not in draft.given
        )


def _is_batch(x: Input, axis: int) -> bool:
    return (axis == 0 and len(x.shape) > 1) or (axis not in x.unnamed and "batch" in str(x.shape[axis]).lower())


def _widest(draft: Draft, longest: int) -> dict[str, int | str]:
    """A batch is 1, since a range there would multiply the memory of a model that seldom needs it."""
    batches = {name for name, x, axis in _open_axes(draft) if _is_batch(x, axis)}
    sizes: dict[str, int | str] = {}
    for name, x, axis in _open_axes(draft):
        is_volume = len(x.shape) > 4 and sum(isinstance(dim, str) and dim not in batches for dim in x.shape) > 2
        stored = x.default[axis] if x.default else 1
        sizes[name] = max(stored, 1) if name in batches else f"1..{max(stored, _SHORT if is_volume else longest)}"
    return sizes


def _caches(draft: Draft) -> dict[str, str]:
    """Pairs such as past.0.key and present.0.key, as one pattern if that says the same."""
    outputs = {found[2]: found for found in map(_PRESENT.fullmatch, draft.outputs) if found}
    inputs = [found for found in map(_PAST.fullmatch, draft.inputs) if found]
    pairs = [(found, outputs[found[2]]) for found in inputs if found[2] in outputs]
    stems = {(before[1], after[1], before[2][:1]) for before, after in pairs}
    if len(pairs) == len(inputs) > 1 and len(stems) == 1:
        [(past, present, mark)] = stems
        return {f"{past}{mark}*": f"{present}{mark}*"}
    return {before[0]: after[0] for before, after in pairs}


def _with_state(draft: Draft) -> Accepted:
    """A cache starts empty. What must grow with it, as the length of a mask must, can be as long."""
    ranged = [name for name, size in draft.sizes.items() if isinstance(size, str)]
    others = {dim for name, x in draft.inputs.items() if not _PAST.fullmatch(name) for dim in x.shape}
    wide = {name: f"{int(name in others)}..{_LONGEST_CACHE}" for name in ranged}
    draft, graph = _accepted(replace(draft, sizes={**draft.sizes, **wide}))
    draft, graph = _merged(draft, graph)
    added = dims_of(graph.state_dims.values())
    tied = set(graph.state_dims).union(*(x.dims for x in graph.requirements() if x.dims & graph.state_dims.keys()))
    short = {dim.name: f"1..{_SHORT}" for dim in graph.dims if dim.name in wide and (dim in added or dim not in tied)}
    return _accepted(replace(draft, sizes={**draft.sizes, **short}))


def _narrowed(wide: Draft) -> Accepted:
    """Each range shrinks to the sizes that the model accepts, which may be one."""
    draft, graph = _merged(*_accepted(wide))
    calls, sizes = Calls(graph), dict(draft.sizes)
    lowest, highest = (calls.first(calls.at_share(share)) for share in (0, 1))
    for dim in (dim for dim in graph.dims if dim.name in sizes):
        low, high = lowest[dim], highest[dim]
        is_alone = all(x.dims == {dim} for x in calls.conditions if dim in x.dims)
        if high < 2 * low and not is_alone:  # as the sides of an image that is flattened into a fixed length
            raise NetbakeError(f'"{dim.name}" has no range of its own')
        sizes[dim.name] = low if high == low else f"{low}..{high}"
    return (draft, graph) if sizes == draft.sizes else _accepted(replace(draft, sizes=sizes))


def _merged(draft: Draft, graph: Graph) -> Accepted:
    """An unnamed axis takes the name of one that the model requires it to equal."""
    conditions, named, names = set(graph.requirements()), draft.named, dict[int | str, str]()
    dims = sorted([*graph.dims, *graph.state_dims], key=lambda dim: dim.name not in named)
    for a, b in itertools.combinations(dims, 2):
        if b.name not in named and conditions.issuperset(arithmetic.conjuncts(arithmetic.call("eq", a, b))):
            names.setdefault(b.name, names.get(a.name, a.name))
    if not names:
        return draft, graph
    inputs = {name: x._replace(shape=[names.get(dim, dim) for dim in x.shape]) for name, x in draft.inputs.items()}
    sizes = {name: size for name, size in draft.sizes.items() if name not in names}
    return _accepted(replace(draft, inputs=inputs, sizes=sizes))


def _with_fixed_sizes(blank: Draft) -> Accepted:
    failures: dict[tuple[int, ...], tuple[NetbakeError, Draft]] = {}
    # In the middle of a shape there may be a length, a batch or the channels of an image.
    for length, middle in ((n, other) for n in _LENGTHS for other in (n, 1, 3)):
        sizes: dict[str, int] = {}
        for name, x, axis in _open_axes(blank):
            is_last = len(x.shape) - axis <= 2 and not any(isinstance(dim, int) for dim in x.shape[axis:])
            size = 1 if _is_batch(x, axis) else length if is_last else middle
            size = x.default[axis] if x.default and x.default[axis] > 1 else size
            sizes[name] = min(sizes.get(name, size), size)
        if (key := tuple(sizes.values())) not in failures:
            try:
                return _accepted(draft := replace(blank, sizes=sizes))
            except NetbakeError as error:
                failures[key] = error.with_traceback(None), draft  # the frames hold the weights

    first, draft = next(iter(failures.values()))
    advice = f"That is with the guess {', '.join(draft.guesses)}. If that is at fault, write a spec and run init on it."
    hint = f"{first.hint}\n{advice}".lstrip("\n") if draft.guesses else first.hint
    raise NetbakeError(first.cause, place=str(blank.model), layer=first.layer, hint=hint)


def _accepted(draft: Draft) -> Accepted:
    """It fixes each integer input whose value decides a shape, and raises an error if the model cannot then run."""
    while True:
        try:
            graph = draft.imported()
        except NotConstantError as error:
            integers = {name for name, x in draft.inputs.items() if x.dtype not in dtypes.FLOATS}
            if not (deciding := integers.intersection(error.inputs) - draft.fixed):
                raise
            draft = replace(draft, fixed=draft.fixed | deciding)
        else:
            (calls := Calls(graph)).first(calls.at_share(0))
            return draft, graph
