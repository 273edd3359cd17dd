"""ModelTest and ModelBenchmark."""

import re

import numpy as np
import onnx

from support.builds import LIBRARY, answer, weights
from support.onnx_graphs import noise, parse

CASES = noise(3, 1, 3)


def test_only_tests_that_changed_or_failed_run_again(build):
    right = answer(weights(), x=CASES)
    wrong = right.copy()
    wrong[2, 0, 1] += 0.01 * np.abs(right).max()
    build.write("right.npz", {"x": CASES, "y": right})
    build.write("wrong.npz", {"x": CASES, "y": wrong})
    build.declare(
        LIBRARY
        + """\
env.ModelTest(name="right", model=":net", data="right.npz")
env.ModelTest(name="wrong", model=":net", data="wrong.npz")
env.ModelTest(name="lenient", model=":net", data="wrong.npz", rtol=0.011)
env.ModelTest(name="seeded", model=":net")
"""
    )

    def ran(*arguments):
        result = build.attempt("-k", *arguments)
        return sorted(re.findall(r"^\./(\w+)$", result.text, re.MULTILINE)), result

    assert ran()[0] == []
    names, result = ran("netbake-test")
    assert names == ["lenient", "right", "seeded", "wrong"] and result.status == 2
    assert (result.text.count("PASS net"), result.text.count("FAIL net")) == (3, 1)
    assert "y: case 2, element 1 is" in result.text and "//:wrong failed" in result.text
    assert ran("netbake-test")[0] == ["wrong"]

    build.write("wrong.npz", {"x": CASES, "y": right})
    names, result = ran("netbake-test")
    assert names == ["lenient", "wrong"] and result.status == 0 and result.steps == {}

    build.write("net.safetensors", weights(2))
    assert re.findall(r"//:(\w+) failed", ran("netbake-test")[1].text) == ["right", "wrong", "lenient"]


def test_every_type_is_compared_exactly_enough(build):
    """Each output is wrong in one test, by the least that should fail. The flags let the compiler ignore NaN."""
    given = {
        "h": np.float16([6e-8, -2, np.inf]),
        "f": np.float32([np.nan, -np.inf, 1]),
        "d": np.float64([1, 1e300, -0.0]),
        "i": np.int64([-(2**62) - 1, 2**62 + 1, 0]),
        "s": np.int8([-128, 127, 0]),
        "b": np.array([True, False, True]),
    }
    faults = {"h": 1.2e-7, "f": 0, "d": 1 + 2**-52, "i": -(2**62), "s": 127, "b": False}
    types = {"h": "float16", "f": "float", "d": "double", "i": "int64", "s": "int8", "b": "bool"}
    inputs, outputs = (", ".join(f"{types[name]}[3] {name}{end}" for name in given) for end in ("", "2"))
    body = " ".join(f"{name}2 = Identity({name})" for name in given)
    onnx.save(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}"), build.folder / "net.onnx")
    right = {name + end: value[None] for name, value in given.items() for end in ("", "2")}
    build.write("right.npz", right)
    build.write("wrong.npz", right | {f"{n}2": np.array([[faults[n], *v[1:]]], v.dtype) for n, v in given.items()})
    build.declare(
        LIBRARY.replace(".yaml", ".onnx")
        + """\
env.Append(CCFLAGS=["-O1", "-ffinite-math-only", "-std=c99", "-pedantic", "-Wshadow", "-Wdouble-promotion"])
for name in ["right", "wrong"]:
    env.ModelTest(name=name, model=":net", data=name + ".npz", rtol=0)
"""
    )
    assert "PASS net" in build.scons("//:right").text
    assert re.findall(r"(\w)2: case 0, element 0 is", build.failure("//:wrong")) == [*given]


def test_state_threads_and_external_parameters(build):
    build.write(
        "net.yaml",
        """
        weights: net.npz
        inputs: {x: {shape: [1, 3]}, before: {shape: [1, 3]}}
        layers:
          - {name: scaled, op: mul, inputs: [x, gain]}
          - {name: total, op: add, inputs: [scaled, before]}
        state: {before: total}
        outputs: [total]
        """,
    )
    build.write("net.npz", {"gain": np.float32([1, 2, 3])})
    build.write("sums.npz", {"x": CASES, "total": np.cumsum(CASES * [1, 2, 3], axis=0)})
    build.write("start.c", "#include <stdio.h>\n__attribute__((constructor)) void start(void) { puts(WORD); }\n")
    build.declare("""
        net = env.ModelLibrary(name="net", src="net.yaml", target="native", threads=2, params="external")
        assert str(net.params) == "net.netbake.params"
        env.ModelTest(name="sums", model=net, data="sums.npz", srcs=["start.c"], CPPDEFINES={"WORD": r'\\"hello\\"'})
        env.ModelTest(name="seeded", model=net)
        for name in ["first", "second"]:
            env.ModelBenchmark(name=name, model=net, runner=["sh", "alone.sh"])
    """)
    build.write("alone.sh", 'mkdir running && "$@" && rmdir running')
    text = build.scons("-j2", "netbake-test").text
    assert text.count("PASS net") == 2 and text.count("\nhello\n") == 1

    for _ in range(2):
        text = build.scons("-j2", "netbake-bench").text
        assert len(re.findall(r"^net: median [\d.]+ [mu]s, best [\d.]+ [mu]s, over \d+ runs$", text, re.MULTILINE)) == 2
        assert "gcc" not in text[text.index("alone.sh") :]

    build.write("net.npz", {"gain": np.float32([3, 2, 1])})
    text = build.failure("//:sums")
    assert "FAIL net" in text and "gcc" not in text
