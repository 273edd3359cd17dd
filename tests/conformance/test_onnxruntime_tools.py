"""Models as ONNX Runtime's optimiser and quantisers leave them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from netbake.passes.optimize import optimize
from netbake.run.model import compile_imported
from netbake.te.expr import Op
from support import needs
from support.onnx_graphs import assert_same, imported, noise, parse, run_evaluator, run_onnxruntime


def optimized(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.intra_op_num_threads, options.log_severity_level = str(target), 1, 4
    onnxruntime.InferenceSession(source, options)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.cases = iter([inputs])

    def get_next(self):
        return next(self.cases, None)


def transformed(source, tools, inputs, folder):
    for tool in tools.split():
        target = folder / f"{tool}.onnx"
        if tool == "extended":
            optimized(source, target)
        elif tool == "dynamic":
            quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
        else:
            # Unsigned weights: on older CPUs, ONNX Runtime's sums of pairs of signed products saturate.
            types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
            form = quantization.QuantFormat[tool]
            quantization.quantize_static(source, target, Calibration(inputs), quant_format=form, **types)
        source = target
    return onnx.load(source)


TOOLS = ["extended", "dynamic", "dynamic extended", "QOperator", "QDQ", "QDQ extended"]
RUNS = [
    *((name, tools) for name in ("iris_mlp", "mnist_cntk") for tools in TOOLS),
    ("dtln_2", "dynamic extended"),
    *(
        pytest.param(name, tools, marks=pytest.mark.thorough)
        for name in ("go1_policy", "ultraface_rfb320")
        for tools in TOOLS
    ),
    *(pytest.param(name, "extended", marks=pytest.mark.thorough) for name in ("basic_pitch", "ppocr_cls")),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "tools"), RUNS)
def test_published_models(name, tools, tmp_path):
    source, data = tmp_path / "model.onnx", np.load(needs.shared("models", name, "check.npz"))
    source.write_bytes(needs.shared("models", name, "model.onnx").read_bytes())  # the quantisers write beside it
    inputs = {info.name: data[info.name][0] for info in onnx.load(source).graph.input if info.name in data}
    model = transformed(source, tools, inputs, tmp_path)
    results = run_evaluator(model, inputs, shapes={key: x.shape for key, x in inputs.items()})
    for result, wanted in zip(results, run_onnxruntime(model, inputs), strict=True):
        assert_same([result], [wanted], rtol=0, atol=(1e-4 if tools == "extended" else 0.02) * abs(wanted).max())


BLOCK = """g (float[1,8,6,6] x) => (float[1,8,8] y) {
    c = Conv <pads = [1, 1, 1, 1]> (x, w)  r = LeakyRelu <alpha = 0.1> (c)  t = Reshape(r, shape)
    p = MatMul(t, m)  b = Add(p, bias)  sum = Add(b, t)  n = LayerNormalization(sum, gamma, beta)
    s = Sigmoid(n)  q = Mul(n, s)  k = Transpose <perm = [0, 2, 1]> (n)  u = MatMul(q, k)  y = Mul(u, half)
}"""


def test_fused_operators_give_the_kernels_of_their_parts(tmp_path):
    def formulas(model):
        functions = (kernel.function for kernel in optimize(imported(model).graph).kernels)
        return [
            [block.body.dtype, block.output.shape, sorted(x.name for x in block.body.walk() if isinstance(x, Op))]
            for function in functions
            for block in function.blocks
        ]

    vectors = {name: noise(36, seed=seed) for seed, name in enumerate(["bias", "gamma", "beta"])}
    model = parse(BLOCK, 17, w=noise(8, 8, 3, 3), shape=[1, 8, 36], m=noise(36, 36), half=np.float32(0.5), **vectors)
    onnx.save(model, tmp_path / "model.onnx")
    fused = transformed(tmp_path / "model.onnx", "extended", {}, tmp_path)
    assert {"FusedConv", "SkipLayerNormalization", "QuickGelu", "FusedMatMul"} <= {n.op_type for n in fused.graph.node}
    assert formulas(fused) == formulas(model)


@pytest.mark.thorough
def test_ddddocr_agrees_within_the_noise_of_its_quantisation(tmp_path):
    """The noise is how far ONNX Runtime's own result moves when the input changes in its last bit."""
    model = onnx.load_from_string((needs.wheel("ddddocr==1.6.1", tmp_path) / "ddddocr/common_old.onnx").read_bytes())
    compiled, errors, noises = compile_imported(imported(model, dims={"image_width": 160})), [], []
    for seed in range(8):
        x = noise(1, 1, 64, 160, seed=seed)
        [result] = compiled.run({"input1": x}).values()
        [expected], *others = (run_onnxruntime(model, {"input1": x * np.float32(1 + n * 2**-23)}) for n in (0, 1, -1))
        errors.append(abs(result - expected).max())
        noises.append(max(abs(other - expected).max() for [other] in others))
    assert np.mean(errors) <= np.mean(noises) < 0.02 * abs(expected).max()
