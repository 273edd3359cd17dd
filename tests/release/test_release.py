"""What the release f4fcbcb promised. It wrote the other files here, which stand for users: never edit them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import netbake
from netbake.cli import main
from support import surface
from support.specs import assert_close, noise, random_weights
from support.tuning import kernels

HERE = Path(__file__).parent
PYTHON, FLAGS = (json.loads((HERE / name).read_text()) for name in ("python.json", "flags.json"))
TUNING = HERE / "network.tuning"
RECORDS = [json.loads(line) for line in TUNING.read_text().splitlines()[1:] if line]
WEIGHTS = {
    "stem.weight": (32, 3, 3, 3),
    "body.weight": (32, 32, 3, 3),
    "depthwise.weight": (32, 1, 3, 3),
    "stem.bias": (32,),
    "body.bias": (32,),
    "depthwise.bias": (32,),
    "map.weight": (24, 32, 1, 1),
    "mixed.in_proj_weight": (192, 64),
    "mixed.out_proj.weight": (64, 64),
    "map.bias": (24,),
    "mixed.in_proj_bias": (192,),
    "mixed.out_proj.bias": (64,),
}

pytestmark = pytest.mark.filterwarnings("error::netbake.NetbakeWarning")


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    np.savez(folder / "network.npz", **random_weights(WEIGHTS))
    return Path(shutil.copy(HERE / "network.yaml", folder))


@pytest.fixture(scope="module")
def compiled(spec):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["compile", str(spec), "-o", str(spec.parent / "out"), "--target=x86-64-v3", "--profile"])
    return spec.parent / "out"


def test_python_names_still_take_their_arguments():
    now = surface.python_surface()
    for name, released in PYTHON.items():
        assert name in now
        positional = [argument for argument in released if not argument.startswith(("kw ", "*"))]
        assert now[name][: len(positional)] == positional, name
        assert set(released) <= set(now[name]), name
        assert all("=" in added or added[0] == "*" for added in set(now[name]) - set(released)), name


def test_commands_still_take_their_flags():
    now = surface.command_surface()
    assert {command: sorted(set(flags) - set(now[command])) for command, flags in FLAGS.items()} == {
        c: [] for c in FLAGS
    }


def test_passes_and_instructions_keep_their_names():
    passes = {"isolate_traces": 1, "flatten_storage": 1, "partition_loops": 2, "unroll_loops": 2, "vectorize_loops": 2}
    passes |= {"legalize": 3, "approximate_math": 3}
    assert passes.items() <= {run.__name__: phase for phase, run in netbake.lowering_passes()}.items()
    methods = {name.partition(".")[2] for name in PYTHON if name.startswith("Schedule.")} - {"apply", "get", "extent"}
    assert all(netbake.get_instruction(name).name == name for name in methods)


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("x86-64", "sse x86"),
        ("x86-64-v2", "sse x86"),
        ("x86-64-v3", "avx2 avx sse x86"),
        ("x86-64-v4", "avx512 avx2 avx sse x86"),
        ("aarch64", "neon arm64"),
        ("armhf", "arm"),
        ("cortex-m4", "arm"),
        ("riscv64", "riscv"),
        ("s390x", ""),
    ],
)
def test_presets_keep_their_keys_in_order(preset, keys):
    released = [*keys.split(), "llvm", "cpu"]
    assert [key for key in netbake.Target(preset).keys if key in released] == released


def declarations(header):
    """Each macro with no value but the ABI's, and each declaration up to the end of its members, which may grow."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    macros = re.findall(r"^#define (?:NETBAKE_ABI \d+|\w+_(?:SIZE|DIM\d+) \d+|\w+)", text, re.MULTILINE)
    code = " ".join(re.sub(r'^(#.*|extern "C" \{|\})$', "", text, flags=re.MULTILINE).split())
    return macros, code


@pytest.mark.parametrize("name", ["netbake.h", "network.netbake.h"])
def test_headers_keep_every_declaration(compiled, name):
    (old_macros, old), (macros, code) = declarations(HERE / name), declarations(compiled / name)
    assert set(old_macros) <= set(macros)
    released = re.findall(r"(?:[^;{]|\{(?:[^{}]|\{[^{}]*\})*\})+;", old)
    assert len(released) >= 6
    for declaration in released:
        head, brace, tail = declaration.strip().rpartition(" }")
        appended = r"(?:[^{}]*) \}" if brace else ""
        assert re.search(re.escape(head) + appended + re.escape(tail), code), declaration


def test_the_report_keeps_its_members(compiled):
    old, new = (json.loads((folder / "network.netbake.json").read_text()) for folder in (HERE, compiled))
    assert {key: type(value) for key, value in old.items()}.items() <= {k: type(v) for k, v in new.items()}.items()
    for key in ("version", "name", "targets", "inputs", "outputs", "flops"):
        assert new[key] == old[key]
    for table in ("params", "kernels"):
        assert old[table][0].keys() <= new[table][0].keys()


def test_every_record_of_the_tuning_file_is_replayed(spec):
    assert {record["algorithm"] for record in RECORDS} == {"direct", "winograd2"}
    tuned, plain = (kernels(spec, target="x86-64-v3", tuning=tuning) for tuning in (TUNING, None))
    assert len({json.dumps(kernel) for kernel in tuned}) == len(RECORDS)
    for kernel, default in zip(tuned, plain, strict=True):
        steps = json.loads(kernel["trace"])["steps"]
        traces = [record["trace"]["steps"] for record in RECORDS if record["kernel"] == kernel["function"]["name"]]
        assert any(steps[: len(trace)] == trace for trace in traces)
        assert kernel["trace"] != default["trace"]
    # The release stored the channels-first output along its rows, though its traces did not say so.
    assert sum("vectorize_store" in kernel["trace"] for kernel in tuned) == 1


@pytest.mark.skipif("avx2" not in netbake.Target("native").keys, reason="needs a processor with AVX2")
def test_the_tuned_model_gives_the_results_of_plain_loops(spec):
    inputs = {"image": noise(1, 3, 56, 56), "tokens": noise(1, 40, 64)}
    expected = netbake.compile(spec, target="c -keys=cpu", optimize="size").run(inputs)
    for name, value in netbake.compile(spec, target="x86-64-v3", tuning=TUNING).run(inputs).items():
        assert_close(value, expected[name])


def test_a_record_whose_kernel_has_changed_gives_a_warning(spec, tmp_path):
    [structure] = [record["structure"] for record in RECORDS if record["kernel"] == "attention"]
    (file := tmp_path / "changed.tuning").write_text(TUNING.read_text().replace(structure, "0" * 16))
    with pytest.warns(netbake.NetbakeWarning, match="changed.tuning:3: the record for attention fits no kernel"):
        kernels(spec, target="x86-64-v3", tuning=file)


def test_a_record_for_max_pool_is_still_found(project):
    spec = project.write("net.yaml", "inputs: {x: {shape: [1, 8, 8, 8]}}\nlayers: [{op: max_pool2d, kernel: 2}]")
    [kernel] = kernels(spec, target="x86-64-v3", tuning=HERE / "max_pool.tuning")
    record = json.loads((HERE / "max_pool.tuning").read_text().splitlines()[-1])
    assert json.loads(kernel["trace"])["steps"][: len(record["trace"]["steps"])] == record["trace"]["steps"]
    assert kernel not in kernels(spec, target="x86-64-v3")


def test_records_for_a_lower_level_keep_the_weights_that_they_were_made_for(project):
    shapes = {"stem.weight": (32, 3, 7, 7), "down.weight": (64, 32, 3, 3), "head.weight": (256, 64)}
    project.write("levels.npz", random_weights(shapes))
    spec, tuning = project.write("levels.yaml", (HERE / "levels.yaml").read_text()), HERE / "levels.tuning"
    levels, inputs = ["x86-64-v4", "x86-64-v3", "x86-64"], {"image": noise(1, 3, 64, 64)}
    tuned, plain = (netbake.compile(spec, target=levels, tuning=file) for file in (tuning, None))
    assert {name for kernel in tuned.report["kernels"] for name in kernel["algorithms"]} == {"direct"}
    assert {name for kernel in plain.report["kernels"] for name in kernel["algorithms"]} > {"direct"}
    assert_close(tuned.run(inputs)["head"], plain.run(inputs)["head"])
