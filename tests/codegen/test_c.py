"""The C back end: strict C99 that means the same under any compiler and flags."""

import numpy as np
import onnx
import pytest

import netbake
from netbake import NetbakeError
from netbake.te import dtypes
from support import needs
from support.onnx_graphs import assert_same, make_model, noise, parse, run_onnxruntime
from support.programs import (
    C_SCALARS,
    C_VECTORS,
    DIGITS,
    HOST,
    STRICT_C,
    bake,
    link_runner,
    outputs_of,
    run,
    sized_outputs_of,
)
from support.random_graphs import random_graph
from support.ranged_graphs import ranged_graph, sizes_in

SANITIZED = ("-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


def edge_pairs(dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, -2, -1, 0, 1, 7, info.bits, 100, info.max - 1, info.max]
    edges = np.array([edge for edge in edges if edge >= info.min], dtype)
    return {"a": np.repeat(edges, len(edges)), "b": np.tile(edges, len(edges))}


def graph_of(calls, inputs):
    """Each call is an operator, its inputs and its attributes, and gives an output."""
    nodes = [onnx.helper.make_node(op, args, [f"y{n}"], **keys) for n, (op, args, keys) in enumerate(calls)]
    return make_model(nodes, inputs, {}, [node.output[0] for node in nodes])


def run_sanitized(graph, inputs, folder, target=C_VECTORS, **attributes):
    model = bake(graph, folder, kind="c", cflags=SANITIZED, target=target, **attributes)
    return outputs_of(link_runner(model, flags=SANITIZED), inputs.values())


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_integers_wrap_with_no_undefined_behaviour(tmp_path, dtype):
    inputs = edge_pairs(dtype)
    a, b = inputs.values()
    plain = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Mod": a % b, "Max": np.maximum(a, b), "Less": a < b}
    cases = [((op, "ab", {}), value) for op, value in plain.items()]
    cases += [(("Abs", "a", {}), abs(a)), (("BitwiseNot", "a", {}), ~a), (("Equal", "aa", {}), a == a)]
    if dtype in dtypes.SIGNED:
        cases += [(("Neg", "a", {}), -a), (("Sign", "a", {}), np.sign(a))]
    else:
        cases += [
            (("BitShift", "ab", {"direction": way}), value) for way, value in (("LEFT", a << b), ("RIGHT", a >> b))
        ]
    calls, expected = zip(*cases, strict=True)
    assert_same(run_sanitized(graph_of(calls, inputs), inputs, tmp_path), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_casts_out_of_range_give_some_value_and_the_rest_the_right_one(tmp_path, dtype):
    x = np.array(
        [0, -0.9, 100.9, -128, 2**31 - 128, -(2**31), 2**31, 2**32, 2**63, 2**64, -1e30, np.inf, np.nan], dtype
    )
    calls = [("Cast", "x", {"to": onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))}) for to in dtypes.INTEGERS]
    for actual in run_sanitized(graph_of(calls, {"x": x}), {"x": x}, tmp_path):
        info = np.iinfo(actual.dtype)
        fits = [np.isfinite(value) and info.min <= int(value) <= info.max for value in x]
        assert actual[fits].tolist() == [int(value) for value in x[fits]]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_run_clean_in_scalars_vectors_and_threads(tmp_path, seed):
    graph, inputs = random_graph(seed)
    outputs = run_sanitized(graph, inputs, tmp_path, target=[C_SCALARS, C_VECTORS][seed % 2], threads=2)
    for actual, expected in zip(outputs, run_onnxruntime(graph, inputs), strict=True):
        assert_same([actual], [expected], rtol=0, atol=1e-6 + 1e-4 * abs(expected).max())


@pytest.mark.parametrize("seed", [100, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(101, 112))])
def test_random_graphs_with_ranges_run_clean_at_each_size(tmp_path, seed):
    graph, target = ranged_graph(seed), [C_VECTORS, C_SCALARS][seed % 2]
    model = bake(graph.model, tmp_path, kind="c", cflags=SANITIZED, dims=graph.dims, target=target, threads=2)
    runner = link_runner(model, flags=SANITIZED)
    for inputs, expected in zip(graph.cases, graph.expected, strict=True):
        outputs = sized_outputs_of(runner, sizes_in(graph, inputs), inputs.values(), expected)
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_same([actual], [wanted], rtol=0, atol=1e-6 + 1e-4 * abs(wanted).max())


def test_clang_has_no_warning_either(tmp_path):
    bake(DIGITS / "digits.yaml", tmp_path, target=C_VECTORS, threads=2, profile=True, trace=["head"], cflags=["-O0"])
    sources = sorted(tmp_path.rglob("*.c"))
    assert len(sources) > 4
    run(needs.program("clang"), *STRICT_C, "-Wshadow", "-Wmissing-prototypes", "-fsyntax-only", *sources)


@pytest.mark.parametrize("flags", ["-Ofast -march=native", "-O2 -flto", "-O0 -ffreestanding", "-O2 -mfpmath=387"])
def test_the_user_s_flags_do_not_change_the_answers(tmp_path, flags):
    if "387" in flags and "x86_64" not in run(*HOST.cc, "-dumpmachine"):
        pytest.skip("needs a C compiler for x86-64")
    graph = parse("g (float[9] x) => (float[9] y, bool[9] n) { e = Exp(x)\n y = Mul(e, w)\n n = IsNaN(y) }", w=noise(9))
    inputs = {"x": np.array([0, 1, -1, 0.3, 20, -20, np.nan, np.inf, -np.inf], "float32")}
    model = bake(graph, tmp_path, cflags=flags.split(), target=C_VECTORS)
    actual = outputs_of(link_runner(model, flags=["-O2", *["-flto"] * ("lto" in flags)]), inputs.values())
    assert_same(actual, run_onnxruntime(graph, inputs), rtol=1e-6, atol=0)


def test_a_local_array_that_is_filled_under_guards_draws_no_warning(tmp_path):
    graph = parse("g (float[2,1000] x) => (float[2,1000] y) { y = CumSum<reverse=1>(x, axis) }", axis=1)
    [actual] = outputs_of(link_runner(bake(graph, tmp_path, kind="c", cflags=["-O2"])), [x := noise(2, 1000)])
    np.testing.assert_allclose(actual, x[:, ::-1].cumsum(1)[:, ::-1], atol=1e-4)


def test_a_model_with_nothing_to_store_or_to_do_still_compiles(tmp_path):
    graph, inputs = parse("g (float[0,3] x) => (float[0,3] y) { y = Relu(x) }"), {"x": noise(0, 3)}
    model = bake(graph, tmp_path, kind="c")
    assert_same(outputs_of(link_runner(model), inputs.values()), inputs.values())


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"CC": "no-such-cc"}, 'cannot run the C compiler "no-such-cc"'), ({"CFLAGS": "-fno-such-flag"}, "no-such-flag")],
)
def test_a_compiler_that_fails_is_reported(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(NetbakeError, match=message):
        netbake.compile(DIGITS / "digits.yaml", target="c")
