"""The worked example of docs/architecture.md is what the compiler gives. An ellipsis stands for any text."""

import json
import re

from netbake import Target, Trace
from netbake.codegen.llvm.objects import optimized_module
from netbake.driver.pipeline import Options, compile_source
from netbake.target import llvm
from support.needs import ROOT
from support.specs import random_weights

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_each_stage_shows_the_lines_on_the_page(project):
    (_, spec), *stages = re.findall(
        r"```(yaml|python|text|llvm|asm)\n(.*?)```", PAGE[PAGE.index("```yaml") :], re.DOTALL
    )
    vectors = ["conv.bias", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"]
    project.write("net.npz", random_weights({"conv.weight": (16, 4, 3, 3), **dict.fromkeys(vectors, (16,))}))
    compile_source(project.write("net.yaml", spec), Options(name="net", target="x86-64-v3", dump=True), project.folder)

    folder, target = project.folder / "net.netbake", Target("x86-64-v3")
    [(symbol, description)] = json.loads((folder / "plan.json").read_text())["kernels"].items()
    passes, loops, text = (
        (folder / f).read_text() for f in ("passes.txt", f"kernels/{symbol}.txt", f"kernels/{symbol}.ll")
    )
    trace = Trace.from_json(json.loads(description)["trace"]).as_python()
    assembly = llvm.target_machine(target.machine).emit_assembly(optimized_module(text, target))
    for (_, shown), made in zip(stages, [passes, passes, trace, loops, loops, text, assembly], strict=True):
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
            assert re.search(pattern, re.sub(r"[ \t]+", " ", made)), line


def test_the_files_that_it_names_exist():
    for name in re.findall(r"`([\w/]+(?:\.py|/))`", PAGE):
        folders = ("", "compiler/netbake", "site_scons/netbake_scons")
        assert any((ROOT / folder / name).exists() for folder in folders), name
