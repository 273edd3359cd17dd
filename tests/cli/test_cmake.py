"""examples/cmake"""

import shutil

from safetensors.numpy import load_file

from support import needs


def test_the_example_follows_its_include_and_its_weights(project, shell):
    needs.program("cmake")
    needs.program("ninja")
    for part in ("examples/cmake", "models/digits"):
        shutil.copytree(needs.ROOT / part, project.folder / "my copy" / part)
    shell("cmake -G Ninja -S 'my copy/examples/cmake' -B 'my build' -DCMAKE_C_FLAGS=-O0")

    def answer():
        shell("cmake --build 'my build'")
        return shell("'./my build/read_digit'")

    assert answer().startswith("7, with probability 0.99")
    assert "no work to do" in shell("cmake --build 'my build'")

    name = "my copy/models/digits/digits.safetensors"
    project.write(name, {key: x[::-1].copy() if "head" in key else x for key, x in load_file(name).items()})
    assert (mirrored := answer()).startswith("2, with probability 0.99")

    blocks = project.folder / "my copy/examples/cmake/blocks.yaml"
    blocks.write_text(blocks.read_text().replace("max_pool2d", "avg_pool2d"))
    assert answer() != mirrored
