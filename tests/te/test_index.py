"""The simplifier against Python's own integers, on every point of small grids."""

import itertools
import random

import pytest

from netbake import te
from netbake.te import index

OPERATIONS = [
    lambda a, b, n: a + b,
    lambda a, b, n: a - b,
    lambda a, b, n: a * n + b,
    lambda a, b, n: a * -n,
    lambda a, b, n: a + n - 7,
    lambda a, b, n: a // n,
    lambda a, b, n: a % n,
    lambda a, b, n: a // n * n + a % n,
    lambda a, b, n: a // n % 3 * n + a % n,
    lambda a, b, n: abs(a - n),
    lambda a, b, n: a * b,
]


@pytest.mark.parametrize("seed", range(20))
def test_simplified_indices_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(40):
        shape = [rng.choice([1, 2, 3, 4, 6, 8]) for _ in range(3)]
        picks = [
            (rng.choice(OPERATIONS), rng.random(), rng.random(), rng.choice([1, 2, 3, 4, 8, 12])) for _ in range(6)
        ]

        def formula(*at, picks=picks):
            pool = list(at)
            for operation, a, b, n in picks:
                pool.append(operation(pool[int(a**0.3 * len(pool))], pool[int(b * len(pool))], n))
            return pool[-1]

        values, large = te.compute(shape, formula), te.compute(shape, lambda *at: formula(*at) >= 2)
        actual, actual_large = te.evaluate(te.create_function([values, large]))
        expected = [formula(*at) for at in itertools.product(*map(range, shape))]
        assert actual.ravel().tolist() == expected
        assert actual_large.ravel().tolist() == [value >= 2 for value in expected]
        low, high = formula(*(index.counter(f"i{axis}", n) for axis, n in enumerate(shape))).bounds
        assert low <= min(expected) <= max(expected) <= high


@pytest.mark.parametrize("shape", [(2, 3, 4), (24,), (1, 6, 1, 4), (2, 2, 2, 3), (8, 3)])
def test_a_reshape_and_its_inverse_cancel(shape):
    i, j = index.counter("i", 4), index.counter("j", 6)
    assert index.ravel(index.unravel(i * 6 + j, shape), shape) is i * 6 + j


def test_a_split_counter_divides_exactly():
    outer, inner = index.counter("outer", 10), index.counter("inner", 16)
    assert (outer * 16 + inner) // 16 is outer
    assert (outer * 16 + inner) % 32 is outer % 2 * 16 + inner
