/* Reads a stroke as a digit. Nothing here depends on the board. */
#include <stdio.h>

#include "digits.netbake.h"

static unsigned char arena[DIGITS_ARENA_BYTES];
static float image[DIGITS_INPUT_IMAGE_SIZE], scores[DIGITS_OUTPUT_SCORES_SIZE];

int main(void) {
  for (int row = 0; row < 8; row++) image[row * 8 + 3] = image[row * 8 + 4] = 1;

  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  netbake_status status = digits_run(&context, &(digits_inputs){image}, &(digits_outputs){scores});
  if (status != NETBAKE_OK) return puts(netbake_status_text(status)), 1;

  int best = 0;
  for (int digit = 1; digit < DIGITS_OUTPUT_SCORES_SIZE; digit++) best = scores[digit] > scores[best] ? digit : best;
  char line[] = "it is a ?";
  line[sizeof line - 2] = (char)('0' + best);
  puts(line);
  return 0;
}
