"""What `te` refuses, and its evaluator and its JSON against NumPy."""

import json
import random

import numpy as np
import pytest

from netbake import NetbakeError, te
from netbake.te.serialize import function_from_json, function_to_json
from support import workloads

X, N, K = te.placeholder((4, 3), name="X"), te.placeholder((4,), "int32", name="N"), te.reduce_axis(3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "make", [workloads.dense_layer, workloads.convolution, workloads.softmax, workloads.recurrence]
)
def test_a_function_survives_json_and_evaluates_as_numpy_does(make, seed):
    function, inputs, expected = make(random.Random(seed))
    again = function_from_json(json.loads(json.dumps(function_to_json(function))))
    assert (str(again), function_to_json(again)) == (str(function), function_to_json(function))
    np.testing.assert_allclose(te.evaluate(again, *inputs)[0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: te.placeholder(4), "a shape is a sequence"),
        (lambda: te.placeholder((-1,)), "negative"),
        (lambda: te.placeholder((4,), "flaot32"), 'Did you mean "float32"'),
        (lambda: X[0], "takes 2 indices"),
        (lambda: X[0.5, 0], "must be an integer"),
        (lambda: X + te.placeholder((4,)), "do not broadcast"),
        (lambda: X[0, 0] + N[0], "both float32 and int32"),
        (lambda: te.exp(N), "does not apply to int32"),
        (lambda: te.compute((4, 3), lambda i: N[i]), "the formula takes 1"),
        (lambda: te.compute((4,), lambda i: max(X[i, 0], 0)), "Use te.where"),
        (lambda: te.compute((4,), lambda i: X[i, K]), 'uses the axis "k" outside'),
        (lambda: te.compute((4,), lambda i: te.sum(X[i, 0], axis=i)), "te.reduce_axis"),
        (lambda: te.compute((4,), lambda i: te.sum(X[i, K], K) + te.max(X[i, K], K)), "more than one reduction"),
        (lambda: te.create_function(X), "takes a list"),
        (lambda: te.create_function([X, X]), "twice"),
        (lambda: te.create_function([-X]), '"X" is read, but is not among the arguments'),
        (lambda: te.create_function([X, X * te.var("scale")]), '"scale" is read'),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(NetbakeError, match=message):
        mistake()
