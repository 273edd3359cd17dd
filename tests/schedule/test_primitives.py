"""What each primitive does to the loops, what it refuses, and what the samplers draw."""

import math
import textwrap

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, Schedule, te
from support.workloads import product, product_tensors


def loops_of(schedule):
    return textwrap.dedent(str(netbake.schedule_to_module(schedule)).partition("\n")[2]).splitlines()


def stencil(size=10, seed=0):
    x = te.placeholder((size + 1,), name="X")
    t = te.compute(x.shape, lambda i: x[i] * 2, name="T")
    return Schedule(te.create_function([x, te.compute((size,), lambda j: t[j] + t[j + 1], name="Y")]), seed=seed)


def test_a_split_guards_its_tail():
    schedule = stencil()
    schedule.compute_inline(schedule.get_block("T"))
    schedule.split(*schedule.get_loops(schedule.get_block("Y")), factors=[None, 4])
    assert loops_of(schedule) == [
        "for j.0 in range(3):",
        "    for j.1 in range(4):",
        "        if j.0 * 4 + j.1 < 10:",
        "            Y[j.0 * 4 + j.1] = X[j.0 * 4 + j.1] * 2.0 + X[j.0 * 4 + j.1 + 1] * 2.0",
    ]


def test_compute_at_stores_only_a_box_with_its_halo():
    schedule = stencil()
    outer, _ = schedule.split(*schedule.get_loops(schedule.get_block("Y")), factors=[2, 5])
    schedule.compute_at(schedule.get_block("T"), outer)
    assert loops_of(schedule)[:4] == [
        "for j.0 in range(2):",
        "    T: float32[6] = local()",
        "    for i in range(6):",
        "        T[i] = X[j.0 * 5 + i] * 2.0",
    ]


def test_roll_keeps_the_halo_in_a_ring_buffer():
    schedule = stencil()
    outer, _ = schedule.split(*schedule.get_loops(schedule.get_block("Y")), factors=[None, 2])
    with pytest.raises(NetbakeError, match='"T" has no overlap to keep'):
        schedule.roll(schedule.get_block("T"))
    schedule.compute_at(schedule.get_block("T"), outer)
    schedule.roll(schedule.get_block("T"))
    assert loops_of(schedule)[:5] == [
        "T: float32[3] = local()",
        "for j.0 in range(5):",
        "    for i in range(3):",
        "        if min(j.0, 1) - i < 1:",
        "            T[(j.0 * 2 + i) % 3] = X[j.0 * 2 + i] * 2.0",
    ]
    schedule.parallel(outer)  # another thread's halo is out of reach
    assert not any("%" in line for line in loops_of(schedule))


def test_a_slice_with_gaps_is_prefetched_run_by_run():
    w, k = te.placeholder((3, 4, 32), name="W"), te.reduce_axis(32, name="k")
    schedule = Schedule(te.create_function([w, te.compute((4, 3), lambda i, p: te.sum(w[p, i, k], k), name="Y")]))
    schedule.prefetch(schedule.get_loops(schedule.get_block("Y"))[0], "W")
    [hint] = (line.strip() for line in loops_of(schedule) if "prefetch" in line)
    address = hint.removeprefix("prefetch(W + ").removesuffix(")")
    assert eval(address, {"i": 1, "p": 2, "k": 5}) == np.ravel_multi_index((2, 2, 5), w.shape)


def test_a_tensor_that_is_computed_inside_the_loop_is_not_prefetched():
    schedule = stencil()
    outer, inner = schedule.split(*schedule.get_loops(schedule.get_block("Y")), factors=[2, 5])
    schedule.prefetch(outer, "T")
    schedule.compute_at(schedule.get_block("T"), inner)
    x, y = np.arange(11, dtype="float32"), np.empty(10, "float32")
    netbake.build(schedule)(x, y)
    np.testing.assert_array_equal(y, 2 * (x[:-1] + x[1:]))


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1)])
def test_empty_and_single_loops(shape):
    workload = product(*shape)
    schedule = Schedule(workload.function)
    loops = schedule.get_loops(schedule.get_block("C"))
    fused = schedule.fuse(*loops[:2])
    outer, _ = schedule.split(fused, schedule.sample_perfect_tile(fused, n=2))
    schedule.parallel(outer)
    result = np.full(workload.expected.shape, np.nan, "float32")
    netbake.build(schedule)(*workload.inputs, result)
    np.testing.assert_allclose(result, workload.expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, c, i, j, k: s.get_block("c"), 'Did you mean "C"'),
        (lambda s, c, i, j, k: s.get_block(product_tensors()[2]), "expected the name"),
        (lambda s, c, i, j, k: s.get_loops(i), "expected a block"),
        (lambda s, c, i, j, k: s.unroll("i"), "expected a result of this schedule"),
        (lambda s, c, i, j, k: s.split(i, 4), "must be a list"),
        (lambda s, c, i, j, k: s.split(i, [None, None]), "positive integers"),
        (lambda s, c, i, j, k: s.split(i, [0, None]), "positive integers"),
        (lambda s, c, i, j, k: s.split(i, [2, 2]), "do not cover"),
        (lambda s, c, i, j, k: s.split(i, [None, 2**70]), "far too large"),
        (lambda s, c, i, j, k: s.fuse(j, i), "neighbouring"),
        (lambda s, c, i, j, k: s.fuse(j, k), "reduction loop cannot be fused"),
        (lambda s, c, i, j, k: s.reorder(i, i), "distinct"),
        (lambda s, c, i, j, k: s.vectorize(j), "innermost"),
        (lambda s, c, i, j, k: s.parallel(k), "output loop"),
        (lambda s, c, i, j, k: s.compute_inline(c), "is a result"),
        (lambda s, c, i, j, k: s.pack(c, "Z"), "does not read"),
        (lambda s, c, i, j, k: s.sample_perfect_tile(i, n=1), "n must be"),
        (lambda s, c, i, j, k: s.sample_perfect_tile(i, n=2, max_innermost=0), "max_innermost"),
        (lambda s, c, i, j, k: s.sample_perfect_tile(i, n=2, decision=[2, 4]), "not 2 factors of 6"),
        (lambda s, c, i, j, k: s.sample_perfect_tile(i, 2, 2, decision=[2, 3]), "the last at most 2"),
        (lambda s, c, i, j, k: s.sample_categorical([]), "candidates"),
        (lambda s, c, i, j, k: s.sample_categorical([1, 2], [1]), "2 weights"),
        (lambda s, c, i, j, k: s.sample_categorical([1, 2], [0, math.nan]), "2 weights"),
        (lambda s, c, i, j, k: s.sample_categorical([1, 2], decision=-1), "not a position"),
        (lambda s, c, i, j, k: s.sample_compute_location(c, decision=-2), "not among the places"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    schedule = Schedule(product().function)
    block = schedule.get_block("C")
    loops = schedule.get_loops(block)
    before = loops_of(schedule), str(schedule.trace)
    with pytest.raises(NetbakeError, match=message):
        call(schedule, block, *loops)
    assert (loops_of(schedule), str(schedule.trace)) == before


@pytest.mark.parametrize("extent", [1, 17, 36, 360])
def test_perfect_tiles_cover_their_loop_exactly(extent):
    schedule = stencil(extent)
    [loop] = schedule.get_loops(schedule.get_block("Y"))
    tiles = {tuple(map(schedule.get, schedule.sample_perfect_tile(loop, n=3, max_innermost=6))) for _ in range(200)}
    assert {math.prod(tile) for tile in tiles} == {extent}
    assert {tile[-1] for tile in tiles} == {size for size in range(1, 7) if extent % size == 0}


def test_sampling_follows_the_seed_and_the_weights():
    def draws(seed):
        schedule = stencil(seed=seed)
        values = [schedule.get(schedule.sample_categorical([10, 20, 30], [0.2, 0, 0.8])) for _ in range(100)]
        assert values == [10 * (decision + 1) for decision in schedule.trace.decisions.values()]
        return values

    assert draws(1) == draws(1) != draws(2)
    assert 0 == draws(1).count(20) < draws(1).count(10) < draws(1).count(30)


def test_compute_locations_are_the_root_inline_and_each_legal_loop():
    stored = {}
    for seed in range(30):
        schedule = stencil(seed=seed)
        schedule.split(*schedule.get_loops(schedule.get_block("Y")), factors=[2, 5])
        schedule.compute_at(block := schedule.get_block("T"), schedule.sample_compute_location(block))
        [decision] = schedule.trace.decisions.values()
        stored[decision] = [line.split()[1] for line in loops_of(schedule) if "T:" in line]
    assert stored == {-2: [], -1: ["float32[11]"], 0: ["float32[6]"], 1: ["float32[2]"]}


@pytest.mark.parametrize("target", ["native", "c"])
@pytest.mark.parametrize("size", [12, 13])
def test_an_alternating_loop_runs_backwards_in_odd_turns_and_computes_the_same(target, size):
    w, x, k = te.placeholder((size, size), name="W"), te.placeholder((size,), name="X"), te.reduce_axis(size)
    [history] = te.repeat(5, [x], lambda step, h: [te.compute((size,), lambda i: te.sum(w[i, k] * h[k], k), name="H")])
    schedule = Schedule(te.create_function([w, x, history]))
    [name] = (block.output.name for block in schedule.function.blocks if block.reduction is not None)
    *_, rows, depth = schedule.get_loops(schedule.get_block(name))
    with pytest.raises(NetbakeError, match="must be an output loop outside the reduction"):
        schedule.alternate(depth)
    schedule.alternate(schedule.split(rows, [None, 4])[0])
    assert any("% 2" in line and "max(" in line for line in loops_of(schedule))
    weights, first = np.random.default_rng(0).random((size, size), "float32"), np.ones(size, "float32")
    netbake.build(schedule, target=target)(weights, first, states := np.zeros((5, size), "float32"))
    np.testing.assert_allclose(states, [np.linalg.matrix_power(weights, n + 1) @ first for n in range(5)], rtol=1e-5)


def test_only_a_loop_in_a_repeat_alternates():
    schedule = stencil()
    with pytest.raises(NetbakeError, match="its block is in a repeat"):
        schedule.alternate(*schedule.get_loops(schedule.get_block("Y")))
