"""Drafts a spec for an ONNX file, with sizes that the model accepts for the dimensions that it leaves open."""

from __future__ import annotations

import collections
import json
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from netbake import frontend
from netbake.errors import NetbakeError, blame
from netbake.frontend.onnx.files import read_model
from netbake.frontend.onnx.inputs import Dimension, declared_shape, input_type
from netbake.frontend.onnx.model import free_inputs
from netbake.graph.builder import NotConstantError
from netbake.graph.ir import Graph
from netbake.te import dtypes

# Usual lengths of sequences and sides of images, in the order that they are tried.
_LENGTHS = (128, 224, 256, 512, 32, 1)


class Draft(NamedTuple):
    text: str
    guesses: list[str]  # for people
    graph: Graph


@dataclass(frozen=True)
class _Input:
    shape: list[Dimension]
    dtype: str


@dataclass(frozen=True)
class _Guess:
    """A batch is always 1. Other open dimensions get `length` if they end a shape, and else `middle`."""

    length: int
    middle: int

    def size(self, shape: list[Dimension], axis: int) -> int:
        if (axis == 0 and len(shape) > 1) or "batch" in str(shape[axis]).lower():
            return 1
        is_last = len(shape) - axis <= 2 and not any(isinstance(dim, int) for dim in shape[axis:])
        return self.length if is_last else self.middle


def draft_spec(model: Path, written: str, dims: Mapping[str, int]) -> Draft:
    """A spec that imports `model` by the path `written`. `dims` need no guess."""
    inputs = _read_inputs(model)
    failures: dict[str, tuple[NetbakeError, list[str]]] = {}
    fixed: set[str] = set()
    pending = collections.deque(_guesses())
    while pending:
        settings, guesses = _format(inputs, dims, guess := pending.popleft(), fixed)
        if settings in failures:
            continue
        try:
            graph = _import(model, settings)
        except NetbakeError as error:
            failures[settings] = error.with_traceback(None), guesses  # the frames hold the weights
            if isinstance(error, NotConstantError):
                fixed |= {name for name in error.inputs if name in inputs and inputs[name].dtype not in dtypes.FLOATS}
                pending.appendleft(guess)
        else:
            return Draft(f"import: {_scalar(written)}\n{settings}", guesses, graph)

    first, guesses = next(iter(failures.values()))
    advice = f"That is with the guess {', '.join(guesses)}. If that is at fault, write a spec and run init on it."
    hint = "\n".join(line for line in (first.hint, advice * bool(guesses)) if line)
    raise NetbakeError(first.cause, place=str(model), layer=first.layer, hint=hint)


def _guesses() -> Iterator[_Guess]:
    """In the middle of a shape there may be a length, a batch or the channels of an image."""
    return (_Guess(length, middle) for length in _LENGTHS for middle in (length, 1, 3))


def _read_inputs(model: Path) -> dict[str, _Input]:
    with blame(place=str(model)):
        graph = read_model(model).graph
        free = set(free_inputs(graph))
        shapes = ((info, declared_shape(info)) for info in graph.input if info.name in free)
        return {info.name: _Input([None, None] if s is None else s, input_type(info)) for info, s in shapes}


def _format(
    inputs: Mapping[str, _Input], given: Mapping[str, int], guess: _Guess, fixed: Collection[str]
) -> tuple[str, list[str]]:
    """The lines of the spec that follow `import`, and the guesses among them."""
    named: dict[str, int] = {}
    lines, guesses = [], []
    for name, tensor in inputs.items():
        shape = []
        for axis, dim in enumerate(tensor.shape):
            size = dim if isinstance(dim, int) else guess.size(tensor.shape, axis)
            if isinstance(dim, str):
                named[dim] = min(named.get(dim, size), size)
            shape.append(_scalar(dim) if isinstance(dim, str) else str(size))
        keys, reasons = [], []
        if None in tensor.shape:
            keys.append(f"shape: [{', '.join(shape)}]")
            axes = ", ".join(str(axis) for axis, dim in enumerate(tensor.shape) if dim is None)
            reasons.append(f"the model leaves open axis {axes}")
        if name in fixed:
            keys.append("value: 1")
            reasons.append("its value decides a shape or a branch")
        if keys:
            guesses.append(f"{_scalar(name)}: {{{', '.join(keys)}}}")
            lines.append(f"  {guesses[-1]}  # a guess: {'; '.join(reasons)}")

    sizes = {name: f"{_scalar(name)}: {size}" for name, size in {**named, **given}.items()}
    text = []
    if sizes or lines:
        text += ["", "# Shapes are fixed when a model is built. Put the sizes that you need in place of the guesses."]
    if sizes:
        text += ["dims:", *(f"  {line}{'  # a guess' * (name not in given)}" for name, line in sizes.items())]
    if lines:
        text += ["inputs:", *lines]
    return "\n".join([*text, ""]), [*(line for name, line in sizes.items() if name not in given), *guesses]


def _scalar(text: str) -> str:
    """Text as YAML has it, whatever it holds."""
    if re.fullmatch(r"[\w/][\w./-]*|\.\./[\w./-]+", text) and text.lower() != "null":
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)


def _import(model: Path, settings: str) -> Graph:
    """Reads the draft as a build will."""
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        (draft := Path(folder, "draft.yaml")).write_bytes(f"import: {_scalar(model.name)}\n{settings}".encode())

        def locate(file: frontend.Reference) -> Path:
            return draft if file == draft.name else model.parent / str(file)

        return frontend.import_model(draft.name, dims={}, locate=locate).graph
