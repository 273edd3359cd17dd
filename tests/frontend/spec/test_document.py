"""Specs as people save them."""

import json
import random
import unicodedata

import numpy as np
import pytest

from netbake import NetbakeError
from netbake.frontend.spec.parsing import _decode, parse
from support.specs import random_weights

CLEAN = """\
# Modèle
weights: poids.npz
inputs:
  entrée: {shape: [1, 3]}
layers:
  - name: tête
    op: linear
    features: 10
  - {op: leaky_relu, slope: 0.00001}
"""
FIRST = "inputs: {x: {shape: [2]}}\n"


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\xa0"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("0.00001", "1e-5"),
        CLEAN.replace("10", '"10"').replace("[1, 3]", "['1', '3']"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("linear", "Linear").replace("leaky_relu", "LEAKY_RELU"),
        CLEAN.replace("3]}", "3], dtype: FLOAT32}"),
        CLEAN.replace("poids.npz", r"[.\poids.npz]"),
        CLEAN.replace("    op: linear\n", "    bias: Yes\n    <<: {op: linear, features: 3}\n"),
        CLEAN.replace("weights: poids.npz\n", "") + "\n\nweights: poids.npz\nversion: 1\nblocks:\n",
        f"---\n{CLEAN}...\n",
    ],
)
def test_gives_the_same_graph_as_a_clean_file(project, saved):
    weights = random_weights({"tête.weight": (10, 3), "tête.bias": [10]})
    project.write("poids.npz", weights)
    project.write("autre dossier/poids.npz", {key: 2 * weight.astype("float64") for key, weight in weights.items()})
    graph = project.load(saved if isinstance(saved, bytes) else saved.encode(), "autre dossier/M.YML").graph
    assert json.dumps(graph.to_json()) == json.dumps(project.load(CLEAN).graph.to_json())


WESTERN = ["abcdefxyz_019", "éèàüñçßøÅœŠ", "\u2018\u2019“”—…€™", "±÷°µ§¤½¬\xa0"]
OTHERS = ["模型权重みモデル가중치", "😀🚀🧠✅", "→∑≤√│", "весаβάρη"]


def short_spec(rng, alphabets):
    def word():
        return "".join(rng.choices("".join(rng.sample(alphabets, 2)), k=rng.randint(1, 12)))

    comment, weights = f"# {word()} {word()}", f"weights: {word()}/{word()}.npz"
    lines = [comment, weights, f"inputs: {{{word()}: {{shape: [2]}}}}", f"layers: [{{name: {word()}, op: relu}}]"]
    end = rng.choice(["\n", "\r\n", "\r"])
    return end.join(rng.sample(lines, rng.choice([3, 4]))) + rng.choice(["", end])


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        *((name, "") for name in ("cp1252", "utf-8", "utf-16-le", "utf-16-be")),
        *((name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
    ],
)
def test_short_specs_decode_to_what_was_written(encoding, mark):
    rng = random.Random(0)
    for _ in range(300):
        text = short_spec(rng, WESTERN if encoding == "cp1252" else WESTERN + OTHERS)
        assert _decode((mark + text).encode(encoding), "model.yaml") == text


@pytest.mark.parametrize("word", ["é", "Ã©", "â€™", "¤¤¤¤¤¤", "😀"])
def test_valid_utf8_wins_over_windows_1252(word):
    assert parse(f"# coding: cp1252\nname: {word}".encode(), "model.yaml") == {"name": word}


def test_stray_byte_order_marks_are_dropped():
    assert parse("\ufeff\ufeffa: b\n\ufeffc: d".encode(), "model.yaml") == {"a": "b", "c": "d"}


@pytest.mark.parametrize(
    "path", ["é 1\xa02.npz", "'é 1\xa02.npz'", '"\\xe9 1\xa02.npz"', "&w\xa0é 1\xa02.npz", ">-\r\n  é 1\xa02.npz"]
)
def test_a_path_keeps_its_no_break_space(project, path):
    project.write("é 1\xa02.npz", {"a.weight": [[2.0, 3.0]], "a.bias": [1.0]})
    project.write("é 1 2.npz", {"a.weight": [[0.0, 0.0]], "a.bias": [0.0]})
    spec = f"# 模型😀\r\n{FIRST}weights:\xa0{path}\r\nlayers:\r\n\xa0\xa0- {{name: a, op: linear, features: 1}}"
    assert project.run(spec.encode(), x=np.ones(2, "float32"))["a"] == [6]


def test_names_are_text(project):
    names = ["no", "1", "1.10", "1.1", "010", "on", "null", "1e3"]
    layers = "".join(f"  - {{name: {name}, op: relu}}\n" for name in names)
    model = project.load(f"{FIRST}layers:\n{layers}outputs: [no, 1.10, 1.1, 010]")
    assert [node.layer for node in model.graph.nodes] == names[:5]
    assert list(model.places) == names
    assert list(model.graph.outputs) == ["no", "1.10", "1.1", "010"]


def aliases(levels):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else '1'] * 10)}]" for i in range(levels)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "model.yaml: the spec is empty"),
        ("- op: relu", "model.yaml:1:1: a spec must be a mapping"),
        ("dims: {}\ndims: {}", 'model.yaml:2:1: the key "dims" is repeated\n  The first is at model.yaml:1:1.'),
        ("layers:\n\t- op: relu", "model.yaml:2:1: YAML does not allow a tab here"),
        ("layers:\n  - op: relu\n\tname: a", "model.yaml:3:1: YAML does not allow a tab here"),
        ("layers:\n  - {op: relu, na", "is it truncated"),
        ("dims: {}\n---\ndims: {}", "model.yaml:3:1: a spec is one YAML document"),
        ("dims: {}\nlay\0\0", "model.yaml:2:4: the control character U+0000"),
        ("dims: {}\nlayers:\0\0\0", "model.yaml:2:8: the control character U+0000"),
        ("dims: {}\n\0", "model.yaml:2:1: the control character U+0000"),
        ("dims: {}\né\a".encode("cp1252"), "model.yaml:2:2: the control character U+0007"),
        ("# Modèle".encode("cp1252"), "model.yaml: the spec is empty"),
        ("dims: {}".encode("utf-16")[:-1], "model.yaml: the file is not UTF-16 text"),
        ("dims: {} # 、。 ".encode("shift-jis"), "model.yaml: the file is not WINDOWS-1252 text"),
        (bytes(range(128, 256)), "model.yaml: the file is not WINDOWS-1252 text"),
        ("layers: !!python/object/apply:os.getcwd []", "model.yaml:1:9: the tag"),
        ("layers: &self [*self]", 'model.yaml:1:16: the alias "*self" has no finished anchor'),
        ("```yaml\ndims: {}\n```", 'A value that starts with "`" needs quotes. Is this line YAML?'),
        ("? [a]\n: 1", "model.yaml:1:3: a key must be a name"),
        (
            aliases(12),
            "model.yaml:6:5: with aliases and arguments expanded, this is past the limit of 1,000,000 values",
        ),
        ("layers: " + "[" * 500, "model.yaml:1:40: nesting is past the limit of 32 levels"),
        ("#" * (8 << 20) + "\n", "past the limit of 8,388,608 bytes"),
        ("version: 2\nnew_key: 1", "model.yaml:1:10: this netbake reads version 1"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_unreadable_files(project, spec, message):
    assert message in project.error(spec)


def test_every_truncation_is_an_error_or_a_shorter_model(project):
    spec = f"{FIRST}layers:\n  - {{name: 'a', op: leaky_relu, slope: 0.5}}\n  - op: relu\noutputs: [a]\n"
    for length in range(len(spec)):
        try:
            assert project.load(spec[:length]).graph.nodes[0].attributes == {"alpha": 0.5}
        except NetbakeError as error:
            assert error.place.startswith("model.yaml")


def test_a_tuple_is_a_list_where_it_is_a_whole_value():
    text = b"a: (3, 3)  # rows\r\nb: {c: (1,n), d: (2,)}\ne: w (1, 2)\nf: (1, 2).npz\ng: 'h: (1, 2)'\ni: (1)"
    lists = {"a": ["3", "3"], "b": {"c": ["1", "n"], "d": ["2"]}}
    assert parse(text, "") == {**lists, "e": "w (1, 2)", "f": "(1, 2).npz", "g": "h: (1, 2)", "i": "(1)"}
