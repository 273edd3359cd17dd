"""The runtime and our own programs, as C++ and under cl-style compilers, with no warning."""

from pathlib import Path

import pytest

from netbake import tuning
from netbake.driver.jobs import files_of
from netbake.driver.programs import write_benchmark, write_test
from netbake.runtime_files import runtime_as_one_file, runtime_folder
from support import needs, systems
from support.onnx_graphs import parse
from support.programs import WARNINGS, bake, run

pytestmark = pytest.mark.thorough

# MSVC's /W4 has its own form of these.
PICKY = ("-Wpedantic", "-Wshadow", "-Wconversion", "-Wvla")
INCLUDES = (f"-I{runtime_folder()}", f"-I{runtime_folder() / 'include'}")


@pytest.fixture
def one_file(tmp_path):
    (tmp_path / "netbake.c").write_text(runtime_as_one_file())
    return tmp_path / "netbake.c"


def compile_as_msvc_would(processor, folder, sources, *flags):
    only_msvc = f"/FI{Path(__file__).with_name('only_msvc.h')}"
    run(
        *systems.clang_cl(processor),
        only_msvc,
        "/W4",
        "/WX",
        *PICKY,
        *INCLUDES,
        *flags,
        "/c",
        "--",
        *sources,
        cwd=folder,
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang", f"{systems.MINGW}gcc"])
@pytest.mark.parametrize("standard", ["c99", "c++11", "c++20"])
def test_the_one_file_is_c_and_cpp(one_file, compiler, standard):
    language = ["-x", standard.rstrip("0123456789"), f"-std={standard}"]
    run(needs.program(compiler), *language, *WARNINGS, *PICKY, *INCLUDES, "-c", one_file, cwd=one_file.parent)


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_the_runtime_needs_no_gnu_extension(one_file, processor):
    compile_as_msvc_would(processor, one_file.parent, [one_file])
    compile_as_msvc_would(processor, one_file.parent, [one_file], "/TP")
    code = run(needs.program("llvm-objdump"), "-d", one_file.with_suffix(".obj")).lower()
    wanted = {"x86_64": ["cpuid", "xgetbv", "ldmxcsr", "cmpxchg"], "aarch64": ["msr\tfpcr", "dmb\tish"]}
    assert [name for name in wanted[processor] if name not in code] == []


@pytest.mark.parametrize("attributes", [{"dims": {"n": 3}}, {"dims": {"n": "1..3"}, "params": "external"}])
def test_nor_do_the_programs_of_tests_and_benchmarks(tmp_path, attributes):
    folder = bake(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"), tmp_path, **attributes).header.parent
    files, sources = files_of("net"), [folder / "test.c", folder / "bench.c"]
    subject = ("net", 2, attributes.get("params", "linked"))
    write_test(folder / files.graph, sources[0], *subject, 1e-4, 0.0, None, weights=[folder / files.weights])
    write_benchmark(folder / files.graph, sources[1], *subject)
    compile_as_msvc_would("x86_64", folder, sources)


def test_nor_do_the_tuner_s(tmp_path):
    macros = ["THREADS=2", "MODEL=net_model", "PROFILE=net_profile", "CHAMPION=AT(0),DIM(1)", "CHALLENGER=AT(0)"]
    sources = sorted(Path(tuning.__file__).with_name("harness").glob("*.c"))
    compile_as_msvc_would("x86_64", tmp_path, sources, *(f"/D{macro}" for macro in macros))
