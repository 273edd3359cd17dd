"""The VNNI variants that a list of x86-64 levels gains for a model with integer products."""

import json
from pathlib import Path

import pytest

from netbake import NetbakeError, Target
from netbake.driver.jobs import files_of, import_job, model_jobs, report_job
from netbake.driver.pipeline import Driver, Options
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from support import x86
from support.onnx_graphs import assert_same, run_onnxruntime
from support.programs import HOST, bake, link_runner, outputs_of
from support.tuning import MIXED, MIXED_INPUTS, add_model

LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64"]


def report_of(spec, target):
    options = Options(name="net", target=target)
    planning = [job for job in model_jobs(options) if "cc" not in job.settings and job.step != "params"]
    Driver().run([import_job(Path(spec).as_posix(), options), *planning, report_job(options)], Path(spec).parent)
    return json.loads(Path(spec).with_name(files_of("net").report).read_bytes())


def spelled(presets):
    return [str(Target(preset)) for preset in presets]


@pytest.fixture
def mixed(project):
    return project.write("mixed.onnx", MIXED.SerializeToString())


@pytest.mark.parametrize(
    ("levels", "variants"),
    [
        (LEVELS[::-1], [*x86.VARIANTS]),
        (["x86-64-v2", "x86-64-v3"], ["x86-64-v3-vnni", "x86-64-v3", "x86-64-v2"]),
        (["x86-64-v2", "x86-64"], ["x86-64-v2", "x86-64"]),
        (["x86-64-v4 -mattr=-avx512vnni", "x86-64-v3"], ["x86-64-v4", "x86-64-v3-vnni", "x86-64-v3"]),
        (["x86-64-v4"], ["x86-64-v4"]),
    ],
)
def test_each_listed_level_gains_its_vnni(mixed, levels, variants):
    assert report_of(mixed, levels)["targets"] == spelled(variants)


def test_a_float_model_gains_nothing(project):
    report = report_of(add_model(project), LEVELS)
    assert report["targets"] == spelled(LEVELS)
    assert not any(kernel["integer"] for kernel in report["kernels"])


def test_only_integer_products_are_compiled_again(mixed):
    kernels = report_of(mixed, LEVELS)["kernels"]
    assert [len(set(kernel["symbols"])) for kernel in kernels if kernel["integer"]] == [5]
    without_vnni = report_of(mixed, ["x86-64-v4 -mattr=-avx512vnni", "x86-64-v3 -mattr=-avxvnni", "x86-64"])
    for kernel, plain in zip(kernels, without_vnni["kernels"], strict=True):
        v4, v3, v1 = plain["symbols"]
        assert kernel["integer"] or kernel["symbols"] == [v4, v4, v3, v3, v1]


def test_a_list_may_not_ask_for_a_feature(mixed):
    with pytest.raises(NetbakeError, match="must hold distinct x86-64 levels"):
        report_of(mixed, ["x86-64-v4-vnni", "x86-64"])


def test_the_compilers_flags_rule_out_vnni(mixed):
    x86.skip_unless_runs("x86-64")
    targets = resolve_targets(None, Toolchain([*HOST.cc, "-mno-avxvnni", "-mno-red-zone"]))
    variants = [*map(Target, report_of(mixed, targets)["targets"])]
    assert [variant.keys[0] for variant in variants] == ["avx512vnni", "avx512", "avx2", "sse"]
    assert all("-mno-red-zone" in variant.cflags for variant in variants)


@pytest.mark.parametrize(
    ("levels", "hidden", "needed", "chosen"),
    [
        *((LEVELS, hidden, variant, variant) for variant, hidden in x86.VARIANTS.items()),
        # As on Cascade Lake, which has VNNI only in AVX-512's encoding.
        (LEVELS, "avxvnni", "x86-64-v4-vnni", "x86-64-v4-vnni"),
        (LEVELS[1:], "avxvnni", "x86-64-v4-vnni", "x86-64-v3"),
    ],
)
def test_a_run_takes_the_first_variant_that_the_processor_has(tmp_path, levels, hidden, needed, chosen):
    x86.skip_unless_runs(needed)
    model = bake(MIXED, tmp_path, target=levels)
    report = json.loads(model.report.read_bytes())
    names = {symbol for kernel in report["kernels"] for symbol in kernel["symbols"]}
    stubs = "".join(f'int {name}(void) {{ return puts("{name}") < 0; }}\n' for name in names)
    outputs_of(runner := x86.link_hiding_runner(model, stubs), MIXED_INPUTS.values(), x86.without(hidden))
    position = report["targets"].index(str(Target(chosen)))
    assert x86.without(hidden).execute(runner).split() == [kernel["symbols"][position] for kernel in report["kernels"]]


@pytest.mark.parametrize("cpu", ["qemu64", "Haswell"])
def test_a_processor_without_vnni_meets_no_illegal_instruction(tmp_path, cpu):
    x86.skip_unless_runs("x86-64")
    runner = link_runner(bake(MIXED, tmp_path, target=LEVELS), flags=["-static"])
    machine = HOST._replace(emulator=("qemu-x86_64", "-cpu", f"{cpu},check=off"))
    assert_same(outputs_of(runner, MIXED_INPUTS.values(), machine), run_onnxruntime(MIXED, MIXED_INPUTS), atol=1e-5)
