"""Writes a model's header for C and C++, which is also its manual."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from netbake.codegen import abi
from netbake.codegen.names import C_TYPES, c_names, class_name, profile_symbol
from netbake.graph.ir import whole_axes
from netbake.graph.scales import Scale, Scales
from netbake.plan.plan import Plan
from netbake.te import Tensor

_TEMPLATE = """\
/* The model "{name}". Written by netbake: do not edit. */
#ifndef {NAME}_NETBAKE_H
#define {NAME}_NETBAKE_H

#include "netbake.h"

#if NETBAKE_ABI != {abi}
#error "{name} was built by a netbake that does not go with this netbake.h"
#endif

#define {NAME}_ARENA_BYTES {arena} /* working memory for one call, at any alignment */
#define {NAME}_STATE_BYTES {state} /* kept from one call to the next */
#define {NAME}_PARAMS_BYTES {params} /* {params_are} */
#define {NAME}_PARAMS_EXTERNAL {is_external:d}
#define {NAME}_PARAMS_TABLE_SIZE {table_size} /* for netbake_bind_params */
#define {NAME}_THREADS {threads} /* the most that one call uses */

{inputs}

{outputs}

#ifdef __cplusplus
extern "C" {{
#endif

extern const netbake_model {name}_model;
{profile}
/* Runs the model. Tensors are dense and row-major, and must not overlap. */
netbake_status {name}_run(const netbake_context *context, const {name}_inputs *inputs, const {name}_outputs *outputs);

/* Clears the state, as it must be before the first call of a stream. */
netbake_status {name}_reset(const netbake_context *context);
{seed}
#ifdef __cplusplus
}}
#endif

{owner}
#endif
"""
_SEED = """
/* Starts the random numbers again from `seed`, and leaves the rest of the state. {name}_reset sets the seed 0. */
netbake_status {name}_seed(const netbake_context *context, uint64_t seed);
"""

# It includes nothing, since firmware may have no C++ library. netbake::NAME is an alias, since a class named `run`
# could not have a method of that name.
_OWNER = """\
#if defined(__cplusplus) && (__cplusplus >= 201703L || (defined(_MSVC_LANG) && _MSVC_LANG >= 201703L))
extern "C++" {{

/* Plugins in one process may have models of one name, so calls are hidden, and the sizes are part of the type. */
#if defined(__GNUC__) && !defined(_WIN32) && !defined(__CYGWIN__)
#define NETBAKE_METHOD_ __attribute__((visibility("hidden")))
#else
#define NETBAKE_METHOD_
#endif

/* netbake::{alias} owns an arena and a state. Only constructors allocate. The pool and the parameters stay yours. */
template <size_t arena_bytes, size_t state_bytes> class {type} {{
public:
  {type}() : {type}(nullptr, 0) {{}}
  explicit {type}(netbake_pool *pool) : {type}(nullptr, 0, pool) {{}}
  {type}(const void *params, size_t params_bytes, netbake_pool *pool = nullptr)
      : memory_(new unsigned char[arena_bytes + state_bytes]()),
        context_{{memory_, arena_bytes, pool, memory_ + arena_bytes, state_bytes, params, params_bytes}} {{}}
  ~{type}() {{ delete[] memory_; }}

  {type}(const {type} &) = delete;
  {type} &operator=(const {type} &) = delete;

  /* After a move, a run of the source gives NETBAKE_ERROR_ARENA. */
  {type}({type} &&other) noexcept {{ take(other); }}
  {type} &operator=({type} &&other) noexcept {{
    if (this != &other) take(other);
    return *this;
  }}

  NETBAKE_METHOD_ netbake_status run(const {name}_inputs &inputs, const {name}_outputs &outputs) noexcept {{
    return {name}_run(&context_, &inputs, &outputs);
  }}
  NETBAKE_METHOD_ netbake_status reset() noexcept {{ return {name}_reset(&context_); }}
{seed}
  /* For the rest of the C API. */
  netbake_context &context() noexcept {{ return context_; }}
  const netbake_context &context() const noexcept {{ return context_; }}

private:
  void take({type} &other) noexcept {{
    delete[] memory_;
    memory_ = other.memory_;
    context_ = other.context_;
    other.memory_ = nullptr;
    other.context_ = {{}};
  }}

  unsigned char *memory_ = nullptr;
  netbake_context context_ = {{}};
}};

#undef NETBAKE_METHOD_

namespace netbake {{
using {alias} = ::{type}<{NAME}_ARENA_BYTES, {NAME}_STATE_BYTES>;
}}

}}
#endif
"""
_SEED_METHOD = """\
  NETBAKE_METHOD_ netbake_status seed(uint64_t value) noexcept {{ return {name}_seed(&context_, value); }}
"""


def member_names(model: str, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """The identifiers of the "inputs" and their "dims", and of the "outputs" and the "shapes" of those that vary.

    None is one of the macros, which are named after them.
    """
    dims = whole_axes(inputs.values())
    clashes: set[str] = set()
    scales = dict.fromkeys([*inputs, *outputs], Scale(1, 0))  # so that no name depends on which tensors have one
    while True:
        given, results = c_names([*inputs, *(dim.name for dim in dims)], clashes), c_names(outputs, clashes)
        shapes = [f"{name}_shape" for name, x in zip(results, outputs.values(), strict=True) if x.is_ranged]
        members = {"inputs": given[: len(inputs)], "dims": given[len(inputs) :], "outputs": results}
        members["shapes"] = c_names([*results, *shapes], clashes)[len(results) :]
        text = _TEMPLATE.replace("{NAME}", model.upper())
        text += "\n" + _tensors(model, "input", inputs, members, scales)
        text += "\n" + _tensors(model, "output", outputs, members, scales)
        macros = set(re.findall(r"^#define (\w+)", text, re.MULTILINE))
        if not (found := macros.intersection(itertools.chain(*members.values()))):
            return members
        clashes |= found


def members_of(plan: Plan) -> dict[str, list[str]]:
    return member_names(plan.name, _by_name(plan.inputs), _by_name(plan.outputs))


def write_header(plan: Plan, scales: Scales) -> str:
    members = members_of(plan)
    return _TEMPLATE.format(
        name=plan.name,
        NAME=plan.name.upper(),
        arena=plan.arena_bytes,
        state=plan.memory.state_bytes,
        params=plan.params_bytes,
        params_are=f"of {plan.name}.netbake.params" if plan.storage.is_external else "linked, and read-only",
        is_external=plan.storage.is_external,
        table_size=1 + len(plan.params),
        threads=plan.threads,
        abi=abi.VERSION,
        profile=_profile(plan),
        seed=_SEED.format(name=plan.name) if plan.is_random else "",
        owner=_owner(plan),
        inputs=_tensors(plan.name, "input", _by_name(plan.inputs), members, scales["inputs"]),
        outputs=_tensors(plan.name, "output", _by_name(plan.outputs), members, scales["outputs"]),
    )


def _owner(plan: Plan) -> str:
    name, seed = plan.name, _SEED_METHOD.format(name=plan.name) if plan.is_random else ""
    return _OWNER.format(name=name, NAME=name.upper(), type=f"{name}_netbake_class", alias=class_name(name), seed=seed)


def _by_name(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in tensors}


def _tensors(
    model: str,
    role: str,
    tensors: Mapping[str, Tensor],
    identifiers: Mapping[str, Sequence[str]],
    scales: Mapping[str, Scale],
) -> str:
    macros, members = [], []
    for (name, tensor), identifier in zip(tensors.items(), identifiers[f"{role}s"], strict=True):
        prefix = f"{model}_{role}_{identifier}".upper()
        macros.append(f"#define {prefix}_SIZE {tensor.capacity}")
        macros += [f"#define {prefix}_DIM{axis} {extent}" for axis, extent in enumerate(tensor.extents)]
        if name in scales:
            scale, zero = scales[name]
            macros.append(f"#define {prefix}_SCALE {np.float32(scale)!s}f /* real = (integer - zero point) * scale */")
            macros.append(f"#define {prefix}_ZERO_POINT {f'({zero})' if zero < 0 else zero}")
        pointee = f"const {C_TYPES[tensor.dtype]}" if role == "input" else C_TYPES[tensor.dtype]
        members.append(f"  {pointee} *{identifier}; /* {_comment(name)}: {tensor.dtype}{shape_comment(tensor)} */")
    if role == "input":
        for dim, identifier in zip(whole_axes(tensors.values()), identifiers["dims"], strict=True):
            prefix = f"{model}_dim_{identifier}".upper()
            macros += [f"#define {prefix}_MIN {dim.low}", f"#define {prefix}_MAX {dim.high}"]
            members.append(f"  size_t {identifier}; /* {_comment(dim.name)} in this call: {dim.low} to {dim.high} */")
    else:
        varying = (tensor for tensor in tensors.values() if tensor.is_ranged)
        for tensor, identifier in zip(varying, identifiers["shapes"], strict=True):
            members.append(f"  size_t *{identifier} NETBAKE_ZERO_; /* null, or receives size_t[{tensor.ndim}] */")
    members = members or ["  const void *unused; /* C has no empty structs */"]
    return "\n".join([*macros, "", f"typedef struct {model}_{role}s {{", *members, f"}} {model}_{role}s;"])


def shape_comment(tensor: Tensor) -> str:
    """The names of dimensions are the user's text, and a product must not end the comment either."""
    return json.dumps(str(list(tensor.shape)))[1:-1].replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")


def _comment(text: str) -> str:
    """Quotes text so that it can neither end a comment nor form a trigraph."""
    return json.dumps(text).replace("*", "\\u002a").replace("??", "?\\u003f")


def _profile(plan: Plan) -> str:
    if not plan.profile:
        return ""
    return f"\n/* The time that each kernel took. */\nextern const netbake_profile {profile_symbol(plan.name)};\n"
