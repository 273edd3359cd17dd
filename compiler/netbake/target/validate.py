"""Tries a machine's options in another process, since LLVM answers bad ones by printing to stderr or by aborting."""

from __future__ import annotations

import contextlib
import re
import sys
import tempfile

from netbake.errors import NetbakeError, suggest
from netbake.target.machine import Machine
from netbake.worker import Worker


def emit(triple: str, cpu: str, features: list[str], abi: str, text: str) -> None:
    """What the worker runs."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    print("started", file=sys.stderr, flush=True)
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(cpu=cpu, features=",".join(features), abiname=abi, codemodel="small")
    machine.emit_object(llvm.parse_assembly(text))


def check_machine(machine: Machine, text: str) -> None:
    """`text` is a module for LLVM to try."""
    complaint = _llvm_stderr(machine, text)
    if not complaint:
        return
    # Asked for the CPU "help", LLVM lists the CPUs and then the features.
    listing = _llvm_stderr(Machine(machine.triple, "help", (), ""), "").partition("Available features")
    cpus, features = (re.findall(r"^  (\S+) +- ", part, re.MULTILINE) for part in listing[::2])
    architecture = machine.triple.partition("-")[0]
    if machine.cpu == "help" or "not a recognized processor" in complaint:
        hint = suggest(machine.cpu, [*cpus, "native"]) or "CPUs have the names that clang's -mcpu and -march take."
        raise NetbakeError(f'unknown CPU "{machine.cpu}" for {architecture}', hint=hint)
    for feature in machine.features:
        if feature[1:] not in features:
            hint = suggest(feature, [feature[0] + name for name in features])
            raise NetbakeError(f'unknown feature "{feature}" for {architecture}', hint=hint)
    raise NetbakeError(f'LLVM cannot compile for "{machine.triple}" with these options', hint=complaint.splitlines()[0])


def _llvm_stderr(machine: Machine, text: str) -> str:
    options = {"triple": machine.triple, "cpu": machine.cpu, "features": machine.all_features, "abi": machine.abi}
    failure = ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with contextlib.closing(Worker(__name__, stderr=log)) as worker:
            try:
                worker.call("emit", {**options, "text": text})
            except NetbakeError as error:
                failure = str(error)
        log.seek(0)
        before, started, said = log.read().partition("started\n")
    if not started:
        raise NetbakeError(f'"{sys.executable}" could not load LLVM to check the target', hint=before + failure)
    return said.removeprefix("LLVM ERROR: ").strip() or failure
