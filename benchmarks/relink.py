"""Measures how long a retrained model takes to reach its program: python -m benchmarks.relink

CMake builds for its default target, and SCons for `native`.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.build_time import SCONSTRUCT, Bench, console, in_turns, retrainings
from benchmarks.installed import installed
from benchmarks.processes import Cost
from benchmarks.suite import subject
from benchmarks.timing import processor

GOAL_SECONDS = 3
CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.20)
project(relink C)
find_package(netbake REQUIRED)
netbake_add_model(model model.onnx)
add_executable(main main.c)
target_link_libraries(main PRIVATE model)
"""
BINARY = 'env.ModelBinary(name="main", srcs=["main.c"], deps=[":model"])\n'
# It prints the first output, to show that the new weights have arrived.
MAIN = """\
#include <stdio.h>
#include <stdlib.h>

#include "model.netbake.h"

int main(void) {
  const void *inputs[64];
  void *outputs[64];
  for (size_t i = 0; i < model_model.input_count; i++) inputs[i] = calloc(1, model_model.inputs[i].bytes);
  for (size_t i = 0; i < model_model.output_count; i++) outputs[i] = malloc(model_model.outputs[i].bytes);
  netbake_context context = {.arena = malloc(MODEL_ARENA_BYTES), .arena_bytes = MODEL_ARENA_BYTES};
  if (netbake_run(&model_model, &context, inputs, outputs) != NETBAKE_OK) return 1;
  for (size_t i = 0; i < model_model.outputs[0].bytes; i++) printf("%02x", ((unsigned char *)outputs[0])[i]);
}
"""


def relinks(bench: Bench, programs: Path, path: Path) -> dict[str, Cost]:
    models, answers = retrainings(path), set[bytes]()

    def relink(folder: Path, command: Sequence[str | Path]) -> Cost:
        (folder / "model.onnx").write_bytes(next(models))
        cost = bench.run(command, folder)
        if (answer := subprocess.check_output([folder / "main"])) in answers:
            sys.exit(f"{folder.name} did not link the new weights")
        answers.add(answer)
        return cost

    commands: dict[str, Sequence[str | Path]] = {
        "CMake": ("cmake", "--build", "."),
        "SCons": (programs / "python", "-m", "SCons", "-Q", "-j1"),
    }
    files = {
        "CMakeLists.txt": CMAKE_LISTS,
        "SConstruct": SCONSTRUCT.format(src="model.onnx", target="native") + BINARY,
        "main.c": MAIN,
    }
    for name in commands:
        (bench.folder / name).mkdir()
        for file, text in files.items():
            (bench.folder / name / file).write_text(text)
    package = subprocess.check_output([programs / "netbake", "cmake-dir"], env=bench.environment, text=True).strip()
    bench.run(
        ["cmake", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", f"-Dnetbake_DIR={package}"], bench.folder / "CMake"
    )

    builds = [partial(relink, bench.folder / name, command) for name, command in commands.items()]
    in_turns(1, *builds)
    return dict(zip(commands, in_turns(bench.rounds, *builds), strict=True))


def main(
    model: Annotated[str, typer.Option(help="A name, or an ONNX file with fixed sizes.")] = "resnet18",
    rounds: Annotated[int, typer.Option(help="Turns for each build system.")] = 5,
) -> None:
    console.print(f"{processor()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        bench = Bench(Path(folder), rounds)
        bench.environment.pop("PYTHONPATH", None)
        bench.environment["NETBAKE_CACHE"] = f"{folder}/cache"
        costs = relinks(bench, installed(bench.folder).parent, subject(model).path)
    for name, (seconds, cpu_seconds, peak) in costs.items():
        console.print(f"{name}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU time, {peak / 1e6:.0f} MB")
    if costs["CMake"].seconds > GOAL_SECONDS:
        sys.exit(f"past the goal: {GOAL_SECONDS} s through CMake")


if __name__ == "__main__":
    typer.run(main)
