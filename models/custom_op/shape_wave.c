/* Runs a ramp through an operator that a plugin defines. */
#include <stdio.h>

#include "wave.netbake.h"

int main(void) {
  static unsigned char arena[WAVE_ARENA_BYTES];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};

  float samples[WAVE_INPUT_SAMPLES_SIZE], shaped[WAVE_OUTPUT_SHAPED_SIZE];
  for (int i = 0; i < WAVE_INPUT_SAMPLES_SIZE; i++) samples[i] = (float)i / 50 - 2;
  wave_inputs inputs = {.samples = samples};
  wave_outputs outputs = {.shaped = shaped};

  netbake_status status = wave_run(&context, &inputs, &outputs);
  if (status != NETBAKE_OK) {
    fprintf(stderr, "%s\n", netbake_status_text(status));
    return 1;
  }
  for (int i = 0; i < WAVE_INPUT_SAMPLES_SIZE; i += 25) printf("snake(%5.2f) = %7.4f\n", samples[i], shaped[i]);
  return 0;
}
