"""The C++ class in a model's header, and the examples of docs/cpp.md."""

import re

import pytest

from netbake.runtime_files import runtime_folder
from support import needs
from support.onnx_graphs import noise, parse
from support.programs import CHECK, CORTEX_M4, DIGITS, WARNINGS, bake, link, run, run_program, runtime_archive

PAGE = (needs.ROOT / "docs" / "cpp.md").read_text("utf-8")
EXAMPLES = {
    name: (code, out) for code, name, out in re.findall(r"```cpp\n(// (\S+).*?)```\s+```text\n(.*?)```", PAGE, re.S)
}

# Sums its inputs over all calls.
SUM = """
inputs: {x: {shape: [SIZE]}, before: {shape: [SIZE]}}
layers: [{name: after, op: add, inputs: [x, before]}, {name: y, op: relu}]
outputs: [y]
state: {before: after}
"""

COUNTED_NEW = """
static int made, freed;
void *operator new[](size_t bytes) { return made++, memset(malloc(bytes), 0xff, bytes); }
void operator delete[](void *memory) noexcept { freed++, free(memory); }
void operator delete[](void *memory, size_t) noexcept { freed++, free(memory); }
"""

OWNERSHIP = """
#include <type_traits>
#include <utility>
#include "net.netbake.h"

static_assert(std::is_nothrow_move_constructible_v<netbake::net> && std::is_nothrow_move_assignable_v<netbake::net>);
static_assert(!std::is_copy_constructible_v<netbake::net> && !std::is_copy_assignable_v<netbake::net>);

static float add(netbake::net &model, float x) {
  float y;
  return model.run({&x}, {&y}) == NETBAKE_OK ? y : -1;
}

int main() {
  {
    netbake::net a, b = {};
    CHECK(made == 2 && add(a, 1) == 1 && add(a, 2) == 3 && add(b, 5) == 5);
    netbake::net c = std::move(a), &same = c;
    CHECK(add(c, 4) == 7 && a.run({}, {}) == NETBAKE_ERROR_ARENA && a.reset() == NETBAKE_ERROR_STATE);
    c = std::move(same);
    b = std::move(c);
    CHECK(freed == 1 && add(b, 1) == 8);
    a = std::move(b);
    CHECK(a.reset() == NETBAKE_OK && add(a, 2) == 2);
  }
  CHECK(made == 2 && freed == 2);
}
"""

OPTIONS = """
#include "net.netbake.h"

static void counted(void *calls, size_t count, void (*work)(void *, size_t), void *argument) {
  ++*static_cast<int *>(calls);
  for (size_t i = 0; i < count; i++) work(argument, i);
}

int main() {
  alignas(64) static unsigned char params[NET_PARAMS_BYTES];
  CHECK(fread(params, 1, sizeof params, fopen("net/net.netbake.params", "rb")) == sizeof params);
  static float x[NET_INPUT_X_SIZE] = {1}, y[NET_OUTPUT_Y_SIZE];
  int calls = 0;
  netbake_pool pool = {counted, &calls, 2};

  netbake::net late(&pool), alone(params, sizeof params), pooled(params, sizeof params, &pool);
  size_t shape[2];
  CHECK(alone.run({x, 129}, {y}) == NETBAKE_ERROR_SIZE);
  CHECK(alone.run({x, 100}, {y, shape}) == NETBAKE_OK && shape[0] == 100 && calls == 0);
  CHECK(pooled.run({x, 128}, {y}) == NETBAKE_OK && calls > 0);
  CHECK(late.run({x, 128}, {y}) == NETBAKE_ERROR_PARAMS);
  late.context().params = params;
  late.context().params_bytes = sizeof params;
  calls = 0, y[0] = 0;
  CHECK(late.run({x, 128}, {y}) == NETBAKE_OK && calls > 0);
  printf("%.9g", y[0]);
}
"""

SEEDS = """
#include "net.netbake.h"

static float draw(netbake::net &model) {
  float y[NET_OUTPUT_Y_SIZE];
  CHECK(model.run({}, {y}) == NETBAKE_OK);
  return y[0];
}

int main() {
  netbake::net model;
  float first = draw(model);
  CHECK(draw(model) != first && model.seed(7) == NETBAKE_OK);
  float seeded = draw(model);
  CHECK(seeded != first && model.seed(7) == NETBAKE_OK && draw(model) == seeded);
  CHECK(model.reset() == NETBAKE_OK && draw(model) == first);
}
"""

NAMES = {name: name for name in ("run", "reset", "take", "context", "std", "model", "arena_bytes", "run_inputs_")}
NAMES |= {name: f"t_{name}" for name in ("class", "linux", "size_t")}


def summing(folder, name="net", size=1):
    folder.mkdir(exist_ok=True)
    (spec := folder / "sum.yaml").write_text(SUM.replace("SIZE", str(size)))
    return bake(spec, folder, name)


def includes(models):
    return [f"-I{folder}" for folder in [runtime_folder() / "include", *(model.header.parent for model in models)]]


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=pytest.mark.thorough)])
def test_it_owns_its_memory_and_moves_with_its_state(tmp_path, compiler):
    model = summing(tmp_path)
    (source := tmp_path / "main.cc").write_text(CHECK + COUNTED_NEW + OWNERSHIP)
    flags = ["-std=c++17", "-fno-exceptions", "-fno-rtti", "-pedantic", *WARNINGS, *includes([model])]
    run(needs.program(compiler), *flags, source, model.archive, runtime_archive(), "-o", tmp_path / "main")
    run(tmp_path / "main")


@pytest.mark.thorough
def test_pools_external_parameters_and_ranged_sizes(tmp_path):
    graph = parse("g (float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=(w := noise(128, 128)))
    model = bake(graph, tmp_path, dims={"n": "1..128"}, threads=2, params="external")
    assert float(run_program(tmp_path / "main.cc", CHECK + OPTIONS, [model])) == pytest.approx(w[0, 0])


def test_seeds(tmp_path):
    model = bake(parse("g () => (float[4] y) { y = RandomUniform<shape = [4]>() }"), tmp_path)
    run_program(tmp_path / "main.cc", CHECK + SEEDS, [model])


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The arguments that compile a file which uses many models, and includes them as C."""
    folder = tmp_path_factory.mktemp("names")
    models = [summing(folder, name) for name in NAMES]
    headers = "".join(f'#include "{name}.netbake.h"\n' for name in NAMES)
    calls = "".join(f" + netbake::{alias}().run({{x}}, {{y}}) + netbake::{alias}().reset()" for alias in NAMES.values())
    (folder / "names.cc").write_text(f"""extern "C" {{\n{headers}}}
struct Plugin {{ netbake::model member{{}}; }};
int use(const float *x, float *y) {{ return 0{calls}; }}
""")
    return [*includes(models), "-c", "-o", folder / "names.o", folder / "names.cc"]


GNU = ["-std=gnu++17", "-pedantic", *WARNINGS, "-Wshadow", "-Wundef", "-Weffc++", "-Wconversion", "-Wold-style-cast"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "command",
    [
        ["g++", *GNU],
        ["g++", *GNU, "-std=c++23"],
        ["clang++", *GNU],
        ["x86_64-w64-mingw32-g++", *GNU],
        ["arm-none-eabi-g++", *CORTEX_M4.flags, *GNU, "-nostdinc++", "-fno-exceptions", "-fno-rtti"],
        ["clang", "--driver-mode=cl", "/std:c++17", "/W4", "/WX", "/clang:-ffreestanding"],
    ],
    ids=["gcc", "c++23", "clang", "mingw", "cortex-m", "clang-cl"],
)
def test_awkward_names_in_one_file_raise_no_warning(awkward, command):
    *flags, source = awkward
    run(needs.program(command[0]), *command[1:], *flags, *["--"] * ("/W4" in command), source)


def test_earlier_cpp_gets_the_plain_header(tmp_path):
    source = '#include "net.netbake.h"\nint netbake;\nint main() { return netbake; }\n'
    run_program(tmp_path / "main.cc", source, [summing(tmp_path)], flags=["-std=c++14"])


@pytest.mark.thorough
def test_two_plugins_have_models_of_one_name(tmp_path):
    """Unoptimised, so that the methods and make_unique are symbols which the loader could share."""
    plugins = []
    for name, size in (("small", 1), ("large", 1000)):
        source = f"""#include <memory>\n#include "net.netbake.h"
float {name}() {{
  float x[{size}] = {{}}, y[{size}] = {{}};
  x[{size - 1}] = {size};
  return std::make_unique<netbake::net>()->run({{x}}, {{y}}) == NETBAKE_OK ? y[{size - 1}] : -1;
}}
"""
        model = summing(tmp_path / name, size=size)
        plugins.append(link(tmp_path / name / "plugin.cc", source, [model], flags=["-shared", "-fPIC"]))
    source = CHECK + 'float small(), large();\nint main() { printf("%g %g", small(), large()); }\n'
    assert run_program(tmp_path / "host.cc", source, [], flags=plugins) == "1 1000"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("example", "spec"), [("classify.cpp", DIGITS / "digits.yaml"), ("stereo.cpp", DIGITS.parent / "amp" / "amp.yaml")]
)
def test_the_programs_print_what_the_page_says(tmp_path, example, spec):
    assert PAGE.count("```cpp") == len(EXAMPLES) == 2
    code, output = EXAMPLES[example]
    assert run_program(tmp_path / example, code, [bake(spec, tmp_path, spec.stem)], flags=["-std=c++17"]) == output
