"""Causal networks, in the forms that exporters give them, against ONNX Runtime on the whole signal."""

import itertools

import numpy as np
import pytest

from support.specs import assert_close, noise
from support.streams import (
    LENGTH,
    MOST,
    SPEC,
    WEIGHTS,
    division,
    evaluator,
    in_pieces,
    joined,
    network,
    on_whole_signal,
)

TIME_FIRST = "t = Transpose<perm = [2, 0, 1]>"
TIME_LAST = "s = Squeeze(r, [1])  y = Transpose<perm = [1, 2, 0]>(s)"
CROP = "shape = Shape<start = 2>({0})  start = Neg(shape)  {1} = Slice({2}, start, [END], [2])"

# Each reads x, of shape [batch, 4, n], and gives y with the steps last.
NETWORKS = {
    "pad_then_conv": "p = Pad(x, [0, 0, 4, 0, 0, 0])  y = Conv<dilations = [2]>(p, w, b)",
    "asymmetric_pads": "a = Conv<pads = [2, 0]>(x, w, b)  t = Tanh(a)  y = Conv<pads = [18, 0], dilations = [9]>(t, v)",
    "chomp": """a = Conv<pads = [4, 4], dilations = [2]>(x, w, b)  r = Relu(a)  c = Slice(r, [0], [-4], [2])
        s = Add(c, x)  d = Conv<pads = [2, 2]>(s, v, b)  y = Slice(d, [0], [-2], [-1])""",
    "chomp_to_the_inputs_length": """a = Conv<pads = [2, 2]>(x, w, b)  n = Shape<start = 2>(x)
        y = Slice(a, [0], n, [2])""",
    "no_padding": f"""a = Conv<dilations = [2]>(x, w, b)  t = Tanh(a)  {CROP.format("t", "c", "x")}  s = Add(t, c)
        d = Conv<dilations = [5]>(s, v, b)  e = Slice(s, [10], [END], [2])  y = Mul(d, e)""",
    "cropped_at_both_ends": """a = Conv(x, w, b)  t = Tanh(a)  d = Conv(t, v, b)
        c = Slice(t, [1], [-1], [2])  y = Add(d, c)""",
    "padded_once": "p = Pad(x, [0, 0, 4, 0, 0, 0], half)  a = Conv(p, w, b)  t = Tanh(a)  y = Conv(t, v, b)",
    "partly_padded": """a = Conv<pads = [1, 0]>(x, w, b)  t = Tanh(a)  d = Conv<pads = [5, 0]>(t, v, b)
        y = Conv<dilations = [4]>(d, u, b)""",
    "replicated_start": """a = Conv<pads = [2, 0]>(x, w, b)  p = Pad<mode = "edge">(a, [0, 0, 4, 0, 0, 0])
        d = Conv(p, v, b)  y = Conv(d, u)""",
    "learned_prefix": "p = Concat<axis = 2>(prefix, x)  a = Conv(p, w, b)  y = Slice(a, [0], [-1], [2])",
    "zeros_joined_on": """rows = Shape<end = 2>(x)  shape = Concat<axis = 0>(rows, [2])  z = ConstantOfShape(shape)
        p = Concat<axis = -1>(z, x)  y = Conv(p, w, b)""",
    "shifted": "p = Pad(x, [0, 0, 3, 0, 0, -3])  y = Sub(x, p)",
    "delayed_output": "p = Pad(x, [0, 0, 11, 0, 0, 0], half)  y = Slice(p, [0], [-11], [2])",
    "gates": """a = Conv(x, w, b)  f, g = Split<axis = 1, num_outputs = 2>(a)  t = Tanh(f)  s = Sigmoid(g)
        m = Mul(t, s)  h = Slice(a, [3, 0], [1, END], [1, 2], [-1, 1])  c = Concat<axis = 1>(m, h)  y = Conv(c, v)""",
    "over_channels": """a = Conv(x, w, b)  n = BatchNormalization(a, b, b, b, [1.0, 2.0, 3.0, 4.0])
        t = Transpose<perm = [0, 2, 1]>(n)  m = MatMul(t, matrix)  l = LayerNormalization(m, b, b)
        s = Softmax(l)  r = Transpose<perm = [0, 2, 1]>(s)  d = Conv(r, v, b)  y = ReduceMax(d, [1])""",
    "two_dimensions": """r = Reshape(x, [0, 2, 2, -1])  a = Conv<pads = [1, 1, 1, 0], strides = [2, 1]>(r, image, b2)
        p = Pad(a, [0, 0, 1, 3, 0, 0, 2, 0], half)  d = Conv<dilations = [1, 3]>(p, image)
        y = Reshape(d, [0, 4, -1])""",
    "same_lower": 'r = Reshape(x, [0, 2, 2, -1])  y = Conv<auto_pad = "SAME_LOWER">(r, image, b2)',
    "unsqueezed": "p = Pad(x, [0, 0, 2, 0, 0, 0])  s = Unsqueeze(p, [3])  q = Squeeze(s, [3])  y = Conv(q, w)",
    "pools": """a = MaxPool<kernel_shape = [3], pads = [2, 0]>(x)
        c = AveragePool<kernel_shape = [4], pads = [3, 0], count_include_pad = 1>(a)
        y = LpPool<kernel_shape = [2]>(c)""",
    "transposed": """a = ConvTranspose<dilations = [2]>(x, w, b)  c = Slice(a, [0], [-4], [2])
        y = ConvTranspose<pads = [1, 2]>(c, v)""",
    "integers": """q = QuantizeLinear(x, step, byte)
        c = QLinearConv<pads = [2, 0]>(q, step, byte, bytes, step, byte, half, byte)
        i = ConvInteger<pads = [2, 0]>(c, bytes, byte, byte)  y = Cast<to = 1>(i)""",
    "rnn": f"{TIME_FIRST}(x)  r = RNN<hidden_size = 4>(t, w1, w1, b1s)  {TIME_LAST}",
    "gru_with_a_first_state": f"{TIME_FIRST}(x)  r = GRU<hidden_size = 4>(t, w3, w3, b3s, , h0)  {TIME_LAST}",
    "lstm_between_convolutions": f"""a = Conv(x, w, b)  {TIME_FIRST}(a)  r = LSTM<hidden_size = 4>(t, w4, w4, b4s)
        {TIME_LAST.replace("y =", "z =")}  y = Conv<dilations = [2]>(z, v, b)""",
    "gru_across_channels": """r = Reshape(x, [4, 1, -1])  e = Expand(r, [4, 4, 1])  t = Transpose<perm = [0, 2, 1]>(e)
        g = GRU<hidden_size = 4>(t, w3, w3, b3s)  p = Transpose<perm = [1, 0, 3, 2]>(g)  y = ReduceSum(p, [2])""",
    "running_totals": "a = Add(x, half)  c = CumSum(a, [2])  d = Conv(c, w)  y = CumSum<exclusive = 1>(d, [-1])",
    "repeated_along_the_signal": """shape = Shape(x)  s = Slice(prefix, [0], [1], [2])  e = Expand(s, shape)
        a = Add(x, e)  y = Conv(a, w)""",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_any_division_gives_the_result_on_the_whole_signal(project, name):
    model, x = network(project, NETWORKS[name]), noise(1, 4, LENGTH)
    calls = in_pieces(evaluator(project.load(SPEC)), {"x": x}, division(LENGTH, MOST))
    assert_close(joined(calls, "y"), on_whole_signal(model, x)[0])


@pytest.mark.thorough
@pytest.mark.parametrize("name", NETWORKS)
def test_compiled_for_long_enough_that_delay_lines_wrap_around(project, name):
    model, x = network(project, NETWORKS[name]), noise(1, 4, 200)
    calls = in_pieces(project.compile(SPEC).run, {"x": x}, division(200, MOST))
    assert_close(joined(calls, "y"), on_whole_signal(model, x)[0])


@pytest.mark.thorough
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("name", ["chomp", "no_padding", "unsqueezed", "lstm_between_convolutions"])
def test_pieces_of_a_fixed_size(project, name, size):
    model, x = network(project, NETWORKS[name]), noise(1, 4, 20)
    calls = in_pieces(project.compile(SPEC.replace(f"1..{MOST}", str(size))).run, {"x": x}, [size] * (20 // size))
    assert_close(joined(calls, "y"), on_whole_signal(model, x)[0])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["chomp", "no_padding", "partly_padded", "replicated_start", "zeros_joined_on", "pools", "rnn"]
)
def test_each_row_of_a_ranged_batch_is_a_stream_of_its_own(project, name):
    model, x = network(project, NETWORKS[name], "float[batch, 4, n] x"), noise(3, 4, 150)
    run, [expected] = project.compile(SPEC.replace("{", "{batch: 1..3, ")).run, on_whole_signal(model, x)
    done, pieces = [0, 0, 0], [[], [], []]
    for size, rows in zip(division(150, MOST), itertools.cycle([1, 3, 2, 1, 1, 3, 3]), strict=False):
        y = run({"x": np.stack([x[row, :, done[row] : done[row] + size] for row in range(rows)])})["y"]
        for row in range(rows):
            pieces[row].append(y[row])
            done[row] += size
    for row, length in enumerate(done):
        assert_close(np.concatenate(pieces[row], -1), expected[row, ..., :length])


def test_a_wide_convolution_gives_the_same_bits_for_every_division(project, monkeypatch):
    """At a fixed size it would take Winograd's algorithm, whose tiles would start anew with each piece."""
    monkeypatch.setitem(WEIGHTS, "w", noise(64, 4, 1))
    monkeypatch.setitem(WEIGHTS, "v", noise(64, 64, 5))
    network(project, "a = Conv(x, w)  c = Conv<pads = [4, 0]>(a, v)  t = Tanh(c)  y = ReduceSum(t, [1])")
    model, x, results = project.compile(SPEC.replace(f"1..{MOST}", "1..256")), noise(1, 4, 300), []
    for seed in range(2):
        model.reset()
        results.append(joined(in_pieces(model.run, {"x": x}, division(300, 256, seed)), "y"))
    np.testing.assert_array_equal(*results)
