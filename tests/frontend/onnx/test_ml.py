"""`ai.onnx.ml` against ONNX Runtime. The evaluator runs every case, and both back ends one of each kind."""

import contextlib
import itertools
import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from netbake import NetbakeError, NetbakeWarning
from netbake.run.model import compile_imported
from support import needs
from support.onnx_graphs import (
    assert_gives,
    assert_same,
    imported,
    make_model,
    noise,
    run_compiled,
    run_evaluator,
    run_onnxruntime,
)

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Features and thresholds both come from these, so that they often tie.
EDGES = np.array([-np.inf, -2, -1, -0.0, 0, 1e-45, 0.5, 1, np.nextafter(np.float32(1), 2), 2, np.inf, np.nan], "f")
X = np.random.default_rng(0).choice(EDGES, (67, 4))


def ml(op, inputs="x", outputs="y", **attributes):
    return make_node(op, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def chain(nodes, x, outputs=None, version=3, **constants):
    model = make_model(nodes, {"x": x}, constants, outputs or nodes[-1].output)
    next(entry for entry in model.opset_import if entry.domain).version = version
    return model, {"x": x}


def check(node, x, *, compiled=False, version=3, atol=2e-6):
    model, inputs = chain([node], x, version=version)
    expected = run_onnxruntime(model, inputs)
    if compiled:
        assert_gives(model, inputs, expected, atol=atol)
    else:
        assert_same(run_evaluator(model, inputs), expected, atol=atol)


def floats(*shape, seed=0):
    return noise(*shape, seed=seed).ravel().tolist()


def forest(role, votes, depths=(0, 1, 3, 6), modes=MODES, thresholds=EDGES):
    """The attributes of random trees. `votes(random, tree)` gives a leaf's weights by target."""
    random, nodes, weights = np.random.default_rng(1), [], []

    def grow(tree, depth):
        number = nodes[-1][1] + 1 if nodes and nodes[-1][0] == tree else 0
        nodes.append(node := [tree, number, "LEAF", 0, 0.0, 0, 0, 0])
        if depth:
            test = [str(random.choice(modes)), random.integers(4), float(random.choice(thresholds)), random.integers(2)]
            node[2:] = *test, *random.permutation([grow(tree, depth - 1), grow(tree, random.integers(min(depth, 4)))])
        else:
            weights.extend((tree, number, *vote) for vote in votes(random, tree).items())
        return number

    for tree, depth in enumerate(depths):
        grow(tree, depth)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [*(f"nodes_{n}" for n in names.split()), *(f"{role}_{n}" for n in ("treeids", "nodeids", "ids", "weights"))]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def every(*targets, low=-1, high=1):
    return lambda random, _: {target: random.uniform(low, high) for target in targets}


def some(count, most):
    return lambda random, _: {t: random.normal() for t in random.permutation(count)[: random.integers(most) + 1]}


@pytest.mark.parametrize("name", ["ml_linear_classifier", "ml_tree_classifier", "multinomial_policy"])
def test_shared_cases(name):
    model, data = (
        onnx.load(needs.shared("faults", name, "model.onnx")),
        np.load(needs.shared("faults", name, "data.npz")),
    )
    assert_same(run_compiled(model, {"x": data["in0"]}), [data[f"out{n}"] for n in range(len(model.graph.output))])


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
def test_node_modes_with_ties_and_missing_values(modes):
    trees = forest("target", every(0), (0, 1, 1, 1, 2, 2, 3, 4, 6, 13), modes)
    check(ml("TreeEnsembleRegressor", n_targets=1, **trees), X, compiled=len(modes) > 1)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("count", "votes"), [(1, every(0)), (3, some(3, 3)), (19, some(19, 2))])
def test_aggregates(function, count, votes):
    trees = forest("target", votes) | {"n_targets": count, "base_values": floats(count)}
    check(
        ml("TreeEnsembleRegressor", aggregate_function=function, **trees), X, compiled=(function, count) == ("MIN", 19)
    )


@pytest.mark.parametrize("kind", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("count", [1, 3])
def test_post_transforms(kind, count):
    trees = forest("target", every(*range(min(count, 2)), low=0, high=0.25))
    check(
        ml("TreeEnsembleRegressor", n_targets=count, post_transform=kind, **trees),
        X,
        atol=2e-4 if kind == "PROBIT" else 2e-6,
    )


@pytest.mark.parametrize("x", [X[:1], np.nan_to_num(X).clip(-3, 3).astype("int64"), X.astype("float64") + 1e-12])
def test_trees_on_other_shapes_and_types(x):
    check(ml("TreeEnsembleClassifier", outputs="label y", classlabels_int64s=[0, 1], **forest("class", every(0))), x)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_trees_with_tensors_of_doubles(compiled):
    thresholds = [1, 1 + 1e-12, 1 - 1e-12]
    trees = forest("target", every(0), thresholds=thresholds) | {"base_values": [0.1]}
    for name in ("nodes_values", "target_weights", "base_values"):
        trees[f"{name}_as_tensor"] = from_array(np.array(trees.pop(name)))
    x = np.random.default_rng(0).choice([*thresholds, np.nan], (9, 4))
    check(ml("TreeEnsembleRegressor", n_targets=1, **trees), x, compiled=compiled)


@pytest.mark.parametrize("base", [None, floats(5)])
@pytest.mark.parametrize(
    "votes", [every(*range(5), low=0), some(5, 1), every(1, 3, high=0), lambda random, tree: {tree: random.normal()}]
)
def test_many_classes(votes, base):
    trees = forest("class", votes) | {"classlabels_int64s": [9, 7, 5, 3, 1], "base_values": base}
    check(ml("TreeEnsembleClassifier", outputs="label y", post_transform="SOFTMAX", **trees), X)


@pytest.mark.parametrize("kind", TRANSFORMS[:3])
@pytest.mark.parametrize(
    ("votes", "base"),
    [
        *itertools.product([every(0), every(0, low=0, high=0.25), every(1), every(0, 1)], [None, [0.1], [0.1, -0.2]]),
        *itertools.product([some(2, 1)], [None, [0.1, -0.2]]),  # with one, ONNX Runtime leaves some scores unwritten
    ],
)
def test_two_classes(votes, base, kind):
    trees = forest("class", votes, (1, 2, 3, 3)) | {"classlabels_int64s": [5, 7], "base_values": base}
    check(ml("TreeEnsembleClassifier", outputs="label y", post_transform=kind, **trees), X)


def test_tied_votes_go_to_the_first_class():
    random = np.random.default_rng(0)
    for classes in (2, 3):
        chosen = [random.permutation(np.arange(60) % classes) for _ in range(2)]  # by side, then by tree
        trees = forest("class", every(0), [1] * 60, MODES[:1], [0.0]) | {"nodes_featureids": [0] * 180}
        trees |= {"nodes_truenodeids": [1, 0, 0] * 60, "nodes_falsenodeids": [2, 0, 0] * 60}
        ids = np.stack(chosen, 1).ravel()
        trees |= {"class_ids": ids * (classes > 2), "class_weights": (ids if classes == 2 else 1 + 0 * ids) / 60}
        node = ml("TreeEnsembleClassifier", outputs="label y", classlabels_int64s=range(classes), **trees)
        label, y = run_compiled(*chain([node], noise(5, 4)))
        assert not label.any() and (y == y[0, 0]).all()


def tree_ensemble(dtype="float32", **changes):
    """Two trees, with two tests of membership."""
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_modes": from_array(np.array([6, 1, 6, 5], "uint8")),
        "nodes_splits": from_array(np.array([0, 1, 0, 2], dtype)),
        "nodes_missing_value_tracks_true": [1, 0, 0, 1],
        "membership_values": from_array(np.array([2, 40, 0, 1, 7, np.nan, 1, -2, np.nan], dtype)),
        "nodes_truenodeids": [1, 0, 2, 5],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 4],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": from_array(noise(6, dtype=dtype)),
    }
    return ml("TreeEnsemble", **attributes | changes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("number", range(4))
def test_tree_ensemble(dtype, number):
    x = X.round().astype(dtype)  # ONNX Runtime drops fractions to test membership. The node tests have some.
    with pytest.warns(NetbakeWarning, match="The standard swaps") if number in (1, 2) else contextlib.nullcontext():
        check(tree_ensemble(dtype, aggregate_function=number, post_transform=number), x, version=5)


def full_trees(count, depth):
    size = 2 ** (depth + 1) - 1
    trees, nodes = np.divmod(np.arange(count * size), size)
    is_leaf, random = nodes >= size // 2, np.random.default_rng(0)
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": random.integers(4, size=nodes.size),
        "nodes_values": random.normal(size=nodes.size),
        "nodes_truenodeids": (2 * nodes + 1) * ~is_leaf,
        "nodes_falsenodeids": (2 * nodes + 2) * ~is_leaf,
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": 0 * nodes[is_leaf],
        "target_weights": random.normal(size=is_leaf.sum()),
    }
    return ml("TreeEnsembleRegressor", n_targets=1, **{name: array.tolist() for name, array in attributes.items()})


@pytest.mark.parametrize("count", [5, pytest.param(123, marks=pytest.mark.thorough)])  # 8,191 nodes each
def test_a_forest_is_parameters_and_costs_its_depth(count):
    model, inputs = chain([full_trees(count, 12)], noise(3, 4))
    result = imported(model)
    assert len(json.dumps(result.graph.to_json())) < 4000
    compiled = compile_imported(result)
    assert compiled.report["flops"] < 3 * count * 12 * 20
    assert compiled.report["params_bytes"] < count * 8191 * 11
    assert_same(compiled.run(inputs).values(), run_onnxruntime(model, inputs), atol=1e-5)


def test_a_deep_tree_does_not_slow_the_shallow_ones():
    def steps(depths):
        trees = forest("target", every(0), depths, MODES[:1])
        graph = imported(chain([ml("TreeEnsembleRegressor", n_targets=1, **trees)], X)[0]).graph
        return sum(node.attributes.get("depth", 0) * node.outputs[0].shape[0] for node in graph.nodes)

    assert steps([100, *[2] * 50]) == 100 + 2 * 50


@pytest.mark.parametrize("kind", TRANSFORMS)
@pytest.mark.parametrize(("rows", "labels"), [(1, [4, 2]), (2, [4, 2]), (3, [4, 2, 8])])
def test_linear_models(rows, labels, kind):
    common = {"coefficients": floats(rows, 4), "intercepts": floats(rows), "post_transform": kind}
    check(ml("LinearClassifier", outputs="label y", classlabels_ints=labels, **common), noise(9, 4, dtype="float64"))
    check(ml("LinearRegressor", targets=rows, **common), noise(4))


def svm(sizes, kernel="RBF", has_probabilities=False, **attributes):
    classes, count = len(sizes), sum(sizes)
    pairs = classes * (classes - 1) // 2
    if has_probabilities:
        attributes |= {"prob_a": (-1 - abs(noise(pairs))).tolist(), "prob_b": floats(pairs, seed=1)}
    attributes |= {"vectors_per_class": sizes, "support_vectors": floats(count, 4), "rho": floats(pairs, seed=2)}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3], "coefficients": floats(classes - 1, count)}
    return ml("SVMClassifier", outputs="label y", classlabels_ints=range(10, 10 + classes), **attributes)


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(
    ("sizes", "kernel", "kind"),
    [
        *(([3, 2], "RBF", kind) for kind in TRANSFORMS[:3]),
        *(([1, 4, 2], kernel, "NONE") for kernel in ("LINEAR", "POLY", "SIGMOID")),
        ([2, 5, 1, 3, 3], "RBF", "SOFTMAX"),
    ],
)
def test_svm_classifier(sizes, kernel, kind, has_probabilities):
    node = svm(sizes, kernel, has_probabilities, post_transform=kind)
    check(node, noise(21, 4), atol=1e-5)


@pytest.mark.thorough
def test_svm_probabilities_compiled():
    check(svm([2, 5, 1, 3, 3], has_probabilities=True), noise(21, 4), compiled=True, atol=1e-5)


@pytest.mark.parametrize("coefficients", [noise(2, 4), abs(noise(2, 4)), noise(3, 4)])
def test_svm_classifier_without_support_vectors(coefficients):
    attributes = {"coefficients": coefficients.ravel().tolist(), "rho": [0.1], "kernel_params": [0.0, 0, 0]}
    check(ml("SVMClassifier", outputs="label y", classlabels_ints=range(len(coefficients)), **attributes), noise(21, 4))


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize(("count", "kernel"), [(0, "LINEAR"), (6, "RBF"), (6, "POLY")])
def test_svm_regressor(count, kernel, one_class):
    attributes = {"coefficients": floats(count or 4), "support_vectors": floats(count, 4) or None, "rho": [-0.1]}
    attributes |= {"n_supports": count, "kernel_type": kernel, "kernel_params": [0.2, 0.1, 5], "one_class": one_class}
    check(ml("SVMRegressor", **attributes), noise(9, 4))


INTEGERS = noise(6, 4, dtype="int64")
WITH_ZEROS = np.float32([[0, 0, 0], [-1, -2, -4], [0, -1, -3], [3, -4, 1]])
KEYS = np.random.default_rng(0).permutation(900)[:300]


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        *(
            ("Scaler", x, {"offset": floats(4), "scale": floats(4, seed=1)})
            for x in (X, X[0], INTEGERS, noise(2, 4, 3))
        ),
        ("Scaler", noise(2, 4, dtype="float64") + 1e6, {"offset": [1e6], "scale": [2.0]}),
        *(("Normalizer", WITH_ZEROS, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Normalizer", INTEGERS[0], {"norm": "L2"}),
        ("Binarizer", np.nan_to_num(X), {"threshold": 0.5}),
        ("Imputer", X, {"imputed_value_floats": floats(4), "replaced_value_float": np.nan}),
        ("Imputer", X, {"imputed_value_floats": [9.0], "replaced_value_float": 0.0}),
        ("Imputer", INTEGERS, {"imputed_value_int64s": [1, 2, 3, 4], "replaced_value_int64": int(INTEGERS[0, 0])}),
        ("OneHotEncoder", INTEGERS, {"cats_int64s": [3, -1, 0, 3, 2]}),
        ("OneHotEncoder", np.float32([1.5, -0.5, 7]), {"cats_int64s": [7, 0, 1], "zeros": 0}),
        ("LabelEncoder", np.arange(-1, 901), {"keys_int64s": KEYS, "values_floats": floats(300), "default_float": 9.0}),
        ("LabelEncoder", X, {"keys_floats": [1, np.nan, 1, 0, -np.inf], "values_int64s": range(5)}),
        ("LabelEncoder", X, {"keys_floats": [2.0], "values_floats": [3.0]}),
        (
            "LabelEncoder",
            INTEGERS,
            {
                "keys_tensor": from_array(np.arange(3)),
                "values_tensor": from_array(noise(3, dtype="float64")),
                "default_tensor": from_array(np.array([0.1])),
            },
        ),
        *(("FeatureVectorizer", x, {"inputdimensions": [5]}) for x in (INTEGERS, noise(2, 2, 3), noise(3))),
    ],
)
def test_preprocessors(op, x, attributes):
    check(ml(op, **attributes), x, version=4)


@pytest.mark.thorough
def test_a_pipeline():
    nodes = [
        ml("ArrayFeatureExtractor", "x numeric", "a"),
        ml("Imputer", "a", "b", imputed_value_floats=[1.0, 2.0], replaced_value_float=np.nan),
        ml("ArrayFeatureExtractor", "x category", "c"),
        ml("LabelEncoder", "c", "d", keys_floats=[np.nan, *np.arange(-19.0, 20)], values_int64s=range(40)),
        ml("OneHotEncoder", "d", "e", cats_int64s=[22, 19, 0]),
        ml("FeatureVectorizer", "b e", "y", inputdimensions=[2, 3]),
    ]
    model, inputs = chain(nodes, X, version=4, numeric=[[3, 0]], category=1)
    assert_gives(model, inputs, run_onnxruntime(model, inputs))


def test_an_unknown_category_fails_the_run_unless_zeros_are_allowed():
    model = compile_imported(imported(chain([ml("OneHotEncoder", cats_int64s=[4, 2], zeros=0)], np.array([2]))[0]))
    assert model.run({"x": [2]})["y"].tolist() == [[0, 1]]
    for unknown in (1, 3, 5):
        with pytest.raises(NetbakeError, match="index"):
            model.run({"x": [unknown]})


PETS = ["dog", "caté", "*/"]
CLASSIFY = ml(
    "LinearClassifier", outputs="pet p", classlabels_strings=PETS, coefficients=floats(3, 4), intercepts=floats(3)
)
BEST = make_node("ArgMax", ["x"], ["best"], axis=1)


def test_labels_are_in_the_report():
    nodes = [CLASSIFY, make_node("Identity", ["pet"], ["label"]), ml("ZipMap", "p", "map", classlabels_strings=PETS)]
    model, inputs = chain(nodes, noise(9, 4), ["label", "map", "p"])
    compiled, (texts, maps, _) = compile_imported(imported(model)), run_onnxruntime(model, inputs)
    assert [output.get("labels") for output in compiled.report["outputs"]] == [PETS, PETS, None]
    label, table, _ = compiled.run(inputs).values()
    assert [PETS[place] for place in label] == list(texts)
    np.testing.assert_allclose(table, [[row[pet] for pet in PETS] for row in maps], atol=1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        [
            BEST,
            ml("ArrayFeatureExtractor", "names best", "a"),
            make_node("Flatten", ["a"], ["b"]),
            make_node("Cast", ["b"], ["y"], to=8),
        ],
        [BEST, ml("CategoryMapper", "best", cats_int64s=[2, 0, 1], cats_strings=PETS)],
        [BEST, ml("LabelEncoder", "best", keys_int64s=[3, 1], values_strings=PETS[:2], default_string="other")],
        [CLASSIFY, ml("CategoryMapper", "pet", cats_int64s=[20, 10], cats_strings=PETS[1::-1])],
        [CLASSIFY, ml("LabelEncoder", "pet", keys_strings=PETS[1:], values_strings=["a", "b"])],
        [CLASSIFY, ml("OneHotEncoder", "pet", cats_strings=["*/", "cow", "dog"])],
        [CLASSIFY, make_node("Concat", ["names", "pet"], ["y"], axis=0)],
    ],
)
def test_text_goes_by_its_place(nodes):
    model, inputs = chain(nodes, noise(21, 4), names=np.array(["a", "dog", "c", "a"], object))
    [y], labels = run_evaluator(model, inputs), imported(model).graph.labels.get("y")
    assert (np.array(labels)[y] if labels else y).tolist() == run_onnxruntime(model, inputs)[0].tolist()


def broken_trees(**changes):
    return ml("TreeEnsembleRegressor", **forest("target", every(0), [1]) | {"n_targets": 1} | changes)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([broken_trees(nodes_truenodeids=[0, 0, 0])], "form a cycle"),
        ([broken_trees(nodes_truenodeids=[4, 0, 0])], "tree 0 has no node 4"),
        ([broken_trees(nodes_nodeids=[0, 1, 1])], "have one id"),
        ([broken_trees(nodes_featureids=[4, 0, 0])], "nodes_featureids holds 4"),
        ([broken_trees(nodes_values=[1.0])], '"nodes_values" has 1 values, expected 3'),
        ([broken_trees(nodes_values=["a"] * 3)], "cannot hold str"),
        ([broken_trees(nodes_modes=["BRANCH", "LEAF", "LEAF"])], 'unknown mode "BRANCH"'),
        ([broken_trees(target_ids=[0, 1])], "targets holds 1"),
        ([broken_trees(n_targets=2**40)], "past the limit"),
        ([broken_trees(post_transform="SOFT")], 'unknown post_transform "SOFT"'),
        ([broken_trees(n_target=1)], 'no attribute "n_target"'),
        ([broken_trees(nodes_treeids=from_array(noise(3)))], "cannot be a tensor"),
        ([tree_ensemble(nodes_splits=from_array(np.array(["a"] * 4, object)))], "string is not supported"),
        ([tree_ensemble(tree_roots=[4])], "tree_roots holds 4"),
        ([tree_ensemble(membership_values=None)], "0 sets for 2 branches"),
        ([ml("LinearRegressor", coefficients=floats(3))], "has 3 values, expected 4"),
        ([svm([1, 1], "CUBIC")], 'unknown kernel_type "CUBIC"'),
        ([ml("Scaler", scale=floats(3))], "expected 1 or 4"),
        ([ml("LabelEncoder", keys_strings=["a"], values_int64s=[1])], "the keys are text, but the input is float32"),
        ([ml("ZipMap", classlabels_int64s=[1])], "does not end with the 1 labels"),
        ([CLASSIFY, make_node("Cast", ["pet"], ["y"], to=1)], "Cast on text"),
        ([ml("DictVectorizer")], "unsupported operators: ai.onnx.ml.DictVectorizer"),
    ],
)
def test_mistakes(nodes, cause):
    with pytest.raises(NetbakeError, match=cause):
        imported(chain(nodes, X)[0])
