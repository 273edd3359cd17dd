"""Integer layers equal NumPy's integer arithmetic to the bit, on every target. Each build has a seed of its own."""

import json

import pytest

from netbake import Target
from support import x86
from support.integer_models import assert_exact, integer_model
from support.programs import EMULATED, HOST, bake, link_runner, outputs_of

thorough = pytest.mark.thorough


def assert_runs_exactly(net, runner, machine=HOST):
    inputs = json.loads(runner.with_name("net.netbake.json").read_bytes())["inputs"]
    assert_exact(net, outputs_of(runner, [net.inputs[tensor["name"]] for tensor in inputs], machine))


@pytest.mark.parametrize(
    ("seed", "target", "attributes"),
    [
        (0, "native", {"threads": 2}),
        pytest.param(1, "x86-64-v3", {}, marks=thorough),
        pytest.param(2, "x86-64", {}, marks=thorough),
        pytest.param(3, "x86-64-v2", {"threads": 2}, marks=thorough),
        pytest.param(4, "x86-64-v3 -mattr=+avxvnni", {}, marks=thorough),
        pytest.param(5, "x86-64-v4", {"threads": 2}, marks=thorough),
        pytest.param(6, "x86-64-v4 -mattr=+avx512vnni", {}, marks=thorough),
        pytest.param(7, "native", {"optimize": "size"}, marks=thorough),
        pytest.param(8, "c -mcpu=x86-64-v3", {"threads": 2}, marks=thorough),
    ],
    ids=str,
)
def test_on_this_machine(tmp_path, seed, target, attributes):
    x86.skip_unless_runs(target)
    net = integer_model(seed)
    assert_runs_exactly(net, link_runner(bake(net.model(), tmp_path, target=target, **attributes)))


@thorough
@pytest.mark.parametrize(
    ("seed", "target", "cpu", "threads"), [(9, "aarch64", "cortex-a53", 2), (10, "aarch64 -mattr=+dotprod", "max", 1)]
)
def test_on_aarch64(tmp_path, seed, target, cpu, threads):
    assert ("sdot" in Target(target).keys) == ("dotprod" in target)
    net, machine = integer_model(seed), EMULATED["aarch64"]._replace(emulator=("qemu-aarch64", "-cpu", cpu))
    model = bake(net.model(), tmp_path, machine=machine, target=target, threads=threads)
    assert_runs_exactly(net, link_runner(model, machine), machine)


@thorough
@pytest.mark.parametrize(("seed", "target"), [(20, "native"), (21, "x86-64-v3"), (22, "x86-64-v4")])
def test_the_usual_quantisation(tmp_path, seed, target):
    x86.skip_unless_runs(target)
    net = integer_model(seed, is_usual=True)
    assert_runs_exactly(net, link_runner(bake(net.model(), tmp_path, target=target)))


@thorough
@pytest.mark.parametrize(("seed", "is_usual"), [(11, False), (12, True)])
def test_each_variant_of_the_default_build(tmp_path, subtests, seed, is_usual):
    """The later variants read weights that are packed for the first."""
    x86.skip_unless_runs("x86-64")
    net = integer_model(seed, is_usual)
    runner = x86.link_hiding_runner(bake(net.model(), tmp_path, target=["x86-64-v4", "x86-64-v3", "x86-64"]))
    for variant, hidden in x86.VARIANTS.items():
        with subtests.test(variant):
            x86.skip_unless_runs(variant)
            assert_runs_exactly(net, runner, x86.without(hidden))
