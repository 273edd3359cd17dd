"""The U-Net of the package mouse-pupil-analysis, with its published weights."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from benchmarks.downloads import from_wheel
from benchmarks.networks import Net, Shape

_SIDE = 148  # to which its makers resize every picture


class _Checkpoint(Net):
    """Takes weights in the order of the file, which is that of the layers. So nothing has to be unpickled."""

    def __init__(self, tensors: Iterable[bytes]) -> None:
        super().__init__()
        self._tensors = (data for data in tensors if len(data) != 8)  # each batch norm's count of batches is an int64

    def weight(self, name: str, shape: Shape, mean: float = 0.0, std: float | None = None) -> str:
        return self.constant(np.frombuffer(next(self._tensors), "<f4").reshape(shape), name)


def pupil_unet() -> onnx.ModelProto:
    net = _Checkpoint(_published_tensors())

    def twice(x: str, cin: int, cout: int) -> str:
        for channels in (cin, cout):
            x = net.op("Relu", net.conv_bn(x, channels, cout, 3, bias=True))
        return x

    def down(x: str, cin: int) -> str:
        return twice(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), cin, 2 * cin)

    def up(x: str, skipped: str, cout: int) -> str:
        weights = net.weight(f"up{cout}.weight", (2 * cout, cout, 2, 2)), net.weight(f"up{cout}.bias", (cout,))
        x = net.op("ConvTranspose", x, *weights, strides=[2, 2])
        return twice(net.op("Concat", x, skipped, axis=1), 2 * cout, cout)

    top = twice("x", 1, 32)
    middle = down(top, 32)
    x = down(middle, 64)
    summary = net.op("Concat", net.op("ReduceMean", x, axes=[1]), net.op("ReduceMax", x, axes=[1]), axis=1)
    x = net.op("Mul", x, net.op("Sigmoid", net.conv(summary, "attention", 2, 1, 7)))
    y = net.conv(up(up(x, middle, 64), top, 32), "mask", 32, 1, 1, bias=True)
    return net.model({"x": (1, 1, _SIDE, _SIDE)}, {y: (1, 1, _SIDE, _SIDE)})


def _published_tensors() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        from_wheel(
            "mouse-pupil-analysis==0.3.0",
            "mouse_pupil_analysis/checkpoints/615pupils_thresh=0.5_iou=0.6080.pth",
            "b356c2b2b3a86ece0c7a2cfdc5b838a8a535038074d36e4ab206619f7cf48d81",
            path := Path(folder, "checkpoint.pth"),
        )
        with zipfile.ZipFile(path) as checkpoint:
            count = sum(name.startswith("all_data/data/") for name in checkpoint.namelist())
            return [checkpoint.read(f"all_data/data/{number}") for number in range(count)]
