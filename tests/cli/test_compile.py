"""netbake compile"""

import json
import signal
from pathlib import Path

import onnx
import pytest

from netbake import compile as compile_model
from support import builds, needs
from support.onnx_graphs import parse
from support.specs import assert_close, noise, random_weights

SPEC = """
include: "my blocks/#1 $x.yaml"
weights: é.npz
inputs:
  x: {shape: [batch, 4]}
layers:
  - {name: y, op: dense}
"""
BLOCKS = "blocks: {dense: {layers: [{name: fc, op: linear, features: 3, bias: false}]}}\n"
SCONSTRUCT = """
import netbake

env = Environment(tools=["default", netbake.tool])
env.ModelLibrary(name="kws", src="net.yaml", dims={"batch": 2}, threads=2, params="external", profile=True)
Default(".", env.UseModels([":kws"]))
"""


@pytest.fixture
def compile(project, netbake):
    project.write("net.yaml", SPEC)
    project.write("my blocks/#1 $x.yaml", BLOCKS)
    project.write("é.npz", random_weights({"y.fc.weight": (3, 4)}))
    return lambda *flags: netbake("compile", "net.yaml", "--dims", "batch=2", "-o", "out/lib", *flags)


@pytest.fixture
def quick_runtime(monkeypatch):
    """Most of the time goes to optimising it."""
    monkeypatch.setenv("CFLAGS", "-O0")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_the_bytes_are_those_of_the_rules(project, compile, shell):
    assert compile("--name", "kws", "--threads", "2", "--params", "external", "--profile") == (0, "", "")
    made = {path.name: data for path, data in contents("out/lib").items()}
    model = {"libkws.a", "kws.netbake.h", "kws.netbake.json", "kws.netbake.params"}
    assert made.keys() == {*model, "netbake.h", "libnetbake.a"}
    project.write("SConstruct", SCONSTRUCT)
    shell("scons")
    for name, data in made.items():
        [theirs] = [Path(name)] if name in model else Path("netbake.runtime").rglob(name)
        assert theirs.read_bytes() == data, name


def test_the_target_and_the_runtime_follow_cc_and_cflags(compile, shell, monkeypatch):
    monkeypatch.setenv("CC", needs.program("arm-none-eabi-gcc"))
    monkeypatch.setenv("CFLAGS", "-O0 -mcpu=cortex-m4 -mfloat-abi=hard")
    assert compile().status == 0
    [target] = json.loads(Path("out/lib/net.netbake.json").read_bytes())["targets"]
    assert "thumbv7em" in target
    assert "-mcpu=cortex-m4" in target
    shell("$CC $CFLAGS -nostdlib -r -u net_run out/lib/libnet.a out/lib/libnetbake.a -o all.o")
    assert " T netbake_run\n" in shell("arm-none-eabi-nm all.o")


@pytest.mark.usefixtures("quick_runtime")
def test_make_reads_the_depfile(project, compile, shell):
    needs.program("make")
    project.write("extra.py", "")
    assert compile("--plugins", "extra.py", "--depfile", "net.d").status == 0
    project.write("Makefile", "include net.d\nout/lib/libnet.a:\n\t@echo stale\n")
    assert "stale" not in shell("make")
    for name in ("net.yaml", "my blocks/#1 $x.yaml", "é.npz", "extra.py"):
        assert "stale" in shell(f"make --what-if='{name}'"), name
    Path("extra.py").unlink()
    assert "stale" in shell("make")


@pytest.mark.usefixtures("quick_runtime")
def test_external_data_is_a_dependency_and_dump_keeps_the_ir(project, netbake):
    model = parse("net (float[1, 4] x) => (y) { y = MatMul(x, w) }", w=noise(4, 3))
    onnx.save(model, "2 net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    status, out, _ = netbake("compile", "2 net.onnx", "-o", ".", "--depfile", "net.d", "--dump", "--verbose")
    assert status == 0
    assert out.startswith("netbake import t_2_net\n")
    assert (
        Path("net.d").read_text() == "libt_2_net.a: \\\n  2\\ net.onnx \\\n  net.data\n\n2\\ net.onnx:\n\nnet.data:\n"
    )
    assert Path("t_2_net.netbake/passes.txt").stat().st_size


@pytest.mark.usefixtures("quick_runtime")
def test_a_failed_run_changes_nothing(project, compile, monkeypatch):
    before = contents(".")
    assert compile("--max-param-bytes", "1", "--depfile", "net.d").status == 1
    assert contents(".") == before

    assert compile().status == 0
    project.write("é.npz", random_weights({"other": [1], "y.fc.weight": (3, 4)}))
    before = contents(".")
    assert "which is a source" in compile("--depfile", "net.yaml").err
    assert '"net.yaml" is not a folder' in compile("-o", "net.yaml/out").err
    monkeypatch.setenv("CFLAGS", "-O1")  # so that the runtime is not in the cache
    monkeypatch.setattr("netbake.driver.programs.build_runtime", lambda **_: signal.raise_signal(signal.SIGTERM))
    assert compile().status == 128 + signal.SIGTERM
    assert contents(".") == before


def test_a_parent_folder_is_found_through_a_link(project, netbake):
    for run in (2, 3):  # the two specs are the same text, so only the link tells the step cache of the change
        builds.link_specs(project, run)
        y = compile_model("specs/net.yaml").run({"x": builds.X[None]})["y"]
        assert_close(y[0], builds.answer(builds.weights(run)))
    assert netbake("compile", "specs/net.yaml", "-o", "out", "--depfile", "net.d").status == 0
    assert "\nruns/3/net.safetensors:\n" in (project.folder / "net.d").read_text()


@pytest.mark.usefixtures("quick_runtime")
def test_a_stamp_is_the_depfiles_target_and_is_new_after_every_run(compile):
    flags, times = ("--stamp", "out/stamp", "--depfile", "net.d"), []
    for _ in range(2):
        assert compile(*flags).status == 0
        times.append([Path(name).stat().st_mtime_ns for name in ("out/lib/libnet.a", "out/stamp")])
    assert times[0][0] == times[1][0] <= times[0][1] < times[1][1]
    assert Path("net.d").read_text().startswith("out/stamp: ")
    assert "which is a source" in compile("--stamp", "net.yaml").err
