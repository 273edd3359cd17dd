"""Tensors' names as identifiers, in real C and C++ programs."""

import re

import onnx
import pytest

from netbake.codegen.names import c_names
from netbake.runtime_files import runtime_folder
from support.onnx_graphs import make_model, noise
from support.programs import CHECK, CORTEX_M4, EMULATED, HOST, bake, run, run_program

INPUTS = {
    "input.1": "input_1",
    "/head/Gemm:0": "_head_Gemm_0",
    "/Conv_output_0": "_Conv_output_0",
    "class": "t_class",
    "restrict": "t_restrict",
    "_Bool": "t__Bool",
    "linux": "t_linux",
    "__FILE__": "t___FILE__",
    "NULL": "t_NULL",
    "uint8_t": "t_uint8_t",
    "0": "t_0",
    "a.b": "a_b",
    "a_b": "a_b_2",
    "A_B": "A_B_3",
    "a_b_2": "a_b_2_2",
    "größe": "gr__e",
    'x*/ "y"??/\n#error\\': "x____y______error_",
    "context": "context",
    "NET_THREADS": "t_NET_THREADS",
    "NET.ARENA.BYTES": "t_NET_ARENA_BYTES",
    "NET_OUTPUT_A_B_SIZE": "t_NET_OUTPUT_A_B_SIZE",
    "NET_INPUT_T_NET_THREADS_DIM0": "t_NET_INPUT_T_NET_THREADS_DIM0",  # a macro only once the other is renamed
    "NET_INPUT_ABSENT_SIZE": "NET_INPUT_ABSENT_SIZE",
    "NUM_THREADS": "NUM_THREADS",
}
OUTPUTS = {
    "new": "t_new",
    "net_inputs": "net_inputs",
    "a b": "a_b",
    "%s{0}@x%v99": "_s_0__x_v99",
    "NET_STATE_BYTES": "t_NET_STATE_BYTES",
}


def program():
    lines = [f"float in[{len(INPUTS)}], out[{len(OUTPUTS)}];", f"for (int n = 0; n < {len(INPUTS)}; n++) in[n] = n;"]
    for role, names, memory in (("input", INPUTS, "in"), ("output", OUTPUTS, "out")):
        members = ", ".join(f".{member} = {memory} + {n}" for n, member in enumerate(names.values()))
        lines.append(f"net_{role}s {role}s = {{{members}}};")
        for n, (name, member) in enumerate(names.items()):
            text = "".join(f"\\{byte:03o}" for byte in name.encode())
            lines.append(f'CHECK(strcmp(net_model.{role}s[{n}].name, "{text}") == 0);')
            lines.append(f"CHECK(NET_{role.upper()}_{member.upper()}_SIZE == 1);")
    body = "\n".join(lines)
    return f"""{CHECK}
#include "net.netbake.h"

int main(void) {{
  static unsigned char arena[NET_ARENA_BYTES];
  netbake_context context = {{.arena = arena, .arena_bytes = sizeof arena}};
  {body}
  CHECK(net_run(&context, &inputs, &outputs) == NETBAKE_OK);
  for (int n = 0; n < {len(OUTPUTS)}; n++) printf("%g ", out[n]);
  return 0;
}}
"""


@pytest.mark.parametrize("kind", ["llvm", "c"])
def test_any_names_make_a_header_that_c_and_cpp_accept(tmp_path, kind):
    groups = [[*INPUTS][n :: len(OUTPUTS)] for n in range(len(OUTPUTS))]
    nodes = [
        onnx.helper.make_node("Sum", group, [name], name=name) for group, name in zip(groups, OUTPUTS, strict=True)
    ]
    model = bake(make_model(nodes, dict.fromkeys(INPUTS, noise(1)), {}, OUTPUTS), tmp_path, kind=kind)
    sums = [str(sum(map([*INPUTS].index, group))) for group in groups]
    for file, dialect in [("main.c", "c99"), ("gnu.c", "gnu17"), ("cpp.cc", "c++20"), ("gnupp.cc", "gnu++20")]:
        assert run_program(tmp_path / file, program(), [model], flags=[f"-std={dialect}"]).split() == sums


@pytest.mark.parametrize("machine", [HOST, EMULATED["armhf"], CORTEX_M4], ids=lambda machine: machine.preset)
def test_no_identifier_is_a_macro_that_the_header_brings(machine):
    languages = ["c", "c++"] if machine == HOST else ["c"]
    header = runtime_folder() / "include" / "netbake.h"
    listing = "".join(run(*machine.cc, "-dM", "-E", "-x", language, header) for language in languages)
    macros = set(re.findall(r"^#define (\w+)(?: |$)", listing, re.MULTILINE))
    assert len(macros) > 100
    assert {macro for macro in macros if c_names([macro]) == [macro]} == set()
