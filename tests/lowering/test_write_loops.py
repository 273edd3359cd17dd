import numpy as np
import pytest

import netbake
from netbake import Schedule, te
from netbake.lowering import ir
from support.workloads import assert_computes, product


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_a_guard_around_a_reduction_keeps_it_from_reading(is_vectorized):
    x, k = te.placeholder((5, 3), name="x"), te.reduce_axis(3)
    y = te.compute((9,), lambda i: te.where((i >= 2) & (i < 7), te.sum(x[i - 2, k], k), -1), name="y")
    schedule = netbake.Schedule(te.create_function([x, y]))
    if is_vectorized:
        row, step = schedule.get_loops(schedule.get_block("y"))
        outer, lane = schedule.split(row, [None, 4])
        schedule.reorder(outer, step, lane)
        schedule.vectorize(lane)
    values, result = np.arange(15, dtype="float32").reshape(5, 3), np.empty(9, "float32")
    with netbake.PassContext(check_bounds=True):
        netbake.build(schedule)(values, result)
    np.testing.assert_array_equal(result, np.pad(values.sum(1), 2, constant_values=-1))


@pytest.mark.parametrize(("rows", "columns"), [(8, 5), (19, 13), (7, 16), (33, 4)])
def test_a_tile_that_lies_across_its_output_is_stored_along_it(rows, columns):
    workload = product(rows, columns, depth=5)
    schedule = Schedule(workload.function)
    i, j, k = schedule.get_loops(schedule.get_block("C"))
    (i_outer, lane), (j_outer, row) = schedule.split(i, [None, 4]), schedule.split(j, [None, 4])
    schedule.reorder(i_outer, j_outer, k, row, lane)
    schedule.unroll(row)
    schedule.vectorize(lane)
    assert "stack" in str(netbake.lower(schedule))
    with pytest.raises(netbake.NetbakeError, match="must be an unrolled output loop inside the reduction"):
        schedule.vectorize_store(j_outer)
    schedule.vectorize_store(row)
    assert_computes(schedule, workload)
    [function] = netbake.lower(schedule).functions
    stores = [s for s in ir.walk(function.body) if isinstance(s, ir.Store) and s.tensor.name == "C"]
    assert max(store.width for store in stores) == 4
    assert not any("stack" in str(store.indices) for store in stores)
