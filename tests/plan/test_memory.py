import itertools
import random

import pytest

from netbake.plan.memory import Lifetime, place
from netbake.run.model import compile_imported
from support.onnx_graphs import imported, noise, parse


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_live_together_share_no_byte(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(20) for _ in range(40)]
    lives = [Lifetime(rng.choice([0, 1, 64, 100, 4096]), start, start + rng.choice([0, 1, 1, 9])) for start in starts]
    offsets = place(lives)
    assert all(offset % 64 == 0 for offset in offsets)
    for (a, at), (b, bt) in itertools.combinations(zip(lives, offsets, strict=True), 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(at, bt) >= min(at + a.size, bt + b.size)


def test_a_chain_of_any_length_needs_two_tensors():
    layers = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(12))
    model = parse(f"g (float[32,16] t0) => (t12) {{ {layers} }}", w=noise(16, 16))
    assert compile_imported(imported(model)).report["arena_bytes"] == 2 * 32 * 16 * 4 + 63
