"""netbake compile --runtime source"""

import shlex
from pathlib import Path

import numpy as np
import pytest

from support import systems
from support.programs import CORTEX_M4, HOST, run, symbols

SPEC = "weights: net.npz\ninputs: {x: {shape: [1, 2]}}\nlayers: [{name: y, op: linear, features: 1, bias: false}]\n"
MAIN = """
#include "net.netbake.h"

int main(void) {
  static unsigned char arena[NET_ARENA_BYTES];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  float x[] = {2, 3}, y[1];
  return net_run(&context, &(net_inputs){x}, &(net_outputs){y}) != NETBAKE_OK || y[0] != 2 * 5 + 3 * 7;
}
"""
SOURCES = ("-Iout", "main.c", "out/libnet.a", "out/netbake.c")


@pytest.fixture(autouse=True)
def files(project):
    project.write("net.yaml", SPEC)
    project.write("net.npz", {"y.weight": np.array([[5, 7]], "float32")})
    project.write("main.c", MAIN)


def test_with_a_target_it_needs_no_program(netbake, monkeypatch):
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        bare.setenv("NETBAKE_CACHE", "cache")
        assert netbake("compile", "net.yaml", "-o", "out", "--runtime", "source", "--target", "native") == (0, "", "")
    made = {path.name for path in Path("out").iterdir()}
    assert made == {"libnet.a", "net.netbake.h", "net.netbake.json", "netbake.h", "netbake.c"}
    run(*HOST.cc, *SOURCES, "-pthread", "-o", "main")
    run("./main")


def test_firmware_keeps_only_what_it_uses(netbake):
    assert netbake("compile", "net.yaml", "-o", "out", "--runtime", "source", "--target", "cortex-m4").status == 0
    # It has no system calls, so any use of stdio or the heap would fail to link.
    dropping = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostartfiles", "-Wl,--entry=main"]
    run(*CORTEX_M4.cc, *SOURCES, *dropping, "-o", "firmware")
    kept = symbols(["firmware"], CORTEX_M4)
    assert "netbake_run" in kept
    assert not [name for name in kept if any(word in name for word in ("trace", "func", "profile", "pool", "printf"))]


def test_another_form_is_refused(netbake):
    status, _, err = netbake("compile", "net.yaml", "-o", "out", "--runtime", "shared")
    assert status == 2
    assert "'archive', 'source'" in err


def test_only_a_compiler_that_is_used_or_asked_must_fit_the_target(netbake):
    command = ("compile", "net.yaml", "-o", "out", "--target", "s390x")
    for flags, has_hint in {(): True, ("--runtime", "source", "--check-target"): False}.items():
        status, _, err = netbake(*command, *flags)
        assert (status, "With --runtime source" in err) == (1, has_hint)
        assert "the target is s390x" in err
    assert not Path("out").exists()
    assert netbake(*command, "--runtime", "source").status == 0


def test_an_archive_for_microsofts_linker_is_a_lib(netbake):
    flags = ("--runtime", "source", "--target", "aarch64-pc-windows-msvc", "--depfile", "net.d")
    assert netbake("compile", "net.yaml", "-o", "out", *flags).status == 0
    assert [path.name for path in Path("out").iterdir() if path.suffix in (".a", ".lib")] == ["net.lib"]
    assert Path("net.d").read_text().startswith("out/net.lib: ")


@pytest.mark.thorough
def test_clang_cl_gives_two_libs_that_link(netbake, monkeypatch):
    monkeypatch.setenv("CC", shlex.join(systems.clang_cl()))
    assert netbake("compile", "net.yaml", "-o", "out") == (0, "", "")
    run(*systems.clang_cl(), "/Iout", "/c", "main.c")
    systems.link_with_lld("main.exe", "main.obj", "out/net.lib", "out/netbake.lib")
