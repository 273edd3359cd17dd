"""Whether a model's objects can be linked with what a C compiler builds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from netbake.errors import NetbakeError
from netbake.target.machine import Machine, parse
from netbake.target.probe import machine_of
from netbake.target.toolchain import Toolchain

# LLVM and the compilers have several names for most.
_PROCESSORS = {
    "x86-64": r"x86_64h?|amd64",
    "32-bit x86": r"i\d86",
    "AArch64": r"aarch64|arm64",
    "32-bit Arm": r"(arm|thumb)(?!64).*",
    **{name: name for name in ("aarch64_be", "riscv32", "riscv64", "s390x", "wasm32")},
}


class _Abi(NamedTuple):
    """What a linker insists on. `processor` is empty for one whose names we do not know."""

    processor: str
    object_format: str
    floats: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.processor, self.object_format, self.floats and f"with {self.floats}"]))


def check_linkable(targets: Sequence[str], compiler: Toolchain) -> None:
    """For a build that links the resolved `targets`, or compiles their runtime. An archive alone may be for any."""
    machines = [target.machine for target in map(parse, targets) if target.kind == "llvm"]
    offered = dict.fromkeys(map(_abi_of, machines))
    for part in compiler.slices if machines else ():
        if (needed := _abi_of(machine := machine_of(part))) not in offered:
            ours = " and ".join(dict.fromkeys(machine.triple for machine in machines))
            raise NetbakeError(
                f"the target is {ours} ({', '.join(map(str, offered))}), "
                f"but the C compiler builds for {machine.triple} ({needed})",
                hint="Leave the target out, to take the compiler's; or set CC and its flags for the target.",
            )


def _abi_of(machine: Machine) -> _Abi:
    processor = next((name for name, names in _PROCESSORS.items() if re.fullmatch(names, machine.architecture)), "")
    floats = ""
    if processor == "32-bit Arm" and machine.object_format == "ELF":
        floats = "hard floats" if machine.triple.endswith("hf") else "soft floats"
    elif processor.startswith("riscv"):
        floats = {"f": "hard float32", "d": "hard floats"}.get(machine.abi[-1:], "soft floats")
    return _Abi(processor, machine.object_format, floats)
