"""The spec that `init` writes for a model's file, and the parts of the file that it follows."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from netbake import frontend
from netbake.errors import blame
from netbake.frontend.dims import Dims
from netbake.frontend.files import find, is_tflite
from netbake.frontend.onnx.files import read_structure
from netbake.frontend.onnx.inputs import Dimension, declared_shape, input_type
from netbake.frontend.onnx.model import free_inputs
from netbake.frontend.spec.document import as_yaml
from netbake.graph.ir import Graph
from netbake.te.function import unique_name

_ADVICE = "# Put what you need in place of the guesses: a size, or a range such as 1..8 for each call to choose from."
_ALIKE = "# These match only in shape. Uncomment them if each call should go on from the one before."


class Input(NamedTuple):
    """`shape` has a name for each open axis. Those of the `unnamed` axes are ours."""

    dtype: str
    shape: Sequence[int | str]
    unnamed: Sequence[int]
    default: Sequence[int] = ()  # TFLite stores a size for each open axis, which is 1 unless someone chose it


@dataclass(frozen=True)
class Draft:
    """`given` are the user's sizes, and `sizes` our guesses for the others. `fixed` names the inputs with a value.

    `alike` has pairs that might be state, which the text has only as comments.
    """

    model: Path
    inputs: Mapping[str, Input]
    outputs: Sequence[str]
    given: Dims
    sizes: Dims = field(default_factory=dict)
    fixed: frozenset[str] = frozenset()
    state: Mapping[str, str] = field(default_factory=dict)
    alike: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(model: Path, given: Dims) -> Draft:
        with blame(place=str(model)):
            path = find(model.name, lambda _: model)
            declared, outputs = _read_tflite(path) if is_tflite(model.name, path) else _read_onnx(path)
        taken, inputs = {*given, *(dim for x in declared.values() for dim in x.shape if isinstance(dim, str))}, {}
        for name, (dtype, shape, default) in declared.items():
            stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_0123456789") or "input"
            names = [unique_name(f"{stem}_axis{n}", taken) if dim is None else dim for n, dim in enumerate(shape)]
            inputs[name] = Input(dtype, names, [n for n, dim in enumerate(shape) if dim is None], default)
        return Draft(model, inputs, outputs, given)

    @property
    def named(self) -> set[int | str]:
        """The sizes and names that the file itself has."""
        return {dim for x in self.inputs.values() for axis, dim in enumerate(x.shape) if axis not in x.unnamed}

    @property
    def guesses(self) -> list[str]:
        return [line for _, line, remark in self._entries() if remark]

    def text(self, written: str) -> str:
        """It imports the model by the path `written`."""
        lines, last = [], ""
        for key, line, remark in self._entries():
            lines += [*[f"{key}:"] * (key != last), f"  {line}{f'  # {remark}' * bool(remark)}"]
            last = key
        lines = [*["", _ADVICE] * any(key != "state" for key, _, _ in self._entries()), *lines]
        if self.alike:
            lines += [_ALIKE, *["#state:"] * (not self.state)]
            lines += [f"#  {as_yaml(before)}: {as_yaml(after)}" for before, after in self.alike.items()]
        return "\n".join([f"import: {as_yaml(written)}", *lines, ""])

    def imported(self) -> Graph:
        """Reads the draft as a build will."""
        with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
            (draft := Path(folder, "draft.yaml")).write_bytes(self.text(self.model.name).encode())

            def locate(file: frontend.Reference) -> Path:
                return draft if file == draft.name else self.model.parent / str(file)

            return frontend.import_model(draft.name, dims={}, locate=locate).graph

    def _entries(self) -> Iterator[tuple[str, str, str]]:
        """Each with the key that it stands under, and a remark if it is a guess."""
        named = self.named
        dims = {name: size for name, size in self.sizes.items() if name in named or isinstance(size, str)}
        for name, size in {**dims, **self.given}.items():
            yield "dims", f"{as_yaml(name)}: {size}", "a guess" * (name not in self.given)
        for name, x in self.inputs.items():
            keys, reasons = [], []
            if x.unnamed:
                shape = [dim if isinstance(dim, int) or dim in named | {*dims} else self.sizes[dim] for dim in x.shape]
                keys.append(f"shape: [{', '.join(as_yaml(n) if isinstance(n, str) else str(n) for n in shape)}]")
                reasons.append(f"the model leaves open axis {', '.join(map(str, x.unnamed))}")
            if name in self.fixed:
                keys.append("value: 1")
                reasons.append("its value decides a shape or a branch")
            if keys:
                yield "inputs", f"{as_yaml(name)}: {{{', '.join(keys)}}}", f"a guess: {'; '.join(reasons)}"
        for before, after in self.state.items():
            yield "state", f"{as_yaml(before)}: {as_yaml(after)}", "a guess: each call goes on from the one before"


class _Declared(NamedTuple):
    dtype: str
    shape: Sequence[Dimension]
    default: Sequence[int] = ()


def _read_onnx(path: Path) -> tuple[dict[str, _Declared], list[str]]:
    """An unknown rank is guessed to be 2."""
    proto = read_structure(path).graph
    free = set(free_inputs(proto))
    inputs = {
        info.name: _Declared(input_type(info), [None, None] if (shape := declared_shape(info)) is None else shape)
        for info in proto.input
        if info.name in free
    }
    return inputs, [info.name for info in proto.output]


def _read_tflite(path: Path) -> tuple[dict[str, _Declared], list[str]]:
    from netbake.frontend.tflite import TfliteModel, read_file

    model = TfliteModel(read_file(path))
    inputs = {
        name: _Declared(x.encoding.dtype, [None if a in x.open_axes else n for a, n in enumerate(x.shape)], x.shape)
        for name, x in model.input_records().items()
    }
    return inputs, [*model.outputs]
