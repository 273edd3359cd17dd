/* Runs a profiled model, and prints the least seconds of each of its calls, and then of a whole run. MODEL and PROFILE
   are its symbols.

   The command line has a number of runs, and then the ranged dimensions of each. Only the last run is timed. */
#include "common.h"

#define TOTAL_SECONDS 0.04
#define FEWEST_RUNS 3

extern const netbake_model MODEL;
extern const netbake_profile PROFILE;

static void **tensors_like(const netbake_tensor *tensors, size_t count) {
  void **memory = (void **)zeros(count * sizeof *memory);
  for (size_t i = 0; i < count; i++) memory[i] = zeros(tensors[i].bytes);
  return memory;
}

int main(int argc, char **argv) {
  size_t dim_count;
  netbake_model_dims(&MODEL, &dim_count);
  char **words = argv + 1;
  const size_t runs = argc > 1 ? next_number(&words) : 0;
  if ((size_t)argc != 2 + runs * dim_count) fail("the runner did not pass on the arguments");
  size_t *dims = (size_t *)zeros(dim_count * sizeof *dims);
  void **inputs = tensors_like(MODEL.inputs, MODEL.input_count);
  void **outputs = tensors_like(MODEL.outputs, MODEL.output_count);
  netbake_context context = {.pool = open_pool()};
  context.arena = zeros(context.arena_bytes = MODEL.arena_bytes);
  context.state = zeros(context.state_bytes = MODEL.state_bytes);

  for (size_t run = 1; run <= runs; run++) {
    for (size_t i = 0; i < dim_count; i++) dims[i] = next_number(&words);
    if (run < runs) require(netbake_run_sized(&MODEL, &context, dims, (const void *const *)inputs, outputs, NULL));
  }
  netbake_profile_reset(&PROFILE);

  /* Every timed run starts from the same state, since one that grows would soon be full. */
  const void *state = memcpy(zeros(MODEL.state_bytes), context.state, MODEL.state_bytes);
  const double end = now() + TOTAL_SECONDS;
  double least = 0;
  for (int run = 0; run < FEWEST_RUNS || now() < end; run++) {
    memcpy(context.state, state, MODEL.state_bytes);
    const double start = now();
    require(netbake_run_sized(&MODEL, &context, dims, (const void *const *)inputs, outputs, NULL));
    const double taken = now() - start;
    if (run == 0 || taken < least) least = taken;
  }

  printf("seconds");
  for (size_t call = 0; call < PROFILE.call_count; call++)
    printf(" %.6e", (double)netbake_profile_timing(&PROFILE, call).least_ns / 1000000000);
  printf(" %.6e\n", least);
  return 0;
}
