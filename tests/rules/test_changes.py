"""What runs after each kind of change, counted from the lines that the steps print."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netbake
from netbake.runtime_files import runtime_folder
from support import builds, needs
from support.builds import BINARY, LIBRARY, answer, weights
from support.onnx_graphs import parse

EVERYTHING = {"import": 1, "optimize": 1, "schedule": 1, "lower": 2, "codegen": 2, "params": 1, "entry": 1}


def test_only_what_changed_runs(any_build):
    build = any_build.declare(BINARY + LIBRARY)
    assert build.scons("-j2").steps == EVERYTHING
    build.assert_prints(answer(weights()))
    assert build.scons().commands == []

    for name in build.files():
        (build.folder / name).touch()
    assert build.scons().commands == []

    build.edit("net.yaml", "{name: act, op: relu}", "{op: relu, name: act}  # a comment")
    assert build.scons().commands == ["netbake import net"]

    build.write("net.safetensors", weights(2))
    assert build.scons().steps == {"import": 1, "params": 1}
    build.assert_prints(answer(weights(2)))

    build.edit("net.yaml", "relu", "tanh")
    result = build.scons("--debug=explain")
    assert (result.steps["lower"], result.steps["codegen"]) == (1, 1)
    assert "rebuilding `net.netbake/graph.json' because `net.yaml' changed" in result.text
    build.assert_prints(answer(weights(2), np.tanh))

    build.edit("main.c", "{1, -2, 3}", "{3, 2, 1}")
    assert build.scons().steps == {}
    build.assert_prints(answer(weights(2), np.tanh, np.array([3, 2, 1])))

    build.edit("blocks.yaml", "features: 2}\n", "features: 2}\n      - {op: sigmoid}\n")
    assert build.scons("--implicit-cache").steps["codegen"] == 1
    build.assert_prints(1 / (1 + np.exp(-answer(weights(2), np.tanh, np.array([3, 2, 1])))))
    assert build.scons("--implicit-cache").commands == []


def test_new_values_inside_an_onnx_file_compile_nothing(build):
    def save(slope, scale, gain):
        text = """g (float[1, 3] x) => (float[1, 2] y) {
            a = PRelu(x, slope)  q = QuantizeLinear(a, scale, zero)  b = DequantizeLinear(q, scale, zero)
            y = MatMul(b, w) }"""
        w = np.arange(6, dtype="float32").reshape(3, 2) * gain
        model = parse(text, slope=np.float32([slope]), scale=np.float32(scale), zero=np.int8(0), w=w)
        onnx.save(model, build.folder / "net.onnx")
        return np.round(np.where(builds.X > 0, builds.X, builds.X * slope) / scale) * scale @ w

    build.declare(BINARY + LIBRARY.replace(".yaml", ".onnx"))
    expected = save(0.25, 0.125, 1)
    build.scons()
    build.assert_prints(expected)
    expected = save(1, 0.7, 3)
    assert build.scons().steps == {"import": 1, "params": 1}
    build.assert_prints(expected)


@pytest.mark.thorough
@pytest.mark.parametrize("has_xxhash", [True, False])
def test_large_files_go_by_content_too(any_build, has_xxhash):
    def save(last):
        w = np.ones((3, 200_000), "float32")
        w[-1, -1] = last
        model = parse("g (float[1, 3] x) => (float[1, 200000] y) { y = MatMul(x, w) }", w=w)
        model.doc_string = str(np.random.default_rng().random())
        onnx.save(model, build.folder / "net.onnx")

    build = any_build.declare(LIBRARY.replace(".yaml", ".onnx") + 'env.Install("copies", ["net.onnx", "libnet.a"])')
    if not has_xxhash:
        build.write("site_scons/xxhash.py", "raise ImportError")
    save(1)
    build.scons()
    assert build.scons().commands == []
    save(1)
    assert build.scons().steps == {"import": 1}
    save(2)
    assert build.scons().steps == {"import": 1, "params": 1}

    whole = (archive := build.folder / "libnet.a").read_bytes()
    archive.touch()
    assert build.scons().commands == []
    archive.write_bytes(whole[:-9] + b"?" + whole[-8:])
    assert build.scons().steps == {}
    assert archive.read_bytes() == whole


def test_an_old_file_is_not_trusted_for_its_time(build):
    def put_weights(scale):
        os.utime(build.write("net.safetensors", weights(scale)), (10**9, 10**9))

    build.declare('env.Decider("content-timestamp")\n' + LIBRARY)
    put_weights(1)
    build.scons()
    put_weights(2)
    assert build.scons().steps == {"import": 1, "params": 1}


def test_a_build_with_nothing_to_do_starts_no_worker(build):
    """Also that NETBAKE_PYTHON is obeyed, and that the build itself needs none of the compiler's libraries."""
    python = build.write("../python", f'#!/bin/sh\necho started >> ../starts\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    build.variables["NETBAKE_PYTHON"] = str(python)
    for library in ("numpy", "onnx", "llvmlite", "yaml"):
        build.write(f"site_scons/{library}.py", "raise ImportError")
    build.declare(BINARY + LIBRARY + 'env.ModelTest(name="net_test", model=":net")\nnetbake.cache(env, "#.cache")')
    build.scons(".", "netbake-test")
    assert build.scons(".", "netbake-test").commands == []
    assert (build.folder / "../starts").read_text() == "started\n"


def test_the_compiler_is_a_dependency(build, tmp_path):
    package = tmp_path / "installed" / "netbake"
    shutil.copytree(Path(netbake.__file__).parent, package)
    shutil.copytree(runtime_folder(), package / "runtime", dirs_exist_ok=True)
    build.declare(LIBRARY).edit("SConstruct", "", f"import sys; sys.path.insert(0, {str(package.parent)!r})\n")
    build.scons()
    build.edit(package / "passes" / "fusion.py", "", "# a later version\n")
    assert build.scons().steps == EVERYTHING


def test_an_attribute_runs_only_the_steps_that_it_affects(build):
    build.declare('env.ModelLibrary(name="net", src="net.yaml", target="native", **eval(ARGUMENTS.get("with", "{}")))')
    build.scons()
    assert build.scons("with=dict(max_arena_bytes=10**6)").commands == ["netbake schedule net"]
    assert build.scons("with=dict(max_arena_bytes=10**6, profile=True)").steps == {"entry": 1}

    assert "codegen" not in build.scons("with=dict(dump=True)").steps
    passes = (build.folder / "net.netbake/passes.txt").read_text()
    assert "# after fold_constants\n" in passes and "float32[1, 4]: a, act" in passes
    loops = [path.read_text() for path in build.folder.glob("net.netbake/kernels/*.txt")]
    assert len(loops) == 2 and all("# after vectorize_loops\n" in text for text in loops)


def test_looking_changes_nothing_and_cleaning_leaves_only_sources(any_build):
    build = any_build.declare(BINARY + LIBRARY + 'env.ModelTest(name="net_test", model=":net", manual=True)')
    sources = build.files()
    assert build.scons("-n").steps["import"] == 1
    assert build.files() == sources and not (build.folder / ".sconsign.netbake").exists()
    assert build.attempt("-q").status == 1

    build.scons(".", "//:net_test")
    assert build.attempt("-q").status == 0
    build.edit("net.yaml", "relu", "tanh")
    assert build.scons("-n").steps == {"import": 1}
    build.scons("-c")
    assert sorted(path.name for path in build.folder.glob("[!.]*")) == sources


def test_interactive_builds_follow_edits(any_build):
    build = any_build.declare(BINARY + LIBRARY)
    build.write("edit.sh", "sed -i.old s/relu/tanh/ net.yaml")
    result = build.scons("--interactive", typed="build .\nshell sh edit.sh\nbuild .\nbuild .\nexit\n")
    assert result.text.count("netbake codegen") == 3
    build.assert_prints(answer(weights(), np.tanh))
    assert build.scons().commands == []


@pytest.mark.thorough
def test_a_flag_compiles_again_only_the_kernels_that_it_can_change(build):
    cross = needs.program("aarch64-linux-gnu-gcc")
    build.declare(f"""
        env.Append(CCFLAGS=ARGUMENTS.get("flag", []))
        env.Clone(CC={cross!r}, CFLAGS=ARGUMENTS.get("cpu", "")).ModelLibrary(name="probed", src="net.yaml")
        env.ModelLibrary(name="net", src="net.yaml", target="c -keys=cpu")
        {BINARY}""")
    build.scons()
    build.assert_prints(answer(weights()))
    result = build.scons("flag=-g")
    assert result.steps == {"codegen": 2, "params": 1, "entry": 1} and "probed" not in result.text
    result = build.scons("flag=-g", "cpu=-mcpu=cortex-a76")
    assert result.steps["codegen"] == result.text.count("netbake codegen probed_") == 2
