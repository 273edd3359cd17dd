"""Linked and external parameters, as a C program sees them."""

import json
import re
import struct

import numpy as np
import onnx
import pytest

import netbake
from netbake import NetbakeError, te
from netbake.driver.jobs import files_of, model_jobs
from netbake.driver.pipeline import Driver, Options
from netbake.files import write_json
from netbake.graph.builder import GraphBuilder
from netbake.te import dtypes
from support.onnx_graphs import assert_same, make_model, noise, parse, run_onnxruntime
from support.programs import (
    CHECK,
    CORTEX_M4,
    EMULATED,
    FIRMWARE_FLAGS,
    HOST,
    bake,
    link,
    link_runner,
    outputs_of,
    run,
    run_program,
    symbols,
)

both_kinds = pytest.mark.parametrize("kind", ["llvm", "c"])
MACHINES = {"host": HOST, **EMULATED}

# Prints each parameter that is named as a line of JSON, with its elements' bytes in row-major order.
SHOW = r"""
#include "net.netbake.h"

int main(int argc, char **argv) {
  static const size_t widths[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  for (int n = 1; n < argc; n++) {
    netbake_param param, again;
    CHECK(netbake_find_param(&net_model, argv[n], &param) == NETBAKE_OK);
    CHECK(netbake_param_by_id(&net_model, param.id, &again) == NETBAKE_OK);
    CHECK(again.data == param.data && strcmp(again.name, argv[n]) == 0);
    printf("{\"dtype\": %u, \"derived\": %d, ", (unsigned)param.dtype, param.derived);
    printf("\"address\": %zu, \"shape\": [", (size_t)param.data);
    for (size_t axis = 0; axis < param.rank; axis++) printf(axis ? ", %zu" : "%zu", param.shape[axis]);
    printf("], \"bytes\": \"");
    for (size_t element = 0; element < param.size; element++) {
      size_t indices[8], rest = element, width = widths[param.dtype];
      for (size_t axis = param.rank; axis--; rest /= param.shape[axis]) indices[axis] = rest % param.shape[axis];
      size_t start = netbake_param_position(&param, indices) * width;
      CHECK(start + width <= param.bytes && param.offset + param.bytes <= NET_PARAMS_BYTES);
      for (size_t i = 0; i < width; i++) printf("%02x", ((const unsigned char *)param.data)[start + i]);
    }
    puts("\"}");
  }
  return 0;
}
"""

THREE_ANSWERS = """
#include "inside.netbake.h"
#include "outside.netbake.h"

int main(void) {
  netbake_param param, before;
  memset(&param, 0x5A, sizeof param);
  memset(&before, 0x5A, sizeof param);
  CHECK(netbake_find_param(&inside_model, "W", &param) == NETBAKE_ERROR_UNKNOWN_PARAM);
  CHECK(netbake_find_param(&outside_model, "", &param) == NETBAKE_ERROR_UNKNOWN_PARAM);
  CHECK(netbake_param_by_id(&inside_model, inside_model.param_count, &param) == NETBAKE_ERROR_UNKNOWN_PARAM);
  CHECK(netbake_param_by_id(&inside_model, SIZE_MAX, &param) == NETBAKE_ERROR_UNKNOWN_PARAM);
  CHECK(netbake_find_param(NULL, "w", &param) == NETBAKE_ERROR_NULL);
  CHECK(netbake_find_param(&inside_model, NULL, &param) == NETBAKE_ERROR_NULL);
  CHECK(netbake_find_param(&inside_model, "w", NULL) == NETBAKE_ERROR_NULL);
  CHECK(memcmp(&param, &before, sizeof param) == 0);

  CHECK(inside_model.param_count == 2 && outside_model.param_count == 2);
  CHECK(netbake_find_param(&inside_model, "b", &param) == NETBAKE_OK && param.data);
  CHECK(netbake_find_param(&outside_model, "b", &param) == NETBAKE_ERROR_NOT_LINKED && !param.data);
  CHECK(netbake_param_by_id(&outside_model, param.id, &param) == NETBAKE_ERROR_NOT_LINKED);
  CHECK(param.size == 19 && param.dtype == NETBAKE_FLOAT32 && outside_model.params_external);
  printf("%zu", param.offset);
  return 0;
}
"""

TRY_FILE = """
#include "net.netbake.h"

int main(int argc, char **argv) {
  static unsigned char arena[NET_ARENA_BYTES], memory[2 * NET_PARAMS_BYTES] __attribute__((aligned(64)));
  static float x[NET_INPUT_X_SIZE], y[NET_OUTPUT_Y_SIZE] = {42};
  for (int n = 1; n < argc; n++) {
    netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
    if (strcmp(argv[n], "null") != 0) {
      context.params = memory + (strcmp(argv[n], "misaligned") == 0 ? 32 : 0);
      context.params_bytes = fread((void *)context.params, 1, NET_PARAMS_BYTES + 64, fopen(argv[n], "rb"));
    }
    y[0] = 42;
    netbake_status status = net_run(&context, &(net_inputs){x}, &(net_outputs){y});
    CHECK(status == NETBAKE_OK || (status == NETBAKE_ERROR_PARAMS && y[0] == 42));
    if (status == NETBAKE_OK) printf("%s\\n", argv[n]);
  }
  return 0;
}
"""


def dense(seed=0, columns=19, rows=7):
    text = f"g (float[3,{rows}] x) => (float[3,{columns}] y) {{ p = MatMul(x, w)\n y = Add(p, b) }}"
    return parse(text, w=noise(rows, columns, seed=seed), b=noise(columns, seed=seed))


def shown(model, names, machine=HOST):
    lines = run_program(model.header.with_name("show.c"), CHECK + SHOW, [model], *names, machine=machine).splitlines()
    params = dict(zip(names, map(json.loads, lines), strict=True))
    for param in params.values():
        stored = np.frombuffer(bytes.fromhex(param["bytes"]), dtypes.to_numpy(dtypes.STORABLE[param["dtype"]]))
        param["values"] = machine.swapped(stored).reshape(param["shape"])
    return params


def listed(model):
    return {param["name"]: param for param in json.loads(model.report.read_bytes())["params"]}


def awkward_values(dtype):
    """Nine, so that gaps follow. As floats they are -0, subnormals, infinities, and NaNs with payloads."""
    if dtype == "bool":
        return np.arange(9) % 3 == 0
    bits = 8 * dtypes.size_of(dtype)
    sign, fraction = 1 << bits - 1, {"float16": 10, "bfloat16": 7, "float32": 23}.get(dtype, min(52, bits // 2))
    infinity = sign - (1 << fraction)
    patterns = [sign, 1, sign | 3, infinity, sign | infinity, infinity | 1, sign - 5, 2 * sign - 1, 0x0123456789ABCDEF]
    return np.array([pattern % (2 * sign) for pattern in patterns], f"u{bits // 8}").view(dtypes.to_numpy(dtype))


@both_kinds
@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_every_bit_of_every_type_is_kept(tmp_path, machine, kind):
    weights, inputs = {dtype: awkward_values(dtype) for dtype in dtypes.STORABLE}, {"at": np.arange(9)[::-1].copy()}
    nodes = [onnx.helper.make_node("Gather", [name, "at"], [f"{name}s"]) for name in weights]
    graph = make_model(nodes, inputs, weights, [f"{name}s" for name in weights])
    params = shown(bake(graph, tmp_path / "linked", kind=kind, machine=machine), [*weights], machine)
    external = bake(graph, tmp_path / "external", kind=kind, machine=machine, params="external")
    outputs = outputs_of(link_runner(external, machine), inputs.values(), machine)
    for (name, weight), output in zip(weights.items(), outputs, strict=True):
        assert (params[name]["values"].dtype, params[name]["values"].tobytes()) == (weight.dtype, weight.tobytes())
        assert params[name]["address"] % weight.itemsize == 0
        assert output.tobytes() == weight[::-1].tobytes()


@both_kinds
def test_lookup_undoes_packing_and_tells_what_was_folded(tmp_path, kind):
    text = """g (float[1,5,6,6] x) => (float[1,19,6,6] y) {
        c = Conv(x, filters)
        n = BatchNormalization<epsilon=0.0>(c, gamma, beta, mean, variance)
        y = Conv(n, mix)
    }"""
    norm = {name: np.abs(noise(21, seed=n)) + 1 for n, name in enumerate(["gamma", "beta", "mean", "variance"])}
    filters, mix = noise(21, 5, 1, 1), noise(19, 21, 1, 1)
    model = bake(parse(text, filters=filters, mix=mix, **norm), tmp_path, kind=kind)
    assert {name: param["weights"] for name, param in listed(model).items()} == {
        "filters": ["filters", "gamma", "variance"],
        "beta": ["beta", "mean", "gamma", "variance"],
        "mix": ["mix"],
    }
    params = shown(model, ["filters", "mix"])
    assert (params["filters"]["derived"], params["mix"]["derived"]) == (True, False)
    np.testing.assert_array_equal(params["mix"]["values"], mix)
    folded = filters.reshape(21, 5) * (norm["gamma"] / np.sqrt(norm["variance"]))[:, None]
    np.testing.assert_allclose(params["filters"]["values"].reshape(21, 5), folded, rtol=1e-6)


@both_kinds
def test_lookup_tells_apart_linked_not_linked_and_unknown(tmp_path, kind):
    models = [bake(dense(), tmp_path, "inside", kind), bake(dense(), tmp_path, "outside", kind, params="external")]
    offset = int(run_program(tmp_path / "main.c", CHECK + THREE_ANSWERS, models))
    assert models[1].params.read_bytes()[offset : offset + 4 * 19] == noise(19).tobytes()


@pytest.mark.parametrize(
    ("target", "alignment"), [("x86-64-v4", 64), ("x86-64", 16), ("cortex-m4", 4), ("c -keys=cpu", 4)]
)
def test_parameters_are_aligned_for_the_target_and_no_further(tmp_path, target, alignment):
    graph = parse("g (float[3] x) => (float[3] y) { p = Mul(x, a)\n y = Add(p, b) }", a=noise(3), b=noise(3, seed=1))
    model = bake(graph, tmp_path, target=target)
    assert [param["offset"] for param in listed(model).values()] == [0, max(alignment, 12)]
    sections = run(HOST.tool("readelf"), "-SW", model.objects[-1])
    assert re.search(r" \.rodata\S* +PROGBITS .* A +\d+ +\d+ +(\d+)$", sections, re.MULTILINE)[1] == str(alignment)


@both_kinds
@pytest.mark.parametrize("section", [None, ".weights"])
def test_parameters_are_used_in_place_from_read_only_data(tmp_path, kind, section):
    model = bake(dense(), tmp_path, kind=kind, section=section)
    program = link_runner(model)
    [line] = [
        line for line in run(HOST.tool("objdump"), "-t", program).splitlines() if line.endswith("_netbake_params")
    ]
    assert (section or ".rodata") in line.split()
    assert re.search(rf" {section or '.rodata'} +PROGBITS .* A ", run(HOST.tool("readelf"), "-SW", program))
    assert not {"B", "b", "C"} & set(symbols([model.archive]).values())
    assert "init_array" not in run(HOST.tool("objdump"), "-h", model.archive)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"params": "extern"}, '"linked" or "external"'),
        ({"section": 'a"b'}, "not the name of a section"),
        ({"section": ".bss.weights"}, "cannot hold constants"),
        ({"section": ".weights", "params": "external"}, "cannot go with"),
        ({"section": ".weights", "target": "llvm -mtriple=arm64-apple-macosx"}, "__TEXT,__weights"),
    ],
)
def test_mistaken_storage_is_refused(tmp_path, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        bake(dense(), tmp_path, **attributes)


SHARING = {
    "equal layers": "a = MatMul(x, w)\n b = Relu(a)\n y = MatMul(b, w)",
    "other tiles": "a = MatMul(x, w)\n b = ReduceMax(a, first)\n y = MatMul(b, w)",
    "both ways": "a = Gemm(x, w)\n y = Gemm<transB=1>(a, w)",
    "tied embedding": "a = Gather(w, ids)\n b = Add(a, x)\n y = Gemm<transB=1>(b, w)",
}


@pytest.mark.parametrize("target", ["native", "c -mcpu=x86-64", ["x86-64-v4", "x86-64"]], ids=str)
@pytest.mark.parametrize("layers", SHARING.values(), ids=SHARING)
def test_a_shared_weight_is_stored_once(tmp_path, layers, target):
    graph = parse(f"g (float[9,70] x, int64[9] ids) => (float[?,70] y) {{ {layers} }}", w=noise(70, 70), first=[0])
    inputs, model = {"x": noise(9, 70), "ids": np.arange(9) * 8}, bake(graph, tmp_path, target=target)
    assert [*listed(model)] == ["w"]
    assert_same(outputs_of(link_runner(model), inputs.values()), run_onnxruntime(graph, inputs), atol=1e-3)


def test_other_forms_of_a_weight_are_numbered(tmp_path):
    text = "g (float[5] x) => (float[5] y) { e = Exp(w)\n a = Mul(x, e)\n b = Add(a, w)\n y = Sub(b, other) }"
    graph = parse(text, w=noise(5), other=noise(5, seed=1))
    graph.graph.initializer[1].name = graph.graph.node[-1].input[1] = "w#2"
    params = shown(bake(graph, tmp_path), ["w", "w#2", "w#3"])
    assert_same([param["values"] for param in params.values()], [noise(5), noise(5, seed=1), np.exp(noise(5))])


@both_kinds
def test_external_parameters_give_the_same_bits(tmp_path, kind):
    x = noise(3, 7)
    linked, external = (bake(dense(), tmp_path / params, kind=kind, params=params) for params in ("linked", "external"))
    [expected], [actual] = (outputs_of(link_runner(model), [x]) for model in (linked, external))
    assert actual.tobytes() == expected.tobytes()
    assert noise(19).tobytes() in linked.archive.read_bytes()
    assert noise(19).tobytes() not in external.archive.read_bytes()
    from_python = netbake.compile(tmp_path / "linked/net/model.onnx", target=HOST.target(kind), params="external")
    assert from_python.run({"x": x})["y"].tobytes() == expected.tobytes()


def test_the_file_has_the_documented_header(tmp_path):
    data = bake(dense(), tmp_path, params="external").params.read_bytes()
    assert struct.unpack("=8sIIQQ", data[:32]) == (b"NBPARAMS", 1, 64, len(data), 2)


@both_kinds
def test_only_a_whole_file_for_the_same_layout_is_taken(tmp_path, kind):
    def file_for(name, graph):
        return bake(graph, tmp_path / "others", name, kind, params="external").params.read_bytes()

    model = bake(dense(), tmp_path, kind=kind, params="external")
    own, renamed = model.params.read_bytes(), dense()
    renamed.graph.initializer[1].name = renamed.graph.node[1].input[1] = "c"
    files = {
        "own": own,
        "retrained": file_for("retrained", dense(seed=1)),
        "padded": own + bytes(9),
        "short": own[:-1],
        "empty": b"",
        "misaligned": own,
        "newer": own[:8] + struct.pack("=I", 2) + own[12:],
        "larger": file_for("larger", dense(columns=20)),
        "renamed": file_for("renamed", renamed),
        "big_endian": own[:8] + own[8:12][::-1] + own[12:],
    }
    assert files["retrained"] != own and len(files["renamed"]) == len(own)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    taken = run_program(tmp_path / "main.c", CHECK + TRY_FILE, [model], "null", *files).split()
    assert taken == ["own", "retrained", "padded"]


@pytest.mark.parametrize(("target", "gibibytes"), [("x86-64", 2), ("aarch64", 4), ("c", 2)])
def test_parameters_past_the_code_model_must_be_external(tmp_path, target, gibibytes):
    def plan(rows, params):
        builder, ids = GraphBuilder(), te.placeholder([2], "int64", name="ids")
        table = builder.weight("table", [rows, 256], "float32", load=None)
        [found] = builder.call("Gather", [table, ids], opset=21, layer="found")
        graph = builder.finish({"ids": ids}, {"found": found}).graph
        write_json(tmp_path / files_of("net").graph, graph.to_json())
        jobs = model_jobs(Options(name="net", target=target, params=params))
        Driver().run([job for job in jobs if job.step in ("optimize", "schedule")], tmp_path)

    plan((gibibytes << 20) * 9 // 10, "linked")
    plan(gibibytes << 20, "external")
    with pytest.raises(NetbakeError, match=r'code model can link only .*\n.*params="external"'):
        plan(gibibytes << 20, "linked")


@both_kinds
def test_firmware_that_looks_nothing_up_links_no_table(tmp_path, kind):
    graph = parse("g (float[3] x) => (float[3] y) { y = Mul(x, a_telling_name) }", a_telling_name=noise(3))
    model = bake(graph, tmp_path, kind=kind, machine=CORTEX_M4)
    calls = {"plain": "net_run(NULL, NULL, NULL)", "curious": "netbake_param_by_id(&net_model, 0, NULL)"}
    for name, call in calls.items():
        source = f'#include "net.netbake.h"\nint main(void) {{ return {call}; }}\n'
        program = link(tmp_path / f"{name}.c", source, [model], CORTEX_M4, FIRMWARE_FLAGS)
        assert (b"a_telling_name" in program.read_bytes()) == (name == "curious")
