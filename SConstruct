"""Builds the example models under build/. `./sconsw demo`, `test` and `bench` do what they say."""

import os
import sys

import netbake

# The tests and the benchmarks need the caller's whole environment: its PATH, its proxies and its CI flag.
env = Environment(tools=["default", netbake.tool], ENV=dict(os.environ), PYTHON=[sys.executable])
env.Replace(CC=os.environ.get("CC", env["CC"]))
env.Append(CCFLAGS=["-O2", "-Wall", "-Wextra"])

cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SetOption("num_jobs", cores)

VariantDir("build", ".", duplicate=False)
SConscript([f"build/{script}" for script in Glob("models/*/SConscript", strings=True)], exports="env")
Default("build")


def command(name, after, line):
    env.AlwaysBuild(env.Alias(name, after, line))


command("demo", "//models/digits:classify_digits", "build/models/digits/classify_digits")
command("test", "netbake-test", f"$PYTHON -m pytest --numprocesses={cores} --dist=worksteal")
command("bench", [], "$PYTHON -m benchmarks.speed")
