"""netbake and its peers, each called from Python in the way that is quickest for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

import netbake
from benchmarks.suite import Subject
from netbake.te.dtypes import Array


@dataclass(frozen=True)
class Contender:
    """`run` is what is timed. `outputs` gives the results of the latest run."""

    run: Callable[[], object]
    outputs: Callable[[], Mapping[str, Array]]


def compiled(model: netbake.Model, inputs: Mapping[str, Array]) -> Contender:
    """Unlike its peers, it pays for new outputs, and for copying small tensors."""
    return Contender(lambda: model.run(inputs), lambda: model.run(inputs))


def in_place(model: netbake.Model, inputs: Mapping[str, Array]) -> Contender:
    """The C call alone, on the arrays of one run. For one operator, the rest would take most of the time."""
    arrays = {name: np.array(value, model._inputs[name].dtype, order="C") for name, value in inputs.items()}
    kept = arrays, model.run(arrays)  # the model points into those that are large
    return Contender(lambda: model._run(*model._arguments), lambda: kept[1])


def onnx_runtime(subject: Subject, inputs: Mapping[str, Array], threads: int, optimize: bool = True) -> Contender:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, size in subject.dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(subject.path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    outputs = {name: np.empty_like(value) for name, value in zip(names, session.run(None, inputs), strict=True)}
    # Binding the buffers once spares each call its conversions and allocations.
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for name, value in outputs.items():
        binding.bind_output(name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
    return Contender(lambda: session.run_with_iobinding(binding), lambda: outputs)


def open_vino(subject: Subject, inputs: Mapping[str, Array], threads: int) -> Contender:
    core = openvino.Core()
    model = core.read_model(subject.path)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # it would pick bfloat16 where the CPU has that
    }
    executable = core.compile_model(model, "CPU", settings)
    request = executable.create_infer_request()
    request.infer(dict(inputs))
    # The Python wrapper of `infer` converts its arguments and results on every call; the method beneath it does less.
    infer = super(openvino.InferRequest, request).infer
    return Contender(
        lambda: infer({}, True, False),
        lambda: {name: request.get_tensor(port).data for port in executable.outputs for name in port.names},
    )


def xnnpack(path: Path, image: Array, output_name: str, threads: int) -> Contender:
    """LiteRT, whose default delegate is XNNPACK, on a classifier in int8 or float32.

    `image` is float32, with channels first. Unlike its peers, it is not timed on quantising and transposing that.
    """
    interpreter = Interpreter(model_path=str(path), num_threads=threads)
    interpreter.allocate_tensors()
    [x], [y] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(x["index"], _pixels(image, *x["quantization"]))
    return Contender(
        interpreter.invoke, lambda: {output_name: _real(interpreter.get_tensor(y["index"]), *y["quantization"])}
    )


def compiled_tflite(model: netbake.Model, image: Array, output_name: str) -> Contender:
    """The same file and arguments as for `xnnpack`."""
    [x], [y] = model.report["inputs"], model.report["outputs"]
    inputs = {x["name"]: _pixels(image, x["scale"], x["zero_point"])}
    return Contender(
        lambda: model.run(inputs),
        lambda: {output_name: _real(model.run(inputs)[y["name"]], y["scale"], y["zero_point"])},
    )


def _pixels(image: Array, scale: float, zero_point: int) -> Array:
    """A scale of 0 stands for float32, here and below."""
    pixels = np.ascontiguousarray(image.transpose(0, 2, 3, 1))
    return (np.rint(pixels / scale) + zero_point).clip(-128, 127).astype(np.int8) if scale else pixels


def _real(values: Array, scale: float, zero_point: int) -> Array:
    return (values.astype(np.float32) - zero_point) * scale if scale else values
