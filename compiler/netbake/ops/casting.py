"""Conversions between element types, and ONNX's numbers for the types."""

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.registry import operator
from netbake.te import Tensor

# In the order of ONNX's TensorProto.DataType.
_ONNX_TYPES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
TYPE_CODES = {name: code for code, name in enumerate(_ONNX_TYPES)}


def element_type(code: int) -> str:
    """The type that ONNX means by a number."""
    name = _ONNX_TYPES[code] if 0 <= code < len(_ONNX_TYPES) else f"number {code}"
    if name not in te.dtypes.STORABLE:
        hint = f"The supported types are {', '.join(te.dtypes.STORABLE)}."
        raise NetbakeError(f"the element type {name} is not supported", hint=hint)
    return name


# `saturate` and `round_mode` concern only 8-bit floats.
@operator("Cast", widens=False)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(element_type(to))


@operator("CastLike", since=15, widens=False)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(like.dtype)


@operator("BitCast", since=26, widens=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    source, dtype = x.astype("uint8") if x.dtype == "bool" else x, element_type(to)
    return te.elementwise(te.bitcast, source, "uint8" if dtype == "bool" else dtype, name="bitcast").astype(dtype)
