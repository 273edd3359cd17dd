import json
import subprocess
import threading

import pytest

from netbake import NetbakeError, PassContext, Target
from netbake.driver.options import Options
from netbake.target import llvm
from netbake.target.machine import PRESETS
from netbake.target.validate import check_machine


@pytest.mark.parametrize(
    "text", [*PRESETS, "c", "c -keys=dsp", "c -mcpu=native", "llvm", "x86-64 -mattr=+fma,+fma -keys=a,b,a"]
)
def test_the_canonical_string_parses_back(text):
    target = Target(text)
    again = Target(str(target))
    assert (again, str(again), again.keys, hash(again)) == (target, str(target), target.keys, hash(target))


def test_spellings_of_one_target_print_alike():
    spellings = ["cortex-m4", "  llvm -mcpu=cortex-m4   -mtriple=thumbv7em-none-eabihf", Target("cortex-m4")]
    assert {str(Target(text)) for text in spellings} == {"llvm -mtriple=thumbv7em-unknown-none-eabihf -mcpu=cortex-m4"}


def test_native_names_the_real_cpu():
    assert "native" not in str(Target("native"))
    assert Target("llvm -mcpu=native") == Target("native")


def test_features_add_to_a_presets():
    assert Target("riscv64 -mattr=+zba").features == ("+m", "+a", "+f", "+d", "+c", "+zba")


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("x86-64-v4", "avx512 avx2 avx sse x86 llvm cpu"),
        ("x86-64-v3 -keys=mine,avx", "mine avx avx2 sse x86 llvm cpu"),
        ("x86-64", "sse x86 llvm cpu"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "avx2 avx sse x86 llvm cpu"),
        ("aarch64", "neon arm64 llvm cpu"),
        ("armhf -mattr=+neon", "neon32 arm llvm cpu"),
        ("armhf -mattr=+neon,+dotprod", "neon32-sdot neon32 arm llvm cpu"),
        ("armhf -mattr=+neon,+dotprod,-dotprod", "neon32 arm llvm cpu"),
        ("cortex-m4", "dsp cortex-m arm llvm cpu"),
        ("armhf", "arm llvm cpu"),
        ("x86-64 -mcpu=cascadelake", "avx512vnni avx512 avx2 avx sse x86 llvm cpu"),
        ("x86-64 -mcpu=alderlake", "avxvnni avx2 avx sse x86 llvm cpu"),
        ("x86-64 -mcpu=sapphirerapids", "avx512vnni avx512 avxvnni avx2 avx sse x86 llvm cpu"),
        ("aarch64 -mcpu=cortex-a76", "sdot neon arm64 llvm cpu"),
        ("llvm -mtriple=arm64-apple-macosx -mcpu=apple-m1", "sdot neon arm64 llvm cpu"),
        ("llvm -mtriple=thumbv6m-none-eabi", "cortex-m0 cortex-m arm llvm cpu"),
        ("llvm -mtriple=thumbv7m-none-eabi -mcpu=cortex-m3", "cortex-m arm llvm cpu"),
        ("llvm -mtriple=thumbv8.1m.main-none-eabihf -mcpu=cortex-m55", "helium-fp helium dsp cortex-m arm llvm cpu"),
        ("llvm -mtriple=thumbv8.1m.main-none-eabi -mattr=+mve", "helium dsp cortex-m arm llvm cpu"),
        ("llvm -mtriple=wasm32-wasi -mattr=+simd128", "simd128 llvm cpu"),
        ("llvm -mtriple=wasm32-wasi", "llvm cpu"),
        ("c", "c cpu"),
        ("c -mcpu=x86-64-v3", "avx2 avx sse x86 c cpu"),
        ("c -mtriple=z80-unknown-none -mcpu=z180", "c cpu"),
    ],
)
def test_keys_go_from_specific_to_general(text, keys):
    assert Target(text).keys == tuple(keys.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lvm", 'unknown target "lvm"\n.*"llvm"'),
        ("nativ", 'Did you mean "native"'),
        ("", "unknown target"),
        ("-mcpu=skylake", "Start with a kind"),
        (None, "a target is text"),
        ({"mcpu": "skylake"}, 'has no "kind"'),
        ({"kind": "llvm", "mcup": "skylake"}, 'unknown target option "mcup"\n.*"mcpu"'),
        ({"kind": "c", "keys": ["a -mcpu=b"]}, '"keys" must be a list of words'),
        ({"kind": "c", "mcpu": 5}, '"mcpu" must be one word'),
        ('{"kind": "c"', "not valid JSON"),
        ("c -device=a,b", "one name"),
        ("c -cflags=-ffixed-r9", 'only for the kind "llvm"'),
        ("llvm -mcup=skylake", 'unknown target option "-mcup"\n.*"-mcpu"'),
        ("llvm -march=skylake", '"-mcpu"'),
        ("llvm -mcpu", "needs a value"),
        ("llvm -mcpu=a -mcpu=b", "given twice"),
        ("llvm -mattr=avx2", "needs a sign"),
        ("llvm -mtriple=arch64-linux-gnu", 'no back end.*\n.*"aarch64"'),
        ("x86-64 -mcpu=skylak", 'unknown CPU "skylak" for x86_64\n.*"skylake"'),
        ("c -mtriple=x86_64-linux-gnu -mcpu=skylak", 'Did you mean "skylake"'),
        ("x86-64 -mcpu=help", 'unknown CPU "help"'),
        ("aarch64 -mcpu=cortex-a722", 'Did you mean "cortex-a72'),
        ("x86-64 -mattr=+axv2", r'unknown feature "\+axv2".*\n.*"\+avx2"'),
        ("x86-64 -mcpu=pentium", "cannot compile.*\n.*64-bit"),  # LLVM knows it, and aborts
        ("riscv64 -mabi=lp65", "cannot compile.*\n.*lp65"),
        ("s390x -mcpu=native", "does not run"),
    ],
)
def test_mistakes_are_refused_quietly(text, message, capfd):
    with pytest.raises(NetbakeError, match=message):
        Target(text)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_need_no_trial_and_would_pass_it(preset, monkeypatch):
    llvm.resolve.cache_clear()
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "run")
        target = Target(str(Target(preset)))
    check_machine(target.machine, llvm.probe_text(target.machine))


def test_scopes_nest_and_unwind():
    assert Target.current() is None
    with Target("aarch64") as outer:
        with pytest.raises(KeyError), Target("c") as inner, inner:
            assert Target.current() is inner
            raise KeyError
        assert Target.current() is outer
    assert Target.current() is None


def test_each_thread_has_its_own_scopes():
    seen = []
    with Target("c") as target:
        thread = threading.Thread(target=lambda: seen.extend([Target.current(), Target("aarch64").__enter__()]))
        thread.start()
        thread.join()
        assert (seen[0], Target.current()) == (None, target)


def test_a_dict_json_and_text_give_one_target():
    options = {"kind": "x86-64-v3", "keys": ["mine"], "device": "kiosk", "libs": ["cblas", "mkl"], "mattr": []}
    target = Target("x86-64-v3 -libs=cblas,mkl -device=kiosk -keys=mine")
    assert (target.libs, target.device, target.keys[:3]) == (("cblas", "mkl"), "kiosk", ("mine", "kiosk", "avx2"))
    forms = [options, json.dumps(options), target.as_json(), str(target), *Options(name="m", target=options).target]
    assert {*map(Target, forms)} == {target}
    assert json.loads(target.as_json())["libs"] == ["cblas", "mkl"]


@pytest.mark.parametrize("make", [lambda: Target("c"), PassContext])
def test_leaving_a_scope_out_of_order_is_an_error_that_changes_nothing(make):
    with make() as outer, make() as inner:
        with pytest.raises(NetbakeError, match="inside it, is still open"):
            outer.__exit__(None, None, None)
        assert inner.current() is inner
    with pytest.raises(NetbakeError, match="this thread is not in it"):
        outer.__exit__(None, None, None)
