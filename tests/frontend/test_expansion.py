"""Blocks, includes and repeats."""

import numpy as np
import pytest

from support.specs import assert_close, noise, random_weights

FIRST = "inputs: {x: {shape: [1, 2]}}\n"


def test_blocks_nest_and_scope_names_and_weights(project):
    keys = [f"body.{i}.{part}" for i in range(2) for part in ("first.fc", "other.fc")]
    weights = random_weights({f"{key}.weight": (2, 2) for key in keys} | {"body.0.gain": [2], "body.1.gain": [2]})
    project.write("w.npz", weights)
    spec = """
        weights: w.npz
        inputs: {x: {shape: [1, 2]}}
        blocks:
          dense:
            args: {width: null, activation: relu}
            layers: [{name: fc, op: linear, features: $width, bias: false}, {op: $activation}]
          pair:
            args: {width: null}
            layers:
              - {name: first, op: dense, width: $width, activation: tanh}
              - {name: second, weights: other, op: dense, width: $width}
              - {op: add, inputs: [second, input, gain]}
        layers: [{name: body, op: pair, width: 2, repeat: 2}]
        outputs: [body, body.0.first.fc]
    """
    y = x = noise(1, 2)
    for i in range(2):
        hidden = np.tanh(y @ weights[f"body.{i}.first.fc.weight"].T)
        y = np.maximum(hidden @ weights[f"body.{i}.other.fc.weight"].T, 0) + y + weights[f"body.{i}.gain"]
    results = project.run(spec, x=x)
    assert_close(results["body"], y)
    assert_close(results["body.0.first.fc"], x @ weights["body.0.first.fc.weight"].T)

    places = project.load(spec).places
    assert list(places)[:5] == [
        f"body.0.{name}" for name in ("first.fc", "first.tanh#1", "second.fc", "second.relu#1", "add#1")
    ]
    assert places["body.1.add#1"] == "model.yaml:12:9"


def test_a_repeat_passes_its_other_inputs_to_every_link(project):
    spec = """
        inputs: {x: {shape: [1]}, step: {shape: [1]}}
        blocks: {down: {layers: [{op: sub, inputs: [input, input.1]}]}}
        layers: [{op: down, inputs: [x, step], repeat: 3}]
    """
    assert_close(project.run(spec, x=np.float32([10]), step=np.float32([2]))["output"], [4])


def test_a_block_hides_a_built_in_op_of_exactly_its_name(project):
    blocks = "blocks: {relu: {layers: [{op: sigmoid}]}, Tanh: {layers: [{op: tanh, repeat: 2}]}}\n"
    model = project.load(f"{FIRST}{blocks}layers: [{{op: relu}}, {{op: RELU}}, {{op: Tanh}}]")
    assert [node.op for node in model.graph.nodes] == ["Sigmoid", "Sigmoid", "Tanh", "Tanh"]


def test_includes_are_relative_to_their_file_and_may_meet(project):
    project.write("lib/base.yaml", "blocks: {base: {layers: [{op: tanh}]}}")
    project.write("lib/left.yaml", "include: base.yaml\nblocks: {left: {layers: [{op: base}]}}")
    model = project.load(f"{FIRST}include: [../lib/left.yaml, ../lib/base.yaml]\nlayers: [{{op: left}}]", "app/m.yaml")
    assert model.places == {"left#1.base#1.tanh#1": "lib/base.yaml:1:26"}


def test_faulty_includes(project):
    spec = f"{FIRST}include: [a.yaml]\nlayers: [{{op: relu}}]\n"
    assert project.error(spec).startswith('model.yaml:2:11: the file "a.yaml" does not exist')
    project.write("a.yaml", "include: [b.yaml]")
    project.write("b.yaml", "\n#\ninclude: [./a.yaml]")
    assert project.error(spec) == "b.yaml:2:11: include cycle: a.yaml -> b.yaml -> a.yaml"
    block = "blocks: {b: {layers: [{op: relu}]}}"
    project.write("a.yaml", block)
    assert 'model.yaml:4:10: the block "b" is defined twice\n  The first is at a.yaml:1:10.' in project.error(
        spec + block
    )
    for level in range(40):
        project.write(f"{'a' * (level + 1)}.yaml", f"include: {'a' * (level + 2)}.yaml")
    assert "includes nest past the limit of 32 levels" in project.error(spec)


def chain(levels, body):
    return ", ".join(f"b{i}: {body.replace('NEXT', f'b{i + 1}' if i + 1 < levels else 'relu')}" for i in range(levels))


@pytest.mark.parametrize(
    ("blocks", "layer", "message"),
    [
        ("a: {layers: [{op: b}]}, b: {layers: [{op: a}]}", "op: a", "block cycle: a -> b -> a"),
        ("a: {args: {n: null}, layers: [{op: relu}]}", "op: a", '3:10: a#1: the block "a" needs the key "n"'),
        ("a: {args: {size: 1}, layers: [{op: relu}]}", "op: a, sise: 1", '3:18: a#1: unknown key "sise" for the block'),
        ("a: {args: {size: 1}, layers: [{op: $sise}]}", "op: a", 'no argument "sise"\n  Did you mean "$size"?'),
        ("a: {args: {n: 1}, layers: [{op: linear, features: $n}]}", "op: a, n: many", "model.yaml:3:21: a#1.linear#1:"),
        ("a: {args: {name: 1}, layers: [{op: relu}]}", "op: a", 'an argument cannot be called "name"'),
        ("a: {layers: [{name: input, op: relu}]}", "op: a", "that name belongs to the block's input"),
        ("a: {layers: []}", "op: a", '"layers" cannot be empty'),
        ("", "op: relu, repeat: 1000000000", "past the limit of 50,000 layers"),
        (chain(30, "{layers: [{op: NEXT, repeat: 1000}]}"), "op: b0", "past the limit of 50,000 layers"),
        (chain(40, "{layers: [{op: NEXT}]}"), "op: b0", "blocks nest past the limit of 32 levels"),
        (chain(30, "{args: {v: 1}, layers: [{op: NEXT, v: [$v, $v, $v]}]}"), "op: b0", "limit of 1,000,000 values"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes(project, blocks, layer, message):
    assert message in project.error(f"{FIRST}blocks: {{{blocks}}}\nlayers: [{{{layer}}}]")
