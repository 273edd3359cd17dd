"""netbake compare, on models that a plugin's pass has broken."""

import shlex

import numpy as np
import pytest

from netbake.cli import main
from support import needs, programs
from support.specs import Project, noise, random_weights

SPEC = """
weights: net.npz
inputs:
  x: {shape: [2, 6]}
layers:
  - {name: first, op: linear, features: 6, bias: false}
  - {name: clip, op: relu}
  - {name: second, op: linear, features: 6, bias: false}
  - {name: size, op: onnx.Abs}
  - {name: skip, op: add, inputs: [size, first]}
  - {name: again, op: onnx.Abs}
  - {name: y, op: softmax}
"""
WEIGHTS = random_weights({"first.weight": (6, 6), "second.weight": (6, 6)})

# Forgets abs, or with FUSED only where it has been fused with a reduction.
FAULT = """
import netbake
from netbake import ir
from netbake.te.expr import Op
from netbake.te.rewrite import rewriter

@netbake.register_pass(0)
def forget_abs(function):
    if FUSED and "total" not in str(function):
        return function
    forget = rewriter(lambda node: node.args[0] if isinstance(node, Op) and node.name == "abs" else None)
    return function.with_body(ir.rewrite_expressions(function.body, forget))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.write("net.yaml", SPEC)
    project.write("net.npz", WEIGHTS)
    project.write("fault.py", FAULT.replace("FUSED", "False"))
    project.write("fused_fault.py", FAULT.replace("FUSED", "True"))
    return project


@pytest.fixture
def compare(project, capsys):
    def run(*flags, spec="net.yaml"):
        with pytest.raises(SystemExit) as ended:
            main(["compare", spec, *flags])
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


def cases():
    x = noise(3, 2, 6)
    first = x @ WEIGHTS["first.weight"].T
    powers = np.exp(abs(abs(np.maximum(first, 0) @ WEIGHTS["second.weight"].T) + first))
    return {"x": x, "y": powers / powers.sum(-1, keepdims=True)}


def test_a_sound_model_agrees(project, compare):
    project.write("check.npz", cases())
    status, text = compare("--data", "check.npz", "--target", "c")
    assert status == 0 and text.startswith("The compiled model agrees with the evaluator.\ny: largest error")


@pytest.mark.parametrize("fault", ["fault.py", "fused_fault.py"])
def test_it_names_the_first_layer_that_departs(compare, fault):
    status, text = compare("--plugins", fault, "--target", "native")
    assert status == 1
    assert "net.yaml:8:5: size: this is the first layer that departs from the evaluator\n" in text
    assert "size: case " in text and "computes second, size." in text


def test_it_runs_code_for_another_machine(compare, monkeypatch):
    monkeypatch.setenv("CC", shlex.join(programs.EMULATED["s390x"].cc))
    status, text = compare("--plugins", "fault.py", "--runner", needs.program("qemu-s390x"))
    assert status == 1 and "net.yaml:8:5: size: this is the first layer" in text


def test_it_finds_a_layer_that_only_feeds_the_state(project, compare):
    project.write(
        "stream.yaml",
        """
        inputs: {x: {shape: [8]}, memory: {shape: [8]}}
        layers:
          - {name: y, op: add, inputs: [x, memory]}
          - {name: kept, op: onnx.Abs}
        state: {memory: kept}
        outputs: [y]
        """,
    )
    status, text = compare("--plugins", "fault.py", "--target", "native", spec="stream.yaml")
    assert status == 1 and "stream.yaml:4:5: kept: this is the first layer" in text


def test_it_tells_wrong_answers_from_wrong_code(project, compare):
    project.write("check.npz", cases() | {"y": np.zeros((3, 2, 6))})
    status, text = compare("--data", "check.npz", "--target", "native")
    assert status == 1 and text.startswith("check.npz: the compiled model agrees with the evaluator, but not with")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data", "absent.npz"], "absent.npz"),
        (["--rtol", "nan"], "numbers from 0 up"),
        (["--runner", "'"], "cannot split"),
        (["--runner", "no-such-emulator", "--target", "native"], 'cannot run the runner "no-such-emulator"'),
    ],
)
def test_mistakes(compare, flags, cause):
    status, text = compare(*flags)
    assert status == 1 and cause in text
