import itertools
import random

import pytest

from netbake.plan.memory import Lifetime, place
from netbake.run.model import compile_imported
from support.onnx_graphs import assert_same, imported, noise, parse, run_onnxruntime


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_live_together_share_no_byte(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(20) for _ in range(40)]
    lives = [Lifetime(rng.choice([0, 1, 64, 100, 4096]), start, start + rng.choice([0, 1, 1, 9])) for start in starts]
    offsets = place(lives)
    assert all(offset % 64 == 0 for offset in offsets)
    for (a, at), (b, bt) in itertools.combinations(zip(lives, offsets, strict=True), 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(at, bt) >= min(at + a.size, bt + b.size)


def test_a_chain_of_any_length_needs_two_tensors():
    layers = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(12))
    model = parse(f"g (float[32,16] t0) => (t12) {{ {layers} }}", w=noise(16, 16))
    assert compile_imported(imported(model)).report["arena_bytes"] == 2 * 32 * 16 * 4 + 63


@pytest.mark.parametrize("seed", range(20))
def test_an_output_overlaps_an_input_only_from_far_enough_before_it(seed):
    rng = random.Random(seed)
    lives = [Lifetime(rng.choice([8, 104, 4096]), n, n + rng.choice([1, 1, 1, 3])) for n in range(30)]
    ending = [(new, old) for new in range(30) for old in range(new) if lives[old].last == new]
    gaps = {pair: rng.choice([0, 8, 256]) for pair in ending if rng.random() < 0.8}
    offsets = place(lives, gaps, 8)
    for old, new in itertools.combinations(range(30), 2):
        is_before = offsets[new] + min(gaps.get((new, old), lives[new].size), lives[new].size) <= offsets[old]
        assert lives[old].last < new or is_before or offsets[new] >= offsets[old] + lives[old].size


def test_for_size_a_chain_of_windows_needs_little_more_than_one_tensor():
    layers = " ".join(f"t{n + 1} = Conv<group=16, pads=[1,1,1,1]>(t{n}, w)" for n in range(4))
    text = f"g (float[1,4,40,8] x) => (y) {{ t0 = Conv(x, first) {layers} y = Conv(t4, last) }}"
    model = parse(text, first=noise(16, 4, 1, 1), w=noise(16, 1, 3, 3), last=noise(1, 16, 1, 1))
    compiled, inputs = compile_imported(imported(model), optimize="size"), {"x": noise(1, 4, 40, 8)}
    assert compiled.report["arena_bytes"] < 1.5 * 40 * 8 * 16 * 4
    assert_same(compiled.run(inputs).values(), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_a_result_overwrites_a_residual_that_nothing_else_needs(threads):
    text = """g (float[301,3] x) => (y) {
        a = MatMul(x, w)  p = MatMul(a, v)  q = MatMul(p, w)  b = Add(q, a)
        r = MatMul(b, v)  s = MatMul(r, w)  c = Add(s, b)  y = MatMul(c, v) }"""
    model, inputs = parse(text, w=noise(3, 131), v=noise(131, 3) / 16), {"x": noise(301, 3)}
    built = compile_imported(imported(model), threads=threads)
    assert built.report["arena_bytes"] < 1.5 * 301 * 131 * 4
    assert_same(list(built.run(inputs).values()), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)


def test_a_residual_that_is_read_later_is_kept():
    text = """g (float[301,3] x) => (y) {
        a = MatMul(x, w)  p = MatMul(a, v)  q = MatMul(p, w)  b = Add(q, a)
        r = MatMul(b, v)  s = MatMul(a, v)  y = Mul(r, s) }"""
    model, inputs = parse(text, w=noise(3, 131), v=noise(131, 3) / 16), {"x": noise(301, 3)}
    actual = compile_imported(imported(model)).run(inputs)
    assert_same(list(actual.values()), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)
