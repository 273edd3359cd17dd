"""Reads a spec's import, its layers or both into a `Source`, from which the interface is chosen."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from netbake import te
from netbake.errors import NetbakeError, blame
from netbake.frontend import limits
from netbake.frontend.constants import Constants, convert, to_array
from netbake.frontend.dims import check_dims
from netbake.frontend.expansion import Expander, LayerCall
from netbake.frontend.files import Locate, find, show
from netbake.frontend.model_files import Source, read_model_file
from netbake.frontend.network import Network, takes_inputs
from netbake.frontend.spec.document import Fields, Items, Text
from netbake.frontend.spec.reader import read_blocks
from netbake.frontend.spec.schema import Input, Spec, reference
from netbake.frontend.spec.validation import Section, validate
from netbake.frontend.spec.values import Size
from netbake.frontend.state import state_pairs
from netbake.frontend.weights import read_weights
from netbake.graph.builder import GraphBuilder
from netbake.ops.registry import NEWEST_OPSET, OLDEST_OPSET
from netbake.te import Tensor, dtypes
from netbake.te.dtypes import Array
from netbake.te.size import upper


def read_source(spec: Spec, src: str, dims: Mapping[str, int], locate: Locate) -> Source:
    if not OLDEST_OPSET <= spec.opset <= NEWEST_OPSET:
        raise NetbakeError(f'"opset" must be from {OLDEST_OPSET} to {NEWEST_OPSET}, but is {spec.opset}')
    sizes = _UsedDims(dims.items())
    calls = Expander(read_blocks(spec, src, locate), spec.opset).calls(spec.layers) if spec.layers else []
    if spec.import_ is None:
        builder = GraphBuilder()
        inputs = {str(name): _declare(name, given, sizes, builder) for name, given in spec.inputs.items()}
        source = Source(builder, inputs, {}, inputs.__getitem__, spec.dims)
    else:
        source = _import(spec, src, calls, sizes, locate)
    if calls:
        source = _add_layers(source, spec, src, calls, sizes, locate)
    check_dims(sizes, {*source.dimensions, *sizes.used})
    return replace(source, state=state_pairs(spec.state, source.inputs))


def _add_layers(
    start: Source, spec: Spec, src: str, calls: Sequence[LayerCall], sizes: Mapping[str, int], locate: Locate
) -> Source:
    constants = Constants(start.builder)
    for shard in spec.weights:
        with blame(place=shard.place):
            constants.add_shard(read_weights(reference(src, shard), locate))
    network = Network(start.builder, constants, start.inputs, start.outputs, sizes)
    network.build(calls, next(iter((start.outputs or start.inputs).values()), None))
    free = {name: tensor for name, tensor in start.inputs.items() if start.builder.is_free(tensor)}
    for name in (*(spec.outputs or ()), *state_pairs(spec.state, free).values()):
        network.tensor(name)  # an output may be all that reads a weight
    if spec.weights:
        constants.warn_of_unread(spec.weights[0].place)
    last = calls[-1]
    outputs = {last.name if last.is_named else "output": network.tensor(last.name)}
    return Source(start.builder, free, outputs, network.tensor, start.dimensions)


def _import(spec: Spec, src: str, calls: Sequence[LayerCall], sizes: Mapping[str, int], locate: Locate) -> Source:
    assert spec.import_ is not None
    file = reference(src, spec.import_)
    shapes: dict[str, Sequence[int]] = {}
    values: dict[str, Array] = {}
    for name, given in spec.inputs.items():
        with blame(place=name.place):
            if given.shape is not None:
                shapes[name] = _shape(given.shape, sizes)
            if given.value is not None:
                values[name] = to_array(given.value)
    with blame(place=spec.import_.place):
        path = find(file, locate)

    def wanted(inputs: Sequence[str], own: Sequence[str], tensors: Set[str]) -> list[str]:
        carried = state_pairs(spec.state, [name for name in inputs if name not in values]).values()
        if calls:  # only what they read is imported, so that they can replace a part that is not supported
            return _read_by_layers([*(spec.outputs or ()), *carried], calls, own, tensors)
        return [*(spec.outputs or own), *carried]

    source = read_model_file(file, path, shapes, values, wanted, dict(sizes), locate)
    for name, given in spec.inputs.items():
        if name in source.inputs and given.dtype not in (None, source.inputs[name].dtype):
            cause = f'the input "{name}" has type {source.inputs[name].dtype} in {show(file)}, not {given.dtype}'
            raise NetbakeError(cause, place=name.place)
    return source


def _read_by_layers(
    named: Sequence[str], calls: Sequence[LayerCall], outputs: Sequence[str], tensors: Set[str]
) -> list[str]:
    """The `tensors` of an imported model that the spec reads. One that the first layer reads by default is first."""
    read = list(outputs[:1]) if calls[0].inputs is None and takes_inputs(calls[0]) else []
    visible = set(tensors)
    for call in calls:
        read += [name for name in call.inputs or () if name and name in visible]
        visible.discard(call.name)
    return [*read, *(name for name in named if name in visible)]


class _UsedDims(dict[str, int]):
    """Remembers which names were read, to tell a mistyped one from one that only a layer uses."""

    def __init__(self, sizes: Iterable[tuple[str, int]]) -> None:
        super().__init__(sizes)
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> int:
        self.used.add(name)
        return super().__getitem__(name)


class _Shape(Section):
    shape: list[Size]


def _shape(written: Sequence[Text], sizes: Mapping[str, int]) -> tuple[int, ...]:
    shape = validate(_Shape, Fields([("shape", Items(written, ""))], ""), dims=sizes).shape
    for text, size in zip(written, shape, strict=True):
        if upper(size) < 1:
            hint = "Write a size, or a name from `dims`."
            raise NetbakeError(f"a size must be 1 or more, but is {size}", place=text.place, hint=hint)
    return tuple(shape)


def _declare(name: Text, given: Input, sizes: Mapping[str, int], builder: GraphBuilder) -> Tensor:
    with blame(place=name.place):
        dtype, shape = given.dtype or "float32", None if given.shape is None else _shape(given.shape, sizes)
        limits.check_tensor(f'the input "{name}"', shape or (), dtypes.size_of(dtype))
        if given.value is not None:
            array = convert(to_array(given.value), dtype)
            return builder.fixed_input(str(name), array, array.shape if shape is None else shape)
        if shape is None:
            raise NetbakeError(
                f'the input "{name}" needs a "shape"', hint=f"For example, `{name}: {{shape: [1, 16]}}`."
            )
        return te.placeholder(shape, dtype, name=str(name))
