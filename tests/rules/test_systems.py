"""The rules with compilers for Windows, WebAssembly and macOS. What cannot run here is linked."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest

from support import builds, needs, systems
from support.specs import random_weights

pytestmark = pytest.mark.thorough

# Large enough to be shared among threads.
SPEC = """\
weights: net.safetensors
inputs:
  x: {shape: [64, 96]}
layers:
  - {name: a, op: linear, features: 80}
  - {name: y, op: tanh}
"""
WEIGHTS = random_weights({"a.weight": (80, 96), "a.bias": (80,)})
MODEL = 'env.ModelLibrary(name="net", src="net.yaml", threads=2{})\n'
PLUGIN = """\
#include "net.netbake.h"

static unsigned char arena[NET_ARENA_BYTES];

#ifdef _WIN32
__declspec(dllexport)
#endif
int process(const float *x, float *y) {
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena, .pool = netbake_pool_create(2)};
  return (int)net_run(&context, &(net_inputs){x}, &(net_outputs){y});
}
"""
CLOCK = re.compile(r"median\D+([\d.]+) ")


@pytest.fixture
def project(tmp_path):
    project = builds.Build(tmp_path / "my project")
    x = np.random.default_rng(0).standard_normal((2, 64, 96), "float32")
    project.write("check.npz", {"x": x, "y": np.tanh(x @ WEIGHTS["a.weight"].T + WEIGHTS["a.bias"])})
    for name, content in {"net.yaml": SPEC, "net.safetensors": WEIGHTS, "plugin.c": PLUGIN}.items():
        project.write(name, content)
    project.variables |= systems.EMSCRIPTEN_VARIABLES
    return project


def declare(project, rules, cc, **variables):
    head = 'import os, netbake\nenv = Environment(tools=["gcc", "gnulink", netbake.tool], ENV=dict(os.environ))\n'
    program, *flags = cc
    variables = {"CC": needs.program(program), "CCFLAGS": [*flags, "-O1"], **variables}
    project.write("SConstruct", f"{head}env.Replace(**{variables!r})\n{rules}")


def targets_of(project):
    return json.loads((project.folder / "net.netbake.json").read_text())["targets"]


def output_of(*command):
    program, *arguments = command
    return subprocess.run([needs.program(program), *arguments], capture_output=True, text=True, check=True).stdout


SYSTEMS = {
    "wine": ([systems.MINGW + "gcc"], {"PROGSUFFIX": ".exe"}, systems.wine),
    "wasi": (["clang", "--target=wasm32-wasi", "-msimd128"], {"LINKFLAGS": ["--target=wasm32-wasi"]}, systems.wasi),
    "emscripten": (["emcc", "-msimd128"], {"PROGSUFFIX": ".js"}, systems.emscripten),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_model_test_passes_and_a_benchmark_has_a_clock(project, system):
    cc, variables, runner = SYSTEMS[system]
    rules = MODEL.format("") + f"runner = {shlex.join(runner())!r}\n"
    rules += 'env.ModelTest(name="check", model=":net", data="check.npz", runner=runner)\n'
    rules += 'env.ModelBenchmark(name="time", model=":net", runner=runner)\n'
    declare(project, rules, cc, **variables)
    text = project.scons("netbake-test", "netbake-bench").text
    assert float(CLOCK.search(text)[1]) > 0
    assert not project.scons("netbake-test").commands

    project.write("net.safetensors", {name: -value for name, value in WEIGHTS.items()})
    assert "//:check failed" in project.failure("netbake-test")


def test_clang_cl_builds_libs_that_lld_links_into_a_passing_test(project):
    cc, *flags = systems.clang_cl()
    variables = {"CC": cc, "CCFLAGS": [*flags, "/O1", "/W4", "/WX"], "LINK": needs.program("lld-link")}
    variables |= {"LINKFLAGS": systems.LLD_FLAGS, "LIBSUFFIX": ".lib", "OBJSUFFIX": ".obj", "PROGSUFFIX": ".exe"}
    variables["LINKCOM"] = "$LINK $LINKFLAGS /OUT:$TARGET $SOURCES $_LIBFLAGS"  # mslink's own has backslashes
    project.write(
        "SConstruct",
        'import os, netbake\nenv = Environment(tools=["msvc", "mslink", netbake.tool], ENV=dict(os.environ))\n'
        f"env.Replace(**{variables!r})\n{MODEL.format('')}"
        f'env.ModelTest(name="check", model=":net", data="check.npz", runner={shlex.join(systems.wine())!r})\n',
    )
    assert "PASS" in project.scons("netbake-test").text
    assert {"net.lib", "netbake.runtime/1/netbake.lib"} <= {*project.files()}
    assert ".pdata" in output_of("llvm-objdump", "-h", project.folder / "net.netbake" / "entry.o")


def test_level_names_keep_mingw_s_system(project):
    rules = MODEL.format(', target=["x86-64-v4", "x86-64-v3", "x86-64"]')
    rules += f'env.ModelTest(name="check", model=":net", data="check.npz", runner={shlex.join(systems.wine())!r})\n'
    declare(project, rules, [systems.MINGW + "gcc"], PROGSUFFIX=".exe")
    project.scons("netbake-test")
    assert all("-mtriple=x86_64-w64-windows-gnu " in target for target in targets_of(project))


@pytest.mark.parametrize(
    "linking",
    [
        'env.ModelBinary(name="app", srcs=["plugin.c"], deps=[":net"])',
        'env.SharedLibrary("plugin", ["plugin.c", *env.UseModels([":net"])])',
    ],
)
def test_a_target_that_contradicts_the_compiler_is_an_error_only_where_it_is_linked(project, linking):
    declare(project, MODEL.format(', target="aarch64"') + linking, ["gcc"])
    project.scons("libnet.a")
    assert re.search(r"SConstruct:4: the target is aarch64\S+ \(AArch64 ELF\), but the C compiler", project.failure())


def test_an_emscripten_side_module_links(project):
    rules = MODEL.format("") + 'env.SharedLibrary("plugin", ["plugin.c", *env.UseModels([":net"])])\n'
    declare(project, rules, ["emcc", "-msimd128"], SHLIBSUFFIX=".wasm", SHLINKFLAGS=["-sSIDE_MODULE=1"])
    project.scons()
    assert b"dylink" in (project.folder / "libplugin.wasm").read_bytes()[:32]


def test_a_universal_archive_links_for_both_architectures(project):
    cc = [*systems.apple_clang(), "-mmacosx-version-min=11.3", "-arch", "arm64", "-arch", "x86_64"]
    declare(project, MODEL.format("") + 'Alias("all", [*env.UseModels([":net"]), env.Object("plugin.c")])', cc)
    (lipo := project.folder / "bin" / "lipo").parent.mkdir()
    lipo.symlink_to(needs.program("llvm-lipo-14"))
    project.variables["PATH"] = f"{lipo.parent}:{project.variables['PATH']}"
    project.scons("all")
    triples = [re.search(r"-mtriple=(\S+)", target)[1] for target in targets_of(project)]
    assert triples == ["x86_64-apple-macosx11.3.0"] * 3 + ["arm64-apple-macosx11.3.0"]

    inputs = [project.folder / name for name in ("plugin.o", "libnet.a", "netbake.runtime/1/libnetbake.a")]
    for architecture in ("arm64", "x86_64"):
        options = ["-arch", architecture, "-platform_version", "macos", "11.3", "11.3", "-fatal_warnings", "-dylib"]
        output_of(
            "ld64.lld-14", *options, "-undefined", "dynamic_lookup", *inputs, "-o", linked := project.folder / "out"
        )
        assert "net" not in output_of("llvm-nm", "--undefined-only", "--just-symbol-name", linked)
        assert "_net_run" in output_of("llvm-nm", "--defined-only", linked)
