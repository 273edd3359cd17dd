import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import netbake
from netbake import NetbakeError
from netbake.driver.pipeline import Options, compile_source
from netbake.driver.plugins import plugged_in
from netbake.frontend.layers import find_layer_type
from netbake.scopes import isolated
from support import needs
from support.onnx_graphs import one_node, run_evaluator
from support.specs import Project, assert_close, noise

EXAMPLE = needs.ROOT / "models" / "custom_op"
SPEC = """
inputs: {x: {shape: [3, 5]}}
layers: [{name: y, op: scale}]
"""
SCALE = """
import netbake
from netbake import ir, te

@netbake.operator("scale")
def scale(x):
    return x * {factor}
"""
NEGATE = """
@netbake.register_pass(1)
def negate(function):
    def rule(statement):
        if isinstance(statement, ir.Store):
            return (ir.Store(statement.tensor, statement.indices, -statement.value),)
    return function.with_body(ir.rewrite_statements(function.body, rule))
"""
UNROLL = """
@netbake.default_schedule.register("cpu")
def unroll(schedule, goal):
    schedule.unroll(schedule.get_loops(schedule.get_block(schedule.function.outputs[0].name))[0])
"""
X = noise(3, 5)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.write("model.yaml", SPEC)
    return project


def run(*plugins):
    return netbake.compile("model.yaml", plugins=plugins).run({"x": X})["y"]


def kernels(src, folder, **attributes):
    """The steps of each kernel's trace, and its source."""
    compile_source(src, Options(name="m", **attributes), folder)
    plan = json.loads((folder / "m.netbake" / "plan.json").read_text())
    for symbol, description in plan["kernels"].items():
        steps = [step.kind.name for step in netbake.Trace.from_json(json.loads(description)["trace"]).instructions]
        yield steps, (folder / "m.netbake" / "kernels" / f"{symbol}.ll").read_text()


def test_the_example_serves_a_spec_and_an_onnx_node(tmp_path):
    node = (
        '<ir_version: 9, opset_import: ["": 21, "com.example": 1]> g (float[2, 100] samples) => (float[2, 100] shaped)'
    )
    onnx.save(
        onnx.parser.parse_model(node + "{ shaped = com.example.Snake <alpha = 2.0> (samples) }"), tmp_path / "m.onnx"
    )
    x = 3 * noise(2, 100)
    for source in (EXAMPLE / "wave.yaml", tmp_path / "m.onnx"):
        model = netbake.compile(source, plugins=[EXAMPLE / "snake.py"])
        assert_close(model.run({"samples": x})["shaped"], x + np.sin(2 * x) ** 2 / 2)
        with pytest.raises(NetbakeError, match="Snake"):
            netbake.compile(source)


@pytest.mark.parametrize(("target", "is_its_key"), [("x86-64-v3", True), ("aarch64", True), ("x86-64", False)])
def test_the_examples_schedule_goes_by_key_and_its_pass_runs_everywhere(tmp_path, target, is_its_key):
    [(_, source)] = kernels(EXAMPLE / "wave.yaml", tmp_path, target=target, plugins=[EXAMPLE / "snake.py"])
    assert ("<32 x float>" in source) == is_its_key
    assert "sinf" not in source


def test_nothing_leaks_into_the_next_model(project, tmp_path):
    project.write("a.py", SCALE.format(factor=2) + NEGATE + UNROLL)
    project.write("b.py", SCALE.format(factor=3))
    for _ in range(2):
        assert_close(run("a.py"), -2 * X)
        assert_close(run("b.py"), 3 * X)
    [(with_a, _)] = kernels("model.yaml", tmp_path / "a", target="native", plugins=["a.py"])
    [(with_b, _)] = kernels("model.yaml", tmp_path / "b", target="native", plugins=["b.py"])
    assert (with_a[-1], with_b[-1]) == ("unroll", "vectorize")
    assert netbake.default_schedule.resolve("native").key is None


def test_nothing_leaks_into_another_thread(project):
    both_loaded = threading.Barrier(2, timeout=30)

    def load(name):
        project.write(f"{name}.py", f"import netbake\nnetbake.register_instruction('mine')(lambda _: '{name}')")
        with plugged_in([f"{name}.py"], Path):
            both_loaded.wait()
            return netbake.get_instruction("mine").apply(None)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(load, "ab")) == ["a", "b"]


def test_an_edit_takes_effect_at_once(project):
    for factor in (2, 3):
        project.write("ops.py", SCALE.format(factor=factor))
        assert_close(run("ops.py"), factor * X)


def test_a_plugin_may_import_a_module_that_registers(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    project.write("company_operators.py", SCALE.format(factor=2))
    project.write("ops.py", "import company_operators")
    assert_close(run("ops.py"), 2 * X)
    assert "company_operators" not in sys.modules
    with pytest.raises(NetbakeError, match="scale"):
        run()


def test_a_plugins_instruction_replays_in_the_step_that_lowers(project):
    instruction = """
@netbake.register_instruction("unroll_all")
def unroll_all(schedule, block):
    for loop in schedule.get_loops(block):
        schedule.unroll(loop)

@netbake.default_schedule.register("cpu")
def rule(schedule, goal):
    schedule.apply("unroll_all", schedule.get_block(schedule.function.outputs[0].name))
"""
    project.write("ops.py", SCALE.format(factor=2) + instruction)
    assert_close(run("ops.py", "ops.py"), 2 * X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndef f(:", r"^ops\.py:1: "),
        ("import no_such_module", r"^ops\.py:1: ModuleNotFoundError"),
        ("raise SystemExit(3)", r"^ops\.py:1: SystemExit"),
        (SCALE.format(factor="undefined"), r"^ops\.py:6: NameError"),
        (SCALE.format(factor="te.placeholder([7])"), r"(?s)model\.yaml:2:.*do not broadcast.*ops\.py:6"),
        (SCALE.format(factor="2").replace("x * 2", "None"), r"scale must return a tensor"),
        (SCALE.format(factor=2) * 2, r'^ops\.py:\d+: the operator "scale" is already defined'),
        (SCALE.format(factor=2).replace('("scale")', ""), r"^ops\.py:4: operator takes a name"),
        (SCALE.format(factor=2) + UNROLL.replace("[0])", "[9])"), r"^ops\.py:10: IndexError"),
        (SCALE.format(factor=2) + NEGATE.replace("return function.", "function."), r'^ops\.py:8: y: the pass "negate"'),
    ],
)
def test_mistakes_are_reported_at_their_line(project, text, message):
    project.write("ops.py", text)
    with pytest.raises(NetbakeError, match=message):
        run("ops.py")
    project.write("ops.py", SCALE.format(factor=1))
    with plugged_in(["ops.py"], Path):
        assert netbake.default_schedule.resolve("c").key is None


def test_plugins_are_a_list_of_files_that_exist(project):
    with pytest.raises(NetbakeError, match=r'cannot read the plugin "absent\.py"'):
        run("absent.py")
    with pytest.raises(NetbakeError, match="plugins must be a list"):
        netbake.compile("model.yaml", plugins="ops.py")


def test_a_build_keeps_models_apart_in_one_worker_and_redoes_what_an_edit_changes(project):
    project.write(
        "model.yaml", SPEC.replace("[{", "[{name: r, op: relu, inputs: [x]}, {inputs: [x], ") + "outputs: [y, r]"
    )
    project.write("a.py", SCALE.format(factor=2) + NEGATE)
    project.write("b.py", SCALE.format(factor=3))
    project.write(
        "main.c",
        """
        #include <stdio.h>
        #include "a.netbake.h"
        #include "b.netbake.h"
        int main(void) {
          static unsigned char arena[A_ARENA_BYTES + B_ARENA_BYTES];
          netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
          float x[15] = {1}, from_a[15], from_b[15], r[15];
          a_run(&context, &(a_inputs){x}, &(a_outputs){from_a, r});
          b_run(&context, &(b_inputs){x}, &(b_outputs){from_b, r});
          printf("%g %g", from_a[0], from_b[0]);
        }
        """,
    )
    project.write(
        "SConstruct",
        """
        import netbake
        env = Environment(tools=["default", netbake.tool])
        for name in "ab":
            env.ModelLibrary(name=name, src="model.yaml", target="native", plugins=[f"{name}.py"])
        env.ModelBinary(name="main", srcs=["main.c"], deps=[":a", ":b"])
        """,
    )

    def build():
        log = subprocess.check_output([sys.executable, "-m", "SCons", "-Q", "-j1"], text=True)
        return re.findall(r"netbake codegen (\w+)_", log), subprocess.check_output(["./main"], text=True), log

    assert build()[1] == "-2 3"
    project.write("a.py", SCALE.format(factor=2) + NEGATE + "# only a comment")
    assert build()[:2] == ([], "-2 3")
    project.write("a.py", SCALE.format(factor=5) + NEGATE)
    compiled, printed, log = build()
    assert (compiled, printed) == (["a_scale"], "-5 3")
    assert not re.search(r"netbake \w+ b", log)


def test_a_plugin_comes_before_a_built_in_operator_whose_name_differs_only_in_case():
    with isolated():
        netbake.operator("scale")(lambda x: x + 1)
        assert [find_layer_type(op, 21).operator.is_built_in for op in ("SCALE", "onnx.Scale")] == [False, True]


@pytest.mark.parametrize("name", ["Scale", "com.microsoft.Gelu", "Clip"])
def test_a_plugin_replaces_a_built_in_operator(name):
    model, inputs = one_node(name, X)
    with isolated():
        netbake.operator(name)(lambda x: x + 1)
        assert_close(run_evaluator(model, inputs)[0], X + 1)
