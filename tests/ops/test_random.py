"""Random operators. The draws are seeded, so each statistical test gives the same answer every time."""

import numpy as np
import onnx
import pytest
from scipy import stats

import netbake
from netbake import NetbakeError, onnx_backend, te
from netbake.cli import main
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import COUNTER
from netbake.ops.random import split_mix
from netbake.run.model import compile_imported
from support.onnx_graphs import assert_gives, imported, noise, one_node, parse, run_evaluator
from support.programs import CHECK, EMULATED, HOST, bake, run_program, symbols

COUNT = 100_000
SIGNIFICANCE = 1e-3

POLICY = parse("""g (float[2, 5] x, int64[1] i) => (float[2, 5] u, float[2, 5] n, int32[2, 3] m, float[1, 5] row) {
    u = RandomUniformLike(x)
    n = RandomNormalLike<mean = 1.0>(x)
    m = Multinomial<sample_size = 3>(x)
    row = Gather(u, i)
}""")
FEED = {"x": np.zeros((2, 5), "float32"), "i": np.array([0])}


def draw(*call, **attributes):
    return run_evaluator(*one_node(*call, **attributes))[0]


def evaluated_runs(model, inputs, seed, count):
    result, state = imported(model), {COUNTER: np.array([seed, 0], "uint64")}
    return [evaluate_graph(result.graph, result.weights, inputs, state) for _ in range(count)]


def assert_independent(a, b):
    """Of numbers in [0, 1): they fill the square evenly."""
    cells = np.histogram2d(a.ravel(), b.ravel(), bins=8, range=[[0, 1], [0, 1]])[0]
    assert stats.chisquare(cells.ravel()).pvalue > SIGNIFICANCE


def test_the_generator_gives_the_published_outputs_of_splitmix64():
    bits = te.compute([3], lambda n: split_mix(te.const(1234567, "uint64"), n))
    [values] = te.evaluate(te.create_function([bits]))
    assert values.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "attributes", "distribution"),
    [
        ("RandomUniform", {}, stats.uniform()),
        ("RandomUniform", {"low": -3.0, "high": 5.0}, stats.uniform(-3, 8)),
        ("RandomNormal", {}, stats.norm()),
        ("RandomNormal", {"mean": -2.0, "scale": 0.25, "seed": 7.0}, stats.norm(-2, 0.25)),
    ],
)
def test_distributions(op, attributes, distribution, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    y = draw(op, shape=[4, COUNT // 4], dtype=code, **attributes)
    assert (y.shape, y.dtype) == ((4, COUNT // 4), dtype)
    assert stats.kstest(y.ravel(), distribution.cdf).pvalue > SIGNIFICANCE
    assert stats.binomtest(int((y > distribution.isf(1e-3)).sum()), COUNT, 1e-3).pvalue > SIGNIFICANCE
    assert_independent(*distribution.cdf([y[:, 1::2], y[:, ::2]]))
    np.testing.assert_array_equal(draw(f"{op}Like", np.zeros_like(y), **attributes), y)


def test_rounding_never_reaches_the_upper_end():
    y = draw("RandomUniformLike", np.zeros(COUNT, "float16"), low=1.0, high=2.0)
    assert (y.dtype, y.min(), y.max()) == ("float16", 1, 2 - 2**-10)


def test_bernoulli():
    chances = np.array([0, 0.01, 0.3, 0.9, 1], "float32")
    hits = draw("Bernoulli", np.tile(chances, (COUNT, 1)), dtype=onnx.TensorProto.BOOL).sum(0)
    assert all(stats.binomtest(int(n), COUNT, p).pvalue > SIGNIFICANCE for n, p in zip(hits, chances, strict=True))


@pytest.mark.parametrize("classes", [3, 16, 17, 300])
def test_multinomial_follows_the_softmax_and_never_draws_a_masked_class(classes):
    logits = noise(2, classes) / 2 + np.float32([[0], [1000]])
    logits[0, 0], logits[1, -1] = -np.inf, -1e8
    samples = draw("Multinomial", logits, sample_size=COUNT // 4, dtype=onnx.TensorProto.INT64)
    for row, drawn in zip(logits.astype("float64"), samples, strict=True):
        weights, counts = np.exp(row - row.max()), np.bincount(drawn, minlength=classes)
        assert not counts[weights == 0].any()
        expected = weights[weights > 0] * drawn.size / weights.sum()
        assert stats.chisquare(counts[weights > 0], expected).pvalue > SIGNIFICANCE


def test_dropout_in_training_mode():
    x = noise(COUNT)
    y, mask = run_evaluator(*one_node("Dropout", x, np.float32(0.25), True, outputs=2))
    assert stats.binomtest(int(mask.sum()), COUNT, 0.75).pvalue > SIGNIFICANCE
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)


def test_operators_runs_and_seeds_draw_independently():
    model = parse("""g (float[20000] x) => (float[20000] a, float[20000] b) {
        a = RandomUniformLike<seed = 1.0>(x)
        b = RandomUniformLike<seed = 1.0>(x)
    }""")
    (first, second), (other, _) = (evaluated_runs(model, {"x": noise(20000)}, seed, 2) for seed in (0, 1))
    for a, b in [(first["a"], first["b"]), (first["a"], second["a"]), (first["b"], second["a"])]:
        assert_independent(a, b)
    for run in (first, second):
        assert_independent(run["a"], other["a"])


STEP = "RandomUniform<shape = [2000]>()"
LOOPS = {
    "Loop": f"y = Loop<body = b (int64 i, bool c) => (bool d, float[2000] u) {{ d = Identity(c) u = {STEP} }}>(n, go)",
    "Scan": f"y = Scan<num_scan_inputs = 1, body = b (float e) => (float[2000] u) {{ u = {STEP} }}>(x)",
    "nested": f"""y = Scan<num_scan_inputs = 1, body = b (float[2] e) => (float[2, 2000] v) {{
        v = Scan<num_scan_inputs = 1, body = c (float f) => (float[2000] u) {{ u = {STEP} }}>(e)
    }}>(square)""",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_the_steps_of_a_loop_draw_independently(kind):
    model = parse(f"g (float[4] x) => (float[] y) {{ {LOOPS[kind]} }}", n=4, go=True, square=noise(2, 2))
    [y] = run_evaluator(model, {"x": noise(4)})
    for a, b in zip(*np.triu_indices(4, 1), strict=True):
        assert_independent(*y.reshape(4, -1)[[a, b]])
    if kind == "Loop":
        assert [node.op for node in imported(model).graph.nodes].count("netbake.Repeat") == 1
        assert_gives(model, {"x": noise(4)}, [y], rtol=0, atol=0)


def test_threads_change_no_draw():
    model, _ = one_node("RandomUniform", shape=[300, 1001])
    [y] = compile_imported(imported(model), threads=2).run({}).values()
    np.testing.assert_array_equal(y, run_evaluator(model, {})[0])


def test_seed_and_reset_in_python():
    model = compile_imported(imported(POLICY))

    def assert_draws_from(seed):
        for expected in evaluated_runs(POLICY, FEED, seed, 2):
            with pytest.raises(NetbakeError, match="index"):
                model.run(FEED | {"i": np.array([2])})
            for name, y in model.run(FEED).items():
                np.testing.assert_allclose(y, expected[name], rtol=0, atol=1e-5 * (name == "n"))

    assert_draws_from(0)
    model.seed(2**64 - 1)
    assert_draws_from(2**64 - 1)
    model.reset()
    assert_draws_from(0)
    for seed in (-1, 2**64, 0.5, None):
        with pytest.raises(NetbakeError, match="a seed is a whole number"):
            model.seed(seed)


SEEDED = """
#include "net.netbake.h"

int main(void) {
  static unsigned char arena[NET_ARENA_BYTES], state[NET_STATE_BYTES + 1];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  float x[10] = {0}, u[10], n[10], row[5];
  int64_t i = 0;
  int32_t m[6];
  CHECK(net_seed(NULL, 1) == NETBAKE_ERROR_NULL && net_seed(&context, 1) == NETBAKE_ERROR_STATE);
  context.state = state + 1, context.state_bytes = NET_STATE_BYTES;
  CHECK(net_seed(&context, 0x123456789abcdef0) == NETBAKE_OK);
  for (int run = 0; run < 3; run++) {
    if (run == 2) CHECK(net_reset(&context) == NETBAKE_OK);
    CHECK(net_run(&context, &(net_inputs){x, &i}, &(net_outputs){u, n, m, row}) == NETBAKE_OK);
    printf("%.9g %.9g %d\\n", (double)u[9], (double)n[9], (int)m[5]);
  }
  return 0;
}
"""


@pytest.mark.parametrize(
    ("kind", "machine"),
    [
        ("llvm", HOST),
        ("c", HOST),
        *(pytest.param("llvm", EMULATED[name], marks=pytest.mark.thorough, id=name) for name in EMULATED),
    ],
)
def test_seed_and_reset_in_c(tmp_path, kind, machine):
    model = bake(POLICY, tmp_path, kind=kind, machine=machine)
    lines = run_program(tmp_path / "main.c", CHECK + SEEDED, [model], machine=machine).splitlines()
    runs = [*evaluated_runs(POLICY, FEED, 0x123456789ABCDEF0, 2), *evaluated_runs(POLICY, FEED, 0, 1)]
    for line, run in zip(lines, runs, strict=True):
        u, n, m = np.array(line.split(), "float32")
        assert (u, n, m) == (run["u"][1, 4], pytest.approx(run["n"][1, 4], abs=1e-5), run["m"][1, 2])


def test_seeding_leaves_the_rest_of_the_state(tmp_path):
    (spec := tmp_path / "walk.yaml").write_text("""
inputs: {place: {shape: [3]}}
layers:
  - {name: stride, op: onnx.RandomUniformLike}
  - {name: next, op: add, inputs: [place, stride]}
state: {place: next}
""")
    model = netbake.compile(spec)
    first = model.run({})["next"]
    model.seed(0)
    np.testing.assert_array_equal(model.run({})["next"], 2 * first)
    assert first.all()


def test_a_model_that_draws_nothing_has_no_counter(tmp_path):
    model = parse("g (float[2] x) => (float[2] y, float[2] u) { y = Dropout(x) u = RandomUniformLike(x) }")
    assert not imported(model, outputs=["y"]).graph.state
    del model.graph.output[1]
    products = bake(model, tmp_path)
    assert "seed" not in products.header.read_text() + " ".join(symbols([products.archive]))


@pytest.mark.thorough
def test_the_commands_and_the_backend_cope(tmp_path, capsys):
    onnx.save(POLICY, path := tmp_path / "policy.onnx")
    for command, *flags in (["compare"], ["inspect"], ["init", "-o", str(tmp_path)]):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([command, str(path), *flags])
    assert "agrees with the evaluator" in capsys.readouterr().out
    assert ".state = state" in (tmp_path / "main.c").read_text()
    prepared = onnx_backend.prepare(POLICY)
    for expected in evaluated_runs(POLICY, FEED, 0, 2):
        np.testing.assert_array_equal(prepared.run(FEED)["u"], expected["u"])


def test_a_plugin_may_still_define_one(tmp_path):
    (tmp_path / "quiet.py").write_text('import netbake\nnetbake.operator("RandomNormalLike")(lambda x: x * 0)\n')
    onnx.save(one_node("RandomNormalLike", noise(3))[0], tmp_path / "m.onnx")
    model = netbake.compile(tmp_path / "m.onnx", plugins=[str(tmp_path / "quiet.py")])
    assert not model.run({"x0": noise(3)})["y0"].any() and not model.report["random"]


@pytest.mark.parametrize(
    ("call", "attributes", "cause"),
    [
        (("RandomUniform",), {"shape": [2], "dtype": 6}, "must be floats, not int32"),
        (("RandomUniform",), {"shape": [2], "low": 2.0}, "no range of float32 from 2.0 to 1.0"),
        (("RandomNormal",), {"shape": [-2]}, "negative size"),
        (("RandomNormal",), {}, 'needs the attribute "shape"'),
        (("RandomNormal",), {"shape": [2], "key": 1}, 'no attribute "key"'),
        (("RandomNormal", noise(2)), {"shape": [2]}, "at most 0 inputs"),
        (("Multinomial", noise(2)), {}, r"expected \[batch, classes\]"),
        (("Multinomial", noise(2, 0)), {}, "from 0 classes"),
        (("Dropout", noise(2), np.float32(1), True), {}, "the ratio must be"),
    ],
)
def test_mistakes(call, attributes, cause):
    with pytest.raises(NetbakeError, match=cause):
        imported(one_node(*call, **attributes)[0])


def test_a_random_shape_is_refused():
    model = parse("""g () => (float[] y) {
        u = RandomUniform<shape = [1], high = 9.0>()
        n = Cast<to = 7>(u)
        y = ConstantOfShape(n)
    }""")
    with pytest.raises(NetbakeError, match="depends on random numbers"):
        onnx_backend.run_model(model, {})
