"""Builds and runs the examples of docs/c-api.md, and checks that it names all of the API."""

import re

import pytest
from safetensors.numpy import load_file

from netbake.runtime_files import runtime_folder
from support.needs import ROOT
from support.onnx_graphs import noise, parse
from support.programs import CHECK, DIGITS, bake, run_program

PAGE = (ROOT / "docs" / "c-api.md").read_text("utf-8")
EXAMPLES = {
    name: (code, output)
    for code, name, output in re.findall(r"```c\n(/\* (\S+) .*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL)
}

WITH_POOLS = """
#include "net.netbake.h"

static netbake_parallel_for *real;
static size_t calls;

static void counted(void *user, size_t count, void (*work)(void *, size_t), void *argument) {
  calls++;
  real(user, count, work, argument);
}

int main(void) {
  static unsigned char arena[NET_ARENA_BYTES];
  static float x[NET_INPUT_X_SIZE], alone[NET_OUTPUT_Y_SIZE], shared[NET_OUTPUT_Y_SIZE];
  for (int i = 0; i < NET_INPUT_X_SIZE; i++) x[i] = (float)(i % 13);
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  CHECK(net_run(&context, &(net_inputs){x}, &(net_outputs){alone}) == NETBAKE_OK);
  real = openmp_pool.parallel_for;
  openmp_pool.parallel_for = counted;
  context.pool = &openmp_pool;
  CHECK(net_run(&context, &(net_inputs){x}, &(net_outputs){shared}) == NETBAKE_OK);
  CHECK(calls > 0 && memcmp(alone, shared, sizeof alone) == 0);
  return 0;
}
"""


@pytest.mark.parametrize(
    ("name", "params"),
    [("run.c", "linked"), ("params.c", "linked"), ("external.c", "external"), ("lookup.c", "external")],
)
def test_the_programs_print_what_the_page_says(tmp_path, name, params):
    code, output = EXAMPLES[name]
    model = bake(DIGITS / "digits.yaml", tmp_path, "digits", params=params)
    assert run_program(model.header.with_name(name), code, [model]) == output


def test_the_weight_that_is_shown_is_the_one_in_the_file():
    assert f"= {load_file(DIGITS / 'digits.safetensors')['head.weight'][7, 100]:.4f}\n" in EXAMPLES["params.c"][1]


@pytest.mark.parametrize("kind", ["llvm", "c"])
def test_the_application_s_own_pool_gives_the_same_bits(tmp_path, kind):
    graph = parse("g (float[128,128] x) => (float[128,128] y) { y = MatMul(x, w) }", w=noise(128, 128))
    model = bake(graph, tmp_path, kind=kind, threads=3)
    run_program(tmp_path / "main.c", CHECK + EXAMPLES["pool.c"][0] + WITH_POOLS, [model], flags=["-fopenmp"])


def test_every_example_is_run_and_every_function_and_status_is_named():
    assert [*EXAMPLES] == ["run.c", "pool.c", "params.c", "external.c", "lookup.c"] and PAGE.count("```c\n") == len(
        EXAMPLES
    )
    header = (runtime_folder() / "include" / "netbake.h").read_text("utf-8")
    sections = [text for text in header.split("/* ---- ") if not re.match(r".*(registry|[Tt]rac|Profiling)", text)]
    assert [
        name for name in re.findall(r"netbake_\w+(?=\()|NETBAKE_ERROR_\w+", "".join(sections)) if name not in PAGE
    ] == []
