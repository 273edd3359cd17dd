"""The projects in examples/ that read a digit with models/digits."""

import shutil

from safetensors.numpy import load_file

from support import needs

SEVEN, MIRRORED = "7, with probability 0.99", "2, with probability 0.99"
UNTRACKED = shutil.ignore_patterns("target", "build", "bin", ".pio", "godot-cpp")


def copy_example(name, top):
    for part in (f"examples/{name}", "models/digits"):
        shutil.copytree(needs.ROOT / part, top / part, ignore=UNTRACKED)
    return top / "examples" / name


def mirror_weights(project, top):
    """Retrains the copy to answer 9 - d for the digit d."""
    name = f"{top}/models/digits/digits.safetensors"
    project.write(name, {key: x[::-1].copy() if "head" in key else x for key, x in load_file(name).items()})
