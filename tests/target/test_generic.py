from concurrent.futures import ThreadPoolExecutor

import pytest

import netbake
from netbake import NetbakeError, Target
from netbake.scopes import isolated


@pytest.fixture(autouse=True)
def _own_registries():
    with isolated():
        yield


@pytest.fixture
def width():
    @netbake.generic_func
    def width(scale=1):
        """Lanes."""
        return scale

    width.register("avx2")(lambda scale=1: 8 * scale)
    width.register(["sse", "neon"])(lambda scale=1: 4 * scale)
    return width


def under(target, function, **keywords):
    with Target(target):
        return function(**keywords)


def test_the_first_key_with_an_entry_wins_and_then_the_default(width):
    targets = ["x86-64-v4", "x86-64", "aarch64", "x86-64-v4 -keys=neon", "s390x"]
    assert [under(target, width, scale=10) for target in targets] == [80, 40, 40, 40, 10]
    assert (width(), width.default(3), width.__doc__) == (1, 3, "Lanes.")


def test_it_says_which_entry_wins(width):
    assert [width.resolve(target).key for target in ("x86-64-v4", Target("aarch64"), "c")] == ["avx2", "neon", None]
    assert under("x86-64", width.resolve).function() == 4


def test_no_entry_and_no_default_is_an_error_that_names_the_function():
    bare = netbake.generic_func("bare")
    bare.register("neon")(lambda: 4)
    assert under("aarch64", bare) == 4
    with pytest.raises(NetbakeError, match='"bare" has no default, and no entry for any of the keys c, cpu'):
        under("c", bare)
    with pytest.raises(NetbakeError, match='"bare" has no default, and there is no current target'):
        bare()
    bare.set_default(lambda: 1)
    assert bare() == 1


def test_registering_is_all_or_nothing(width):
    with pytest.raises(NetbakeError, match='already has an entry for "sse"'):
        width.register(["avx512", "sse"])(lambda: 0)
    assert under("x86-64-v4", width) == 8
    width.register(["avx512", "sse"], allow_override=True)(lambda: 0)
    assert under("x86-64-v4", width) == under("x86-64", width) == 0


def test_replacing_the_default_needs_permission(width):
    with pytest.raises(NetbakeError, match="already has a default"):
        width.set_default(lambda: 2)
    width.set_default(lambda: 2, allow_override=True)
    assert width() == 2


@pytest.mark.parametrize("keys", [[], "", "avx2, sse", ["c", 3], None, print, "*"])
def test_bad_keys_are_refused(width, keys):
    with pytest.raises(NetbakeError, match="needs a target key"):
        width.register(keys)


def test_an_override_lasts_for_its_block(width):
    with pytest.raises(KeyError), width.override(lambda: 99, "avx2"):
        assert (under("x86-64-v3", width), under("x86-64", width)) == (99, 4)
        with width.override(lambda: -1):
            assert under("x86-64-v3", width) == width() == -1
        width.register("c")(lambda: 7)
        raise KeyError
    assert (under("x86-64-v3", width), width(), under("c", width)) == (8, 1, 7)


def test_other_threads_do_not_see_an_override():
    passes = netbake.lowering_passes
    with passes.override(lambda: ()), ThreadPoolExecutor(1) as pool:
        assert not passes() and pool.submit(passes).result()


def test_functions_are_found_by_name(width):
    assert netbake.get_generic_func("width") is netbake.get_generic_func(f"{__name__}.width") is width
    assert netbake.get_generic_func("default_schedule") is netbake.default_schedule
    with pytest.raises(NetbakeError, match=r'no generic function "widht"\n.*"width"'):
        netbake.get_generic_func("widht")


def test_a_name_is_never_silently_shared(width):
    netbake.generic_func("twice")
    with pytest.raises(NetbakeError, match="already exists"):
        netbake.generic_func("twice")
    elsewhere = {"__name__": "other"}
    exec("def width(): return 0", elsewhere)
    other = netbake.generic_func(elsewhere["width"])
    with pytest.raises(NetbakeError, match=r"several.*\n.*other\.width"):
        netbake.get_generic_func("width")
    assert netbake.get_generic_func("other.width") is other


def test_an_entry_needs_no_decorator(width):
    entry = width.register("kiosk", lambda: 7)
    assert under("c -keys=kiosk", width) == 7
    with pytest.raises(NetbakeError, match="allow_override"):
        width.register("kiosk", entry)
    width.register(["kiosk"], lambda: 8, allow_override=True)
    assert under("c -device=kiosk", width) == 8


def test_register_func_works_bare_and_as_a_call():
    @netbake.register_func
    def bare(value):
        return value + 1

    netbake.register_func("called", bare)
    assert [bare(1), netbake.get_generic_func("bare")(1), netbake.get_generic_func("called")(1)] == [2, 2, 2]
    with pytest.raises(NetbakeError, match="allow_override"):
        netbake.register_func(bare)
