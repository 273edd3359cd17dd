"""Compiled arithmetic against NumPy, in scalars and in vectors, on the values that machines get wrong."""

import math

import ml_dtypes
import numpy as np
import pytest

import netbake
from netbake import Schedule, te
from netbake.te import dtypes
from support import needs
from support.programs import STRICT_C

SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 1e-39, 1.2e-38, 3.4e38, -3.4e38], "float32")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(
    params=[
        pytest.param(("native", 1, ""), id="scalar"),
        pytest.param(("native", 16, ""), id="vector"),
        pytest.param(("c", 5, ""), id="c"),
        pytest.param(("c -mcpu=native", 31, "gcc -march=native"), id="gcc", marks=pytest.mark.thorough),
        pytest.param(("c -mcpu=native", 31, "clang -march=native"), id="clang", marks=pytest.mark.thorough),
        pytest.param(("c", 4, "gcc -DNETBAKE_VECTORS=0"), id="c without vector types", marks=pytest.mark.thorough),
    ]
)
def run(request, monkeypatch):
    target, lanes, cc = request.param
    if cc:
        needs.program(cc.split()[0])
        monkeypatch.setenv("CC", " ".join([cc, *STRICT_C]))

    def run(formulas, *arrays):
        inputs = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
        outputs = [te.elementwise(formula, *inputs) for formula in formulas]
        schedule = Schedule(te.create_function([*inputs, *outputs]))
        for block in schedule.function.blocks:
            [loop] = schedule.get_loops(schedule.get_block(block.output.name))
            schedule.vectorize(schedule.split(loop, factors=[None, lanes])[1])
        results = [np.empty(output.shape, dtypes.to_numpy(output.dtype)) for output in outputs]
        with netbake.Target(target):
            netbake.build(schedule)(*arrays, *results)
        return results

    return run


@pytest.fixture(params=["native", "llvm"])
def either_conversion(request):
    """This machine may have instructions for float16; the baseline of x86-64 has none."""
    with netbake.Target(request.param):
        yield


def floats():
    """Every 20,011th float32, and more of them where the functions bend."""
    spread = np.arange(0, 2**32, 20_011).astype("uint32").view("float32")
    return np.concatenate([SPECIAL, spread, np.linspace(-110, 110, 100_001, dtype="float32")])


def assert_same_floats(actual, expected):
    is_nan = np.isnan(expected.astype("float64"))
    assert np.array_equal(np.isnan(actual.astype("float64")), is_nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@pytest.mark.parametrize(
    ("function", "reference", "atol"),
    [
        (te.exp, np.exp, 2.0**-125),
        (te.log, np.log, 0),
        (te.log1p, np.log1p, 1e-44),
        (te.tanh, np.tanh, 1e-44),
        (te.erf, np.vectorize(math.erf), 1e-44),
        (te.sin, np.sin, 1e-44),
        (te.cos, np.cos, 0),
        (te.atan, np.arctan, 0),
        (te.asin, np.arcsin, 0),
        (te.acos, np.arccos, 0),
    ],
    ids=["exp", "log", "log1p", "tanh", "erf", "sin", "cos", "atan", "asin", "acos"],
)
def test_approximations_are_within_a_few_roundings(run, function, reference, atol):
    x = floats()
    [actual] = run([function], x)
    np.testing.assert_allclose(actual, reference(x.astype("float64")).astype("float32"), rtol=6e-7, atol=atol)


def test_sines_keep_their_digits_near_their_zeros(run):
    """The last three are float32s that lie unusually near to a multiple of a quarter turn."""
    x = np.float32([*np.arange(1, 100_000) * (np.pi / 2), 16367173 * 2.0**72, 16367173 * 2.0**73, 10741887 * 2.0**11])
    for actual, reference in zip(run([te.sin, te.cos], x), (np.sin, np.cos), strict=True):
        np.testing.assert_allclose(actual, reference(x.astype("float64")), rtol=6e-7)


def test_the_remainder_of_floats_is_exact(run):
    spread = floats()
    a = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), spread, np.arange(-500, 500, dtype="float32")])
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), np.random.default_rng(0).permutation(spread), [-7] * 1000])
    assert_same_floats(run([te.fmod], a, b := b.astype("float32"))[0], np.fmod(a, b))


def test_approximations_are_exact_where_models_count_on_it(run):
    exp, log, tanh, erf = run([te.exp, te.log, te.tanh, te.erf], np.array([0, 1, -np.inf, np.inf, -1e4, 50], "float32"))
    assert exp[[0, 2, 3, 4]].tolist() == [1, 0, np.inf, 0]
    assert log[[0, 1, 3]].tolist() == [-np.inf, 0, np.inf]
    assert tanh[[0, 2, 3, 4, 5]].tolist() == erf[[0, 2, 3, 4, 5]].tolist() == [0, -1, 1, -1, 1]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.usefixtures("either_conversion")
def test_every_16_bit_float_widens_exactly(run, half):
    x = np.arange(2**16).astype("uint16").view(half)
    assert_same_floats(run([lambda value: value.astype("float32")], x)[0], x.astype("float32"))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.usefixtures("either_conversion")
def test_narrowing_rounds_to_nearest_even(run, half):
    exact = np.arange(2**16).astype("uint16").view(half).astype("float64")
    ties = ((exact[:-1] + exact[1:]) / 2).astype("float32")
    x = np.concatenate([floats(), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([65520])])
    assert_same_floats(run([lambda value: value.astype(np.dtype(half).name)], x)[0], x.astype(half))


def integer_pairs(dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, -65, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max]
    edges = np.array([edge for edge in edges if edge >= info.min], dtype)
    return np.repeat(edges, len(edges)), np.tile(edges, len(edges))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_integer_division_and_shifts(run, dtype):
    a, b = integer_pairs(dtype)
    formulas = [
        lambda a, b: a // b,
        lambda a, b: a % b,
        te.fmod,
        lambda a, b: a << b,
        lambda a, b: a >> b,
        lambda a, _: a // 3 + a % 4,
        lambda a, _: (a >> 100) + (a << 100) + a // 0 + abs(a),
    ]
    *results, truncated = run([*formulas, lambda a, b: a / b], a, b)
    for formula, actual in zip(formulas, results, strict=True):
        np.testing.assert_array_equal(actual, (np.fmod if formula is te.fmod else formula)(a, b))
    exact = [
        0 if y == 0 else abs(x) // abs(y) * (-1 if x * y < 0 else 1)
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(truncated, np.array([q % 2**64 for q in exact], "uint64").astype(dtype))


@pytest.mark.parametrize("source", dtypes.STORABLE)
def test_casts_between_all_types(run, source):
    x = np.array([0, 1, 2.5, 3.75, 100, 127, *([-1, -2.5, -128] if source in dtypes.SIGNED else [])])
    x = x.astype(dtypes.to_numpy(source))
    results = run([lambda value, dtype=dtype: value.astype(dtype) for dtype in dtypes.STORABLE], x)
    for actual in results:
        assert (
            actual.tobytes()
            == x.astype("float64" if source in dtypes.FLOATS else "int64").astype(actual.dtype).tobytes()
        )


def test_comparisons_and_extremes_with_nans(run):
    a, b = np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    less, equal, truth, greatest = run([lambda a, b: a < b, te.equal, lambda a, _: a.astype("bool"), te.maximum], a, b)
    np.testing.assert_array_equal([less, equal, truth], [a < b, a == b, a != 0])
    np.testing.assert_array_equal(greatest, np.where(np.isnan(a), a, np.fmax(a, b)))
