/* Feeds a noisy wave to a recurrent model, frame by frame, and shows what the model's state is worth. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stream.netbake.h"

enum { FRAME = STREAM_INPUT_FRAME_SIZE, SAMPLES = 500 * FRAME, SHOWN_FRAMES = 25, COLUMNS = 72 };

static float wave[SAMPLES], noisy[SAMPLES], estimate[SAMPLES];

static void make_signal(void) {
  float sine = 0, cosine = 0.9f;
  uint32_t seed = 1;
  for (int i = 0; i < SAMPLES; i++) {
    sine += 0.063f * cosine; /* an oscillator with a period of 100 samples */
    cosine -= 0.063f * sine;
    seed = seed * 1664525u + 1013904223u;
    wave[i] = sine;
    noisy[i] = sine + 1.6f * ((float)seed / (float)UINT32_MAX - 0.5f);
  }
}

static void denoise(bool keep_state) {
  static unsigned char arena[STREAM_ARENA_BYTES], state[STREAM_STATE_BYTES];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena, .state = state, .state_bytes = sizeof state};
  for (int start = 0; start < SAMPLES; start += FRAME) {
    if (start == 0 || !keep_state) stream_reset(&context);
    stream_inputs inputs = {.frame = noisy + start};
    stream_outputs outputs = {.clean = estimate + start};
    netbake_status status = stream_run(&context, &inputs, &outputs);
    if (status != NETBAKE_OK) {
      fprintf(stderr, "%s\n", netbake_status_text(status));
      exit(EXIT_FAILURE);
    }
  }
}

static double mean_squared_error(const float *signal) {
  double total = 0;
  for (int i = 0; i < SAMPLES; i++) total += (signal[i] - wave[i]) * (signal[i] - wave[i]);
  return total / SAMPLES;
}

static int column(float value) {
  int at = (int)((value + 2) / 4 * COLUMNS);
  return at < 0 ? 0 : at < COLUMNS ? at : COLUMNS - 1;
}

static void plot(void) {
  puts("A frame on each line: . the noisy samples, # the model's estimate");
  for (int start = SAMPLES - SHOWN_FRAMES * FRAME; start < SAMPLES; start += FRAME) {
    char line[COLUMNS];
    memset(line, ' ', sizeof line);
    for (int i = start; i < start + FRAME; i++) line[column(noisy[i])] = '.';
    line[column(estimate[start + FRAME - 1])] = '#';
    printf("%.*s\n", COLUMNS, line);
  }
}

int main(void) {
  make_signal();
  denoise(true);
  plot();
  printf("mean squared error of the input:  %.3f\n", mean_squared_error(noisy));
  printf("with the state carried:           %.3f\n", mean_squared_error(estimate));
  denoise(false);
  printf("with the state reset every frame: %.3f\n", mean_squared_error(estimate));
  return EXIT_SUCCESS;
}
