/* Classifies handwritten digits that training never saw, and prints the accuracy and the latency. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "digits.netbake.h"
#include "held_out.h"

enum {
  SAMPLES = sizeof held_out / sizeof *held_out,
  SIDE = DIGITS_INPUT_IMAGE_DIM3,
  FULL_INK = 16,
  SHOWN = 4,
  TIMED_RUNS = 5000,
};

static void load(const struct sample *sample, float *image) {
  for (int i = 0; i < SIDE * SIDE; i++) image[i] = (float)(sample->ink[i] - 'a') / FULL_INK;
}

static int classify(const float *image) {
  static unsigned char arena[DIGITS_ARENA_BYTES];
  float scores[DIGITS_OUTPUT_SCORES_SIZE];

  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  digits_inputs inputs = {.image = image};
  digits_outputs outputs = {.scores = scores};
  netbake_status status = digits_run(&context, &inputs, &outputs);
  if (status != NETBAKE_OK) {
    fprintf(stderr, "%s\n", netbake_status_text(status));
    exit(EXIT_FAILURE);
  }

  int best = 0;
  for (int digit = 1; digit < (int)DIGITS_OUTPUT_SCORES_SIZE; digit++)
    if (scores[digit] > scores[best]) best = digit;
  return best;
}

/* Draws the first images side by side. Pixels are two characters wide, so that they look square. */
static void show(const int *answers) {
  static const char shades[FULL_INK + 2] = "  ...:::+++***###";
  for (int row = 0; row < SIDE; row++) {
    for (int i = 0; i < SHOWN; i++) {
      for (int x = 0; x < 2 * SIDE; x++) putchar(shades[held_out[i].ink[row * SIDE + x / 2] - 'a']);
      printf(i + 1 < SHOWN ? "   " : "\n");
    }
  }
  for (int i = 0; i < SHOWN; i++)
    printf(" is %d, read as %d%s", held_out[i].label, answers[i], i + 1 < SHOWN ? "   " : "\n\n");
}

int main(void) {
  float image[DIGITS_INPUT_IMAGE_SIZE];
  int answers[SAMPLES], right = 0;
  for (int i = 0; i < SAMPLES; i++) {
    load(&held_out[i], image);
    answers[i] = classify(image);
    right += answers[i] == held_out[i].label;
  }
  show(answers);
  printf("accuracy: %.1f%% (%d of %d held-out images)\n", 100.0 * right / SAMPLES, right, SAMPLES);

  clock_t start = clock();
  for (int run = 0; run < TIMED_RUNS; run++) classify(image);
  printf("latency: %.1f us per image\n", 1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / TIMED_RUNS);
  return EXIT_SUCCESS;
}
