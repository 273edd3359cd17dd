import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype("float32")


@pytest.mark.parametrize("length", [1, 7, 34, 37, 400, 1024])
@pytest.mark.thorough
def test_dft_cuts_or_pads_to_any_length(length):
    x = noise(2, 36, 3, 2)
    z = x[..., 0].astype("complex128") + 1j * x[..., 1]
    assert_gives(*one_node("DFT", x, length, 1), [pairs(np.fft.fft(z, length, 1))])
    assert_gives(*one_node("DFT", x, length, inverse=1, opset=17), [pairs(np.fft.ifft(z, length, 1))])
    assert_gives(*one_node("DFT", x[..., :1].copy(), length, 1, onesided=1), [pairs(np.fft.rfft(z.real, length, 1))])
    real = np.fft.irfft(z, length, 1)[..., None].astype("float32")
    assert_gives(*one_node("DFT", x, length, 1, inverse=1, onesided=1), [real])


@pytest.mark.parametrize(("shape", "onesided"), [((2, 100, 1), 1), ((2, 100), 1), ((2, 100, 1), 0)])
def test_stft(shape, onesided):
    assert_matches_onnxruntime(*one_node("STFT", noise(*shape), 13, list(noise(32)), onesided=onesided), atol=1e-4)


def test_mel_weight_matrix():
    assert_matches_onnxruntime(*one_node("MelWeightMatrix", 40, 256, 16000, np.float32(20), np.float32(7600)))


@pytest.mark.parametrize(
    ("op", "given", "attributes", "message"),
    [
        ("DFT", [noise(1, 8, 3)], {}, "size 1 for real numbers or 2 for complex ones"),
        ("DFT", [noise(1, 8, 2)], {"onesided": 1}, "takes real input"),
        ("DFT", [noise(1, 8, 2), None, -1], {}, "cannot be transformed"),
        ("DFT", [noise(1, 8, 2), 10007], {}, "no prime factor above"),
        ("STFT", [noise(1, 8, 1), 0], {}, "frame_step must be positive"),
        ("STFT", [noise(1, 8, 1), 2, None, 9], {}, "a frame of 9 does not fit"),
    ],
)
def test_mistakes(op, given, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, *given, **attributes)[0])
