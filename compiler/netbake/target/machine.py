"""The text of a target: its presets and options, and the machine that they name."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from netbake.errors import NetbakeError, suggest
from netbake.target.cflags import Effect, effect_of, in_force

KINDS = ("llvm", "c")
X86_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
# The feature that gives a level its dot products of bytes. It is also a key of the target: tuning records ignore
# features, and would otherwise be shared with the plain level.
X86_VNNI = {"x86-64-v3": "avxvnni", "x86-64-v4": "avx512vnni"}
PRESETS = {
    "native": "llvm -mcpu=native",
    **{level: f"llvm -mcpu={level}" for level in X86_LEVELS},
    **{f"{level}-vnni": f"llvm -mcpu={level} -mattr=+{vnni} -keys={vnni}" for level, vnni in X86_VNNI.items()},
    "aarch64": "llvm -mtriple=aarch64-unknown-linux-gnu",
    "armhf": "llvm -mtriple=armv7a-unknown-linux-gnueabihf -mattr=+vfp3d16,-d32,-neon",
    "riscv64": "llvm -mtriple=riscv64-unknown-linux-gnu -mattr=+m,+a,+f,+d,+c -mabi=lp64d",
    "s390x": "llvm -mtriple=s390x-unknown-linux-gnu",
    "cortex-m0plus": "llvm -mtriple=thumbv6m-unknown-none-eabi -mcpu=cortex-m0plus -mattr=+strict-align",
    "cortex-m3": "llvm -mtriple=thumbv7m-unknown-none-eabi -mcpu=cortex-m3",
    "cortex-m4": "llvm -mtriple=thumbv7em-unknown-none-eabihf -mcpu=cortex-m4",
    # Many parts have a unit for single precision only.
    "cortex-m7": "llvm -mtriple=thumbv7em-unknown-none-eabihf -mcpu=cortex-m7 -mattr=-fp64",
    "cortex-m33": "llvm -mtriple=thumbv8m.main-unknown-none-eabihf -mcpu=cortex-m33",
    "cortex-m55": "llvm -mtriple=thumbv8.1m.main-unknown-none-eabihf -mcpu=cortex-m55",
    "cortex-m85": "llvm -mtriple=thumbv8.1m.main-unknown-none-eabihf -mcpu=cortex-m85",
    # Kernels need no atomics, so this also serves RV32IMAC.
    "riscv32": "llvm -mtriple=riscv32-unknown-none-elf -mattr=+m,+c -mabi=ilp32",
}
OPTIONS = ("-mtriple", "-mcpu", "-mattr", "-mabi", "-cflags", "-keys", "-device", "-libs")
LISTS = ("-mattr", "-cflags", "-keys", "-libs")
_VENDORS = ("unknown", "pc", "apple", "ibm", "w64")
_SYSTEMS = r"linux|android|\w*bsd|apple|windows|mingw32|wasi\w*|emscripten|none|elf|unknown"
_OBJECT_FORMATS = {
    "WebAssembly": "^wasm",
    "Mach-O": "-apple-|-macho$",
    "COFF": "-(windows|win32|cygwin|uefi)(?!.*-elf$)",
}


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]
    abi: str
    cflags: tuple[str, ...] = ()

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def effect(self) -> Effect:
        effect = effect_of(self.cflags, self.architecture)
        # Windows requires unwind tables of every function that has a frame.
        return effect._replace(attributes=(*effect.attributes, "uwtable")) if self.object_format == "COFF" else effect

    @property
    def all_features(self) -> tuple[str, ...]:
        # Every core with Helium has low-overhead loops. Without them LLVM 22 silently drops copies of its registers.
        loops = ["+lob"] if {"+mve", "+mve.fp"} & {*self.features} else []
        return (*self.features, *self.effect.features, *loops)

    @property
    def is_hosted(self) -> bool:
        """Whether it has an operating system, or a web page, and so gets position-independent code."""
        return "none" not in self.triple.split("-") and not self.triple.endswith("-elf")

    @property
    def object_format(self) -> str:
        return next((name for name, pattern in _OBJECT_FORMATS.items() if re.search(pattern, self.triple)), "ELF")


class Parsed(NamedTuple):
    kind: str
    machine: Machine
    keys: tuple[str, ...]
    device: str
    libs: tuple[str, ...]


def as_words(given: str | Mapping[str, Any]) -> str:
    """The usual text of a target that may be a dict or JSON. Their keys are "kind" and the options with no dash."""
    if isinstance(given, str):
        if not given.lstrip().startswith("{"):
            return given
        try:
            return as_words(json.loads(given))
        except (ValueError, RecursionError) as error:
            raise NetbakeError(f"the target is not valid JSON: {error}") from None
    if "kind" not in given:
        raise NetbakeError('the target has no "kind"', hint='It is "llvm", "c" or a preset.')
    known, texts = ["kind", *(option[1:] for option in OPTIONS)], {}
    for key, value in given.items():
        if key not in known:
            raise NetbakeError(f'unknown target option "{key}"', hint=suggest(str(key), known))
        items = value if f"-{key}" in LISTS and isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str) and not any(map(str.isspace, item)) for item in items):
            expected = "a list of words" if f"-{key}" in LISTS else "one word"
            raise NetbakeError(f'the target\'s "{key}" must be {expected}, not {value!r}')
        texts[key] = ",".join(items)
    return " ".join([texts.pop("kind"), *(f"-{key}={text}" for key, text in texts.items() if text)])


def parse(text: str) -> Parsed:
    """Options after a preset replace its own, except that features add up."""
    first, *words = text.split() or [""]
    kind, *preset = (_for_triple(first) if is_triple(first) else PRESETS.get(first, first)).split() or [""]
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
    cflags, keys, libs = (tuple(dict.fromkeys(_items(options.get(name, "")))) for name in ("-cflags", "-keys", "-libs"))
    triple, cpu, abi, device = (options.get(name, "") for name in ("-mtriple", "-mcpu", "-mabi", "-device"))
    if "," in device:
        raise NetbakeError(f'-device takes one name, not "{device}"')
    if cflags and (kind == "c" or not all(flag.startswith(("-f", "-m")) for flag in cflags)):
        raise NetbakeError('-cflags takes flags such as -mno-red-zone, and only for the kind "llvm"')
    return Parsed(kind, Machine(whole_triple(triple), cpu, features, abi, tuple(in_force(cflags))), keys, device, libs)


def is_triple(text: str) -> bool:
    return re.fullmatch(rf"\w[\w.]*(-\w+)?-({_SYSTEMS})(-[\w.]+)*", text) is not None


def _for_triple(triple: str) -> str:
    """A preset that is just that triple also has the features and the ABI that its system takes for granted."""
    plain = f"llvm -mtriple={whole_triple(triple)}"
    return next((text for text in PRESETS.values() if text.startswith(f"{plain} ") and "-mcpu" not in text), plain)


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


def whole_triple(triple: str) -> str:
    """LLVM misreads a triple with no vendor, or with GCC's name for Windows, and silently picks another ABI."""
    parts = triple.replace("-mingw32", "-windows-gnu").split("-")
    if len(parts) in (2, 3) and parts[1] not in _VENDORS:
        parts.insert(1, "unknown")
    return "-".join(parts)
