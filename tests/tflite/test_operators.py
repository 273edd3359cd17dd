"""Each operator, at each of its types, gives the answers of TFLite Micro or of LiteRT."""

import re
from pathlib import Path

import pytest

from netbake.frontend.tflite import read_file, runs_on_micro
from netbake.frontend.tflite.importer import HANDLERS
from support.tflite_cases import CASES, I8, make_file
from support.tflite_oracles import ORACLES, assert_matches, micro_runtime, run_compiled, run_evaluator, run_micro

each_case = pytest.mark.parametrize("key", CASES, ids="-".join)

# What TFLite Micro registers for its signal library and for vendors' hardware.
SIGNAL = r"DELAY|ENERGY|FFT_AUTO_SCALE|FILTER_BANK\w*|FRAMER|I?RFFT\w*|OVERLAP_ADD\w*|PCAN|STACKER|WINDOW|ETHOSU"
NAMES_IN_FILES = {
    "BASIC_CLASSIFIER": "BasicClassifier",
    "DECODE": "TFLM_DECODE",
    "DETECTION_POSTPROCESS": "TFLite_Detection_PostProcess",
    "L2NORM_REF": "L2_NORMALIZATION",
}


def check(project, keys, run, count, **attributes):
    g = make_file(keys)
    data, cases = g.data(), g.cases(count)
    expected = ORACLES[keys[0][2]](data, cases)
    assert_matches(run(project.write("model.tflite", data), cases, **attributes), expected)


@each_case
def test_evaluated(project, key):
    check(project, [key], run_evaluator, 2)


@pytest.mark.thorough
@each_case
def test_compiled(project, key):
    check(project, [key], run_compiled, 20)


@pytest.mark.thorough
def test_through_the_c_back_end(project):
    names = ("add", "average_pool_2d", "conv_2d", "depthwise_conv_2d", "fully_connected", "mean", "softmax", "svdf")
    check(project, [(name, I8, "micro") for name in names], run_compiled, 20, target="c -keys=sse")


@pytest.mark.parametrize("key", [key for key in CASES if key[2] == "litert"], ids="-".join)
def test_a_file_is_held_to_litert_just_if_tflite_micro_refuses_it(project, key):
    g = make_file([key], forces_runtime=False)
    try:
        is_run = bool(run_micro(g.data(), g.cases(1)))
    except RuntimeError:
        is_run = False
    assert runs_on_micro(read_file(project.write("model.tflite", g.data()))) == is_run


def test_every_operator_has_a_case(project):
    file = read_file(project.write("model.tflite", make_file([*{key[0]: key for key in CASES}.values()]).data()))
    assert {op.name for subgraph in file.subgraphs for op in subgraph.operators} == HANDLERS.keys()


def test_every_operator_of_tflite_micro_is_supported():
    [library] = Path(micro_runtime().__file__).parent.glob("_runtime*.so")
    symbols = {symbol.decode() for symbol in re.findall(rb"\dRegister_([A-Z\d_]+)Ev\0", library.read_bytes())}
    names = {NAMES_IN_FILES.get(symbol, symbol) for symbol in symbols if not re.fullmatch(SIGNAL, symbol)}
    assert len(names) > 90 and names - HANDLERS.keys() == set()
