"""What netbake_run refuses, and what it leaves alone when it does."""

import pytest

from support.needs import ROOT
from support.onnx_graphs import noise, parse
from support.programs import CHECK, bake, run_program

pytestmark = pytest.mark.parametrize("kind", ["llvm", "c"])

FAULTS = """
#include "stream.netbake.h"

static struct {
  unsigned char before[64], arena[STREAM_ARENA_BYTES + 64], state[STREAM_STATE_BYTES + 1];
  float clean[STREAM_OUTPUT_CLEAN_SIZE];
  unsigned char after[64];
} memory, untouched;

static const float frame[STREAM_INPUT_FRAME_SIZE] = {1, 2, 3, 4};
static const stream_inputs inputs = {frame}, no_inputs = {NULL};
static const stream_outputs outputs = {memory.clean}, no_outputs = {NULL};

#define REFUSED(call, status) (CHECK((call) == status), CHECK(memcmp(&memory, &untouched, sizeof memory) == 0))
#define WITH(change) (bad = good, bad.change, &bad)

int main(void) {
  const netbake_context good = {.arena = memory.arena, .arena_bytes = STREAM_ARENA_BYTES,
                                .state = memory.state + 1, .state_bytes = STREAM_STATE_BYTES};
  netbake_context bad;
  memset(&memory, 0xA5, sizeof memory);
  memset(&untouched, 0xA5, sizeof memory);

  REFUSED(stream_run(WITH(arena = NULL), &inputs, &outputs), NETBAKE_ERROR_ARENA);
  REFUSED(stream_run(WITH(arena_bytes--), &inputs, &outputs), NETBAKE_ERROR_ARENA);
  REFUSED(stream_run(WITH(arena_bytes = 0), &inputs, &outputs), NETBAKE_ERROR_ARENA);
  REFUSED(stream_run(WITH(state = NULL), &inputs, &outputs), NETBAKE_ERROR_STATE);
  REFUSED(stream_run(WITH(state_bytes--), &inputs, &outputs), NETBAKE_ERROR_STATE);
  REFUSED(stream_reset(WITH(state_bytes--)), NETBAKE_ERROR_STATE);
  REFUSED(stream_reset(NULL), NETBAKE_ERROR_NULL);
  REFUSED(stream_run(NULL, &inputs, &outputs), NETBAKE_ERROR_NULL);
  REFUSED(stream_run(&good, NULL, &outputs), NETBAKE_ERROR_NULL);
  REFUSED(stream_run(&good, &inputs, NULL), NETBAKE_ERROR_NULL);
  REFUSED(stream_run(&good, &no_inputs, &outputs), NETBAKE_ERROR_NULL);
  REFUSED(stream_run(&good, &inputs, &no_outputs), NETBAKE_ERROR_NULL);
  REFUSED(netbake_run(NULL, &good, NULL, NULL), NETBAKE_ERROR_NULL);

  /* At every alignment, a run stays inside exactly ARENA_BYTES and gives the same bits. */
  float first[STREAM_OUTPUT_CLEAN_SIZE];
  for (int shift = 0; shift < 64; shift++) {
    memset(&memory, 0xA5, sizeof memory);
    CHECK(stream_reset(&good) == NETBAKE_OK);
    CHECK(stream_run(WITH(arena = memory.arena + shift), &inputs, &outputs) == NETBAKE_OK);
    if (shift == 0) memcpy(first, memory.clean, sizeof first);
    CHECK(memcmp(first, memory.clean, sizeof first) == 0 && memcmp(first, untouched.clean, sizeof first) != 0);
    memset(bad.arena, 0xA5, STREAM_ARENA_BYTES);
    memset(bad.state, 0xA5, STREAM_STATE_BYTES);
    memset(memory.clean, 0xA5, sizeof memory.clean);
    CHECK(memcmp(&memory, &untouched, sizeof memory) == 0);
  }
  return 0;
}
"""

DESCRIPTOR = """
#include <fenv.h>

#include "net.netbake.h"

int main(void) {
  const netbake_model *model = &net_model;
  CHECK(strcmp(model->name, "net") == 0 && model->input_count == 1 && model->output_count == 1);
  CHECK(model->arena_bytes == NET_ARENA_BYTES && model->state_bytes == 0 && NET_STATE_BYTES == 0);
  CHECK(model->params_bytes == 60 && NET_PARAMS_BYTES == 60 && !model->params_external && !NET_PARAMS_EXTERNAL);
  CHECK(model->threads == 2 && NET_THREADS == 2);
  const netbake_tensor *ids = model->inputs, *rows = model->outputs;
  CHECK(strcmp(ids->name, "ids") == 0 && ids->dtype == NETBAKE_INT64 && ids->rank == 1 && ids->bytes == 16);
  CHECK(rows->dtype == NETBAKE_FLOAT32 && rows->rank == 2 && rows->shape[0] == 2 && rows->shape[1] == 3);
  CHECK(rows->size == 6 && NET_OUTPUT_ROWS_SIZE == 6 && NET_OUTPUT_ROWS_DIM0 == 2 && NET_OUTPUT_ROWS_DIM1 == 3);

  unsigned char arena[NET_ARENA_BYTES];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  int64_t input[2] = {4, -5};
  float output[6];
  volatile float tiny = 1e-38f;
  fesetround(FE_UPWARD);
  CHECK(netbake_run(model, &context, (const void *[]){input}, (void *[]){output}) == NETBAKE_OK);
  input[1] = INT64_C(1) << 32;
  CHECK(netbake_run(model, &context, (const void *[]){input}, (void *[]){output}) == NETBAKE_ERROR_INDEX);
  CHECK(fegetround() == FE_UPWARD && tiny / 16 > 0);
  return 0;
}
"""


def test_a_faulty_argument_gives_its_status_and_nothing_is_written(tmp_path, kind):
    model = bake(ROOT / "models" / "stream" / "stream.yaml", tmp_path, "stream", kind)
    run_program(tmp_path / "main.c", CHECK + FAULTS, [model])


def test_the_descriptor_runs_and_describes_the_model(tmp_path, kind):
    graph = parse("g (int64[2] ids) => (float[2,3] rows) { rows = Gather(table, ids) }", table=noise(5, 3))
    run_program(tmp_path / "main.c", CHECK + DESCRIPTOR, [bake(graph, tmp_path, kind=kind, threads=2)])
