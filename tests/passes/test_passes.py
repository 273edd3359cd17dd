"""What the graph passes make of small models, whose results must stay those of ONNX Runtime."""

import numpy as np
import pytest

from netbake import te
from netbake.ops.registry import operator
from netbake.passes.codec import to_json
from netbake.passes.optimize import optimize
from netbake.run.model import compile_imported
from netbake.scopes import isolated
from netbake.te.analysis import is_weighted
from support.onnx_graphs import assert_matches_onnxruntime, imported, noise, parse, run_compiled

NORM = {"scale": noise(16), "shift": noise(16, seed=1), "mean": noise(16, seed=2), "var": np.abs(noise(16, seed=3))}


def kernels_of(text, inputs, **constants):
    model = parse(text, **constants)
    assert_matches_onnxruntime(model, inputs, rtol=1e-4, atol=1e-4)
    return [kernel.function for kernel in optimize(imported(model).graph).kernels]


def test_constants_are_folded():
    [kernel] = kernels_of(
        "g (float[4,6] x) => (y) { t = Transpose(w)  e = Exp(t)  y = Add(x, e) }", {"x": noise(4, 6)}, w=noise(6, 4)
    )
    assert "exp" not in str(kernel)


def test_a_mask_made_from_short_vectors_is_stored():
    text = """g (float[40,40] x) => (y) {
        t = Transpose(region)  d = Sub(region, t)  a = Abs(d)  y = Add(x, a) }"""
    [kernel] = kernels_of(text, {"x": noise(40, 40)}, region=noise(1, 40))
    assert [constant.shape for constant in kernel.constants] == [(40, 40)]


def test_batch_norm_is_folded_and_the_rest_is_fused():
    text = """g (float[1,4,6,6] x, float[1,16,6,6] skip) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w, b)  n = BatchNormalization(c, scale, shift, mean, var)
        a = Add(n, skip)  s = Sigmoid(a)  y = Mul(a, s) }"""
    inputs = {"x": noise(1, 4, 6, 6), "skip": noise(1, 16, 6, 6)}
    [kernel] = kernels_of(text, inputs, w=noise(16, 4, 3, 3), b=noise(16), **NORM)
    assert sorted(constant.shape for constant in kernel.constants) == [(16,), (16, 4, 3, 3)]


def test_a_scale_is_not_folded_past_another_reader():
    text = "g (float[3,8] x) => (y) { m = MatMul(x, w)  s = Mul(m, scale)  t = Tanh(s)  y = Add(t, m) }"
    assert len(kernels_of(text, {"x": noise(3, 8)}, w=noise(8, 16), scale=noise(16))) == 1


def test_channels_go_last_between_convolutions():
    text = """g (float[1,3,6,7] x) => (y) {
        a = Conv(x, first)  p = MaxPool<kernel_shape=[2,2]>(a)  y = Conv(p, second) }"""
    kernels = kernels_of(text, {"x": noise(1, 3, 6, 7)}, first=noise(16, 3, 1, 1), second=noise(8, 16, 1, 1))
    assert [kernel.outputs[0].shape for kernel in kernels] == [(1, 6, 7, 16), (1, 5, 6, 16), (1, 8, 5, 6)]


def test_channels_stay_last_through_reshapes():
    text = """g (float[1,3,6,7] x) => (y) {
        a = Conv(x, first)  d = DepthToSpace<blocksize=2>(a)  r = Relu(d)  y = Conv<pads=[1,1,1,1]>(r, second) }"""
    kernels = kernels_of(text, {"x": noise(1, 3, 6, 7)}, first=noise(48, 3, 1, 1), second=noise(8, 12, 3, 3) / 10)
    stored = [block.output.shape for kernel in kernels for block in kernel.blocks]
    assert (1, 14, 16, 12) in stored and (1, 12, 12, 14) not in stored


def test_views_and_concatenation_copy_nothing():
    text = """g (float[6,8] x) => (y) {
        a = MatMul(x, first)  r = Reshape(a, shape)  t = Transpose<perm=[1,0,2]>(r)  b = MatMul(t, second)
        c = Relu(t)  y = Concat<axis=2>(b, c) }"""
    constants = {"first": noise(8, 32), "second": noise(16, 5), "shape": np.int64([6, 2, 16])}
    assert [k.name for k in kernels_of(text, {"x": noise(6, 8)}, **constants)] == [
        "matmul",
        "reshape_transpose_matmul_concat",
        "reshape_transpose_relu_concat",
    ]


def test_attention_is_one_kernel():
    text = """g (float[2,9,8] q, float[2,9,8] k, float[2,9,8] v) => (y) {
        t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v) }"""
    assert len(kernels_of(text, {name: noise(2, 9, 8, seed=seed) for seed, name in enumerate("qkv")})) == 1


def test_attention_scales_its_results_and_not_its_weights():
    text = "g (float[2,9,7] s, float[2,7,5] v) => (y) { p = Softmax(s)  y = MatMul(p, v) }"
    [kernel] = kernels_of(text, {"s": noise(2, 9, 7), "v": noise(2, 7, 5)})
    assert [block.output.shape for block in kernel.blocks].count((2, 9, 7)) == 1


@pytest.mark.parametrize("scale", [(9, 1), (1, 7), (9, 7), ()])
@pytest.mark.parametrize("last", ["y = MatMul(m, v)", "p = MatMul(m, v)  y = Add(p, m)", "y = Gemm<transB=1>(m, m)"])
def test_any_scale_before_a_product_keeps_its_meaning(scale, last):
    text = f"g (float[9,7] x, float{list(scale) or ''} s, float[7,7] v) => (y) {{ m = Mul(x, s)  {last} }}"
    assert kernels_of(text, {"x": noise(9, 7), "s": noise(*scale, seed=1), "v": noise(7, 7)})


def test_operands_that_share_a_tensor_are_arguments_of_their_own():
    text = """g (float[40,96] x) => (y) {
        q, k, v = Split<axis=1, num_outputs=3>(x)  s = Gemm<transB=1>(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    [kernel] = kernels_of(text, {"x": noise(40, 96)})
    assert [tensor.shape for tensor in kernel.tensors] == [(40, 32)] * 4


def test_a_tensor_times_itself_is_two_arguments():
    [kernel] = kernels_of("g (float[40,24] x) => (y) { y = Gemm<transB=1>(x, x) }", {"x": noise(40, 24)})
    assert [tensor.shape for tensor in kernel.tensors] == [(40, 24), (40, 24), (40, 40)]


def test_a_constant_border_leaves_the_channels_last():
    text = """g (float[1,3,6,7] x) => (y) {
        a = Conv(x, first)  p = Pad(a, pads, fill)  y = Conv<group=16>(p, second) }"""
    constants = {"pads": np.int64([0, 0, 1, 1, 0, 0, 2, 2]), "fill": np.float32(0.5)}
    *_, last = kernels_of(
        text, {"x": noise(1, 3, 6, 7)}, first=noise(16, 3, 1, 1), second=noise(16, 1, 3, 3), **constants
    )
    assert last.tensors[0].shape == (1, 9, 10, 16)


@pytest.mark.parametrize("rows", [1, 5])
def test_softmax_is_one_kernel(rows):
    assert len(kernels_of(f"g (float[{rows},10] x) => (y) {{ y = Softmax(x) }}", {"x": noise(rows, 10)})) == 1


def test_int8_weights_are_stored_as_int8():
    text = "g (float[3,64] x) => (y) { w = DequantizeLinear(q, scale)  y = MatMul(x, w) }"
    [kernel] = kernels_of(text, {"x": noise(3, 64)}, q=noise(64, 32, dtype="int8"), scale=noise(32))
    assert max(kernel.constants, key=lambda tensor: tensor.size).dtype == "int8"


def test_equal_layers_share_code_and_a_shared_weight_is_stored_once():
    text = "g (float[4,16] x) => (y) { a = MatMul(x, w)  b = MatMul(a, w)  c = MatMul(b, other)  y = MatMul(c, w) }"
    report = compile_imported(imported(parse(text, w=noise(16, 16), other=noise(16, 16)))).report
    assert len({symbol for kernel in report["kernels"] for symbol in kernel["symbols"]}) == 1
    assert report["params_bytes"] == 2 * 16 * 16 * 4


@pytest.mark.parametrize("seed", [1, 2])
def test_kernels_do_not_depend_on_weight_values(seed):
    def kernels(seed):
        text = "g (float[2,16] x) => (y) { n = BatchNormalization(x, scale, shift, mean, var)  y = PRelu(n, slope) }"
        constants = {name: value * (seed + 1) for name, value in NORM.items()}
        return to_json(optimize(imported(parse(text, slope=np.float32([seed]), **constants)).graph))

    assert kernels(seed) == kernels(0)


@pytest.mark.parametrize(("op", "dtype"), [("Tanh", "float32"), ("Softplus", "float32"), ("Neg", "float16")])
def test_a_long_chain_is_cut_into_formulas_that_lowering_can_walk(op, dtype):
    layers = " ".join(f"t{n + 1} = {op}(t{n})" for n in range(40))
    model = parse(f"g ({dtype.removesuffix('32')}[8] t0) => (t40) {{ {layers} }}")
    assert_matches_onnxruntime(model, {"t0": noise(8, dtype=dtype)}, rtol=1e-4)


def test_a_scale_stays_before_a_sum_whose_other_factor_reads_it_too():
    def entropy(p: te.Tensor) -> te.Tensor:
        k = te.reduce_axis(p.shape[1])
        return te.compute(p.shape[:1], lambda i: -te.sum(p[i, k] * te.log(p[i, k]), k), name="entropy")

    x = noise(3, 10)
    with isolated():
        operator("my.Entropy")(entropy)
        [y] = run_compiled(parse("g (float[3,10] x) => (y) { p = Softmax(x)  y = my.Entropy(p) }"), {"x": x})
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(y, -(p * np.log(p)).sum(1), rtol=1e-5)


@pytest.mark.parametrize("parts", ["up, fine", "fine, up"])
def test_a_product_comes_before_the_upsampling_of_its_input(parts):
    text = f"""g (float[2,17,3,5] coarse, float[2,7,6,15] fine) => (y) {{
        up = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(coarse, , scales)
        both = Concat<axis=1>({parts})  c = Conv(both, w)  y = BatchNormalization(c, scale, shift, mean, var) }}"""
    inputs = {"coarse": noise(2, 17, 3, 5), "fine": noise(2, 7, 6, 15)}
    kernels = kernels_of(text, inputs, w=noise(16, 24, 1, 1), scales=np.float32([1, 1, 2, 3]), **NORM)
    products = [block for kernel in kernels for block in kernel.blocks if block.reduction is not None]
    assert [(x.output.size, x.reduction.axes[0].extent) for x in products] == [(2 * 16 * 15, 17), (2 * 16 * 90, 7)]
    assert len(kernels) == 3  # and a copy of `fine`


@pytest.mark.parametrize(
    ("parts", "products"),
    [
        ("up", [(15, 17)]),
        ("up, fine, more", [(15, 17), (6, 20), (90, 7)]),
        ("more, up", [(6, 20), (15, 17)]),
        ("fine, up, fine", [(90, 31)]),
    ],
)
def test_a_product_comes_before_interpolation_too(parts, products):
    text = f"""g (float[1,17,3,5] coarse, float[1,20,2,3] coarser, float[1,7,6,15] fine) => (y) {{
        up = Resize<mode="linear">(coarse, , scales)  more = Resize<mode="cubic">(coarser, , more_scales)
        all = Concat<axis=1>({parts})  c = Conv(all, w, b)  y = Relu(c) }}"""
    inputs = {"coarse": noise(1, 17, 3, 5), "coarser": noise(1, 20, 2, 3), "fine": noise(1, 7, 6, 15)}
    weights = {"w": noise(16, sum(depth for _, depth in products), 1, 1), "b": noise(16)}
    kernels = kernels_of(text, inputs, scales=np.float32([1, 1, 2, 3]), more_scales=np.float32([1, 1, 3, 5]), **weights)
    sums = [block for kernel in kernels for block in kernel.blocks if is_weighted(block, kernel.constants)]
    assert [(x.output.size // 16, x.reduction.axes[0].extent) for x in sums] == products


def test_an_upsampled_tensor_that_others_need_stays():
    text = """g (float[1,17,3,5] x) => (y, z) {
        up = Resize<mode="linear">(x, , scales)  y = Conv(up, w)  z = GlobalMaxPool(up) }"""
    kernels = kernels_of(text, {"x": noise(1, 17, 3, 5)}, scales=np.float32([1, 1, 2, 3]), w=noise(16, 17, 1, 1))
    assert "coarse" not in str(kernels)


def test_a_product_with_upsampled_weights_is_still_a_recipe():
    text = 'g (float[1,16,6,15] x) => (y) { up = Resize<mode="linear">(c, , scales)  p = Conv(up, w)  y = Add(x, p) }'
    constants = {"c": noise(1, 17, 3, 15), "scales": np.float32([1, 1, 2, 1]), "w": noise(16, 17, 1, 1)}
    assert len(kernels_of(text, {"x": noise(1, 16, 6, 15)}, **constants)) == 1


@pytest.mark.parametrize("token", [0, 4, -1])
def test_only_the_token_that_is_taken_is_computed_in_the_last_layer(token):
    text = """g (float[2,9,8] x) => (y) {
        q = MatMul(x, u)  k = MatMul(x, v)  t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  p = Softmax(s)
        a = MatMul(p, x)  r = Add(a, x)  h = MatMul(r, w)  y = Gather<axis=1>(h, token) }"""
    weights = {"u": noise(8, 8), "v": noise(8, 8, seed=1), "w": noise(8, 5), "token": np.array(token)}
    kernels = kernels_of(text, {"x": noise(2, 9, 8)}, **weights)
    products = [block for kernel in kernels for block in kernel.blocks if is_weighted(block, kernel.constants)]
    assert [block.output.size for block in products] == [2 * 8, 2 * 9 * 8, 2 * 5]


def test_a_crop_reaches_back_through_windows_and_their_padding():
    text = """g (float[1,3,40] x) => (y) {
        a = Conv<pads=[2,0]>(x, u)  r = Relu(a)  b = Conv<pads=[4,0], dilations=[2]>(r, v)
        y = Slice(b, start, end, axis) }"""
    places = {"start": np.array([-2]), "end": np.array([40]), "axis": np.array([2])}
    kernels = kernels_of(text, {"x": noise(1, 3, 40)}, u=noise(4, 3, 3), v=noise(5, 4, 3), **places)
    assert [kernel.blocks[-1].output.size for kernel in kernels] == [4 * 6, 5 * 2]


def test_a_tensor_that_is_split_and_joined_again_is_made_in_place():
    text = """g (float[1,4,3,5] x) => (y) {
        c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c)  e = Exp(b)  y = Concat<axis=1>(a, b, e) }"""
    assert len(kernels_of(text, {"x": noise(1, 4, 3, 5)}, w=noise(16, 4, 1, 1))) == 2


@pytest.mark.thorough
def test_the_pixels_under_a_large_depthwise_window_are_spread_over_the_cache():
    text = "g (float[1,3,17,19] x) => (y) { a = Conv(x, w)  b = Conv<group=128, pads=[2,2,2,2]>(a, d)  y = Conv(b, v) }"
    weights = {"w": noise(128, 3, 1, 1), "d": noise(128, 1, 5, 5) / 5, "v": noise(3, 128, 1, 1) / 11}
    first, second, _ = kernels_of(text, {"x": noise(1, 3, 17, 19)}, **weights)
    assert [view.span for kernel in (first, second) for view in kernel.views.values()] == [17 * 19 * 144 - 16] * 2
