/* Runs a profiled model, and prints the least seconds of each of its calls. MODEL and PROFILE are its symbols. */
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

int main(void) {
  void **inputs = tensors_like(MODEL.inputs, MODEL.input_count);
  void **outputs = tensors_like(MODEL.outputs, MODEL.output_count);
  netbake_context context = {.pool = open_pool()};
  context.arena = zeros(context.arena_bytes = MODEL.arena_bytes);
  context.state = zeros(context.state_bytes = MODEL.state_bytes);

  const double end = now() + TOTAL_SECONDS;
  for (int run = 0; run < FEWEST_RUNS || now() < end; run++)
    require(netbake_run(&MODEL, &context, (const void *const *)inputs, outputs));

  printf("seconds");
  for (size_t call = 0; call < PROFILE.call_count; call++)
    printf(" %.6e", (double)netbake_profile_timing(&PROFILE, call).least_ns / 1000000000);
  printf("\n");
  return 0;
}
