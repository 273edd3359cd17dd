/* Pictures, and their way to a network's input. */
#ifndef IMAGE_H
#define IMAGE_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
  int width, height;
  unsigned char *pixels; /* rows of red, green, blue; the owner frees it */
} image;

/* Reads a binary (P6) or plain (P3) PPM file. Returns NULL, or else what is wrong. */
const char *read_ppm(FILE *file, image *picture);

/* Scales the shorter side to `shorter` and keeps the central square of `side` pixels, as torchvision's bicubic Resize
 * and CenterCrop do. `square` takes side * side * 3 bytes. Returns false if memory runs out. */
bool resize_and_crop(const image *picture, int shorter, int side, unsigned char *square);

#endif
