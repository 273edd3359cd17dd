"""A small model to tune, and plugins that make the outcome certain however noisy the machine is."""

import json
import subprocess
import sys

import numpy as np

import netbake
from netbake.autoschedule import Goal
from netbake.driver.jobs import files_of, import_job, model_jobs
from netbake.driver.pipeline import Driver, Options
from netbake.passes.codec import from_json
from netbake.passes.kernels import Kernels
from netbake.plan.scheduling import Problem
from support import onnx_graphs
from support.specs import assert_close, noise, random_weights

SPEC = """
weights: net.npz
inputs:
  x: {shape: [24, 48]}
layers:
  - {name: a, op: linear, features: 64, bias: false}
  - {name: y, op: linear, features: 32, bias: false}
"""
WEIGHTS = random_weights({"a.weight": (64, 48), "y.weight": (32, 64)})

# An integer product, and a float one that does not depend on it.
MIXED = onnx_graphs.parse(
    """net (int8[24,48] a, float[24,48] x) => (int32[24,64] sums, float[24,32] y) {
        [whole] sums = MatMulInteger(a, bytes)
        [real] y = MatMul(x, floats)
    }""",
    bytes=onnx_graphs.noise(48, 64, dtype="int8"),
    floats=onnx_graphs.noise(48, 32),
)
MIXED_INPUTS = {"a": onnx_graphs.noise(24, 48, dtype="int8"), "x": onnx_graphs.noise(24, 48)}

# Its own pick is several times slower than "fast". STYLES may add others, and PIECES makes the space large.
SLOW_START = """
import netbake

@netbake.default_schedule.register("cpu")
def slow_start(schedule, goal):
    block = schedule.get_block("output")
    i, j, k = schedule.get_loops(block)
    style = schedule.get(schedule.sample_choice("style", ["slow", *STYLES], decision="slow"))
    if style != "slow":
        schedule.split(i, [None, schedule.sample_choice("piece", [*range(1, PIECES + 1)], decision=1)])
        j, lanes = schedule.split(j, [None, {"fast": 16, "crash": 11, "wrong": 8}[style]])
        schedule.reorder(k, lanes)
        schedule.vectorize(lanes)
        schedule.pack(block, "weight")
"""


def slow_start(styles=("fast",), pieces=1):
    return SLOW_START.replace("STYLES", repr(styles)).replace("PIECES", str(pieces))


def add_model(project, plugin=None):
    project.write("net.npz", WEIGHTS)
    project.write("plugin.py", plugin or slow_start())
    return project.write("net.yaml", SPEC)


def assert_right(model):
    x = noise(24, 48)
    assert_close(model.run({"x": x})["y"], x.astype(np.float64) @ WEIGHTS["a.weight"].T @ WEIGHTS["y.weight"].T)


def start_tuning(folder, *flags, **keywords):
    command = [sys.executable, "-m", "netbake", "tune", "net.yaml", "-o", "net.tuning", "--plugins=plugin.py", *flags]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **keywords)


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:] if line]


def model_of(spec, goal=None):
    options = Options(name="net", optimize="size" if goal and goal.is_size else "speed")
    Driver().run([import_job(spec.as_posix(), options), model_jobs(options)[0]], spec.parent)
    return from_json(Kernels, json.loads((spec.parent / files_of("net").kernels).read_bytes()))


def problems_of(spec, target="native", goal=None):
    """One for each kernel."""
    return [Problem(kernel.function, netbake.Target(target), goal or Goal()) for kernel in model_of(spec, goal).kernels]


def kernels(spec, **attributes):
    """The description of each call on each target."""
    options = Options(**{"name": "net", "target": "native", **attributes})
    Driver().run([import_job(spec.as_posix(), options), *model_jobs(options)[:2]], spec.parent)
    plan = json.loads((spec.parent / files_of("net").plan).read_bytes())
    return [json.loads(plan["kernels"][symbol]) for _, symbols, *_ in plan["variants"] for symbol in symbols]
