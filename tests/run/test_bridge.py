"""C and Python call and override each other's functions."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, Target, get_generic_func, te
from support.actions import watching

SOURCE = Path(__file__).with_name("extension.c")
OK, TAKEN = 0, 9

pytestmark = pytest.mark.usefixtures("extension")


@pytest.fixture(scope="session")
def extension():
    netbake.load_extension(SOURCE)


def c(name, *args):
    return get_generic_func(f"c.{name}")(*args)


@pytest.mark.parametrize("value", [None, -(2**63), 0.1, "naïve", np.int32(-7), np.float32(0.1), True])
def test_every_tag_goes_to_c_then_to_python_and_back(value):
    with watching(lambda given: given) as calls:
        assert c("forward", "watch", None, value) == value
    assert calls == [(value,)]


def test_pointers_go_both_ways():
    with watching(lambda given: ctypes.c_void_p(given.value + 8)):
        assert c("forward", "watch", None, ctypes.c_void_p(64)).value == 72


def test_a_c_function_is_an_action():
    x = te.placeholder((3,))
    function = te.create_function([x, te.compute((3,), lambda i: te.trace([i, x[i]], "c.twice"))])
    netbake.build(function)(np.array([1, 2, 3], "float32"), y := np.zeros(3, "float32"))
    assert y.tolist() == [2, 4, 6]


def test_c_overrides_python_only_explicitly():
    with watching(lambda value: 0):
        assert (c("offer", "watch", None, False), c("forward", "watch", None, 4)) == (TAKEN, 0)
        assert (c("offer", "watch", None, True), get_generic_func("watch")(4)) == (OK, 8)


def test_python_overrides_c_only_explicitly():
    assert c("offer", "mine", None, False) == OK
    with pytest.raises(NetbakeError, match="allow_override"):
        netbake.register_func("mine")(abs)
    netbake.register_func("mine", allow_override=True)(abs)
    assert c("forward", "mine", None, -4) == 4
    c("withdraw", "mine")
    with pytest.raises(NetbakeError, match='"mine" has no default'):
        c("forward", "mine", None, -4)


def test_generic_functions_are_called_from_c_and_take_c_entries():
    @netbake.generic_func
    def bridged_width(lanes):
        return lanes

    bridged_width.register("wide")(lambda lanes: 10 * lanes)
    assert c("offer", "bridged_width", "double", False) == OK
    for keys, expected in [("other", 4), ("wide,double", 40), ("other,double,wide", 8)]:
        with Target(f"c -keys={keys}"):
            assert bridged_width(4) == c("forward", "bridged_width", keys, 4) == expected


def test_c_sees_the_current_target_of_its_thread():
    @netbake.generic_func
    def bridged_place():
        return "anywhere"

    @bridged_place.register("kiosk")
    def _():
        with Target("c -keys=inner"), ThreadPoolExecutor(1) as other:
            return f"{c('target')}, {other.submit(c, 'target').result()}"

    with Target("c -device=kiosk"):
        assert (c("target"), c("dispatch", "bridged_place")) == ("c -device=kiosk", "c -keys=inner, None")
    assert (c("target"), c("dispatch", "bridged_place")) == (None, "anywhere")


@pytest.mark.parametrize("kind", ["llvm", "c"])
def test_an_action_sees_the_target_of_its_kernel_on_any_thread(kind):
    x, target = te.placeholder((64,)), Target(f"{kind} -keys=mine")
    traced = te.compute((64,), lambda i: te.trace([i, x[i]], "c.target"), name="y")
    schedule = netbake.Schedule(te.create_function([x, traced]))
    schedule.parallel(*schedule.get_loops(schedule.get_block("y")))
    netbake.build(schedule, target=target)(np.zeros(64, "float32"), y := np.zeros(64, "float32"))
    assert set(y) == {len(str(target)) + len(",".join(target.keys))}


def test_failures_keep_their_cause():
    with pytest.raises(NetbakeError, match=r'"c\.twice" failed with status 11'):
        c("twice")
    with pytest.raises(NetbakeError, match="cannot be passed to C"):
        c("twice", [1])
    with watching(lambda: {}["key"]), pytest.raises(NetbakeError, match="KeyError"):
        c("forward", "watch", None)


def test_an_interrupt_passes_through_c():
    def interrupt():
        raise KeyboardInterrupt

    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        c("forward", "watch", None)


def test_mistakes(tmp_path):
    with pytest.raises(NetbakeError, match=r'extension\.c: "c\.forward" already has a default'):
        netbake.load_extension(SOURCE)
    with pytest.raises(NetbakeError, match=r"absent\.c: no such file"):
        netbake.load_extension(tmp_path / "absent.c")
    (tmp_path / "empty.c").write_text("int unrelated;\n")
    with pytest.raises(NetbakeError, match="netbake_extension_init"):
        netbake.load_extension(tmp_path / "empty.c")
    with pytest.raises(NetbakeError, match="takes a name"):
        netbake.register_func(lambda: None)
    with pytest.raises(NetbakeError, match='no entry for "neon"'):
        netbake.remove_func("c.twice", "neon")
