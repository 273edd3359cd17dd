"""The program that `init` writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netbake.cli.build_files import Language
from netbake.codegen.names import C_TYPES, class_name
from netbake.graph.choosing import Calls
from netbake.graph.ir import Graph
from netbake.package.header import member_names, shape_comment

_MAIN = """\
/* Runs the model once, and prints the start of each output. */
#include "{name}.netbake.h"

#include <stdio.h>
{buffers}
int main({parameters}) {{
{setup}

  /* The inputs are all zeros: put your data in them here. */

  netbake_status status = {call};
  if (status != NETBAKE_OK) {{
    fprintf(stderr, "{name}: %s\\n", netbake_status_text(status));
    return 1;
  }}
{printing}
  return 0;
}}
"""

_ARENA = "\nstatic unsigned char arena[{NAME}_ARENA_BYTES];\n"
_STATE = "static unsigned char state[{NAME}_STATE_BYTES]; /* zeros, as a stream starts */\n"

_PRINT = """
  printf("{member}{note}:");
  for (int i = 0; i < {size} && i < 8; i++) printf(" {form}", ({cast})out.{member}[i]);
  puts({size} > 8 ? " ..." : "");
"""

_PRINT_RANGED = """
  printf("{member}{note} [{places}]:", {sizes});
  for (size_t i = 0; i < {count} && i < 8; i++) printf(" {form}", ({cast})out.{member}[i]);
  puts({count} > 8 ? " ..." : "");
"""


class _Member(NamedTuple):
    """Of NAME_inputs or NAME_outputs."""

    name: str
    value: str
    remark: str = ""


def write_main(name: str, graph: Graph, language: Language) -> str:
    names = member_names(name, graph.inputs, graph.outputs)
    buffers, printing, shapes = "", "", iter(names["shapes"])
    members = {"inputs": [_Member(member, f"in.{member}") for member in names["inputs"]] + _sizes(graph, names["dims"])}
    members["outputs"] = [_Member(member, f"out.{member}") for member in (*names["outputs"], *names["shapes"])]
    for variable, role, tensors in (("in", "INPUT", graph.inputs), ("out", "OUTPUT", graph.outputs)):
        arrays = ""
        for member, x in zip(names[f"{role.lower()}s"], tensors.values(), strict=True):
            size = f"{name}_{role}_{member}_SIZE".upper()  # the header's macro
            arrays += f"  {C_TYPES[x.dtype]} {member}[{size if x.capacity else 1}]; /* {shape_comment(x)} */\n"
            if variable == "out" and x.is_ranged:
                arrays += f"  size_t {(shape := next(shapes))}[{x.ndim}];\n"
                printing += _print_ranged(member, x.dtype, [f"out.{shape}[{axis}]" for axis in range(x.ndim)])
            elif variable == "out":
                printing += _PRINT.format(member=member, size=size, **_printed(x.dtype))
        if tensors:
            buffers += f"\nstatic struct {{\n{arrays}}} {variable};\n"

    if language is Language.C:
        buffers = (_ARENA + _STATE * bool(graph.state)).format(NAME=name.upper()) + buffers
        state = ", .state = state, .state_bytes = sizeof state" if graph.state else ""
        first = f"netbake_context context = {{.arena = arena, .arena_bytes = sizeof arena{state}}};"
        parameters, call = "void", f"{name}_run(&context, &inputs, &outputs)"
    else:
        first, parameters, call = f"netbake::{class_name(name)} model;", "", "model.run(inputs, outputs)"
    structs = (f"  {name}_{role} {role} = {_initializer(members[role], language)};" for role in members)
    setup = "\n".join([f"  {first}", *structs])
    return _MAIN.format(name=name, buffers=buffers, parameters=parameters, setup=setup, call=call, printing=printing)


def _initializer(members: Sequence[_Member], language: Language) -> str:
    if not members:
        return "{0}" if language is Language.C else "{}"
    lines = []
    for name, value, remark in members:
        designator = f".{name} = " * (language is Language.C)  # C++17 has none
        lines.append(f"      {designator}{value},{f' /* {remark} */' * bool(remark)}")
    return "\n".join(["{", *lines, "  }"])


def _sizes(graph: Graph, members: list[str]) -> list[_Member]:
    """The least that the model accepts."""
    sizes = (calls := Calls(graph)).first(calls.at_share(0))
    return [
        _Member(member, str(sizes[dim]), f"{member} is {dim.low} to {dim.high}; tensors are dense at this size")
        for member, dim in zip(members, graph.dims, strict=True)
    ]


def _print_ranged(member: str, dtype: str, sizes: list[str]) -> str:
    places, count = ", ".join(["%zu"] * len(sizes)), " * ".join(sizes)
    return _PRINT_RANGED.format(member=member, places=places, sizes=", ".join(sizes), count=count, **_printed(dtype))


def _printed(dtype: str) -> dict[str, str]:
    if dtype in ("float16", "bfloat16"):  # C has no such types
        return {"note": f" (bits of {dtype})", "form": "0x%04x", "cast": "unsigned"}
    forms = {"float": ("%g", "double"), "uint": ("%llu", "unsigned long long")}
    form, cast = forms.get(dtype.rstrip("0123456789"), ("%lld", "long long"))
    return {"note": "", "form": form, "cast": cast}
