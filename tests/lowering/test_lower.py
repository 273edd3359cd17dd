"""`lower` and `build`: what they take, and how the result is called."""

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, PassContext, Schedule, Target, te
from netbake.run.library import aligned_bytes
from support.workloads import assert_computes, product, product_tensors, values


def test_all_three_forms_give_the_same_loops():
    workload = product()
    forms = [workload.function, Schedule(workload.function), netbake.schedule_to_module(workload.function)]
    assert len({str(netbake.lower(form)) for form in forms}) == 1
    assert "A[i, k]" in str(forms[2]) and "A[i * 4 + k]" in str(netbake.lower(forms[2]))
    for form in forms:
        assert_computes(form, workload)


def test_lowering_a_lowered_module_reruns_no_pass():
    module, ran = netbake.lower(product().function), []
    with PassContext(passes=[(3, ran.append)], dump=lambda *pair: ran.append(pair)):
        assert netbake.lower(module) is module
        assert_computes(module, product())
    assert not ran


def test_arguments_are_tensors_buffers_and_scalars_in_the_callers_order():
    x, scale, shift = te.placeholder((3, 20)), te.var("scale"), te.var("shift", "int8")
    y = te.compute(x.shape, lambda i, j: x[i, j] * scale + shift.astype("float32"), name="input")
    schedule = Schedule(te.create_function([x, scale, shift, y]))
    schedule.vectorize(schedule.get_loops(schedule.get_block("input_2"))[1])
    rows, columns = te.decl_buffer(x.shape, strides=(32, 1), data_alignment=64), te.decl_buffer(y.shape, strides=(2, 7))
    module = netbake.lower(schedule, [shift, columns, scale, x], name="affine", binds={x: rows, y: columns})
    assert str(module).startswith(
        "def affine(shift: int8, input_2: float32[3, 20], scale: float32, input: float32[3, 20])"
    )

    given, memory = aligned_bytes(3 * 32 * 4).view("float32").reshape(3, 32)[:, :20], np.zeros((20, 7), "float32")
    given[...] = values(3, 20)
    netbake.build(module)(-3, memory[:, :6:2].T, 0.5, given)
    expected = np.zeros_like(memory)
    expected[:, :6:2] = given.T * 0.5 - 3
    np.testing.assert_array_equal(memory, expected)


def test_a_bound_array_must_have_its_buffers_strides_and_alignment():
    x = te.placeholder((4,), name="X")
    binds = {x: te.decl_buffer((4,), strides=[2], data_alignment=32)}
    run = netbake.build(te.create_function([x, -x]), binds=binds)
    memory, y = aligned_bytes(64).view("float32"), np.empty(4, "float32")
    with pytest.raises(NetbakeError, match=r'"X" has strides of \[4\] bytes, but its buffer has \[8\]'):
        run(memory[:4], y)
    with pytest.raises(NetbakeError, match="not aligned to 32"):
        run(memory[1:9:2], y)
    memory[:8] = range(8)
    run(memory[:8:2], y)
    assert y.tolist() == [0, -2, -4, -6]


A, B, C = product_tensors()
FUNCTION, BUFFER = te.create_function([A, B, C]), te.decl_buffer(C.shape, name="out")


@pytest.mark.parametrize("call", [netbake.lower, netbake.build, netbake.schedule_to_module])
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (C, {}, "not Tensor"),
        ([A, B, C], {}, "not list"),
        (None, {}, "not NoneType"),
        *[
            (netbake.schedule_to_module(FUNCTION), options, "would be ignored|not Module")
            for options in ({"args": [A, B, C]}, {"name": "f"}, {"binds": {}})
        ],
        (FUNCTION, {"name": "a/b"}, "identifier"),
        (FUNCTION, {"args": A}, "args must be a list"),
        (FUNCTION, {"args": [A, C]}, 'lacks "B"'),
        (FUNCTION, {"args": [A, B, C, 3]}, "not int"),
        (FUNCTION, {"args": [A, B, C, te.var("n")]}, '"n" is not an argument'),
        (FUNCTION, {"args": [A, B, BUFFER]}, "Tie it"),
        (FUNCTION, {"args": [A, B, C, BUFFER], "binds": {C: BUFFER}}, "twice"),
        (FUNCTION, {"binds": {"C": BUFFER}}, "binds must be"),
        (FUNCTION, {"binds": {-C: BUFFER}}, "is bound, but is not an argument"),
        (FUNCTION, {"binds": {A: BUFFER}}, "unlike A"),
        (FUNCTION, {"binds": {C: te.decl_buffer(C.shape, strides=(7, 1))}}, "overlap"),
    ],
)
def test_other_inputs_and_ignored_arguments_are_refused(call, source, options, message):
    with pytest.raises(NetbakeError, match=message):
        call(source, **options)


@pytest.mark.parametrize("options", [{"strides": [1]}, {"strides": [-1, 1]}, {"strides": 4}, {"data_alignment": 24}])
def test_a_bad_buffer_is_refused(options):
    with pytest.raises(NetbakeError, match=r"strides|alignment"):
        te.decl_buffer((2, 3), **options)


def test_a_built_function_checks_its_arguments():
    x, n = te.placeholder((4,), name="X"), te.var("n", "uint8")
    run = netbake.build(te.create_function([x, n, te.compute((4,), lambda i: x[i] + n.astype("float32"), name="Y")]))
    memory, y = np.arange(8, dtype="float32"), np.zeros(4, "float32")
    good = memory[:4]
    for args, message in [
        ((good, 1), "takes 3 arguments"),
        (([0, 1, 2, 3], 1, y), "must be a NumPy array"),
        ((good.astype("float64"), 1, y), r'"X" is float64\[4\], expected float32\[4\]'),
        ((memory, 1, y), r"float32\[8\]"),
        ((good, "1", y), "must be a number"),
        ((good, 1.5, y), "not of type uint8"),
        ((good, 256, y), "not of type uint8"),
        ((good, 1, np.broadcast_to(y, 4)), "writable"),
        ((y, 1, memory[::2]), "contiguous"),
        ((good, 1, memory[2:6]), "overlap"),
    ]:
        with pytest.raises(NetbakeError, match=message):
            run(*args)
    assert not y.any()
    run(memory[::-2], np.uint8(200), y)
    assert y.tolist() == [207, 205, 203, 201]


def test_build_refuses_code_for_another_machine():
    with pytest.raises(NetbakeError, match="cannot run"):
        netbake.build(FUNCTION, target="s390x")
    with Target("s390x"), pytest.raises(NetbakeError, match="cannot run"):
        netbake.build(FUNCTION)


def test_a_module_of_two_functions_builds():
    x = te.placeholder((3,), name="x")
    twice, squares = (te.create_function([x, y]) for y in (x * 2, x * x))
    parts = [
        *netbake.schedule_to_module(twice, name="twice").functions,
        *netbake.lower(squares, name="squares").functions,
    ]
    built, given, result = netbake.build(netbake.ir.Module(parts)), np.float32([1, 3, 5]), np.zeros(3, "float32")
    assert [*built] == ["twice", "squares"]
    for name, expected in {"twice": [2, 6, 10], "squares": [1, 9, 25]}.items():
        built[name](given, result)
        assert result.tolist() == expected
    with pytest.raises(NetbakeError, match=r'several functions\n.*built\["twice"\]'):
        built(given, result)
    with pytest.raises(NetbakeError, match=r'no function "square"\n.*"squares"'):
        built["square"]
    with pytest.raises(NetbakeError, match='two functions of a module are called "twice"'):
        netbake.ir.Module(parts[:1] * 2)
