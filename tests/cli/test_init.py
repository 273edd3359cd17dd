"""netbake init"""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

from support import needs
from support.onnx_graphs import make_model, noise, parse, run_onnxruntime
from support.programs import STRICT_C, WARNINGS, run
from support.sized_models import DECODER, HOURGLASS


def printed(out):
    return {line.partition(":")[0]: line.partition(":")[2].split() for line in out.splitlines()}


@pytest.fixture
def build(shell):
    """Builds the project in a folder, and gives what its program prints. main.c must draw no warning."""

    def run(folder, name):
        shell(f"cd '{folder}' && scons && cc {' '.join(STRICT_C)} -fsyntax-only -Inetbake.runtime/include main.c")
        return printed(shell(f"'./{folder}/{name}_demo'"))

    return run


def test_a_published_model_with_unnamed_sizes_and_a_branch_builds_at_once(netbake, build):
    path = needs.shared("models", "silero_vad", "model.onnx")
    assert netbake("init", path).status == 0
    inputs = (spec := yaml.safe_load(Path("model.yaml").read_text()))["inputs"]
    assert inputs["state"] == {"shape": [2, 1, 128]} and spec["state"] == {"state": "stateN"}
    zeros = {name: np.zeros(inputs[name]["shape"], "float32") for name in ("input", "state")}
    expected, _ = run_onnxruntime(onnx.load(path), {**zeros, "sr": np.array(inputs["sr"]["value"])})
    [values] = build(".", "model").values()
    np.testing.assert_allclose([*map(float, values)], expected.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("iris_mlp", "[1, 4]"),
        ("ppocr_cls", "[1, 3, p2o.DynamicDimension.1, p2o.DynamicDimension.2]"),
        ("mnist_cntk", "[1, 1, 28, 28]"),
    ],
)
def test_published_models_get_sizes(netbake, name, shape):
    assert netbake("init", needs.shared("models", name, "model.onnx")).status == 0
    assert f"_SIZE]; /* {shape} */" in Path("main.c").read_text()


def test_awkward_names_and_types(project, netbake, build):
    nodes = [
        onnx.helper.make_node("Add", ["a: [b] #c", "one"], ['%s"*/']),
        onnx.helper.make_node("Not", ["null"], ["int"]),
        onnx.helper.make_node("Cast", ["int"], ["0"], to=onnx.TensorProto.FLOAT16),
        onnx.helper.make_node("Cast", ["int"], ["INT"], to=onnx.TensorProto.UINT64),
    ]
    inputs = {"a: [b] #c": noise(1, 2), "null": np.zeros((1, 1), bool)}
    model = make_model(nodes, inputs, {"one": np.float32(1.5)}, ['%s"*/', "int", "0", "INT"])
    first, second = (info.type.tensor_type.shape.dim for info in model.graph.input)
    first[0].dim_param, second[0].dim_param, second[1].dim_param = "?", "n, {batch}*/", "?"
    project.write("my models/7 $é #'.ONNX", model.SerializeToString())
    assert netbake("init", "my models/7 $é #'.ONNX", "-o", "my app", "--dims", "n, {batch}*/=9..10").status == 0
    assert build("my app", "t_7______") == {
        "_s___": ["1.5", "1.5"],
        "t_int [9, 1]": [*["1"] * 8, "..."],
        "t_0 (bits of float16) [9, 1]": [*["0x3c00"] * 8, "..."],
        "INT [9, 1]": [*["1"] * 8, "..."],
    }


def test_a_spec_with_state_and_no_inputs(project, netbake, build):
    layers = "layers: [{name: more, op: onnx.Exp}]"
    project.write("#$.yaml", f"inputs: {{sum: {{shape: [n]}}}}\n{layers}\nstate: {{sum: more}}")
    assert netbake("init", "#$.yaml", "--name", "counter", "--dims", "n=2").status == 0
    assert build(".", "counter") == {"more": ["1", "1"]}


def guessed(project, netbake, model, *flags):
    project.write("net.onnx", model.SerializeToString())
    status, _, err = netbake("init", "net.onnx", *flags)
    assert status == 0, err
    text = Path("net.yaml").read_text()
    assert re.findall(r"guessed (.*)", err) == re.findall(r"  (.*)  # a guess", text)
    return yaml.safe_load(text)


@pytest.mark.parametrize(
    ("graph", "shape", "dims"),
    [
        ("[?, ?, ?, ?] x) => (y) { y = Conv(x, w) }", [1, 3, "x_axis2", "x_axis3"], ["3..512", "3..512"]),
        ("[?, ?] x) => (y) { y = MatMul(x, wide) }", [1, 250], []),
        ("[1, 1, ?] x) => (y) { y = Conv(x, long) }", [1, 1, "x_axis2"], ["4000..65536"]),
        ("[?, ?, 80] x) => (y) { y = Relu(x) }", [1, "x_axis1", 80], ["1..512"]),
        ("[?, 1, ?, ?, ?] x) => (y) { y = Relu(x) }", [1, 1, "x_axis2", "x_axis3", "x_axis4"], ["1..128"] * 3),
        ("[1, ?, ?] x) => (y) { f = Flatten(x)\n y = MatMul(f, square) }", [1, 32, 32], []),
    ],
)
def test_open_axes_get_the_sizes_that_the_model_accepts(project, netbake, graph, shape, dims):
    model = parse(
        f"net (float{graph}", w=noise(2, 3, 3, 3), wide=noise(250, 2), square=noise(1024, 2), long=noise(1, 1, 4000)
    )
    spec = guessed(project, netbake, model)
    assert (spec["inputs"]["x"]["shape"], [*spec.get("dims", {}).values()]) == (shape, dims)


def test_a_dimension_that_must_be_fixed_leaves_the_others_their_ranges(project, netbake):
    body = "parts = SplitToSequence<axis=1>(x)\n y = ConcatFromSequence<axis=0>(parts)"
    model = parse(f"net (float[1, rows, n] x) => (y) {{ {body} }}")
    assert guessed(project, netbake, model)["dims"] == {"rows": 128, "n": "1..512"}


def test_axes_that_must_be_equal_share_a_name(project, netbake):
    model = parse("net (float[?, ?] a, float[1, ?] b) => (y) { y = Concat<axis=0>(a, b) }")
    spec = guessed(project, netbake, model)
    assert spec["inputs"] == {name: {"shape": [1, "a_axis1"]} for name in "ab"}


def test_given_sizes_stay_and_ends_move_to_what_the_model_accepts(project, netbake):
    spec = guessed(project, netbake, HOURGLASS, "--dims", "height=8..64")
    assert spec["dims"] == {"height": "8..64", "width": "2..512"}


def test_a_decoder_s_caches_become_state(project, netbake):
    spec = guessed(project, netbake, DECODER)
    assert spec["state"] == {"past.*": "present.*"}
    assert spec["dims"] == {"length": "1..128", "total": "1..2048", "past": "0..2048"}


def passing_on(inputs, outputs):
    """Each output is the input at its place, doubled."""
    nodes = [onnx.helper.make_node("Add", [x, x], [y]) for x, y in zip(inputs, outputs, strict=True)]
    return make_model(nodes, dict.fromkeys(inputs, noise(1, 4)), {}, outputs)


@pytest.mark.parametrize(
    ("inputs", "outputs", "places"),
    [
        ("x h0 c0", "y hn cn", [1, 2]),
        ("x h_0 c_0", "y h_n c_n", [1, 2]),
        ("x in_cache0 in_cache1", "y out_cache0 out_cache1", [1, 2]),
        ("x prevBuffer tail.1", "y nextBuffer tail", [1, 2]),
        ("state_in x", "state_out y", [0]),
        ("left_in right_in hidden_in", "left_out right_out hidden_out", [2]),
        ("input", "output", []),
        ("input_image", "output_image", []),
        ("input_1 input_2", "output_1 output_2", []),
        ("x state old_state", "y new_state z", []),
    ],
)
def test_names_that_match_become_state(project, netbake, inputs, outputs, places):
    inputs, outputs = inputs.split(), outputs.split()
    spec = guessed(project, netbake, passing_on(inputs, outputs))
    assert spec.get("state", {}) == {inputs[n]: outputs[n] for n in places}


def test_names_that_match_are_no_state_if_the_shapes_differ(project, netbake):
    model = parse(
        "net (float[2] x, float[2] state) => (y, state_out) { y = Relu(x) state_out = Concat<axis=0>(x, state) }"
    )
    assert "state" not in guessed(project, netbake, model)


@pytest.mark.parametrize("more", [{}, {"h": "h_out"}])
def test_shapes_that_match_are_offered_in_a_comment(project, netbake, more):
    model = passing_on(["x", "a", *more], ["y", "b", *more.values()])
    assert guessed(project, netbake, model).get("state", {}) == more
    assert yaml.safe_load(re.sub(r"(?m)^#(?! \w)", "", Path("net.yaml").read_text()))["state"] == {**more, "a": "b"}


def test_a_published_stream_s_caches_become_state(netbake):
    assert netbake("init", needs.shared("models", "gtcrn_stream", "model.onnx")).status == 0
    caches = [f"{name}_cache" for name in ("conv", "tra", "inter")]
    assert yaml.safe_load(Path("model.yaml").read_text())["state"] == {name: f"{name}_out" for name in caches}


COUNTER = """
inputs: {x: {shape: [n]}, sum: {shape: [1]}}
layers:
  - {name: more, op: onnx.Exp, inputs: [sum]}
  - {name: y, op: add, inputs: [x, more]}
  - {name: z, op: add, inputs: [y, y]}
state: {sum: more}
outputs: [y, z]
"""


@pytest.mark.thorough
@pytest.mark.parametrize(("build_system", "language"), [("scons", "c++"), ("cmake", "c"), ("cmake", "c++")])
def test_the_printed_command_builds_and_runs(project, netbake, shell, build_system, language):
    needs.program(build_system)
    project.write("my (specs)/net.yaml", COUNTER)
    flags = ["--build-system", build_system, "--language", language, "--name", "new", "--dims", "n=2..5"]
    command = netbake("init", "my (specs)/net.yaml", "-o", "my app", *flags).out.partition("To build and run: ")[2]
    assert shell(command).endswith("y [2]: 1 1\nz [2]: 2 2\n")
    if language == "c++":
        folders = {header.parent for header in Path().rglob("*netbake.h")}
        run(
            "g++",
            "-std=c++17",
            "-pedantic",
            *WARNINGS,
            "-fsyntax-only",
            *(f"-I{f}" for f in folders),
            "my app/main.cpp",
        )


@pytest.mark.thorough
def test_the_program_runs_a_ranged_model_at_the_least_sizes_that_it_accepts(project, netbake, build):
    guessed(project, netbake, HOURGLASS, "--dims", "height=3..9")
    [y] = run_onnxruntime(HOURGLASS, {"x": np.zeros((1, 2, 4, 2), "float32")})
    [(label, values)] = build(".", "net").items()
    assert label == f"y {list(y.shape)}"
    np.testing.assert_allclose([*map(float, values[:8])], y.ravel()[:8], atol=1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (parse("net (float[?, ?] x) => (y) { y = MatMul(x, w) }", w=noise(70000, 1)), "the guess x: {shape: [1, 128]}"),
        (parse("net (float[2] x) => (y) { y = my.Foo(x) }"), "net.onnx: unsupported operators: my.Foo"),
        (onnx.ModelProto(), "net.onnx: the file is empty"),
    ],
)
def test_a_model_that_cannot_build_gets_no_files(project, netbake, content, message):
    project.write("net.onnx", content.SerializeToString())
    status, _, err = netbake("init", "net.onnx", "-o", "app")
    assert status == 1
    assert message in err
    assert not Path("app").exists()


def test_an_integer_only_spec_gets_int8_buffers(project, netbake):
    project.write("net.onnx", parse("net (float[2] x) => (y) { y = Tanh(x) }").SerializeToString())
    project.write("net.yaml", "import: net.onnx\nquantize: {integer_only: true, calibration: samples.npz}\n")
    assert netbake("init", "net.yaml")[0] == 0
    assert "int8_t x[" in (source := Path("main.c").read_text()) and "int8_t y[" in source


@pytest.mark.parametrize("name", ["net.yaml", "SConstruct", "sconstruct.py", "main.c", "CMakeLists.txt", "main.cpp"])
def test_nothing_is_overwritten(project, netbake, name):
    flags = {"CMakeLists.txt": ["--build-system=cmake"], "main.cpp": ["--language=c++"]}.get(name, [])
    project.write("net.onnx", parse("net (float[2] x) => (y) { y = Relu(x) }").SerializeToString())
    project.write(name, "mine")
    status, _, err = netbake("init", "net.onnx", *flags)
    assert status == 1
    assert name in err
    assert {path.name for path in Path().iterdir()} == {"net.onnx", name}
    assert Path(name).read_text() == "mine"
