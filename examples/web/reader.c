/* What the page calls. It writes the image and reads the scores in this module's memory. */
#include "digits.netbake.h"

static unsigned char arena[DIGITS_ARENA_BYTES];
static float image[DIGITS_INPUT_IMAGE_SIZE], scores[DIGITS_OUTPUT_SCORES_SIZE];

__attribute__((export_name("image"))) float *image_address(void) { return image; }

__attribute__((export_name("scores"))) float *scores_address(void) { return scores; }

__attribute__((export_name("run"))) netbake_status run(void) {
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  return digits_run(&context, &(digits_inputs){image}, &(digits_outputs){scores});
}
