"""Linear models and support vector machines."""

from __future__ import annotations

import numpy as np

from netbake.errors import NetbakeError
from netbake.frontend.onnx.call import Call
from netbake.frontend.onnx.ml import scores
from netbake.frontend.onnx.ml.attributes import Attributes
from netbake.te import Tensor
from netbake.te.dtypes import Array


def _linear(call: Call, attributes: Attributes, x: Tensor, targets: int, bias: Tensor) -> Tensor:
    return call.emit("Gemm", x, attributes.stored("coefficients", targets, x.shape[1]), bias, transB=1)


def linear_regressor(call: Call, attributes: Attributes) -> Tensor:
    if (targets := call.attribute("targets", int, 1)) < 1:
        raise NetbakeError(f"there must be at least one target, not {targets}")
    x = scores.rows(call)
    attributes.array("coefficients", "float32", targets * x.shape[1])  # bounds the count before zeros are made for it
    y = _linear(call, attributes, x, targets, attributes.stored("intercepts", targets, is_optional=True))
    return scores.transformed(call, y, scores.post_transform(attributes))


def linear_classifier(call: Call, attributes: Attributes) -> list[Tensor]:
    x, labels = scores.rows(call), scores.class_labels(attributes, "classlabels_ints", 2)
    is_binary = labels.size == 2 and attributes.array("coefficients", "float32").size == x.shape[1]
    count, kind = 1 if is_binary else labels.size, scores.post_transform(attributes)
    y = _linear(call, attributes, x, count, attributes.stored("intercepts", count, is_optional=True))
    if is_binary:
        both = scores.both_classes(call, y, kind, is_probability=True)
        return [scores.pick(call, labels, scores.exceeds(call, y, 0)), both]
    return [scores.pick(call, labels, scores.best_class(call, y)), scores.transformed(call, y, kind)]


def _kernels(call: Call, attributes: Attributes, x: Tensor, count: int) -> Tensor:
    gamma, coef0, degree = np.append(attributes.array("kernel_params", "float32", 3, 0), np.zeros(3, "float32"))[:3]
    vectors, kind = (
        attributes.stored("support_vectors", count, x.shape[1]),
        call.attribute("kernel_type", str, "LINEAR"),
    )
    settings = attributes.weight("gamma", np.array(gamma)), attributes.weight("coef0", np.array(coef0))
    return call.emit("netbake.Kernel", x, vectors, *settings, kind=kind, degree=float(degree))


def _first_rho(attributes: Attributes) -> Tensor:
    if not (rho := attributes.array("rho", "float32")).size:
        raise NetbakeError('the attribute "rho" needs a value')
    return attributes.weight("rho", rho[:1])


def svm_regressor(call: Call, attributes: Attributes) -> Tensor:
    x, count = scores.rows(call), call.attribute("n_supports", int, 0)
    y = _linear(call, attributes, _kernels(call, attributes, x, count) if count > 0 else x, 1, _first_rho(attributes))
    if call.attribute("one_class", int, 0):
        return call.emit("Where", call.emit("Greater", y, np.zeros((), y.dtype)), *np.array([[1], [-1]], y.dtype))
    return y


def svm_classifier(call: Call, attributes: Attributes) -> list[Tensor]:
    x, labels = scores.rows(call), scores.class_labels(attributes, "classlabels_ints", 2)
    classes, kind = labels.size, scores.post_transform(attributes)
    sizes, has_probabilities = attributes.array("vectors_per_class", "int64", classes, 0), call.attributes.get("prob_a")
    if not sizes.any():
        y = _linear(call, attributes, x, classes, _first_rho(attributes))
        best = scores.best_class(call, y)
        if classes == 2 and not has_probabilities:  # a high score, whichever class has it, stands for the second
            least = np.nextafter(np.float32(0.5), 0) if (attributes.array("coefficients", "float32") >= 0).all() else 0
            is_high = scores.exceeds(call, call.emit("ReduceMax", y, np.array([1])), float(least))
            best = call.emit("Where", is_high, np.array(1), best)
        return [scores.pick(call, labels, best), scores.transformed(call, y, kind)]

    if sizes.min() < 0:
        raise NetbakeError(f'the attribute "vectors_per_class" holds {sizes.min()}')
    pairs = np.triu_indices(classes, 1)

    def by_pair(name: str) -> Tensor:
        table = np.zeros((classes, classes), "float32")
        table[pairs] = attributes.array(name, "float32", pairs[0].size)
        return attributes.weight(name, table + table.T)

    kernels = _kernels(call, attributes, x, sum(sizes.tolist()))
    decisions = call.emit("netbake.Decide", kernels, *_by_class(attributes, sizes), by_pair("rho"))
    label = scores.pick(call, labels, scores.best_class(call, call.emit("netbake.Vote", decisions)))
    if has_probabilities:
        y = call.emit("netbake.Couple", decisions, by_pair("prob_a"), by_pair("prob_b"))
        return [label, scores.transformed(call, y, kind)]
    y = call.emit("Gather", call.emit("Flatten", decisions), pairs[0] * classes + pairs[1], axis=1)
    if classes == 2:
        return [label, scores.both_classes(call, y, kind, is_probability=kind != "NONE")]
    return [label, scores.transformed(call, y, kind)]


def _by_class(attributes: Attributes, sizes: Array) -> list[Tensor]:
    """The vectors of each class and their weights against each other, padded with zero weights to the largest."""
    classes, count = sizes.size, sizes.sum()
    given = attributes.array("coefficients", "float32", (classes - 1) * count).reshape(classes - 1, count)
    members = np.zeros((classes, sizes.max()), "int32")
    coefficients = np.zeros((*members.shape, classes), "float32")
    for i, own in enumerate(np.split(np.arange(count), sizes.cumsum()[:-1])):
        members[i, : own.size] = own
        coefficients[i, : own.size] = np.insert(given[:, own], i, 0, axis=0).T
    return [attributes.weight("members", members), attributes.weight("coefficients", coefficients)]
