"""The ResNet-18 example prepares images as timm does, which is with Pillow."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image

from support import needs

FOLDER = needs.ROOT / "models" / "resnet18"
MAIN = """
#include "image.h"

int main(void) {
  static unsigned char square[224 * 224 * 3];
  image picture;
  const char *fault = read_ppm(stdin, &picture);
  if (fault) return fputs(fault, stderr), 1;
  return !resize_and_crop(&picture, 235, 224, square) || !fwrite(square, sizeof square, 1, stdout);
}
"""


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    program = tmp_path_factory.mktemp("preprocessing") / "prepare"
    flags = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{FOLDER}", "-o", program]
    sources = [FOLDER / "ppm.c", FOLDER / "resize.c", "-xc", "-"]
    subprocess.run([needs.program("cc"), *flags, *sources], input=MAIN, text=True, check=True)
    return lambda ppm: subprocess.run([program], input=ppm, capture_output=True)


@pytest.mark.parametrize(("width", "height"), [(640, 427), (333, 500), (235, 238), (31, 17), (1, 1)])
def test_resizes_and_crops(prepare, width, height):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), "uint8"))
    picture.save(ppm := io.BytesIO(), "PPM")
    size = [int(235 * extent / min(width, height)) for extent in (width, height)]
    left, top = (round((extent - 224) / 2) for extent in size)
    expected = np.array(picture.resize(size, Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224)))
    errors = np.abs(np.frombuffer(prepare(ppm.getvalue()).stdout, "uint8").astype(int) - expected.ravel())
    # Pillow computes in fixed point, so a rare sample rounds the other way.
    assert errors.max() <= 2 and errors.mean() < 0.01


@pytest.mark.parametrize(
    "ppm",
    [b"P3\r\n# a comment\r\n1 1\r\n15\r\n15 0 3", b"P6 1 1 65535\n\xff\xff\0\0\x33\x33", b"P6 1 1 255\n\xff\0\x33"],
)
def test_every_kind_of_ppm(prepare, ppm):
    assert prepare(ppm).stdout == b"\xff\0\x33" * 224 * 224


@pytest.mark.parametrize(
    ("ppm", "message"), [(b"\x89PNG", b"not a PPM"), (b"P6 0 1 255\n", b"header"), (b"P6 2 2 255\nabc", b"truncated")]
)
def test_faulty_files(prepare, ppm, message):
    assert message in prepare(ppm).stderr
