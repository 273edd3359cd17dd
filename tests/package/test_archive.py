import subprocess

import pytest

from netbake.driver.pipeline import Options, compile_source
from netbake.runtime_files import functions_of, runtime_sources
from netbake.target.toolchain import Toolchain
from support import needs
from support.specs import Project

SPEC = "inputs: {x: {shape: [5]}}\nlayers: [{name: y, op: tanh}]\n"
TRIPLES = {
    "aarch64-linux-gnu": "",
    "arm64-apple-macosx": "_",
    "x86_64-pc-windows-msvc": "",
    "i686-w64-windows-gnu": "_",
    "wasm32-unknown-wasi": "",
}


@pytest.mark.parametrize("triple", TRIPLES)
def test_llvm_reads_the_members_and_the_index(tmp_path, triple):
    options = Options(name="net", target=f"llvm -mtriple={triple}")
    products = compile_source(Project(tmp_path).write("net.yaml", SPEC), options, tmp_path)

    assert run("llvm-ar", "t", products.archive).decode().split() == [member.name for member in products.objects]
    for member in products.objects:
        assert run("llvm-ar", "p", products.archive, member.name).startswith(member.read_bytes())
    index = run("llvm-nm", "--print-armap", products.archive).decode().partition("\n\n")[0].splitlines()[1:]
    kernel, prefix = products.objects[1], TRIPLES[triple]
    assert f"{prefix}net_run in entry.o" in index and f"{prefix}{kernel.stem} in {kernel.name}" in index
    assert index[-1] == f"{prefix}net_netbake_params in params.o"


def run(tool, *arguments):
    return subprocess.run([needs.program(tool), *arguments], capture_output=True, check=True).stdout


@pytest.mark.parametrize("params", ["linked", "external"])
def test_each_architecture_of_a_universal_archive_has_its_own_members(tmp_path, params):
    options = Options(name="net", target=["arm64-apple-macosx11", "x86_64-apple-macosx11"], params=params)
    products = compile_source(Project(tmp_path).write("net.yaml", SPEC), options, tmp_path)
    for architecture, machine, kernels in [("arm64", "arm64", 1), ("x86_64", "64-bit x86-64", 3)]:
        run("llvm-lipo-14", products.archive, "-thin", architecture, "-output", thin := tmp_path / "thin.a")
        assert len(run("llvm-ar", "t", thin).split()) == kernels + 2
        assert run("llvm-objdump", "-h", thin).decode().count(f"mach-o {machine}") == kernels + 2


def test_the_runtime_s_index_lists_all_that_its_objects_define(tmp_path):
    for source in runtime_sources():
        Toolchain(["cc", "-O0"]).compile(source, tmp_path / "part.o")
        defined = run("llvm-nm", "--defined-only", "--extern-only", "--just-symbol-name", tmp_path / "part.o")
        assert sorted(functions_of(source)) == sorted(defined.decode().split())
