"""Targets: a back end, and the machine that it compiles for."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from netbake.errors import NetbakeError, suggest
from netbake.scopes import Scopes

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
_OPTIONS = ("-mtriple", "-mcpu", "-mattr", "-mabi", "-keys")
_VENDORS = ("unknown", "pc", "apple", "ibm", "w64")


_scopes: Scopes[Target] = Scopes()


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]
    abi: str


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """Made from a preset, or from a kind and options. `native` is resolved at once: equal targets mean equal code."""

    kind: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    abi: str
    own_keys: tuple[str, ...]

    def __init__(self, text: str | Target) -> None:
        if not isinstance(text, str | Target):
            raise NetbakeError(f'a target is text, such as "native" or "llvm -mcpu=skylake", not {text!r}')
        kind, machine, keys = parse(str(text))
        if _is_for_llvm_to_know(kind, machine):
            from netbake.target import llvm

            machine = llvm.resolve(machine)
        values = (kind, *machine, keys)
        for field, value in zip(dataclasses.fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def machine(self) -> Machine:
        return Machine(self.triple, self.cpu, self.features, self.abi)

    @cached_property
    def implied_keys(self) -> tuple[str, ...]:
        """The vector units and the family of the machine, as far as LLVM knows them."""
        if not _is_for_llvm_to_know(self.kind, self.machine):
            return ()
        from netbake.target import llvm

        return llvm.implied_keys(self)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """What generic functions go by, most specific first."""
        return tuple(dict.fromkeys([*self.own_keys, *self.implied_keys, self.kind, "cpu"]))

    @staticmethod
    def current() -> Target | None:
        """The target of this thread's innermost `with` block."""
        return _scopes.innermost

    def __enter__(self) -> Target:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()

    def __str__(self) -> str:
        values = (self.triple, self.cpu, ",".join(self.features), self.abi, ",".join(self.own_keys))
        return " ".join(
            [self.kind, *(f"{name}={value}" for name, value in zip(_OPTIONS, values, strict=True) if value)]
        )

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"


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


def _is_for_llvm_to_know(kind: str, machine: Machine) -> bool:
    """C is compiled with the user's own flags, but a CPU that it names still chooses its schedules."""
    if kind == "llvm" or not (machine.cpu or machine.features):
        return kind == "llvm"
    from netbake.target import llvm

    return not machine.triple or llvm.has_back_end(machine.triple)


def _options(words: list[str]) -> dict[str, str]:
    options = {}
    for word in words:
        name, _, value = word.partition("=")
        if name not in _OPTIONS:
            hint = suggest("-mcpu" if name == "-march" else name, _OPTIONS)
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
