"""Every file that a model reaches is a dependency, however it comes to be there."""

import hashlib

import numpy as np
import onnx
import pytest

from support.builds import BINARY, BLOCKS, LIBRARY, MAIN, SPEC, Build, X, answer, link_specs, nginx, weights
from support.onnx_graphs import parse

VARIANT = 'SConscript("src/SConscript", exports="env", variant_dir="out", duplicate={})'


@pytest.mark.parametrize("duplicate", [False, True])
@pytest.mark.thorough
def test_generated_files_in_a_variant(any_build, duplicate):
    """The spec is generated, and so are its weights and an include that only another generated include names."""
    build = any_build.declare(VARIANT.format(duplicate))
    build.write("src/main.c", (build.folder / "main.c").read_text())
    build.write("src/net.yaml.in", SPEC.replace("blocks.yaml", "first.yaml"))
    build.write("src/first.yaml.in", "include: [kept.yaml]")
    build.write("src/kept.yaml", "include: [more/last.yaml]")
    build.write("src/more/last.yaml.in", BLOCKS)
    build.write("src/net.safetensors.in", weights())
    copies = """
for name in ["net.yaml", "first.yaml", "more/last.yaml", "net.safetensors"]:
    env.Command(name, name + ".in", Copy("$TARGET", "$SOURCE"))
"""
    build.write("src/SConscript", f'Import("env")\n{BINARY}{LIBRARY}{copies}')
    build.scons("-j2", "//src:app")
    build.assert_prints(answer(weights()), "out/app")
    assert build.scons("//src:app").commands == []

    build.write("src/more/last.yaml.in", BLOCKS + "      - {op: tanh}\n")
    build.write("src/net.safetensors.in", weights(2))
    build.scons("-j2")
    build.assert_prints(np.tanh(answer(weights(2))), "out/app")
    assert not [name for name in build.files() if "netbake" in name and not name.startswith("out/")]

    (build.folder / "src/kept.yaml").unlink()
    assert 'src/first.yaml:1:11: the file "src/kept.yaml" does not exist' in build.failure()


def test_a_parent_folder_is_found_through_a_link(build):
    build.declare(LIBRARY.replace("net.yaml", "specs/net.yaml") + BINARY)
    for run in (2, 3):
        link_specs(build, run)
        build.scons()
        build.assert_prints(answer(weights(run)))


def test_external_data_of_an_onnx_file(build):
    w = np.arange(6, dtype="float32").reshape(3, 2)
    model = parse("g (float[1, 3] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=w)
    build.write("exported/.keep", "")
    onnx.save(model, build.folder / "exported/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    build.write("net.yaml", "import: exported/m.onnx")
    build.declare(BINARY + LIBRARY).scons()
    build.write("exported/w.bin", (w * 5).tobytes())
    assert build.scons().steps == {"import": 1, "params": 1}
    build.assert_prints(X @ w * 5)


def test_a_plugin_reaches_a_test_in_another_directory(build):
    plugin = 'from netbake.ops.registry import operator\nprint("loaded")\n'
    build.add_model("lib").write("lib/ops.py", plugin)
    build.write("lib/SConscript", 'Import("env")\n' + LIBRARY.replace("target=", 'plugins=["ops.py"], target='))
    build.write("check.npz", {"x": X[None, None], "y": answer(weights())[None, None]})
    build.declare("""
        SConscript("lib/SConscript", exports="env")
        env.ModelTest(name="net_test", model="//lib:net", data="check.npz")
    """)
    assert "PASS net" in build.scons("netbake-test").text

    build.write("lib/ops.py", plugin + "# a comment\n")
    steps = build.scons("netbake-test").steps
    assert steps["lower"] == 2 and "codegen" not in steps
    build.write("lib/ops.py", plugin + "1 / 0\n")
    assert "lib/ops.py:3: ZeroDivisionError" in build.failure()


def test_a_download_is_fetched_once_and_verified(build, tmp_path):
    with nginx(tmp_path / "server") as url:
        served = (build.folder / "net.safetensors").replace(tmp_path / "server/files/w.safetensors")
        digest = hashlib.sha256(served.read_bytes()).hexdigest()
        build.edit("net.yaml", "net.safetensors", f'{{url: "{url}/w.safetensors?key=secret", sha256: {digest}}}')
        build.declare(LIBRARY + LIBRARY.replace('name="net"', 'name="wide", dims={"batch": 2}'))
        result = build.scons("-j2")
        assert result.steps["fetch"] == 1 and f"netbake fetch {url}/w.safetensors\n" in result.text

        build.edit("net.yaml", "key=secret", "key=renewed")
        assert build.scons().steps == {"import": 2}
        build.edit("net.yaml", digest, "f" * 64)
        assert f"the download's sha256 is {digest}, expected {'f' * 64}" in build.failure()
    assert [path.name for path in (build.folder / "netbake.downloads").iterdir()] == [digest]
    build.scons("-c")
    assert not (build.folder / "netbake.downloads").exists()


def test_a_file_that_changes_while_it_is_read_is_not_recorded(build):
    build.write("meddle.py", 'with open("blocks.yaml", "a") as file:\n    file.write("# more\\n")\n')
    build.declare(LIBRARY.replace("target=", 'plugins=["meddle.py"], target='))
    assert '"blocks.yaml" changed while it was being read' in build.failure()
    assert not (build.folder / "net.netbake/graph.json").exists()


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.thorough
def test_a_repository_lends_its_sources_and_what_it_has_built(any_build, tmp_path, is_built):
    any_build.declare(LIBRARY + BINARY)
    if is_built:
        any_build.scons()
    build = Build(tmp_path / "work", any_build.version)
    build.write("main.c", MAIN + "int edited;\n")
    assert ("codegen" in build.scons("-Y", any_build.folder).steps) is not is_built
    build.assert_prints(answer(weights()))
    build.write("net.safetensors", weights(2))
    assert "codegen" not in build.scons("-Y", any_build.folder).steps
    build.assert_prints(answer(weights(2)))


def test_the_runtime_is_compiled_with_the_build_files_own_include_path(build):
    build.declare('SConscript("src/SConscript", exports="env")').add_model("src")
    build.write("src/board/board.h", "typedef int board;\n")
    flags = 'env.Append(CPPPATH=["board"], CCFLAGS=["-include", "board.h"])'
    build.write("src/SConscript", f'Import("env")\n{flags}\n{LIBRARY}{BINARY}')
    build.scons()
    build.assert_prints(answer(weights()), "src/app")


SCALING_PLUGIN = """
import netbake
from netbake import ir

@netbake.register_pass(1)
def scale_the_result(function):
    import factor

    def rule(s):
        if isinstance(s, ir.Store) and s.tensor.name == "output":
            return (ir.Store(s.tensor, s.indices, s.value * factor.VALUE),)
    return function.with_body(ir.rewrite_statements(function.body, rule))
"""


@pytest.mark.thorough
def test_the_modules_of_a_plugin_are_inputs_and_poison_no_shared_cache(build):
    build.write("net.yaml", "inputs: {x: {shape: [4]}}\nlayers: [{name: y, op: constant, value: [1.0]}]")
    build.write(
        "main.c",
        """
        #include <stdio.h>
        #include "net.netbake.h"
        int main(void) {
          static unsigned char arena[NET_ARENA_BYTES];
          float x[4] = {0}, y[1];
          net_run(&(netbake_context){.arena = arena, .arena_bytes = sizeof arena}, &(net_inputs){x}, &(net_outputs){y});
          printf("%g", y[0]);
        }
        """,
    )
    build.write("tools/ops.py", SCALING_PLUGIN)
    build.declare("""
        netbake.cache(env, "#.cache")
        env.ModelLibrary(name="net", src="net.yaml", plugins=["tools/ops.py"])
        env.ModelBinary(name="app", srcs=["main.c"], deps=[":net"])
    """)
    assert "tools/ops.py:6" in build.failure()
    edits = [("factor", "VALUE = 2", 2), ("factor", "VALUE = 3", 3), ("deeper", "VALUE = 4", 3)]
    edits += [("factor", "from deeper import VALUE", 4), ("deeper", "VALUE = 5", 5), ("factor", "VALUE = 2", 2)]
    for module, text, expected in edits:
        build.write(f"tools/{module}.py", text)
        steps = build.scons().steps
        build.assert_prints([expected])
        assert build.scons().steps == {}
    assert steps == {}
