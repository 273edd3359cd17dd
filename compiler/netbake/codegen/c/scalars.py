"""Each primitive as a C expression on scalars, with no undefined behaviour."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.codegen.c.text import FileText, type_of
from netbake.te import dtypes, semantics
from netbake.te.dtypes import FLOATS, INTEGERS, SIGNED

ARITHMETIC = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "rem": "{} % {}",
    "neg": "-{}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "floordiv": "(ptrdiff_t)((size_t){} / (size_t){})",
    "mod": "(ptrdiff_t)((size_t){} % (size_t){})",
    "nonnegative": "{} >= 0",
}
COMPARISONS = {
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "min": "{1} < {0} ? {1} : {0}",
    "max": "{0} < {1} ? {1} : {0}",
}
WRAPPING = ("add", "sub", "mul", "neg", "not", "shl")
_LIBM = {"abs": "fabs", "rem": "fmod", **{name: name for name in semantics.FLOAT_ONLY}}

# Clang does not define __FP_FAST_FMA.
_FMA = """\
#if defined(__FP_FAST_FMA{F}) || (defined(__clang__) && (defined(__FMA__) || defined(__aarch64__)))
#define NETBAKE_HAS_FMA{F}
#define NETBAKE_FMA{F}(a, b, c) __builtin_fma{f}(a, b, c)
#else
#define NETBAKE_FMA{F}(a, b, c) ((a) * (b) + (c))
#endif"""


def formula(file: FileText, name: str, args: Sequence[str], source: str, dtype: str) -> str:
    """`source` is the type of the first argument, and `dtype` that of the result."""
    x, suffix = args[0], "f" if source == "float32" else ""
    match name:
        case "select":
            return "{} ? {} : {}".format(*args)
        case "cast":
            return _cast(file, x, source, dtype)
        case "bitcast":
            file.declare(f"union netbake_{source}_{dtype} {{ {type_of(source)} from; {type_of(dtype)} to; }};")
            return f"((union netbake_{source}_{dtype}){{{x}}}).to"
        case "fma" if source in FLOATS:
            file.declare(_FMA.format(f=suffix, F=suffix.upper()))
            return "NETBAKE_FMA{}({}, {}, {})".format(suffix.upper(), *args)
        case _ if name in _LIBM and source in FLOATS:
            file.declare("#include <math.h>")
            return f"{_LIBM[name]}{suffix}({', '.join(args)})"
        case _ if name in COMPARISONS:
            return COMPARISONS[name].format(*args)
        case "not" if source == "bool":
            return f"!{x}"
        case "abs":
            return f"{x} < 0 ? {_wrapping('neg', args, source)} : {x}" if source in SIGNED else x
        case _ if name in WRAPPING and source in INTEGERS:
            return _wrapping(name, args, source)
        case _ if source in INTEGERS:
            return f"({type_of(source)})({ARITHMETIC[name].format(*(f'({type_of(source)}){a}' for a in args))})"
    return ARITHMETIC[name].format(*args)


def dot(pairs: Sequence[tuple[str, str]], total: str = "0") -> str:
    """The sum wraps."""
    products = [f"(uint32_t)((int32_t){a} * (int32_t){b})" for a, b in pairs]
    return f"(int32_t)((uint32_t){total} + {' + '.join(products)})"


def _cast(file: FileText, x: str, source: str, dtype: str) -> str:
    if source not in FLOATS or dtype in FLOATS:
        return f"({type_of(dtype)}){x}"
    # Out of range, the result is any value; C would leave the whole run undefined.
    low, high = dtypes.limits(dtype)
    start, end = (file.number(float(bound), source) for bound in (low, high + 1))
    return f"{x} >= {start} && {x} < {end} ? ({type_of(dtype)}){x} : ({type_of(dtype)}){file.number(low, dtype)}"


def _wrapping(name: str, args: Sequence[str], dtype: str) -> str:
    """Only unsigned arithmetic wraps, and only in types too wide to be promoted to int."""
    wide = "uint64_t" if dtypes.size_of(dtype) == 8 else "uint32_t"
    form = "0u - {}" if name == "neg" else ARITHMETIC[name]  # MSVC warns of a minus sign before an unsigned number
    return f"({type_of(dtype)})({form.format(*(f'({wide}){arg}' for arg in args))})"
