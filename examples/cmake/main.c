/* Reads a drawing of a digit. */
#include <stdio.h>

#include "digits.netbake.h"

static const char drawing[] =
    "  ##### "
    "     ## "
    "     #  "
    "  ##### "
    "    #   "
    "   ##   "
    "   #    "
    "  ##    ";

int main(void) {
  static unsigned char arena[DIGITS_ARENA_BYTES];
  float image[DIGITS_INPUT_IMAGE_SIZE], scores[DIGITS_OUTPUT_SCORES_SIZE];
  for (int i = 0; i < DIGITS_INPUT_IMAGE_SIZE; i++) image[i] = drawing[i] == '#';

  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  digits_inputs inputs = {.image = image};
  digits_outputs outputs = {.scores = scores};
  netbake_status status = digits_run(&context, &inputs, &outputs);
  if (status != NETBAKE_OK) {
    fprintf(stderr, "%s\n", netbake_status_text(status));
    return 1;
  }

  int best = 0;
  for (int digit = 1; digit < DIGITS_OUTPUT_SCORES_SIZE; digit++)
    if (scores[digit] > scores[best]) best = digit;
  printf("%d, with probability %.6f\n", best, (double)scores[best]);
  return 0;
}
