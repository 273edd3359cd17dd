import subprocess

import pytest

from netbake.driver.pipeline import Options, compile_source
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

    def run(tool, *arguments):
        return subprocess.run([needs.program(tool), *arguments], capture_output=True, check=True).stdout

    assert run("llvm-ar", "t", products.archive).decode().split() == [member.name for member in products.objects]
    for member in products.objects:
        assert run("llvm-ar", "p", products.archive, member.name).startswith(member.read_bytes())
    index = run("llvm-nm", "--print-armap", products.archive).decode().partition("\n\n")[0].splitlines()[1:]
    kernel, prefix = products.objects[1], TRIPLES[triple]
    assert f"{prefix}net_run in entry.o" in index and f"{prefix}{kernel.stem} in {kernel.name}" in index
    assert index[-1] == f"{prefix}net_netbake_params in params.o"
