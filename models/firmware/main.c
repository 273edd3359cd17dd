/* Classifies the held-out digits on a microcontroller, and prints how many it got right. */
#include <stdio.h>

#include "../digits/held_out.h"
#include "digits.netbake.h"

enum { SAMPLES = sizeof held_out / sizeof *held_out, FULL_INK = 16 };

static unsigned char arena[DIGITS_ARENA_BYTES];
static float image[DIGITS_INPUT_IMAGE_SIZE], scores[DIGITS_OUTPUT_SCORES_SIZE];

int main(int argc, char **argv) {
  (void)argc, (void)argv;
  const netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  const digits_inputs inputs = {.image = image};
  const digits_outputs outputs = {.scores = scores};

  int right = 0;
  for (int sample = 0; sample < SAMPLES; sample++) {
    for (int i = 0; i < DIGITS_INPUT_IMAGE_SIZE; i++) image[i] = (float)(held_out[sample].ink[i] - 'a') / FULL_INK;
    netbake_status status = digits_run(&context, &inputs, &outputs);
    if (status != NETBAKE_OK) return printf("%s\n", netbake_status_text(status)), 1;

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT_SCORES_SIZE; digit++)
      if (scores[digit] > scores[best]) best = digit;
    right += best == held_out[sample].label;
  }
  printf("%d of %d held-out images right\n", right, SAMPLES);
  printf("%d bytes of weights in flash, %d bytes of arena in RAM\n", DIGITS_PARAMS_BYTES, DIGITS_ARENA_BYTES);
  return 0;
}
