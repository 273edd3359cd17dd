import numpy as np
import pytest

from netbake import NetbakeError
from netbake.te.function import collect_blocks
from support.onnx_graphs import assert_matches_onnxruntime, imported, noise, one_node


@pytest.mark.parametrize(
    ("x", "weight", "attributes"),
    [
        ((2, 3, 11), (5, 3, 4), {"strides": [3], "pads": [0, 5]}),
        ((1, 6, 7, 8), (4, 3, 2, 3), {"group": 2, "dilations": [3, 1], "pads": [1, 0, 2, 3]}),
        ((1, 3, 6, 7), (6, 1, 4, 2), {"group": 3, "auto_pad": "SAME_LOWER", "strides": [1, 2]}),
        ((1, 2, 6, 7), (3, 2, 4, 1), {"auto_pad": "SAME_UPPER", "strides": [3, 4]}),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"auto_pad": "VALID"}),
    ],
)
def test_conv(x, weight, attributes):
    assert_matches_onnxruntime(*one_node("Conv", noise(*x), list(noise(*weight)), noise(weight[0]), **attributes))


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "pads"),
    [
        (1, 3, 1, [0, 0]),
        (2, 2, 1, [0, 0]),
        (3, 1, 5, [4, 1]),
        (3, 2, 4, [3, 0]),
        (3, 3, 2, [1, 2]),
        (3, 4, 2, [0, 5]),
        (5, 2, 1, [7, 2]),
    ],
)
def test_each_phase_of_conv_transpose(kernel, stride, dilation, pads):
    geometry = {"strides": [stride], "dilations": [dilation], "pads": pads, "output_padding": [stride - 1]}
    weight = list(noise(4, 3, kernel))
    assert_matches_onnxruntime(*one_node("ConvTranspose", noise(2, 4, 6), weight, noise(6), group=2, **geometry))


@pytest.mark.parametrize("opset", [7, 11, 22])
@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"output_shape": [8, 13]},
        {"output_shape": [8, 13], "auto_pad": "SAME_UPPER"},
        {"pads": [1, 0, 0, 2], "group": 3},
    ],
)
def test_conv_transpose_padding(opset, attributes):
    x, weight = noise(1, 3, 4, 5), list(noise(3, 2, 3, 4))
    assert_matches_onnxruntime(*one_node("ConvTranspose", x, weight, strides=[2, 3], opset=opset, **attributes))


def test_conv_transpose_multiplies_each_input_by_each_weight_once():
    model, _ = one_node("ConvTranspose", noise(1, 3, 5, 5), noise(3, 7, 2, 2), strides=[2, 2])
    [node] = imported(model).graph.nodes
    [block] = [block for block in collect_blocks(node.expand()) if block.reduction is not None]
    assert block.output.size * np.prod([axis.extent for axis in block.reduction.axes]) == (5 * 5) * (3 * 7 * 2 * 2)


def test_col2im():
    geometry = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1]}
    assert_matches_onnxruntime(*one_node("Col2Im", noise(2, 12, 12), [6, 7], [2, 2], **geometry))


def test_col2im_of_few_windows_costs_what_its_input_does():
    geometry = {"strides": [5, 7], "dilations": [2, 1], "pads": [1, 0, 2, 1]}
    model, inputs = one_node("Col2Im", noise(2, 2 * 4 * 9, 3 * 3), [15, 24], [4, 9], **geometry)
    [node] = imported(model).graph.nodes
    assert all(block.reduction is None for block in collect_blocks(node.expand()))
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(
    ("op", "weight", "attributes", "message"),
    [
        ("Conv", (4, 3, 3, 3), {}, "does not fit 4 channels in 1 groups"),
        ("Conv", (4, 4, 3, 3), {"kernel_shape": [2, 2]}, r"has shape \[4, 4, 3, 3\], expected"),
        ("Conv", (4, 4, 6, 3), {}, "a window of 6 does not fit axis 2"),
        ("Conv", (4, 4, 3, 3), {"strides": [0, 1]}, "strides must be 2 integers of at least 1"),
        ("Conv", (4, 4, 3, 3), {"auto_pad": "SAME_UPER"}, 'Did you mean "SAME_UPPER"'),
        ("ConvTranspose", (3, 4, 3, 3), {}, r"expected \[batch, 3, size, size\]"),
        ("ConvTranspose", (4, 4, 3, 3), {"group": 3}, "4 channels do not make 3 equal groups"),
        ("ConvTranspose", (4, 4, 3, 3), {"pads": [4, 0, 4, 0]}, "leave nothing of axis 2"),
    ],
)
def test_mistakes(op, weight, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, noise(1, 4, 5, 5), noise(*weight), **attributes)[0])
