"""The runtime and the benchmark program on Windows and WebAssembly: portable.c has most of the checks."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from netbake import Target
from netbake.driver.jobs import files_of
from netbake.driver.pipeline import Options, compile_source
from netbake.driver.programs import write_benchmark
from netbake.runtime_files import runtime_as_one_file, runtime_folder
from support import hosted, needs, systems
from support.onnx_graphs import assert_same, noise, parse, run_onnxruntime
from support.programs import STRICT_C, run

pytestmark = pytest.mark.thorough

MODEL = parse(
    "g (float[1,16,23,21] x) => (float[1,24,21,19] y) { a = Conv(x, w) y = Softmax<axis=3>(a) }",
    w=noise(24, 16, 3, 3) / 12,
)


def gnu_style(compiler, *flags):
    def build(program, includes, sources, archive):
        variables = [f"{name}={value}" for name, value in systems.EMSCRIPTEN_VARIABLES.items()]
        command = [needs.program(compiler), *STRICT_C, "-O1", *flags, *includes, *sources, archive, "-o", program]
        run("env", *variables, *command, "-lm")

    return build


def with_clang_cl(program, includes, sources, archive):
    run(*systems.clang_cl(), "/W4", "/WX", "/O1", *includes, "/c", "--", *sources, cwd=program.parent)
    systems.link_with_lld(program, *(program.with_name(f"{source.stem}.obj") for source in sources), archive)


class System(NamedTuple):
    triple: str
    build: Callable
    suffix: str
    runner: Callable
    threads: int


SYSTEMS = {
    # Of Debian's two MinGWs, this is the one whose libgcc needs winpthreads.
    "mingw": System("x86_64-w64-windows-gnu", gnu_style(f"{systems.MINGW}gcc-posix"), ".exe", systems.wine, 2),
    "clang-cl": System("x86_64-pc-windows-msvc", with_clang_cl, ".exe", systems.wine, 2),
    "wasi": System("wasm32-unknown-wasi", gnu_style("clang", "--target=wasm32-wasi"), ".wasm", systems.wasi, 1),
    "emscripten": System(
        "wasm32-unknown-emscripten", gnu_style("emcc", "-sEXIT_RUNTIME"), ".js", systems.emscripten, 1
    ),
    "emscripten-pthread": System(
        "wasm32-unknown-emscripten",
        gnu_style("emcc", "-pthread", "-sPTHREAD_POOL_SIZE=1", "-sEXIT_RUNTIME"),
        ".js",
        systems.emscripten,
        2,
    ),
}


class Built(NamedTuple):
    system: System
    folder: Path

    def link(self, source):
        program, includes = self.folder / (source.stem + self.system.suffix), [self.folder, runtime_folder()]
        flags = [f"-I{folder}" for folder in (*includes, runtime_folder() / "include")]
        self.system.build(program, flags, [source, self.folder / "netbake.c"], self.folder / "libnet.a")
        return program


@pytest.fixture(scope="module", params=SYSTEMS)
def built(request, tmp_path_factory):
    system, folder = SYSTEMS[request.param], tmp_path_factory.mktemp(request.param)
    onnx.save(MODEL, folder / "net.onnx")
    attributes = {"name": "net", "target": f"llvm -mtriple={system.triple}", "threads": 2, "profile": True}
    compile_source(folder / "net.onnx", Options.from_attributes(attributes), folder)
    (folder / "netbake.c").write_text(runtime_as_one_file())
    return Built(system, folder)


def test_threads_the_clock_and_the_processor(built):
    program = built.link(Path(__file__).with_name("portable.c"))
    runner, start = built.system.runner(), time.monotonic()
    lines = [line.split() for line in run(*runner, program).splitlines()]
    elapsed, found = time.monotonic() - start, {name: float(value) for name, value in lines}

    x = (np.arange(16 * 23 * 21) * 7 % 23 / 8 - 1).astype("float32").reshape(1, 16, 23, 21)
    y = np.array([value for name, value in lines if name == "y"], "float32").reshape(1, 24, 21, 19)
    assert_same([y], run_onnxruntime(MODEL, {"x": x}), rtol=1e-4, atol=1e-5)
    assert found["threads"] == built.system.threads
    assert 0 < found["seconds"] < elapsed and elapsed > 0.5  # it waits that long by its own clock
    if built.system.suffix == ".exe":
        levels = [level for level in (2, 3, 4) if Target(f"x86-64-v{level}").runs_on(Target("native"))]
        assert (found["flushes"], found["level"]) == (1, max(levels, default=1))
        imports = re.findall(r"DLL Name: (\S+)", run(needs.program(f"{systems.MINGW}objdump"), "-p", program))
        assert {name.lower() for name in imports} <= {"kernel32.dll", "msvcrt.dll", "ucrtbase.dll", "ntdll.dll"}


def test_a_benchmark_prints_times_and_then_the_profile(built):
    write_benchmark(built.folder / files_of("net").graph, source := built.folder / "bench.c", "net", 2, "linked")
    done = hosted.run(*built.system.runner(), built.link(source))
    median, best = re.match(r"net: median (\S+) .s, best (\S+) .s", done.stdout).groups()
    assert float(median) >= float(best) > 0
    assert float(re.search(r" all +(\S+)", done.stderr)[1]) > 0
