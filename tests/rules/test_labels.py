"""Labels, variants and aliases."""

import json
import re
import subprocess

import numpy as np
import pytest

from support import needs
from support.builds import BINARY, LIBRARY, MAIN, Build, answer, weights


@pytest.mark.thorough
def test_variants_side_by_side_under_awkward_paths(tmp_path):
    cross, qemu = needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    build = Build(tmp_path / "mon répertoire").add_model("les modèles")
    build.write("les modèles/SConscript", 'Import("env")\nenv.ModelLibrary(name="net", src="net.yaml")')
    build.write("app/main.c", MAIN)
    build.write(
        "app/SConscript",
        """
        Import("env")
        env.Clone().ModelBinary(name="app", srcs=["main.c"], deps=["//les modèles:net"])
        env.ModelTest(name="net_test", model="//les modèles:net", runner=env.get("QEMU"))
        """,
    )
    build.declare(f"""
        env.Tool("compilation_db")
        variants = {{
            "débogage": env.Clone(CCFLAGS=["-march=native", "-g"]),
            "arm 64": env.Clone(CC={cross!r}, LINKFLAGS=["-static"], QEMU={qemu!r}),
        }}
        for name, variant in variants.items():
            for folder in ["app", "les modèles"]:
                options = dict(variant_dir=f"out/{{name}}/{{folder}}", duplicate=name == "arm 64")
                SConscript(f"{{folder}}/SConscript", exports={{"env": variant}}, **options)
        env.CompilationDatabase()
        if "ambiguous" in ARGUMENTS:
            env.ModelBinary(name="which", srcs=["app/main.c"], deps=["//les modèles:net"])
    """)
    build.scons("-j2", "//app:app")
    build.assert_prints(answer(weights()), "out/débogage/app/app")
    build.assert_prints(answer(weights()), "out/arm 64/app/app", [qemu])
    assert build.scons("-j2", ".", "netbake-test").text.count("PASS net") == 2
    assert build.scons("//app:app", "netbake-test").commands == []

    compiled = [entry["file"] for entry in json.loads((build.folder / "compile_commands.json").read_bytes())]
    assert any(file.endswith("app/main.c") for file in compiled)
    assert 'the label "//les modèles:net" is ambiguous' in build.failure("ambiguous=1")


def test_manual_rules_and_aliases(any_build):
    build = any_build.declare("""
        env.Alias("early", "//:app")
        net = env.ModelLibrary(name="net", src="net.yaml", target="native")
        assert [*map(str, (net.archive, net.header, net.report))] == ["libnet.a", "net.netbake.h", "net.netbake.json"]
        assert net.params is None
        env.ModelBinary(name="app", srcs=["main.c"], deps=[net], manual=True)
        env.ModelLibrary(name="broken", src="absent.yaml", manual=True)
        env.ModelTest(name="broken_test", model=":broken", manual=True)
        env.ModelBenchmark(name="broken_bench", model=":broken", manual=True)
    """)
    assert build.scons("netbake-list").commands == ["//:net  ModelLibrary"]
    build.scons(".", "netbake-test", "netbake-bench", "netbake-tune")
    assert (build.folder / "libnet.a").exists() and not (build.folder / "app").exists()
    build.scons("early")
    build.assert_prints(answer(weights()))
    assert "absent.yaml" in build.failure(":broken_test")


def test_scons_s_own_builders_link_models(any_build):
    """The flags and the compiler are set after the rules are called, as some hosts do."""
    build = any_build.edit("main.c", "int main(", "int predict(")
    build.write("host.cpp", 'extern "C" int predict();\nint main() { return predict(); }\n')
    build.declare("""
        env.Replace(CC="no-such-cc", SHOBJSUFFIX=".pic.o")
        env.ModelLibrary(name="net", src="net.yaml")
        plugin = env.SharedLibrary("plugin", ["main.c", *env.UseModels([":net"])])
        env.ModelBinary(name="app", srcs=["host.cpp"], LIBS=plugin, RPATH=[Dir(".").abspath])
        env.Replace(CC="gcc")
        env.Append(CCFLAGS=ARGUMENTS.get("flags", "-march=native").split())
    """)
    build.scons("-j2")
    build.assert_prints(answer(weights()))
    exported = subprocess.run(["nm", "-D", "--defined-only", "libplugin.so"], cwd=build.folder, capture_output=True)
    assert re.findall(r" T (\w+)", exported.stdout.decode()) == ["predict"]

    (build.folder / "net.netbake/plan.json").unlink()
    assert build.scons("-j2").commands == ["netbake schedule net"]
    assert build.scons("flags=-march=native -DOTHER").steps == {}


def test_one_spec_at_many_sizes_and_equal_names_apart(build):
    build.add_model("other").write("other/net.safetensors", weights(2))
    build.write("other/SConscript", 'Import("env")\n' + LIBRARY + LIBRARY.replace('"net"', '"extra"'))
    build.declare(f"""
        SConscript("other/SConscript", exports="env")
        env.ModelBinary(name="twice", srcs=["main.c"], deps=["//other:net"])
        {BINARY.replace('[":net"]', '["//other:extra", ":net"]').strip()}
        {LIBRARY.strip()}
        for batch in (2, 3):
            env.ModelLibrary(name=f"net{{batch}}", src="net.yaml", dims={{"batch": batch}}, target="native")
    """)
    result = build.scons("-j2")
    build.assert_prints(answer(weights()))
    build.assert_prints(answer(weights(2)), "twice")
    assert len([name for name in build.files() if name.endswith("libnetbake.a")]) == 1
    assert "-I. -Iother " in result.text  # other/net.netbake.h must not hide ours
    report = json.loads((build.folder / "net3.netbake.json").read_bytes())
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [3, 3]}]


@pytest.mark.thorough
def test_a_hundred_models(build):
    build.write("tiny.yaml", "inputs: {x: {shape: [size]}}\nlayers: [{name: y, op: relu}]\n")
    includes = "".join(f'#include "m{number}.netbake.h"\n' for number in range(1, 101))
    total = " + ".join(f"m{number}_model.inputs[0].size" for number in range(1, 101))
    build.write("main.c", f'#include <stdio.h>\n{includes}int main(void) {{ printf("%zu", {total}); }}\n')
    build.declare("""
        sizes = range(1, 101)
        models = [env.ModelLibrary(name=f"m{n}", src="tiny.yaml", dims={"size": n}, target="native") for n in sizes]
        env.ModelBinary(name="app", srcs=["main.c"], deps=models)
    """)
    assert build.scons("-j4").steps["codegen"] == 100
    build.assert_prints([np.arange(101).sum()])
    assert build.scons("-j4").commands == []


def test_labels_are_sources_for_scons_s_own_builders(any_build):
    build = any_build.declare(
        LIBRARY
        + BINARY
        + """\
Install("dist", "//:app")
env.Install("dist/lib", [":net", "main.c"])
env.InstallAs("dist/renamed", source=":app")
env.Command("answer.txt", "//:app", "./$SOURCE > $TARGET")
env.Tool("textfile")
env.Textfile("notes.txt", ["// note: text", ":app"])
exec(ARGUMENTS.get("more", ""))
"""
    )
    build.scons("dist", "answer.txt", "notes.txt")
    build.assert_prints(answer(weights()), "dist/app")
    build.assert_prints(answer(weights()), "dist/renamed")
    installed = sorted(path.name for path in (build.folder / "dist/lib").iterdir())
    assert installed == ["libnet.a", "main.c", "net.netbake.h", "net.netbake.json"]
    np.testing.assert_allclose(np.loadtxt(build.folder / "answer.txt"), answer(weights()), atol=1e-4)
    assert (build.folder / "notes.txt").read_text().splitlines() == ["// note: text", ":app"]
    assert "link by UseModels" in build.failure("more=env.Program('other', ['//:net'])")

    build.declare('Install("dist", "//:app")\n' + LIBRARY + BINARY)
    assert re.search(r'SConstruct:3: no rule has the label "//:app"\n.*already declared', build.failure())
