"""Each primitive on whole vectors. One with no form here goes lane by lane, which is right for all."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.codegen.c import scalars, x86
from netbake.codegen.c.text import Value
from netbake.codegen.c.vectors import Form, Vectors, lane_bytes
from netbake.te.dtypes import FLOATS, INTEGERS, SIGNED

_X86_FLOATS = {"float32": "ps", "float64": "pd"}
_X86_INTEGERS = {1: "b", 2: "w", 4: "d"}
_CONTRACTED = 'do { _Pragma("clang fp contract(on)") r = a * b + c; } while (0)'
_NEON_FMA = {("float32", 4): "fmav4sf", ("float32", 2): "fmav2sf", ("float64", 2): "fmav2df"}


def vector_primitive(vectors: Vectors, name: str, args: Sequence[Value], dtype: str) -> Value:
    source, lanes = args[0].dtype, args[0].lanes
    each = scalars.formula(vectors.file, name, vectors.operands(args), source, dtype)
    if name == "cast":
        return vectors.apply(f"{dtype}_of", args, dtype, lanes, _casts(vectors, source, dtype, lanes), each)
    forms = _forms(vectors, name, args[-1].dtype, lanes)
    return vectors.apply(f"{dtype}_bits_of" if name == "bitcast" else name, args, dtype, lanes, forms, each)


def _forms(vectors: Vectors, name: str, source: str, lanes: int) -> list[Form]:
    bits = 8 * lane_bytes(source)
    signed, unsigned = (vectors.type(f"{kind}{bits}", lanes) for kind in ("int", "uint"))

    def on_x86(stem: str, args: str, needs: Sequence[str] = x86.FLOATS) -> list[Form]:
        suffix = _X86_FLOATS.get(source)
        return x86.instruction(vectors, stem + suffix, args, source, lanes, needs) if suffix else []

    match name:
        case "bitcast":
            return [Form("a")]
        case "select":
            return [Form(_blend(f"__builtin_convertvector(a, {signed})", "b", "c", signed))]
        case "and" | "or" | "xor" | "not":
            return [Form(scalars.ARITHMETIC[name].format("a", "b"))]
        case _ if source not in (*FLOATS, *INTEGERS):
            return []
        case "lt" | "le" | "eq":
            test = scalars.COMPARISONS[name].format("a", "b")
            return [Form(f"__builtin_convertvector({test}, {vectors.type('bool', lanes)})")]
        case "min" | "max":
            return [*on_x86(name, "ba"), Form(_blend("(b < a)" if name == "min" else "(a < b)", "b", "a", signed))]
        case "fma":
            has_fma = f"defined(NETBAKE_HAS_FMA{'F' * (source == 'float32')})"
            neon = [f"__builtin_aarch64_{_NEON_FMA[key]}"] if (key := (source, lanes)) in _NEON_FMA else []
            return [
                Form("a * b + c", f"!{has_fma}"),
                Form(_CONTRACTED, "defined(__clang__)", is_statement=True),
                *on_x86("vfmadd", "abc", x86.FMA),
                *(Form(f"{builtin}(a, b, c)", f"NETBAKE_HAS({builtin})") for builtin in neon),
            ]
        case "sqrt":
            return on_x86(name, "a")
        case "abs" if source in FLOATS:
            return [Form(f"({unsigned})a << 1 >> 1")]
        case _ if name in scalars.WRAPPING and source in INTEGERS:
            return [Form(scalars.ARITHMETIC[name].format(f"({unsigned})a", f"({unsigned})b"))]
        case "add" | "sub" | "mul" | "div" | "neg" | "shr":
            return [Form(scalars.ARITHMETIC[name].format("a", "b"))]
    return []


def _blend(mask: str, chosen: str, otherwise: str, kind: str) -> str:
    return f"(({kind}){mask} & ({kind}){chosen}) | (~({kind}){mask} & ({kind}){otherwise})"


def _casts(vectors: Vectors, source: str, dtype: str, lanes: int) -> list[Form]:
    def converted(text: str, *steps: str) -> str:
        for step in steps:
            text = f"__builtin_convertvector({text}, {vectors.type(step, lanes)})"
        return text

    if (source, dtype) == ("float32", "int32"):
        # Out of range, the result is the least int32, as on scalars. The two numbers are the bits of 2**31 and -2**31.
        bits = vectors.type("uint32", lanes)
        inside = _blend(f"(({bits})a << 1 >> 1 < 0x4f000000u)", "a", f"(({bits}){{0}} + 0xcf000000u)", bits)
        truncation = x86.instruction(vectors, "cvttps2dq", "a", dtype, lanes, x86.FLOATS)
        return [*truncation, Form(converted(f"({vectors.type(source, lanes)})({inside})", dtype))]
    if source == "bool":
        return [Form(converted("-a", dtype))] if dtype in (*FLOATS, *INTEGERS) else []
    if source in INTEGERS and dtype in FLOATS and lane_bytes(source) < 4:
        forms = _casts(vectors, source, "int32", lanes)
        return [form._replace(text=converted(form.text, dtype)) for form in forms]
    if source in INTEGERS and dtype in INTEGERS:
        # GCC converts lane by lane unless the width doubles or halves.
        low, high = sorted(map(lane_bytes, (source, dtype)))
        steps = [f"{'int' if source in SIGNED else 'uint'}{8 * size}" for size in (2, 4) if low < size < high]
        is_wider = lane_bytes(source) < lane_bytes(dtype)
        forms = _x86_widening(vectors, source, dtype, lanes) if is_wider else []
        return [*forms, Form(converted("a", *(steps if is_wider else steps[::-1]), dtype))]
    return [Form(converted("a", dtype))] if source in (*FLOATS, *INTEGERS) and dtype in FLOATS else []


def _x86_widening(vectors: Vectors, source: str, dtype: str, lanes: int) -> list[Form]:
    """The instruction reads the low end of a register."""
    narrow, wide = lane_bytes(source), lane_bytes(dtype)
    if wide > 4:
        return []
    size = narrow * lanes
    whole = "a" if size >= 16 else f"({vectors.type(f'int{8 * size}', 16 // size)}){{(int{8 * size}_t)a}}"
    operand = f"({vectors.type('char' if narrow == 1 else 'int16', max(size, 16) // narrow)}){whole}"
    stem = f"pmov{'s' if source in SIGNED else 'z'}x{_X86_INTEGERS[narrow]}{_X86_INTEGERS[wide]}"
    return x86.instruction(vectors, stem, [operand], f"int{8 * wide}", lanes, x86.WIDENING)
