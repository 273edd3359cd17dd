"""Operators for which the order along an axis matters: the place of an extreme, the top few, running totals."""

import functools
import math
from collections.abc import Callable, Sequence

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import integers
from netbake.ops.elementwise import is_nan
from netbake.ops.registry import Static, operator
from netbake.ops.slicing import replaced, resized
from netbake.te import Expr, Tensor, dtypes, index
from netbake.te.arithmetic import call
from netbake.te.tensor import identity, reduce

WIDEST_VECTOR = 16  # in elements; the runs of a tournament are a whole number of them
RUN = 16  # elements that a running total sums directly


@operator("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _place_of(x.max(axis), x, x.axis(axis), keepdims, select_last_index)


@operator("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _place_of(x.min(axis), x, x.axis(axis), keepdims, select_last_index)


def _place_of(extreme: Tensor, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    extent = x.shape[axis]
    if not extent:
        raise NetbakeError(f"axis {axis} of {list(x.shape)} is empty")
    k = te.reduce_axis(extent)

    def element(*at: Expr) -> Expr:
        # Nothing is found among NaNs alone, and the answer is then 0.
        places = te.where(te.equal(x[*at[:axis], k, *at[axis:]], extreme[at]), k.astype("int32"), 0 if last else extent)
        place = te.max(places, k) if last else te.min(places, k)
        return te.where(place < extent, place, 0).astype("int64")

    result = te.compute(extreme.shape, element, name="place")
    return result.reshape(resized(x.shape, axis, 1)) if keepdims else result


@operator("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return _top(x, k, x.axis(axis), largest=True)


@operator("TopK", since=10)
def top_k(x: Tensor, k: Static, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return _top(x, integers("k", k, 1)[0], x.axis(axis), largest=bool(largest))


def _top(x: Tensor, count: int, axis: int, *, largest: bool) -> tuple[Tensor, Tensor]:
    """A tournament among runs of the axis. A turn takes the best of their leaders, and searches just that run again."""
    extent, rows = x.shape[axis], resized(x.shape, axis)
    if not 0 <= count <= extent:
        raise NetbakeError(f"cannot take the top {count} along axis {axis} of {list(x.shape)}")
    # Every turn stores a leader for each run, so runs are longer than they are many.
    width = max(min(WIDEST_VECTOR * (math.isqrt(extent) // 4 + 1), extent), 1)
    runs = max(-(-extent // width), 1)

    def key(*at: Expr) -> Expr:
        *row, run, offset = at
        place = run * width + offset
        return te.where(place < extent, _key(x[*row[:axis], place, *row[axis:]], largest), dtypes.limits(x.dtype)[0])

    keys = te.compute([*rows, runs, width], key, name="key")

    def turn(_: Expr, leading_keys: Tensor, leading_places: Tensor) -> list[Tensor]:
        best, place = _leader(rows, runs, lambda at, k: (leading_keys[*at, k], leading_places[*at, k], index.TRUE))
        taken = te.elementwise(lambda place: place // width, place, name="run")

        def follower(at: Sequence[Expr], k: Expr) -> tuple[Expr, Expr, Expr]:
            key, here = keys[*at, te.clamp_index(taken[at], runs), k], taken[at] * width + k.astype("int32")
            return key, here, (key < best[at]) | (te.equal(key, best[at]) & (here > place[at]))

        def renewed(old: Tensor, new: Tensor) -> Tensor:
            return te.compute(
                old.shape, lambda *at: te.where(te.equal(taken[at[:-1]], at[-1]), new[at[:-1]], old[at]), name="leader"
            )

        return [*map(renewed, (leading_keys, leading_places), _leader(rows, width, follower)), place]

    first = _leader(
        [*rows, runs], width, lambda at, k: (keys[*at, k], (at[-1] * width + k).astype("int32"), index.TRUE)
    )
    *_, history = te.repeat(count, first, turn)
    shape = resized(x.shape, axis, count)
    places = te.compute(shape, lambda *at: history[at[axis], *replaced(at, axis)].astype("int64"), name="places")
    values = te.compute(shape, lambda *at: x[replaced(at, axis, te.clamp_index(places[at], extent))], name="top")
    return values, places


def _leader(
    shape: Sequence[int], count: int, entrant: Callable[[Sequence[Expr], Expr], tuple[Expr, Expr, Expr]]
) -> list[Tensor]:
    """The greatest key, and the first place that has it. An entrant is a key, a place and whether it takes part."""
    k = te.reduce_axis(count)

    def best_key(*at: Expr) -> Expr:
        key, _, takes_part = entrant(at, k)
        return te.max(te.where(takes_part, key, dtypes.limits(key.dtype)[0]), k)

    def best_place(*at: Expr) -> Expr:
        key, place, takes_part = entrant(at, k)
        return te.min(te.where(takes_part & te.equal(key, best[at]), place, dtypes.limits("int32")[1]), k)

    best = te.compute(shape, best_key, name="best")
    return [best, te.compute(shape, best_place, name="place")]


def _key(value: Expr, largest: bool) -> Expr:
    """The better value has the greater key. NaN counts as infinity."""
    if value.dtype not in dtypes.FLOATS:
        return value if largest else ~value
    number = te.where(is_nan(value), float("inf"), value)
    return number if largest else -number


@operator("CumSum")
def cum_sum(x: Tensor, axis: Static, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _cumulative("add", x, x.axis(integers("the axis", axis, 1)[0]), exclusive, reverse)


@operator("CumProd")
def cum_prod(x: Tensor, axis: Static, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _cumulative("mul", x, x.axis(integers("the axis", axis, 1)[0]), exclusive, reverse)


def _cumulative(combiner: str, x: Tensor, axis: int, exclusive: int, reverse: int) -> Tensor:
    def flipped(x: Tensor) -> Tensor:
        return te.compute(x.shape, lambda *at: x[replaced(at, axis, x.shape[axis] - 1 - at[axis])], name="reverse")

    return (
        flipped(_running(combiner, flipped(x), axis, exclusive)) if reverse else _running(combiner, x, axis, exclusive)
    )


def _running(combiner: str, x: Tensor, axis: int, exclusive: int) -> Tensor:
    """Totals within short runs, plus the running total of the runs before: linear work, and no sequential loop."""
    extent = x.shape[axis]
    k, runs = te.reduce_axis(min(extent, RUN)), -(-extent // RUN)

    def run_total(*at: Expr) -> Expr:
        """The total of the run before, so that only whole runs are read."""
        term = te.where(at[axis] > 0, x[replaced(at, axis, (at[axis] - 1) * RUN + k)], identity(combiner, x.dtype))
        return reduce(combiner, term, k)

    def element(*at: Expr) -> Expr:
        run, place = at[axis] // RUN, at[axis] % RUN
        term = te.where(
            k < place if exclusive else k <= place, x[replaced(at, axis, run * RUN + k)], identity(combiner, x.dtype)
        )
        total = reduce(combiner, term, k)
        return total if earlier is None else call(combiner, earlier[replaced(at, axis, run)], total)

    earlier = None
    if runs > 1:
        earlier = _running(combiner, te.compute(resized(x.shape, axis, runs), run_total, name="run"), axis, 0)
    return te.compute(x.shape, element, name="running")


@operator("LogCumSumExp", since=29)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """Each round doubles the length of the prefixes that have been combined."""
    axis = x.axis(axis)

    def doubled(x: Tensor, length: int) -> Tensor:
        def element(*at: Expr) -> Expr:
            return te.where(at[axis] < length, x[at], _log_add_exp(x[at], x[replaced(at, axis, at[axis] - length)]))

        return te.compute(x.shape, element, name="running")

    return functools.reduce(doubled, (2**n for n in range(max(x.shape[axis] - 1, 0).bit_length())), x)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    # Equal infinities have no difference.
    return te.maximum(a, b) + te.log1p(te.exp(te.where(te.equal(a, b), 0, -abs(a - b))))
