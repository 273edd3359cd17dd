"""No legal schedule changes what a function computes, and every one survives as JSON and as Python."""

import random

import pytest

import netbake
from netbake import PassContext, Schedule, Target, Trace
from support import workloads
from support.random_schedules import schedule_at_random

WORKLOADS = [
    workloads.dense_layer,
    workloads.two_products,
    workloads.convolution,
    workloads.softmax,
    workloads.recurrence,
    pytest.param(workloads.scatters, marks=pytest.mark.thorough),
    workloads.tangle,
]
PRIMITIVES = "split fuse reorder unroll vectorize parallel pack prefetch compute_inline compute_at"
SAMPLERS = "sample_perfect_tile sample_categorical sample_compute_location"


def scheduled(make, seed):
    rng = random.Random(seed)
    workload = make(rng)
    schedule = Schedule(workload.function, seed=seed)
    schedule_at_random(schedule, rng)
    return schedule, workload


def keep(function):
    return function


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("make", WORKLOADS)
def test_a_random_schedule_replays_and_matches_numpy(make, seed):
    schedule, workload = scheduled(make, seed)
    from_json, from_python, simplified = (Schedule(workload.function, seed=-1) for _ in range(3))
    Trace.from_json(schedule.trace.as_json()).apply_to_schedule(from_json, strict=True)
    exec(schedule.trace.as_python(), {"schedule": from_python})
    schedule.trace.simplified().apply_to_schedule(simplified, strict=True)
    assert from_json.trace.as_python() == schedule.trace.as_python()
    assert from_python.trace.as_json() == schedule.trace.as_json()
    assert len({str(netbake.schedule_to_module(s)) for s in (schedule, from_json, from_python, simplified)}) == 1

    # A user's pass has the IR verified after it.
    context = PassContext(passes=[(phase, keep) for phase in range(4)], check_bounds=seed % 4 == 1)
    with context, Target("c" if seed % 10 == 2 else "native"):
        workloads.assert_computes(from_json, workload)


def test_the_random_schedules_use_every_instruction():
    traces = [scheduled(workloads.convolution, seed)[0].trace.simplified() for seed in range(20)]
    assert {step.kind.name for trace in traces for step in trace.instructions} >= {
        *PRIMITIVES.split(),
        *SAMPLERS.split(),
    }
