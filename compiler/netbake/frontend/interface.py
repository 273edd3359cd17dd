"""Gives a model the interface that its spec asks for: `outputs`, `state`, `rename` and `stream`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from netbake.errors import NetbakeError, blame, suggest
from netbake.frontend.dims import Dims, read_dims
from netbake.frontend.files import Locate
from netbake.frontend.model_files import Source
from netbake.frontend.sources import read_source
from netbake.frontend.spec.document import Text, as_yaml, place_of
from netbake.frontend.spec.schema import Spec
from netbake.graph.builder import ImportedModel
from netbake.stream import WholeSignal, streamed, whole_signal
from netbake.te import Tensor
from netbake.te.size import Size, dims_of, lower

T = TypeVar("T")


def import_spec(spec: Spec, src: str, dims: Dims, locate: Locate) -> ImportedModel:
    sizes = read_dims(spec.dims, dims)
    whole = None if spec.stream is None else _whole_signal(spec.stream, sizes)
    source = read_source(spec, src, sizes if whole is None else {**sizes, whole.name: Size(whole)}, locate)
    state = _state(source)
    inputs = {name: tensor for name, tensor in source.inputs.items() if name not in state}
    outputs = _outputs(spec, source)
    _check_renames(spec.rename, [*inputs, *outputs, *state])

    def renamed(tensors: Mapping[str, T]) -> dict[str, T]:
        return {str(new_names.get(name, name)): tensor for name, tensor in tensors.items()}

    new_names: dict[str, str] = dict(spec.rename.items())
    if whole is None:
        return source.builder.finish(renamed(inputs), renamed(outputs), renamed(state))
    with blame(place=place_of(spec.stream or "")):
        return streamed(source.builder, whole, renamed(inputs), renamed(outputs), renamed(state))


def _whole_signal(name: Text, sizes: Mapping[str, int]) -> WholeSignal:
    if name not in sizes:
        hint = (
            f"Add the sizes that a call may bring, as in `dims: {{{as_yaml(name)}: 1..2048}}`. {suggest(name, sizes)}"
        )
        raise NetbakeError(f'the dimension "{name}" has no size', place=name.place, hint=hint.strip())
    if lower(sizes[name]) < 1:
        raise NetbakeError(f'the range of "{name}" must start at 1 or more, because it is streamed', place=name.place)
    return whole_signal(name, sizes[name])


def _state(source: Source) -> dict[str, tuple[Tensor, Tensor]]:
    """The pairs in the order of the model's inputs, whatever their order in the spec."""
    pairs: dict[str, tuple[Tensor, Tensor]] = {}
    for name, output in source.state.items():
        with blame(place=output.place):
            before, after = source.inputs[name], source.value(output)
            sizes = zip(before.shape, after.shape, strict=False)
            is_resized = any(a != b and not dims_of([a, b]) for a, b in sizes)  # a ranged size is checked in each run
            if (before.ndim, before.dtype) != (after.ndim, after.dtype) or is_resized:
                raise NetbakeError(
                    f'the state "{name}" is {before.dtype}{list(before.shape)}, '
                    f'but "{output}" is {after.dtype}{list(after.shape)}'
                )
        pairs[name] = before, after
    return {name: pairs[name] for name in source.inputs if name in pairs}


def _outputs(spec: Spec, source: Source) -> Mapping[str, Tensor]:
    if spec.outputs is None:
        carried = set(source.state.values())
        # A model that gives nothing but its state would otherwise give nothing.
        return {name: tensor for name, tensor in source.outputs.items() if name not in carried} or source.outputs
    outputs: dict[str, Tensor] = {}
    for name in spec.outputs:
        with blame(place=name.place):
            if name in outputs:
                raise NetbakeError(f'the output "{name}" is repeated')
            outputs[name] = source.value(name)
    return outputs


def _check_renames(renames: Mapping[Text, Text], names: list[str]) -> None:
    taken = set(names).difference(renames)
    for old, new in renames.items():
        if old not in names:
            raise NetbakeError(f'the interface has no "{old}" to rename', place=old.place, hint=suggest(old, names))
        if new in taken:
            raise NetbakeError(f'the interface already has a tensor called "{new}"', place=new.place)
        taken.add(new)
