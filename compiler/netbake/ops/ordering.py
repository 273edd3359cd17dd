"""Operators for which the order along an axis matters: the place of an extreme, the top few, running totals."""

import functools
from collections.abc import Sequence

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import integers
from netbake.ops.elementwise import is_nan
from netbake.ops.registry import Static, operator
from netbake.ops.slicing import replaced, resized
from netbake.te import Expr, Tensor, dtypes
from netbake.te.arithmetic import call
from netbake.te.tensor import identity, reduce

MAX_TOP_K_WORK = 2**30  # k times the length of the axis: about a second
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
    """Each turn finds the best element that comes after the last one found, by value and then by position."""
    extent, rows = x.shape[axis], resized(x.shape, axis)
    if not 0 <= count <= extent:
        raise NetbakeError(f"cannot take the top {count} along axis {axis} of {list(x.shape)}")
    if count * extent > MAX_TOP_K_WORK:
        raise NetbakeError(f"the top {count:,} of {extent:,} is past the limit of {MAX_TOP_K_WORK:,} for their product")
    keys = te.elementwise(lambda value: _key(value, largest), x, name="key")
    (lowest, highest), k = dtypes.limits(x.dtype), te.reduce_axis(extent)

    def turn(_: Expr, last_key: Tensor, last_place: Tensor) -> list[Tensor]:
        def candidate(at: Sequence[Expr]) -> tuple[Expr, Expr]:
            key = keys[*at[:axis], k, *at[axis:]]
            return key, (key < last_key[at]) | (te.equal(key, last_key[at]) & (k.astype("int32") > last_place[at]))

        def best_key(*at: Expr) -> Expr:
            key, remains = candidate(at)
            return te.max(te.where(remains, key, lowest), k)

        def best_place(*at: Expr) -> Expr:
            key, remains = candidate(at)
            return te.min(te.where(remains & te.equal(key, best[at]), k.astype("int32"), extent), k)

        best = te.compute(rows, best_key, name="best")
        return [best, te.compute(rows, best_place, name="place")]

    _, history = te.repeat(count, [te.full(rows, highest, x.dtype), te.full(rows, -1, "int32")], turn)
    shape = resized(x.shape, axis, count)
    places = te.compute(shape, lambda *at: history[at[axis], *replaced(at, axis)].astype("int64"), name="places")
    values = te.compute(shape, lambda *at: x[replaced(at, axis, te.clamp_index(places[at], extent))], name="top")
    return values, places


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
