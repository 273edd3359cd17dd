/* Prints the five likeliest ImageNet classes of a PPM image. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "classes.h"
#include "image.h"
#include "resnet18.netbake.h"

/* timm evaluates these weights on the central 95% of the shorter side. */
enum { SIDE = RESNET18_INPUT_IMAGE_DIM3, SHORTER = SIDE * 100 / 95, CLASSES = RESNET18_OUTPUT_SCORES_SIZE, SHOWN = 5 };

static const float mean[3] = {0.485f, 0.456f, 0.406f}, deviation[3] = {0.229f, 0.224f, 0.225f};

/* Fills the model's input, channels first. Returns NULL, or else what is wrong. */
static const char *load(const char *path, float *planes) {
  FILE *file = fopen(path, "rb");
  if (!file) return strerror(errno);
  image picture;
  const char *fault = read_ppm(file, &picture);
  fclose(file);
  if (fault) return fault;

  static unsigned char square[SIDE * SIDE * 3];
  bool resized = resize_and_crop(&picture, SHORTER, SIDE, square);
  free(picture.pixels);
  if (!resized) return "the image is too large";
  for (int channel = 0; channel < 3; channel++)
    for (int i = 0; i < SIDE * SIDE; i++)
      planes[channel * SIDE * SIDE + i] = (square[i * 3 + channel] / 255.0f - mean[channel]) / deviation[channel];
  return NULL;
}

int main(int argc, char **argv) {
  static unsigned char arena[RESNET18_ARENA_BYTES];
  static float planes[RESNET18_INPUT_IMAGE_SIZE], logits[CLASSES], scores[CLASSES];
  if (argc != 2) {
    fprintf(stderr, "usage: %s IMAGE.ppm\n", argv[0]);
    return EXIT_FAILURE;
  }
  const char *fault = load(argv[1], planes);
  if (fault) {
    fprintf(stderr, "%s: %s\n", argv[1], fault);
    return EXIT_FAILURE;
  }

  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  resnet18_inputs inputs = {.image = planes};
  resnet18_outputs outputs = {.logits = logits, .scores = scores};
  netbake_status status = resnet18_run(&context, &inputs, &outputs);
  if (status != NETBAKE_OK) {
    fprintf(stderr, "%s\n", netbake_status_text(status));
    return EXIT_FAILURE;
  }

  for (int rank = 0; rank < SHOWN; rank++) {
    int best = 0;
    for (int i = 1; i < CLASSES; i++)
      if (scores[i] > scores[best]) best = i;
    printf("%5.1f%%  %3d  %s\n", 100.0 * scores[best], best, class_names[best]);
    scores[best] = -1;
  }
  return EXIT_SUCCESS;
}
