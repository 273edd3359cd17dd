"""The step cache, as `netbake compile`, `netbake.compile` and `netbake cache` use it. Each run is a fresh process."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.specs import random_weights

SPEC = """
weights: net.npz
inputs:
  x: {shape: [2, 4]}
layers:
  - {name: a, op: linear, features: 8, bias: false}
  - {name: y, op: linear, features: 3, bias: false}
"""
WEIGHTS = random_weights({"a.weight": (8, 4), "y.weight": (3, 8)})
EVERY_STEP = ["import", "optimize", "schedule", "params", "entry", "lower", "codegen", "lower", "codegen"]
COMPILE = "netbake compile net.yaml --verbose --target x86-64-v3 -o"


@pytest.fixture(autouse=True)
def model(project, monkeypatch):
    monkeypatch.setenv("NETBAKE_CACHE", str(project.folder / "cache"))
    monkeypatch.setenv("CFLAGS", "-O0")
    project.write("net.yaml", SPEC)
    project.write("net.npz", WEIGHTS)


@pytest.fixture
def steps(shell):
    """Compiles, and gives the steps that ran."""
    return lambda flags="out": [line.split()[1] for line in shell(f"{COMPILE} {flags}").splitlines()]


def files(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def contents(folder):
    return {path.name: path.read_bytes() for path in files(folder)}


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in files(folder)}


def size_of_cache():
    return sum(path.stat().st_size for path in files("cache"))


def python(shell, text):
    Path("script.py").write_text(f"import netbake, numpy as np\nx = {{'x': np.ones((2, 4), 'float32')}}\n{text}")
    return shell(f"{sys.executable} script.py")


def test_a_second_run_runs_no_step_and_touches_no_file(steps):
    assert steps("out --depfile out/net.d") == EVERY_STEP
    before = times("out"), contents("out")
    assert steps("out --depfile out/net.d") == []
    assert (times("out"), contents("out")) == before
    assert steps("other --depfile other/net.d") == []
    assert "net.npz" in Path("other/net.d").read_text()


def test_retraining_compiles_no_kernel_and_changes_only_the_archive(project, steps):
    steps()
    before = times("out")
    project.write("net.npz", {key: 2 * value for key, value in WEIGHTS.items()})
    assert steps() == ["import", "params"]
    assert [name for name, time in times("out").items() if time != before[name]] == ["libnet.a"]
    project.write("net.npz", WEIGHTS)
    assert steps() == []


def test_an_edit_compiles_only_the_kernel_that_it_changes(project, steps):
    steps()
    project.write("net.yaml", SPEC + "  - {op: relu}\n")
    assert steps().count("codegen") == 1


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
        pytest.param(lambda data: b"", id="emptied", marks=pytest.mark.thorough),
        pytest.param(lambda data: data[:-1] + bytes([sum(data[-1:]) ^ 1]), id="flipped", marks=pytest.mark.thorough),
    ],
)
def test_a_damaged_cache_gives_the_bytes_of_a_clean_build_and_is_mended(steps, damage):
    steps("clean")
    for path in files("cache"):
        path.write_bytes(damage(path.read_bytes()))
    assert steps() == EVERY_STEP
    assert contents("out") == contents("clean")
    for path in files("cache/cas"):
        path.write_bytes(damage(path.read_bytes()))
    assert steps("again") == EVERY_STEP
    assert contents("again") == contents("clean")
    assert steps() == []


@pytest.mark.thorough
def test_parallel_builds_share_it(steps, shell):
    shell(" ".join(f"{COMPILE} out{n} > log{n} 2>&1 &" for n in range(4)) + " wait")
    assert steps() == []
    for n in range(4):
        assert contents(f"out{n}") == contents("out")
        assert "warning" not in Path(f"log{n}").read_text()


@pytest.mark.thorough
def test_the_c_compiler_and_its_flags_count_only_where_it_runs(project, steps, shell, monkeypatch):
    in_c = "netbake compile net.yaml --verbose --target 'c -keys=cpu' -o in_c"
    project.write("settings.h", "")
    monkeypatch.setenv("CFLAGS", "-O0 -include settings.h")
    steps()
    shell(in_c)
    before = contents("out")
    project.write("settings.h", "#define NETBAKE_MOST_FUNCS 3\n")
    assert steps() == []
    assert [name for name, data in contents("out").items() if data != before[name]] == ["libnetbake.a"]
    assert [line.split()[1] for line in shell(in_c).splitlines()] == ["entry", "codegen", "codegen"]


def test_a_cached_step_warns_again(project, shell):
    project.write("net.npz", {**WEIGHTS, "spare": [1.0]})
    shell(f"{COMPILE} out")
    assert shell(f"{COMPILE} out") == 'netbake: warning: net.yaml:1:10: no layer reads the weights "spare"\n'


def test_a_download_is_checked_whenever_it_is_read(project, steps):
    sha256 = hashlib.sha256(Path("net.npz").read_bytes()).hexdigest()
    spec = SPEC.replace("net.npz", f"{{url: '{Path('net.npz').absolute().as_uri()}', sha256: '{sha256}'}}")
    project.write("net.yaml", spec)
    assert "fetch" in steps()
    project.write("net.yaml", spec + "# edited")
    assert steps() == ["import"]
    Path("cache/downloads", sha256).write_bytes(b"PK")
    project.write("net.yaml", spec + "# edited again")
    assert steps() == ["import", "fetch"]


def test_a_folder_that_cannot_be_written_is_one_warning(steps, shell, monkeypatch):
    steps("clean")
    monkeypatch.setenv("NETBAKE_CACHE", "net.yaml/cache")
    assert shell(f"{COMPILE} out").count("warning: cannot write to the cache") == 1
    assert contents("out") == contents("clean")


@pytest.mark.thorough
def test_trimming_drops_what_was_used_least_recently_and_nothing_else(project, steps, shell):
    steps()
    first = size_of_cache()
    steps("out --name other")
    for path in files("cache"):
        os.utime(path, (1000, 1000))
    assert steps() == []
    mine = project.write("cache/cas/ab/notes.txt", "")
    assert shell(f"netbake cache --max-size {first}").startswith(f"{project.folder / 'cache'}: ")
    assert steps() == []
    assert steps("out --name other") == EVERY_STEP
    assert "0 bytes in 0 files, of at most 5.0 GB" in shell("netbake cache --max-size 0")
    assert mine.exists()


@pytest.mark.parametrize("size", ["big", "-1", "2 G B", "5X", "1.2.3"])
def test_a_size_must_be_one(netbake, size):
    assert netbake("cache", f"--max-size={size}") == (
        1,
        "",
        f'netbake: --max-size takes a size such as 500M or 2G, not "{size}"\n',
    )


@pytest.mark.thorough
def test_builds_keep_it_within_its_limit(project, steps, monkeypatch):
    monkeypatch.setenv("NETBAKE_CACHE_SIZE", "1M")
    project.write("net.yaml", SPEC.replace("features: 8", "features: 4000"))
    for seed in range(4):
        weights = random_weights({"a.weight": (4000, 4), "y.weight": (3, 4000)})
        project.write("net.npz", {key: value + seed for key, value in weights.items()})
        steps()
        assert size_of_cache() <= 10**6
    assert steps() == []


def test_python_shares_it_and_no_pass_or_operator_of_the_process_gets_into_it(shell):
    negate = """
def negate(function):
    def rule(s):
        if isinstance(s, netbake.ir.Store) and s.tensor.name == "output" and function.params[0].shape == (2, 8):
            return (netbake.ir.Store(s.tensor, s.indices, -s.value),)
    return function.with_body(netbake.ir.rewrite_statements(function.body, rule))

def run():
    return netbake.compile("net.yaml").run(x)["y"]

plain = run()
with netbake.PassContext(passes=[(1, negate)]):
    assert (run() == -plain).all()
with netbake.lowering_passes.override(lambda: [*netbake.lowering_passes.default(), (1, negate)]):
    assert (run() == -plain).all()
assert (run() == plain).all()
netbake.register_pass(1)(negate)
assert (run() == -plain).all()
print(plain)
"""
    printed = python(shell, negate)
    assert shell("netbake compile net.yaml --verbose --target native -o out") == ""
    assert python(shell, 'print(netbake.compile("net.yaml").run(x)["y"])') == printed


SCALED = "inputs: {x: {shape: [2, 4]}}\nlayers: [{name: y, op: my.Scale}]\n"
RUN = 'print(netbake.compile("net.yaml", plugins=["tools/ops.py"]).run(x)["y"][0, 0])\n'


@pytest.mark.parametrize(
    ("head", "value"),
    [
        ("import factor", "factor.VALUE"),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                ("import sys, os; sys.path.insert(0, os.path.dirname(__file__)); from factor import VALUE", "VALUE"),
                ("import importlib; factor = importlib.import_module('fac' + 'tor')", "factor.VALUE"),
                ("def late():\n    from package.inner import VALUE\n    return VALUE", "late()"),
            ]
        ),
    ],
)
def test_the_modules_of_a_plugin_are_inputs(project, steps, shell, head, value):
    project.write("net.yaml", SCALED)
    project.write("tools/ops.py", f"import netbake\n{head}\nnetbake.operator('my.Scale')(lambda x: x * {value})\n")
    project.write("tools/package/inner.py", "from .outer import *")
    project.write("tools/package/outer.py", "from factor import VALUE")
    project.write("tools/factor.py", "VALUE = 2")
    edit = 'open("tools/factor.py", "w").write("VALUE = 3")\n'
    assert python(shell, RUN + edit + RUN).split() == ["2.0", "3.0"]

    flags = "out --plugins tools/ops.py --depfile net.d"
    steps(flags)
    assert steps(flags) == []
    assert "tools/factor.py" in Path("net.d").read_text()
    project.write("tools/factor.py", "VALUE = 4")
    assert "codegen" in steps(flags)


def test_a_module_that_the_process_had_imported_is_not_taken_for_its_file(project, shell):
    project.write("net.yaml", SCALED)
    project.write("tools/ops.py", "import netbake, factor\nnetbake.operator('my.Scale')(lambda x: x * factor.VALUE)\n")
    project.write("factor.py", "VALUE = 2")
    assert python(shell, "import factor; factor.VALUE = 5\n" + RUN) == "5.0\n"
    assert python(shell, RUN) == "2.0\n"


def test_an_installed_package_counts_by_its_record(project, steps, monkeypatch):
    project.write("net.yaml", SCALED)
    project.write("ops.py", "import netbake, company\nnetbake.operator('my.Scale')(lambda x: x * company.VALUE)\n")
    project.write("site/company/__init__.py", "from company.inner import VALUE")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))
    for version in (2, 30):
        shutil.rmtree("site/company-2.dist-info", ignore_errors=True)
        project.write("site/company/inner.py", f"VALUE = {version}")
        project.write(f"site/company-{version}.dist-info/RECORD", f"company/inner.py,{version}")
        assert "codegen" in steps("out --plugins ops.py")
        assert steps("out --plugins ops.py") == []


def test_the_default_folder_is_in_the_users_cache(project, monkeypatch):
    monkeypatch.delenv("NETBAKE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder))
    said = subprocess.run(["netbake", "cache"], capture_output=True, text=True, check=True).stdout
    assert said.startswith(f"{project.folder / 'netbake'}: 0 bytes in 0 files")
