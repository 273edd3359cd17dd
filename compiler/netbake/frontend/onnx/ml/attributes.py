"""Reads a node's lists of numbers as arrays, and stores arrays as weights."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx

from netbake.errors import NetbakeError
from netbake.frontend.limits import check_tensor
from netbake.frontend.onnx.call import Call
from netbake.frontend.onnx.files import open_tensor, read_texts
from netbake.ops.checks import expect_choice
from netbake.te import Tensor
from netbake.te.dtypes import Array


@dataclass(frozen=True)
class Attributes:
    call: Call

    def given(self, *names: str) -> str:
        """The first of these that the node has, and that is not an empty list; or else the last."""
        return next((name for name in names if self.call.attributes.get(name, ()) != ()), names[-1])

    def array(self, name: str, dtype: str, *sizes: int) -> Array:
        """A list, which must have one of the `sizes` if any are given. One that is absent is empty.

        A tensor, under the name or under NAME_as_tensor, keeps its own type. Texts have the type "object".
        """
        value = self.call.attributes.get(self.given(f"{name}_as_tensor", name), ())
        if isinstance(value, onnx.TensorProto) and value.data_type == value.STRING and name.endswith("_tensor"):
            array = np.array(read_texts(value), object)
        elif isinstance(value, onnx.TensorProto):
            array = open_tensor(value, name, self.call.importer.locate, self.call.importer.place)[2]().ravel()
        else:
            items = value if isinstance(value, tuple) else (value,)
            kind = str if dtype == "object" else (int, float) if "float" in dtype else int
            if items and not isinstance(items[0], kind):
                raise NetbakeError(f'the attribute "{name}" cannot hold {type(items[0]).__name__} values')
            array = np.fromiter(items, dtype, len(items))
        if sizes and array.size not in sizes:
            wanted = " or ".join(str(size) for size in dict.fromkeys(sizes))
            raise NetbakeError(f'the attribute "{name}" has {array.size} values, expected {wanted}')
        return array

    def choice(self, name: str, default: str, choices: Collection[str]) -> str:
        value: str = self.call.attribute(name, str, default)
        expect_choice(name, value, choices)
        return value

    def weight(self, name: str, values: Array) -> Tensor:
        check_tensor(f'the table "{name}"', values.shape, values.itemsize)
        return self.call.builder.weight(f"{self.call.layer}.{name}", values.shape, values.dtype.name, values.view)

    def stored(self, name: str, *shape: int, is_optional: bool = False) -> Tensor:
        """A list of floats as a weight of this shape. An optional one defaults to zeros."""
        size = math.prod(shape)
        values = self.array(name, "float32", size, *[0] * is_optional)
        return self.weight(name, values.reshape(shape) if values.size else np.zeros(shape, "float32"))
