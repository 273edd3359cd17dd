"""Real C and C++ programs around compiled models, for this machine and for those that QEMU emulates."""

import functools
import json
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from netbake.driver.pipeline import Driver, Options, compile_source
from netbake.runtime_files import runtime_folder, runtime_sources
from netbake.target.toolchain import Toolchain
from netbake.te import dtypes
from support import needs

WARNINGS = ("-Wall", "-Wextra", "-Werror")
STRICT_C = ("-std=c99", "-pedantic", *WARNINGS)
C_SCALARS, C_VECTORS = "c -keys=cpu", "c -keys=sse"  # vectors of 16 bytes run on any machine
DIGITS = needs.ROOT / "models" / "digits"

# Ends the program, with the line, unless the condition holds.
CHECK = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\\n", __LINE__, #condition), exit(1)))
"""

# Every buffer has exactly its size, so that a sanitizer sees any stray access.
RUNNER = (
    CHECK
    + """
#include "net.netbake.h"

static FILE *numbered(const char *stem, size_t number, const char *mode) {
  char path[64];
  sprintf(path, "%s%u", stem, (unsigned)number);
  return fopen(path, mode);
}

static const void *inputs[256]; /* static, so that no sanitizer takes them for leaks */
static void *outputs[256];
static netbake_context context;
static unsigned char params[NET_PARAMS_EXTERNAL ? NET_PARAMS_BYTES : 1] __attribute__((aligned(64)));

/* The arguments are a ranged model's dimensions, and then the bytes of each input and output. */
int main(int count, char **arguments) {
  const netbake_model *model = &net_model;
  size_t dims[16], dim_count, bytes[256];
  netbake_model_dims(model, &dim_count);
  for (size_t i = 0; i < dim_count; i++) dims[i] = strtoul(*++arguments, NULL, 10);
  for (size_t i = 0; i < model->input_count; i++) {
    size_t size = count > 1 ? strtoul(*++arguments, NULL, 10) : model->inputs[i].bytes;
    void *input = malloc(size);
    CHECK(fread(input, 1, size, numbered("input", i, "rb")) == size);
    inputs[i] = input;
  }
  for (size_t i = 0; i < model->output_count; i++)
    outputs[i] = malloc(bytes[i] = count > 1 ? strtoul(*++arguments, NULL, 10) : model->outputs[i].bytes);
  context.arena = malloc(context.arena_bytes = model->arena_bytes);
  context.pool = netbake_pool_create(model->threads);
  context.params = params;
  if (model->params_external) context.params_bytes = fread(params, 1, sizeof params, fopen("net.netbake.params", "rb"));
  netbake_status status = netbake_run_sized(model, &context, dims, inputs, outputs, NULL);
  if (status != NETBAKE_OK) return puts(netbake_status_text(status)), 1;
  netbake_pool_destroy(context.pool);
  for (size_t i = 0; i < model->output_count; i++) fwrite(outputs[i], 1, bytes[i], numbered("output", i, "wb"));
  return 0;
}
"""
)


class Machine(NamedTuple):
    preset: str
    prefix: str = ""
    flags: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()
    byte_order: str = "<"
    compiler: str = "gcc"
    archiver: str = "ar"

    def tool(self, name):
        return needs.program(self.prefix + name)

    @property
    def cc(self):
        return [self.tool(self.compiler), *self.flags]

    def target(self, kind):
        """On x86-64, "c" by itself would compile each kernel for three levels."""
        return self.preset if kind == "llvm" else C_SCALARS if self.preset == "native" else kind

    def execute(self, program, *arguments):
        emulator = [needs.program(self.emulator[0]), *self.emulator[1:]] if self.emulator else []
        return run(*emulator, program, *arguments, cwd=program.parent)

    def swapped(self, array):
        """The bits of an array in this machine's byte order, or back from it."""
        return array.view(f"u{array.itemsize}").byteswap().view(array.dtype) if self.byte_order == ">" else array


HOST = Machine("native")
EMULATED = {
    "aarch64": Machine("aarch64", "aarch64-linux-gnu-", ("-static",), ("qemu-aarch64",)),
    "armhf": Machine("armhf", "arm-linux-gnueabihf-", ("-static",), ("qemu-arm",)),
    "riscv64": Machine("riscv64", "riscv64-linux-gnu-", ("-static",), ("qemu-riscv64",)),
    "s390x": Machine("s390x", "s390x-linux-gnu-", ("-static",), ("qemu-s390x",), ">"),
}
CORTEX_M4 = Machine("cortex-m4", "arm-none-eabi-", ("-mcpu=cortex-m4", "-mfloat-abi=hard", "-mthumb"))
FIRMWARE_FLAGS = ("--specs=rdimon.specs", "-Wl,--gc-sections")


def run(*command, cwd=None):
    """What a command prints. It must succeed, and print nothing to stderr."""
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True, errors="replace", timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), f"{shlex.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done.stdout


def bake(model, folder, name="net", kind="llvm", machine=HOST, cflags=(), **attributes):
    """Compiles a spec's path or an ONNX model into `folder / name`. Generated C must be strict C99."""
    (folder := folder / name).mkdir(parents=True)
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = folder / "model.onnx"
    options = Options.from_attributes({"name": name, "target": machine.target(kind), **attributes})
    return compile_source(model, options, folder, Driver(Toolchain([*machine.cc, *STRICT_C, *cflags])))


@functools.cache
def _workshop():
    return tempfile.TemporaryDirectory(prefix="netbake-tests-")


@functools.cache
def runtime_archive(machine=HOST):
    folder = Path(tempfile.mkdtemp(dir=_workshop().name))
    flags = ["-Os"] if machine == CORTEX_M4 else ["-O1", "-fPIC"]
    run(*machine.cc, *STRICT_C, *flags, "-I", runtime_folder() / "include", "-c", *runtime_sources(), cwd=folder)
    run(machine.tool(machine.archiver), "rcs", folder / "libnetbake.a", *sorted(folder.glob("*.o")))
    return folder / "libnetbake.a"


def link(path, source, models, machine=HOST, flags=()):
    """Builds a program or a library. `path` ends in .c or .cc, and is where the source goes."""
    path.write_text(source, encoding="utf-8")
    compiler = [*machine.cc, "-std=c99"] if path.suffix == ".c" else [machine.tool("g++"), "-std=c++20"]
    includes = [f"-I{folder}" for folder in [runtime_folder() / "include", *(m.header.parent for m in models)]]
    archives = [*(model.archive for model in models), runtime_archive(machine)]
    run(*compiler, "-pedantic", *WARNINGS, *includes, path, *archives, "-lm", *flags, "-o", path.with_suffix(""))
    return path.with_suffix("")


def run_program(path, source, models, *arguments, machine=HOST, flags=()):
    program = link(path, source, models, machine, flags)
    return machine.execute(program, *arguments)


def link_runner(model, machine=HOST, flags=()):
    return link(model.header.with_name("runner.c"), RUNNER, [model], machine, flags)


def outputs_of(runner, inputs, machine=HOST):
    """Runs the model "net" on arrays in its order."""
    for number, array in enumerate(inputs):
        runner.with_name(f"input{number}").write_bytes(machine.swapped(array).tobytes())
    machine.execute(runner)
    tensors = json.loads(runner.with_name("net.netbake.json").read_bytes())["outputs"]
    flat = [np.fromfile(runner.with_name(f"output{n}"), dtypes.to_numpy(t["dtype"])) for n, t in enumerate(tensors)]
    return [machine.swapped(array).reshape(tensor["shape"]) for array, tensor in zip(flat, tensors, strict=True)]


def sized_outputs_of(runner, dims, inputs, expected, machine=HOST):
    """The same at these sizes, into buffers of just the shapes and types of `expected`."""
    for number, array in enumerate(inputs):
        runner.with_name(f"input{number}").write_bytes(machine.swapped(array).tobytes())
    machine.execute(runner, *dims, *(array.nbytes for array in (*inputs, *expected)))
    flat = [np.fromfile(runner.with_name(f"output{number}"), like.dtype) for number, like in enumerate(expected)]
    return [machine.swapped(array).reshape(like.shape) for array, like in zip(flat, expected, strict=True)]


def symbols(objects, machine=HOST):
    """The letter that nm gives each symbol. A definition in any of the objects hides their references to it."""
    rows = [line.split() for line in run(machine.tool("nm"), "-P", *objects).splitlines() if not line.endswith(":")]
    return {row[0]: row[1] for row in sorted(filter(None, rows), key=lambda row: row[1] != "U")}
