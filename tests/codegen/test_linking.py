"""What models and the runtime look like to a linker."""

import ctypes
import re

import numpy as np
import pytest

from netbake.te import semantics
from support.needs import ROOT
from support.onnx_graphs import noise, parse
from support.programs import (
    CHECK,
    CORTEX_M4,
    DIGITS,
    EMULATED,
    FIRMWARE_FLAGS,
    HOST,
    bake,
    link,
    run,
    run_program,
    runtime_archive,
    symbols,
)

X = noise(1, 6)
MANUAL = (ROOT / "docs" / "c-api.md").read_text("utf-8")

BOTH = """
#include "one.netbake.h"
#include "two.netbake.h"

/* The two share an arena. */
int run_both(const float *x, float *y) {
  static unsigned char arena[ONE_ARENA_BYTES + TWO_ARENA_BYTES];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  one_inputs first_in = {.x = x};
  one_outputs first_out = {.y = y};
  two_inputs second_in = {.x = x};
  two_outputs second_out = {.y = y + ONE_OUTPUT_Y_SIZE};
  return one_run(&context, &first_in, &first_out) || two_run(&context, &second_in, &second_out);
}
"""
MAIN = f"""
int main(void) {{
  float x[] = {{{", ".join(f"{value!r}f" for value in X.ravel().tolist())}}}, y[10];
  CHECK(run_both(x, y) == 0);
  for (int i = 0; i < 10; i++) printf("%.9g ", y[i]);
  return 0;
}}
"""

# Each of libm's functions that an operator reaches, in both widths, with threads and 64-bit division.
UNARY = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Round Sin Sinh Softplus Sqrt Tan Tanh Elu"
MATHEMATICAL = "\n".join(
    [
        "g (float[4096] x, double[3] d, int64[3] i) => (float[4096] xs, double[3] ds, int64[3] is) {",
        *(f"{x}{n} = {op}({x})" for x in "xd" for n, op in enumerate(UNARY.split())),
        *(f"{x}p = Pow({x}, {x}0)\n {x}m = Mod<fmod=1>({x}p, {x})" for x in "xd"),
        *(f"{x}s = Sum({x}m, {', '.join(f'{x}{n}' for n in range(len(UNARY.split())))})" for x in "xd"),
        "j = Cast<to=7>(d)\n is = Div(i, j) }",
    ]
)


def layer(seed):
    text = "g (float[1,6] x) => (float[1,5] y) { [dense] p = MatMul(x, w)\n [squash] y = Tanh(p) }"
    return parse(text, w=noise(6, 5, seed=seed))


def answers(*seeds):
    return np.concatenate([np.tanh(X @ noise(6, 5, seed=seed)).ravel() for seed in seeds])


@pytest.fixture(scope="module", params=[("llvm", "llvm"), ("c", "c"), ("llvm", "c")], ids="+".join)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return [bake(layer(n), folder, name, request.param[n]) for n, name in enumerate(["one", "two"])]


def call_plugin(path):
    y = np.zeros(10, "float32")
    assert (
        ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL).run_both(*(ctypes.c_void_p(a.ctypes.data) for a in (X, y))) == 0
    )
    return y


@pytest.mark.parametrize("file", ["main.c", "main.cc"])
def test_two_models_with_equal_layer_names_link_into_one_program(tmp_path, pair, file):
    printed = run_program(tmp_path / file, CHECK + BOTH + MAIN, pair)
    np.testing.assert_allclose(np.float32(printed.split()), answers(0, 1), atol=1e-6)
    assert re.search(r"GNU_STACK .* RW  ", run(HOST.tool("readelf"), "-lW", tmp_path / "main"))


def test_they_link_into_one_shared_library_that_exports_nothing_of_theirs(tmp_path, pair):
    flags = ["-shared", "-fPIC", "-Wl,-z,defs,-z,text"]
    plugin = link(tmp_path / "plugin.c", BOTH, pair, flags=flags)
    assert run(HOST.tool("nm"), "-D", "--defined-only", "--format=just-symbols", plugin).split() == ["run_both"]
    other = link(tmp_path / "other.c", BOTH, [bake(layer(2), tmp_path, "one"), pair[1]], flags=flags)
    np.testing.assert_allclose(call_plugin(plugin), answers(0, 1), atol=1e-6)
    np.testing.assert_allclose(call_plugin(other), answers(2, 1), atol=1e-6)


def test_the_header_is_cpp14_and_refuses_another_runtime(tmp_path, pair):
    source = '#include "one.netbake.h"\nint main() { netbake_context context; return one_reset(&context); }\n'
    run_program(tmp_path / "old.cc", source, pair, flags=["-std=c++14"])
    other = '#include "netbake.h"\n#undef NETBAKE_ABI\n#define NETBAKE_ABI 0\n'
    with pytest.raises(AssertionError, match="one was built by a netbake that does not go with"):
        link(tmp_path / "other.cc", other + source, pair)


@pytest.mark.parametrize("kind", ["llvm", "c"])
@pytest.mark.parametrize("machine", [HOST, *EMULATED.values(), CORTEX_M4], ids=lambda machine: machine.preset)
def test_objects_need_only_documented_symbols_and_no_executable_stack(tmp_path, machine, kind):
    attributes = {"target": ["x86-64-v3", "x86-64"]} if (machine, kind) == (HOST, "llvm") else {}
    model = bake(parse(MATHEMATICAL), tmp_path, kind=kind, machine=machine, threads=2, **attributes)
    documented = set(re.findall(r"`(\w+)`", MANUAL.partition("leaves only these undefined")[2]))
    assert documented >= set(semantics.FLOAT_ONLY)
    helpers = run(
        machine.tool("nm"), "--quiet", "-gj", "--defined-only", run(*machine.cc, "-print-libgcc-file-name").strip()
    )
    allowed = {*documented, *(f"{name}f" for name in documented), *helpers.split(), "_GLOBAL_OFFSET_TABLE_"}
    table = symbols(model.objects, machine)
    assert {"netbake_run", "tanf", "pow"} <= {name for name, letter in table.items() if letter == "U"} <= allowed
    assert all(name.startswith("net_") for name, letter in table.items() if letter.isupper() and letter != "U")

    notes = re.findall(r"\.note\.GNU-stack .*", run(machine.tool("readelf"), "-SW", model.archive))
    assert len(notes) == (0 if machine == CORTEX_M4 else len(model.objects))
    assert not any("X" in note for note in notes)


def test_every_symbol_of_the_runtime_starts_with_netbake():
    defined = [name for name, letter in symbols([runtime_archive()]).items() if letter in "BDRT"]
    assert "netbake_run" in defined and all(name.startswith("netbake_") for name in defined)


def test_a_plain_model_links_under_2_kb_of_runtime_on_cortex_m4(tmp_path):
    model = bake(DIGITS / "digits.yaml", tmp_path, machine=CORTEX_M4, optimize="size")
    source = """#include "net.netbake.h"
        const char *volatile text;
        int main(void) { text = netbake_status_text(net_run(NULL, NULL, NULL)); return 0; }
    """
    link(tmp_path / "main.c", source, [model], CORTEX_M4, [*FIRMWARE_FLAGS, f"-Wl,-Map={tmp_path / 'map'}"])
    members = set(re.findall(r"^(\S+libnetbake\.a)\((\S+)\)$", (tmp_path / "map").read_text(), re.MULTILINE))
    assert {member for _, member in members} == {"core.o", "status.o"}
    sizes = [line.split() for line in run(CORTEX_M4.tool("size"), members.pop()[0]).splitlines()]
    assert sum(int(row[3]) for row in sizes if row[5] in ("core.o", "status.o")) < 2000
