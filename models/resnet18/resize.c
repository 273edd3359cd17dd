#include <stdlib.h>

#include "image.h"

/* One axis: `from` pixels are scaled to `to`, and those kept start at `first`. */
typedef struct {
  long long from, to, first;
} axis;

static axis plan_axis(int extent, int shorter_extent, int shorter, int side) {
  long long to = (long long)shorter * extent / shorter_extent, margin = to - side;
  /* Half of the margin, rounded to even as Python does. */
  return (axis){.from = extent, .to = to, .first = margin / 2 + (margin % 4 == 3)};
}

static double cubic(double distance) {
  double x = distance < 0 ? -distance : distance;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* One sample of a scaled line. The filter widens as the image shrinks, which is what stops aliasing. */
static unsigned char sample(const unsigned char *line, size_t stride, axis along, int position) {
  double scale = (double)along.from / (double)along.to, width = scale > 1 ? scale : 1;
  double centre = ((double)(along.first + position) + 0.5) * scale, total = 0, weights = 0;
  long long start = (long long)(centre - 2 * width + 0.5), end = (long long)(centre + 2 * width + 0.5);
  for (long long i = start < 0 ? 0 : start; i < end && i < along.from; i++) {
    double weight = cubic(((double)i + 0.5 - centre) / width);
    total += weight * line[(size_t)i * stride];
    weights += weight;
  }
  double value = total / weights + 0.5;
  return value < 0 ? 0 : value > 255 ? 255 : (unsigned char)value;
}

bool resize_and_crop(const image *picture, int shorter, int side, unsigned char *square) {
  int shorter_extent = picture->width < picture->height ? picture->width : picture->height;
  axis across = plan_axis(picture->width, shorter_extent, shorter, side);
  axis down = plan_axis(picture->height, shorter_extent, shorter, side);
  size_t wide_row = (size_t)picture->width * 3, row = (size_t)side * 3;

  unsigned char *narrow = calloc((size_t)picture->height, row);
  if (!narrow) return false;
  for (size_t y = 0; y < (size_t)picture->height; y++)
    for (size_t i = 0; i < row; i++)
      narrow[y * row + i] = sample(picture->pixels + y * wide_row + i % 3, 3, across, (int)(i / 3));
  for (int y = 0; y < side; y++)
    for (size_t i = 0; i < row; i++) square[(size_t)y * row + i] = sample(narrow + i, row, down, y);
  free(narrow);
  return true;
}
