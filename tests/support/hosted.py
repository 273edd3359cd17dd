"""C programs for this machine that are built with a sanitizer, or run with variables of their own."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from support import needs, programs

SANITIZERS = ("address,undefined", "thread")


def bake(spec, folder, sanitizer=None, **attributes):
    """A sanitizer can see inside kernels only if they come from the C back end."""
    return programs.bake(spec, folder, kind="c" if sanitizer else "llvm", machine=_machine(sanitizer), **attributes)


def link(source, folder, models=(), sanitizer=None, flags=()):
    flags = [f"-I{source.parent}", "-pthread", *flags]
    return programs.link(folder / source.name, source.read_text(), models, _machine(sanitizer), flags)


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NETBAKE_")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd, env=environment | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@functools.cache
def _machine(sanitizer):
    if sanitizer is None:
        return programs.HOST
    machine = programs.Machine("native", flags=("-O1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.c").write_text("int main(void) { return 0; }\n")
        if any(subprocess.run(command, cwd=folder).returncode for command in ([*machine.cc, "empty.c"], ["./a.out"])):
            needs.missing(f"needs a C compiler that has -fsanitize={sanitizer}")
    return machine
