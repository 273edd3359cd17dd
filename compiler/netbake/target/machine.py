"""The text of a target: its presets and options, and the machine that they name."""

from __future__ import annotations

from typing import NamedTuple

from netbake.errors import NetbakeError, suggest

KINDS = ("llvm", "c")
X86_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
PRESETS = {
    "native": "llvm -mcpu=native",
    **{level: f"llvm -mcpu={level}" for level in X86_LEVELS},
    "aarch64": "llvm -mtriple=aarch64-unknown-linux-gnu",
    "armhf": "llvm -mtriple=armv7a-unknown-linux-gnueabihf -mattr=+vfp3d16,-d32,-neon",
    "riscv64": "llvm -mtriple=riscv64-unknown-linux-gnu -mattr=+m,+a,+f,+d,+c -mabi=lp64d",
    "s390x": "llvm -mtriple=s390x-unknown-linux-gnu",
    "cortex-m4": "llvm -mtriple=thumbv7em-unknown-none-eabihf -mcpu=cortex-m4",
}
OPTIONS = ("-mtriple", "-mcpu", "-mattr", "-mabi", "-keys")
_VENDORS = ("unknown", "pc", "apple", "ibm", "w64")


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]
    abi: str

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_hosted(self) -> bool:
        """Whether it has an operating system, and so may need position-independent code."""
        return "none" not in self.triple.split("-") and not self.triple.endswith("-elf")


def parse(text: str) -> tuple[str, Machine, tuple[str, ...]]:
    """The kind, the machine and the keys. Options after a preset replace its own, except that features add up."""
    first, *words = text.split() or [""]
    kind, *preset = PRESETS.get(first, first).split() or [""]
    if kind not in KINDS:
        hint = (
            f'Start with a kind, as in "llvm {first}".' if first.startswith("-") else suggest(kind, [*KINDS, *PRESETS])
        )
        raise NetbakeError(f'unknown target "{kind}"', hint=hint)
    base, own = _options(preset), _options(words)
    options = base | own
    features = _items(base.get("-mattr", "")) + _items(own.get("-mattr", ""))
    for feature in features:
        if feature[0] not in "+-":
            raise NetbakeError(f'the feature "{feature}" needs a sign', hint=f"Write +{feature} or -{feature}.")
    triple, keys = _with_vendor(options.get("-mtriple", "")), tuple(dict.fromkeys(_items(options.get("-keys", ""))))
    return kind, Machine(triple, options.get("-mcpu", ""), features, options.get("-mabi", "")), keys


def _options(words: list[str]) -> dict[str, str]:
    options = {}
    for word in words:
        name, _, value = word.partition("=")
        if name not in OPTIONS:
            hint = suggest("-mcpu" if name == "-march" else name, OPTIONS)
            raise NetbakeError(f'unknown target option "{name}"', hint=hint)
        if not value:
            raise NetbakeError(f'the target option "{name}" needs a value, as in {name}=VALUE')
        if name in options:
            raise NetbakeError(f'the target option "{name}" is given twice', hint="Lists are separated by commas.")
        options[name] = value
    return options


def _items(text: str) -> tuple[str, ...]:
    return tuple(item for item in text.split(",") if item)


def _with_vendor(triple: str) -> str:
    """LLVM misreads a triple with no vendor, and then silently picks another calling convention."""
    parts = triple.split("-")
    if len(parts) in (2, 3) and parts[1] not in _VENDORS:
        parts.insert(1, "unknown")
    return "-".join(parts)
