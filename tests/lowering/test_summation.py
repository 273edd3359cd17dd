"""Long sums against float64. Terms that are nearly all one value are the hard case: their roundings do not cancel."""

import random

import numpy as np
import pytest

import netbake
from netbake import PassContext, Schedule, te
from netbake.lowering import summation
from support import workloads
from support.onnx_graphs import noise, one_node, parse, run_compiled, run_onnxruntime
from support.random_schedules import schedule_at_random

LONG = 100_003  # a prime, so the last block of each level is short


def page(*shape):
    return np.where(noise(*shape) > 2, 0.1, 0.9).astype("float32")


def error(actual, exact):
    return np.abs(actual - exact).max() / np.abs(exact).max()


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


SUMS = {
    "rows": ("ReduceSum", [(3, LONG), [1]], {}, lambda x: x.sum(1, keepdims=True)),
    "columns": ("ReduceMean", [(LONG, 19), [0]], {}, lambda x: x.mean(0, keepdims=True)),
    "both ends": ("ReduceL2", [(331, 5, 307), [0, 2]], {}, lambda x: np.sqrt((x * x).sum((0, 2), keepdims=True))),
    "pool": ("GlobalAveragePool", [(1, 3, 300, 300)], {}, lambda x: x.mean((2, 3), keepdims=True)),
    "softmax": ("Softmax", [(LONG, 16)], {"axis": 0}, softmax),
    "short product": ("MatMul", [(8, 1536), (1536, 32)], {}, np.matmul),
    "product": ("MatMul", [(7, LONG), (LONG, 17)], {}, np.matmul),
}


@pytest.mark.parametrize("target", ["native", *(pytest.param(t, marks=pytest.mark.thorough) for t in ("x86-64", "c"))])
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_keeps_its_digits(name, target):
    op, arguments, attributes, reference = SUMS[name]
    model, inputs = one_node(op, *(page(*x) if isinstance(x, tuple) else x for x in arguments), **attributes)
    exact = reference(*(x.astype("float64") for x in inputs.values()))
    assert error(run_compiled(model, inputs, target=target)[0], exact) < 3e-6


@pytest.mark.parametrize("size", [256, pytest.param(1024, marks=pytest.mark.thorough)])
def test_a_normalized_page_is_no_worse_than_in_onnx_runtime(size):
    weight, x = noise(16, 1, 3, 3), page(1, 1, size + 2, size + 2)
    model = parse(
        f"g (float[1, 1, {size + 2}, {size + 2}] x) => (y) {{ c = Conv(x, w)  y = InstanceNormalization(c, s, b) }}",
        w=weight,
        s=np.ones(16, "float32"),
        b=np.zeros(16, "float32"),
    )
    windows = np.lib.stride_tricks.sliding_window_view(x[0, 0].astype("float64"), (3, 3))
    c = np.einsum("ijrs,frs->fij", windows, weight[:, 0], optimize=True)
    exact = (c - c.mean((1, 2), keepdims=True)) / np.sqrt(c.var((1, 2), keepdims=True) + 1e-5)
    [one], [two] = (run_compiled(model, {"x": x}, threads=threads) for threads in (1, 2))
    assert error(one, exact) <= error(run_onnxruntime(model, {"x": x})[0], exact)
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("is_sum_outermost", [False, True])
def test_a_schedule_by_hand_sums_in_blocks_too(is_sum_outermost):
    x, values, result = te.placeholder((LONG, 3), name="x"), page(LONG, 3), np.empty(3, "float32")
    schedule = Schedule(te.create_function([x, x.sum(0)]))
    if is_sum_outermost:
        schedule.reorder(*reversed(schedule.get_loops(schedule.get_block("add"))))
    netbake.build(schedule)(values, result)
    assert error(result, values.astype("float64").sum(0)) < 2e-6


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 10))])
@pytest.mark.parametrize("make", [workloads.two_products, workloads.convolution, workloads.softmax])
def test_blocks_fit_any_schedule(make, seed, monkeypatch):
    for name, size in {"BLOCK": 2, "PRODUCT_BLOCK": 3}.items():
        monkeypatch.setattr(summation, name, size)
    rng = random.Random(seed)
    workload = make(rng)
    schedule = Schedule(workload.function, seed=seed)
    schedule_at_random(schedule, rng)
    with PassContext(check_bounds=seed % 2 == 1):
        workloads.assert_computes(schedule, workload)
