"""Small published networks, with the layers and shapes of their makers' ONNX files but seeded weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx

from benchmarks.networks import Net

_BOXES = 4420  # UltraFace's anchors, summed over its four feature maps


def go1_policy() -> onnx.ModelProto:
    """The walking policy for the Unitree Go1 in google-deepmind/mujoco_playground."""
    net = Net()
    x = net.op("Sub", "obs", net.weight("mean", (48,), std=0.1))
    x = net.op("Mul", x, net.weight("scale", (48,), 1.0, 0.1))
    for layer, (cin, cout) in enumerate(itertools.pairwise([48, 512, 256, 128, 24])):
        x = net.op("Mul", x, net.op("Sigmoid", x)) if layer else x
        weight = net.weight(f"dense{layer}.weight", (cin, cout), std=math.sqrt(2 / cin))
        x = net.op("Gemm", x, weight, net.weight(f"dense{layer}.bias", (cout,), std=0.05))
    net.op("Tanh", net.op("Split", x, axis=-1, outputs=["means", "spreads"]), outputs=["continuous_actions"])
    return net.model({"obs": (1, 48)}, {"continuous_actions": (1, 12)})


def mnist() -> onnx.ModelProto:
    """The digit classifier mnist-8 of the ONNX model zoo."""
    net, x = Net(), "image"
    for layer, (cin, cout, pool) in enumerate([(1, 8, 2), (8, 16, 3)]):
        x = net.op("Relu", net.conv(x, f"conv{layer}", cin, cout, 5, bias=True))
        x = net.op("MaxPool", x, kernel_shape=[pool] * 2, strides=[pool] * 2)
    weight, bias = net.weight("head.weight", (10, 256)), net.weight("head.bias", (10,), std=0.05)
    net.op("Gemm", net.op("Flatten", x), weight, bias, transB=1, outputs=["scores"])
    return net.model({"image": (1, 1, 28, 28)}, {"scores": (1, 10)})


def ultraface_rfb320() -> onnx.ModelProto:
    """The face detector version-RFB-320 of Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB."""
    net = Net()
    scores: list[str] = []
    offsets: list[str] = []

    def backbone(x: str, cin: int, blocks: Sequence[tuple[int, int]]) -> str:
        for cout, stride in blocks:
            x = net.op("Relu", net.conv_bn(x, cin, cin, 3, stride, group=cin))
            x, cin = net.op("Relu", net.conv_bn(x, cin, cout, 1)), cout
        return x

    def conv(x: str, cin: int, cout: int, k: int, stride: int = 1, group: int = 1) -> str:
        return net.conv(x, f"conv{len(net.nodes)}", cin, cout, k, stride, bias=True, group=group)

    def separable(x: str, cin: int, cout: int, stride: int = 1) -> str:
        return conv(net.op("Relu", conv(x, cin, cin, 3, stride, group=cin)), cin, cout, 1)

    def predict(x: str, cin: int, anchors: int, *, is_last: bool = False) -> None:
        for results, width in ((scores, 2), (offsets, 4)):
            y = conv(x, cin, anchors * width, 3) if is_last else separable(x, cin, anchors * width)
            results.append(net.op("Reshape", net.op("Transpose", y, perm=[0, 2, 3, 1]), net.constant([1, -1, width])))

    x = net.op("Relu", net.conv_bn("input", 3, 16, 3, 2))
    x = _receptive_field_block(net, backbone(x, 16, [(32, 1), (32, 2), (32, 1), (64, 2), (64, 1), (64, 1)]))
    predict(x, 64, anchors=3)
    x = backbone(x, 64, [(128, 2), (128, 1), (128, 1)])
    predict(x, 128, anchors=2)
    x = backbone(x, 128, [(256, 2), (256, 1)])
    predict(x, 256, anchors=2)
    x = net.op("Relu", separable(net.op("Relu", conv(x, 256, 64, 1)), 64, 256, stride=2))
    predict(x, 256, anchors=3, is_last=True)
    all_scores, all_offsets = net.op("Concat", *scores, axis=1), net.op("Concat", *offsets, axis=1)
    net.op("Softmax", all_scores, axis=2, outputs=["scores"])
    net.op("Concat", *_corners(net, all_offsets), axis=2, outputs=["boxes"])
    return net.model({"input": (1, 3, 240, 320)}, {"scores": (1, _BOXES, 2), "boxes": (1, _BOXES, 4)})


def _receptive_field_block(net: Net, x: str) -> str:
    branches = []
    for widths, dilation in (([8, 16], 2), ([8, 16], 3), ([8, 12, 16], 5)):
        y = net.conv_bn(x, 64, 8, 1)
        for cin, cout in itertools.pairwise(widths):
            y = net.op("Relu", net.conv_bn(y, cin, cout, 3))
        branches.append(net.conv_bn(y, 16, 16, 3, dilations=[dilation] * 2))
    joined = net.conv_bn(net.op("Concat", *branches, axis=1), 48, 64, 1)
    return net.op("Relu", net.op("Add", joined, net.conv_bn(x, 64, 64, 1)))


def _corners(net: Net, offsets: str) -> list[str]:
    """Each box's two corners, from its offsets to its anchor."""

    def pair(x: str, start: int) -> str:
        return net.op("Slice", x, net.constant([start]), net.constant([start + 2]), net.constant([2]))

    def by(kind: str, x: str, number: float) -> str:
        return net.op(kind, x, net.constant(np.float32(number)))

    centres = net.weight("anchor.centres", (1, _BOXES, 2), 0.5, 0.2)
    # The published file holds the anchors' sizes twice.
    sizes = [net.weight(f"anchor.sizes{copy}", (1, _BOXES, 2), 0.1, 0.02) for copy in range(2)]
    centre = net.op("Add", net.op("Mul", by("Mul", pair(offsets, 0), 0.1), sizes[0]), centres)
    size = net.op("Mul", net.op("Exp", by("Mul", pair(offsets, 2), 0.2)), sizes[1])
    boxes = net.op("Concat", centre, size, axis=2)
    return [net.op(kind, pair(boxes, 0), by("Div", pair(boxes, 2), 2)) for kind in ("Sub", "Add")]
