"""Turns C into object files, with the user's compiler."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from pathlib import Path

from netbake.codegen.c.text import FileText, string
from netbake.codegen.data import MARKER, Blob, ByteOrder, Shell
from netbake.errors import NetbakeError
from netbake.target import Target
from netbake.target.c_targets import level_flags
from netbake.target.toolchain import Toolchain

# These follow the user's flags: formulas such as exp's rely on each operation being rounded as it is written.
_EXACT = ("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno")
# GCC would move each operation of a tile to where its result is used, and then spill. Without that, the first layer of
# ResNet-18 is 1.4 times as fast on Zen 3. Without the second pass, kernels are as fast and compile sooner.
_IN_ORDER = ("-fno-tree-ter", "-fno-tree-pre")
# On Windows, GCC spills wide vectors with instructions that need more alignment than it gives the stack.
_UNALIGNED_SPILLS = "-Wa,-muse-unaligned-vector-move"

_BLANK = """\
struct {symbol} {{ unsigned char marker[{marker_bytes}];{zeros} }};
#if defined(__GNUC__) || defined(__clang__)
__attribute__((aligned({alignment}){gnu_section}))
#elif defined(_MSC_VER)
{msvc_section}__declspec(align({alignment}))
#elif __STDC_VERSION__ >= 201112L
_Alignas({alignment})
#endif
NETBAKE_HIDDEN const struct {symbol} {symbol} = {{.marker = {{{marker}}}}};
"""


def write_object(path: Path, source: Path, target: Target, cc: Sequence[str]) -> None:
    compiler = Toolchain(cc)
    flags = [*_EXACT, *level_flags(target, compiler)]
    if "__GNUC__" in compiler.macros and "__clang__" not in compiler.macros and target.core.lanes(4) > 1:
        flags += _IN_ORDER
        if "_WIN64" in compiler.macros and target.core.vector_bytes > 16:
            flags.append(_UNALIGNED_SPILLS)
    compiler.compile(source, path, *flags)


def byte_order(target: Target, cc: Sequence[str]) -> ByteOrder:
    return ">" if Toolchain(cc).macros.get("__BYTE_ORDER__") == "__ORDER_BIG_ENDIAN__" else "<"


def data_shell(blob: Blob, target: Target, cc: Sequence[str], scratch: Path) -> Shell:
    source = scratch.with_name(f"{blob.symbol}.c")
    try:
        source.write_bytes(_blank_source(blob).encode())
        Toolchain(cc).compile(source, scratch, "-fno-lto")
    finally:
        source.unlink(missing_ok=True)
    if scratch.stat().st_size:
        with scratch.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            places = _marked_places(image, blob.size)
            if places and places[-1] + blob.size <= len(image):
                return Shell.around(image, places, blob.size, byte_order(target, cc))
    hint = "Drop any flag that makes it write something other than machine code."
    raise NetbakeError("the C compiler's object does not hold the parameters as plain bytes", hint=hint)


def _marked_places(image: mmap.mmap, size: int) -> list[int]:
    """A universal object has one for each architecture. Skipping the zeros keeps them out of memory."""
    places, start = [], image.find(MARKER, 0)
    while start >= 0:
        places.append(start)
        start = image.find(MARKER, start + max(size, 1))
    return places


def _blank_source(blob: Blob) -> str:
    rest, section = blob.size - len(MARKER), string(blob.section or "")
    return str(FileText()) + _BLANK.format(
        symbol=blob.symbol,
        alignment=blob.alignment,
        marker=", ".join(map(str, MARKER)),
        marker_bytes=len(MARKER),
        zeros=f" unsigned char zeros[{rest}];" if rest > 0 else "",
        gnu_section=f", section({section})" if blob.section else "",
        msvc_section=f"#pragma section({section}, read)\n__declspec(allocate({section})) " if blob.section else "",
    )
