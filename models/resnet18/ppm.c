#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>

#include "image.h"

enum { LARGEST_NUMBER = 1 << 24 };

/* The next decimal number, or -1. It also consumes the one character that ends the number. */
static long read_number(FILE *file) {
  int c = getc(file);
  for (bool in_comment = false; c != EOF && (in_comment || c == '#' || isspace(c)); c = getc(file))
    in_comment = c == '#' || (in_comment && c != '\n' && c != '\r');
  if (!isdigit(c)) return -1;
  long number = 0;
  for (; isdigit(c); c = getc(file))
    if ((number = number * 10 + (c - '0')) > LARGEST_NUMBER) return -1;
  return number;
}

static long read_binary_sample(FILE *file, long brightest) {
  int high = brightest > 255 ? getc(file) : 0, low = getc(file);
  return high == EOF || low == EOF ? -1 : high * 256L + low;
}

const char *read_ppm(FILE *file, image *picture) {
  int kind = getc(file) == 'P' ? getc(file) : EOF;
  if (kind != '3' && kind != '6') return "not a PPM image; convert it, for example with `magick photo.jpg photo.ppm`";
  long width = read_number(file), height = read_number(file), brightest = read_number(file);
  if (width < 1 || height < 1 || brightest < 1 || brightest > 65535) return "the PPM header is damaged";
  if ((size_t)width > SIZE_MAX / 3 / (size_t)height) return "the image is too large";

  size_t count = (size_t)width * (size_t)height * 3;
  unsigned char *pixels = malloc(count);
  if (!pixels) return "the image is too large";
  for (size_t i = 0; i < count; i++) {
    long sample = kind == '3' ? read_number(file) : read_binary_sample(file, brightest);
    if (sample < 0 || sample > brightest) {
      free(pixels);
      return "the image is truncated or damaged";
    }
    pixels[i] = (unsigned char)((sample * 255 + brightest / 2) / brightest);
  }
  *picture = (image){.width = (int)width, .height = (int)height, .pixels = pixels};
  return NULL;
}
