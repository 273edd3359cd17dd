"""Runs a build for several x86-64 levels as a lesser processor would, by hiding features from its CPUID.

QEMU cannot do that for VNNI or AVX-512, which it does not emulate.
"""

import pytest

from netbake import Target
from netbake.runtime_files import runtime_folder
from support.programs import HOST, RUNNER, link

# The variants of the default build in order, each with the features to hide for it to be chosen.
VARIANTS = {
    "x86-64-v4-vnni": "",
    "x86-64-v4": "avx512vnni",
    "x86-64-v3-vnni": "avx512f",
    "x86-64-v3": "avx512f avxvnni",
    "x86-64": "sse3",
}

# The runtime's own detection, which then stays out of the link.
_HIDING = """
#include <cpuid.h>
static unsigned unless_hidden(const char *feature, int bit) {
  return strstr(getenv("HIDDEN"), feature) ? ~(1u << bit) : ~0u;
}
static void hiding(unsigned leaf, unsigned subleaf, unsigned *a, unsigned *b, unsigned *c, unsigned *d) {
  __cpuid_count(leaf, subleaf, *a, *b, *c, *d);
  if (leaf == 1) *c &= unless_hidden("sse3", 0);
  if (leaf == 7 && subleaf == 0) *b &= unless_hidden("avx512f", 16), *c &= unless_hidden("avx512vnni", 11);
  if (leaf == 7 && subleaf == 1) *a &= unless_hidden("avxvnni", 4);
}
/* CPUID is the only assembly in the file that is not volatile. */
#define __asm__(...) hiding(leaf, subleaf, &answer.a, &answer.b, &answer.c, &answer.d)
#include "x86.c"
#undef __asm__
"""


def skip_unless_runs(target):
    """No CI machine is sure to have every feature, so this skips there too."""
    if not Target(target).runs_on(Target("native")):
        pytest.skip(f"needs a processor that runs {target}")


def link_hiding_runner(model, definitions=""):
    """As `link_runner`. It runs on the machines that `without` gives."""
    source = RUNNER + _HIDING + definitions
    return link(model.header.with_name("runner.c"), source, [model], flags=[f"-I{runtime_folder()}"])


def without(features):
    return HOST._replace(emulator=("env", f"HIDDEN={features}"))
