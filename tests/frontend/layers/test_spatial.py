"""The expected values follow the formulas of PyTorch's manual, in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from netbake import NetbakeError
from support.specs import assert_close, noise, random_weights


def windows(x, kernel, stride, pads, dilation=(1, 1), fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    return sliding_window_view(padded, spans, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolve(x, weight, bias=None, stride=(1, 1), pads=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    patches = np.split(windows(x, weight.shape[2:], stride, pads, dilation), groups, axis=1)
    parts = [np.einsum("ncyxij,ocij->noyx", *pair) for pair in zip(patches, np.split(weight, groups), strict=True)]
    return np.concatenate(parts, axis=1) + (0 if bias is None else bias[:, None, None])


@pytest.mark.parametrize(
    ("keys", "shape", "options"),
    [
        ("kernel: 3", (6, 4, 3, 3), {}),
        ("kernel: 3, padding: valid", (6, 4, 3, 3), {}),
        ("kernel: [3, 2], stride: [2, 1], padding: [1, 0]", (6, 4, 3, 2), {"stride": (2, 1), "pads": [(1, 1), (0, 0)]}),
        ("kernel: (3, 3), stride: (2, 3), dilation: (1,)", (6, 4, 3, 3), {"stride": (2, 3)}),
        ("kernel: 2, dilation: 2, groups: 2", (6, 2, 2, 2), {"dilation": (2, 2), "groups": 2}),
        ("kernel: 2, dilation: [1, 3], padding: same", (6, 4, 2, 2), {"dilation": (1, 3), "pads": [(0, 1), (1, 2)]}),
    ],
)
def test_conv2d(run_layer, keys, shape, options):
    x, weights = noise(2, 4, 7, 9), random_weights({"weight": shape, "bias": [6]})
    assert_close(run_layer(f"conv2d, channels: 6, {keys}", x, weights=weights), convolve(x, **weights, **options))


@pytest.mark.parametrize(("mode", "in_numpy"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")])
def test_padding_modes(run_layer, mode, in_numpy):
    x, weights = noise(1, 2, 5, 6), random_weights({"weight": (3, 2, 4, 3), "bias": [3]})
    y = run_layer(f"conv2d, channels: 3, kernel: [4, 3], padding: same, padding_mode: {mode}", x, weights=weights)
    assert_close(y, convolve(np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 1)], in_numpy), **weights))


def test_conv1d_without_bias(run_layer):
    x, weight = noise(2, 4, 11), noise(6, 4, 3)
    y = run_layer("conv1d, channels: 6, kernel: 3, stride: 2, padding: 2, bias: false", x, weights={"weight": weight})
    assert_close(y, convolve(x[:, :, None], weight[:, :, None], stride=(1, 2), pads=[(0, 0), (2, 2)])[:, :, 0])


def test_conv_transpose2d(run_layer):
    x, weights = noise(2, 4, 3, 5), random_weights({"weight": (4, 3, 3, 2), "bias": [6]})
    full = np.zeros((2, 2, 3, 8, 11))
    for i, j in np.ndindex(3, 2):
        taps = weights["weight"][:, :, i, j].reshape(2, 2, 3)
        full[..., i : i + 6 : 2, j : j + 10 : 2] += np.einsum("ngcyx,gco->ngoyx", x.reshape(2, 2, 2, 3, 5), taps)
    keys = "conv_transpose2d, channels: 6, kernel: [3, 2], stride: 2, padding: [1, 0], output_padding: 1, groups: 2"
    expected = full.reshape(2, 6, 8, 11)[:, :, 1:-1] + weights["bias"][:, None, None]
    assert_close(run_layer(keys, x, weights=weights), expected)


def test_conv_transpose1d(run_layer):
    x, weight = noise(2, 4, 5), noise(4, 3, 4)
    full = np.zeros((2, 3, 12))
    for tap in range(4):
        full[..., tap : tap + 10 : 2] += np.einsum("ncx,co->nox", x, weight[..., tap])
    keys = "conv_transpose1d, channels: 3, kernel: 4, stride: 2, padding: 1, bias: false"
    assert_close(run_layer(keys, x, weights={"weight": weight}), full[..., 1:-1])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_dilated_max_pool_passes_on_nans(run_layer, dtype):
    x = noise(1, 3, 7, 19).astype(dtype)
    x[0, 0, 2, 2], x[0, 0, 4, 17], x[0, 1, 2, 4], x[0, 2, :, :9] = np.nan, -np.nan, np.inf, -np.inf
    expected = windows(x, (2, 3), (1, 2), [(0, 0), (1, 1)], (2, 3), fill=-np.inf).max(axis=(4, 5))
    y = run_layer("max_pool2d, kernel: [2, 3], stride: [1, 2], padding: [0, 1], dilation: [2, 3]", x)
    assert np.isnan(expected).sum() > 2
    np.testing.assert_array_equal(y, expected, strict=True)


def test_a_max_pool_over_padding_alone(run_layer):
    assert run_layer("max_pool1d, kernel: 2, padding: 1, dilation: 2", noise(1, 1, 1)).item() == -np.inf


@pytest.mark.parametrize(("kind", "reduce", "fill"), [("max", np.max, -np.inf), ("avg", np.mean, 0)])
def test_pools_step_by_their_kernel_and_averages_count_the_padding(run_layer, kind, reduce, fill):
    x = noise(2, 3, 7, 8)
    expected = reduce(windows(x, (3, 2), (3, 2), [(1, 1), (1, 1)], fill=fill), axis=(4, 5))
    assert_close(run_layer(f"{kind}_pool2d, kernel: [3, 2], padding: 1", x), expected)
    expected = reduce(windows(x[:, :, :1], (1, 3), (1, 2), [(0, 0), (0, 0)]), axis=(4, 5))[:, :, 0]
    assert_close(run_layer(f"{kind}_pool1d, kernel: 3, stride: 2", x[:, :, 0].copy()), expected)


def test_ceil_mode_keeps_a_partial_window(run_layer):
    x = np.arange(5, dtype="float32").reshape(1, 1, 5)
    assert_close(run_layer("avg_pool1d, kernel: 2, ceil_mode: true", x), [[[0.5, 2.5, 4]]])


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 4, 5)])
def test_global_avg_pool_keeps_its_axes(run_layer, shape):
    x = noise(*shape)
    assert_close(run_layer("global_avg_pool", x), x.mean(axis=tuple(range(2, x.ndim)), keepdims=True))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("conv1d, channels: 2, kernel: 3", r"shape \[1, 4, 6, 6\], expected \[batch, channels, length\]"),
        ("conv2d, channels: 2, kernel: [3, 3, 3]", '"kernel" has 3 sizes'),
        ("conv2d, channels: 6, kernel: 3, groups: 3", "3 groups do not divide"),
        ("conv2d, channels: 2, kernel: 3, stride: 2, padding: same", "needs a stride of 1"),
        ("conv2d, channels: 2, kernel: 0", '"kernel" must be greater than 0'),
        ("conv_transpose2d, channels: 2, kernel: 3, output_padding: 1", "must be less than the stride"),
        ("conv2d, channels: 2, kernel: 3, padding: 6, padding_mode: reflect", "padding of 6 is too much"),
        ("conv2d, channels: 2, kernel: 3, padding: 7, padding_mode: circular", "padding of 7 is too much"),
        ("conv2d, channels: 2, kernel: 3, padding_mode: reflected", 'Did you mean "reflect"'),
        ("avg_pool2d, kernel: 7", "a window of 7 does not fit axis 2"),
        ("max_pool2d, kernel: 3, padding: 2", "more than half of the kernel"),
    ],
)
def test_refuses_what_pytorch_refuses(run_layer, keys, message):
    with pytest.raises(NetbakeError, match=message):
        run_layer(keys, noise(1, 4, 6, 6))
