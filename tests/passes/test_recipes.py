"""Parameters that are made a slab at a time."""

import numpy as np
import pytest

from netbake import te
from netbake.passes.recipe import Derived, stored_slabs
from netbake.te.view import LayoutDim, View
from support.specs import noise

ROWS, COLUMNS = 13, 6
WEIGHTS = {"w": noise(ROWS, COLUMNS), "m": noise(COLUMNS, COLUMNS), "at": np.array([7, 0, 12])}


def panels(values):
    return np.pad(values, [(0, 3), (0, 0)]).reshape(4, 4, COLUMNS).transpose(0, 2, 1)


# Each with the same layout in NumPy's terms, and whether it can be cut.
VIEWS = {
    "dense": (View.dense((ROWS, COLUMNS)), lambda values: values, True),
    "transposed": (View.packed([(1, 1, COLUMNS), (0, 1, ROWS)]), np.transpose, True),
    "padded panels": (View.packed([(0, 4, 4), (1, 1, COLUMNS), (0, 1, 4)]), panels, True),
    "lanes outermost": (View.packed([(0, 1, 4), (1, 1, COLUMNS), (0, 4, 4)]), lambda x: panels(x).T, False),
    "gaps": (
        View((LayoutDim(0, 1, ROWS, 8), LayoutDim(1, 1, COLUMNS, 1))),
        lambda values: np.pad(values, [(0, 0), (0, 2)]).ravel()[:-2],
        True,
    ),
}


def product():
    w, m = (te.placeholder(WEIGHTS[name].shape, "float32", name=name) for name in "wm")
    k = te.reduce_axis(COLUMNS, name="k")
    doubled = te.compute(w.shape, lambda i, j: w[ROWS - 1 - i, j] * 2, name="doubled")
    result = te.compute(w.shape, lambda i, j: te.sum(doubled[i, k] * m[k, j], axis=k) + i, name="result")
    expected = WEIGHTS["w"][::-1] * 2 @ WEIGHTS["m"] + np.arange(ROWS)[:, None]
    return Derived(te.create_function([w, m, result]), ("w", "m")), expected


def update():
    w, at = te.placeholder((ROWS, COLUMNS), "float32", name="w"), te.placeholder((3,), "int64", name="at")
    result = te.update(w, (3, COLUMNS), lambda n, j: ((at[n], j), w[n, j]), name="result")
    expected = WEIGHTS["w"].copy()
    expected[WEIGHTS["at"]] = WEIGHTS["w"][:3]
    return Derived(te.create_function([w, at, result]), ("w", "at")), expected


@pytest.mark.parametrize("most", [1, 30, 50, 1000])
@pytest.mark.parametrize("layout", VIEWS)
@pytest.mark.parametrize("case", [lambda: ("w", WEIGHTS["w"]), product, update], ids=["weight", "product", "update"])
def test_slabs_add_up_to_the_whole(case, layout, most):
    (recipe, expected), (view, laid_out, can_be_cut) = case(), VIEWS[layout]
    slabs, memory = view.slabs((ROWS, COLUMNS), most), np.zeros(view.span, "float32")
    assert (len(slabs) > 1) == (can_be_cut and most < view.span)
    for slab, values in zip(slabs, stored_slabs(recipe, slabs, WEIGHTS.__getitem__), strict=True):
        memory[slab.offset : slab.offset + slab.view.span] = values
    np.testing.assert_allclose(memory, laid_out(expected).ravel(), rtol=1e-5, atol=1e-5)
