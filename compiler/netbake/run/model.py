"""`netbake.compile`, and the model that it gives."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import numbers
import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netbake.codegen.abi import Status
from netbake.codegen.names import model_name_for
from netbake.driver.jobs import import_job
from netbake.driver.pipeline import Options, Products, compile_graph, compile_source
from netbake.errors import NetbakeError, suggest
from netbake.files import read_json
from netbake.graph.builder import ImportedModel
from netbake.run import library
from netbake.run.params import Param, read_param
from netbake.run.profile import Profile
from netbake.run.sizes import CallSizes
from netbake.target import Target
from netbake.te import dtypes
from netbake.te.dtypes import Array

IN_PLACE_BYTES = 1 << 17  # a smaller tensor is quicker to copy than to ask NumPy for its address


class Model:
    """A compiled model with its arena and its state. `report` is what the rules write to NAME.netbake.json."""

    def __init__(self, products: Products) -> None:
        self.report: dict[str, Any] = read_json(products.report)
        library.check_runs_here(Target(self.report["targets"][-1]))
        symbols = [f"{self.report['name']}_{kind}" for kind in ["model", *["profile"] * self.report["profile"]]]
        self._descriptor, *self._profile = library.load(products.objects, symbols, owner=self)
        self._inputs, self._outputs = _buffers(self.report["inputs"]), _buffers(self.report["outputs"])
        self._large_inputs, self._large_outputs = _places_of_large(self._inputs), _places_of_large(self._outputs)
        self._arena, self._state = (library.aligned_bytes(self.report[key]) for key in ("arena_bytes", "state_bytes"))
        self._pool, self._lock = library.Pool(self.report["threads"]), threading.Lock()
        arena, state = self._arena, self._state
        context = library.Context(arena.ctypes.data, arena.size, self._pool.address, state.ctypes.data, state.size)
        self._params = None if products.params is None else np.memmap(products.params, mode="r")
        if self._params is not None:
            context.params, context.params_bytes = self._params.ctypes.data, self._params.size
        self._pointers = _pointers(self._inputs), _pointers(self._outputs)
        self._arguments = (ctypes.c_void_p(self._descriptor), ctypes.byref(context), *self._pointers)
        self._run = library.runtime().netbake_run
        is_ranged = any("sizes" in tensor for tensor in (*self.report["inputs"], *self.report["outputs"]))
        self._sizes = CallSizes(self.report) if is_ranged else None
        if self._profile:
            self.profile.reset()  # or the runtime would report it at exit, when it may be unloaded

    @property
    def profile(self) -> Profile:
        """The time that each kernel took."""
        if not self._profile:
            raise NetbakeError("the model has no profile", hint="Compile it with profile=True.")
        return Profile(self._profile[0], self.report["kernels"], owner=self)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name. Inputs need shapes that fit the model, and types that keep their kind."""
        if type(inputs) is not dict or inputs.keys() != self._inputs.keys():
            self._check_names(inputs)
        with self._lock:
            if self._sizes is not None:
                return self._run_sized(self._sizes, {name: np.asarray(inputs[name]) for name in self._inputs})
            input_pointers, output_pointers = self._pointers
            in_use, results = [], {}
            for name, buffer in self._inputs.items():
                value = inputs[name]
                if type(value) is not np.ndarray or value.shape != buffer.shape or value.dtype != buffer.dtype:
                    value = _converted(name, value, buffer)
                if name in self._large_inputs:
                    in_use.append(np.require(value, requirements=["C_CONTIGUOUS", "ALIGNED"]))
                    input_pointers[self._large_inputs[name]] = in_use[-1].ctypes.data
                else:
                    buffer[...] = value
            for name, place in self._large_outputs.items():
                results[name] = _aligned_array(self._outputs[name].shape, self._outputs[name].dtype)
                output_pointers[place] = results[name].ctypes.data
            if status := self._run(*self._arguments):
                library.check_status(status)
            return {name: results[name] if name in results else x.copy() for name, x in self._outputs.items()}

    def reset(self) -> None:
        """Clears the state, to start another stream. Random numbers start again from the seed 0."""
        with self._lock:
            self._state.fill(0)

    def seed(self, seed: int) -> None:
        """Starts the random numbers again from `seed`, if the model draws any. The rest of the state stays."""
        if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64:
            raise NetbakeError(f"a seed is a whole number from 0 to 2**64 - 1, not {seed!r}")
        if self.report["random"]:
            with self._lock:
                library.check_status(library.runtime().netbake_seed(*self._arguments[:2], ctypes.c_uint64(int(seed))))

    def find_param(self, name: str) -> Param:
        names = [param["name"] for param in self.report["params"]]
        if name not in names:
            holders = [f'"{param["name"]}"' for param in self.report["params"] if name in param["weights"]]
            hint = f"That weight went into {', '.join(holders)}." if holders else suggest(str(name), names)
            raise NetbakeError(f'the model has no parameter "{name}"', hint=hint)
        return self.param_by_id(names.index(name))

    def param_by_id(self, id: int) -> Param:
        count = len(self.report["params"])
        if not isinstance(id, int | np.integer) or not 0 <= id < count:
            raise NetbakeError(f"the model has {count} parameters, and none has the id {id!r}")
        return read_param(self._descriptor, int(id), self._params)

    def _run_sized(self, sizes: CallSizes, inputs: Mapping[str, Array]) -> dict[str, Array]:
        for (name, value), shape in zip(inputs.items(), sizes.read(inputs), strict=True):
            buffer = _first_elements(self._inputs[name], shape)
            is_exact = value.shape == shape and value.dtype == buffer.dtype
            buffer[...] = value if is_exact else _converted(name, value, buffer)
        descriptor, context, *tensors = self._arguments
        status = library.runtime().netbake_run_sized(descriptor, context, sizes.dims, *tensors, sizes.pointers)
        if status == Status.SIZE:
            raise sizes.refusal()
        library.check_status(status)
        outputs = zip(self._outputs.items(), sizes.shapes, strict=True)
        return {name: _first_elements(buffer, shape[:]).copy() for (name, buffer), shape in outputs}

    def _check_names(self, inputs: Mapping[str, ArrayLike]) -> None:
        if not isinstance(inputs, Mapping):
            raise NetbakeError(f"run takes a dict of arrays by name, not {type(inputs).__name__}")
        for name in inputs:
            if name not in self._inputs:
                raise NetbakeError(f'the model has no input "{name}"', hint=suggest(str(name), self._inputs))
        for name in self._inputs:
            if name not in inputs:
                raise NetbakeError(f'the input "{name}" is missing')


def compile(src: str | os.PathLike[str], **attributes: Any) -> Model:
    """Compiles a spec, an ONNX file or a TFLite file for this machine. It takes the attributes of ModelLibrary."""
    options = _options(model_name_for(Path(src).stem), attributes)
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        return Model(compile_source(src, options, Path(folder)))


def compile_imported(model: ImportedModel, **attributes: Any) -> Model:
    """Like `compile`, for a model that a front end has already read."""
    from netbake.driver.imported import write_model  # `compile` loads no front end if the cache has every step
    from netbake.frontend.quantization import read_override, read_quantization

    options = _options("model", attributes)
    asked = read_quantization(None, read_override(options.quantize), "", model.graph)
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        write_model(model, asked, **{key: Path(folder, file) for key, file in import_job("", options).writes.items()})
        return Model(compile_graph(options, Path(folder)))


def _options(name: str, attributes: Mapping[str, Any]) -> Options:
    """Targets are for this machine's system, even if $CFLAGS names another."""
    library.check_can_load()  # before the work of compiling
    options = Options.from_attributes({"name": name, "target": "native", **attributes})
    return dataclasses.replace(options, target=[str(Target(text)) for text in options.target or ()] or None)


def _buffers(tensors: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    return {x["name"]: _aligned_array(x["shape"], dtypes.to_numpy(x["dtype"])) for x in tensors}


def _aligned_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return library.aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def _places_of_large(buffers: Mapping[str, Array]) -> dict[str, int]:
    return {name: place for place, (name, buffer) in enumerate(buffers.items()) if buffer.nbytes >= IN_PLACE_BYTES}


def _first_elements(buffer: Array, shape: Sequence[int]) -> Array:
    return buffer.reshape(-1)[: math.prod(shape)].reshape(shape)


def _pointers(buffers: Mapping[str, Array]) -> Any:
    return (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers.values()))


def _converted(name: str, given: ArrayLike, buffer: Array) -> Array:
    value = np.asarray(given)
    if value.shape != buffer.shape:
        raise NetbakeError(f'the input "{name}" has shape {list(value.shape)}, expected {list(buffer.shape)}')
    if buffer.dtype.name in dtypes.FLOATS:
        fits = value.dtype.name in dtypes.STORABLE
    else:
        fits = value.dtype.kind in "biu" and np.array_equal(value.astype(buffer.dtype), value)
    if not fits:
        raise NetbakeError(f'the input "{name}" holds {value.dtype.name} values that do not fit {buffer.dtype.name}')
    return value.astype(buffer.dtype)
