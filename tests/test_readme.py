"""The README's project builds and runs as written, and the manual's links lead somewhere."""

import re
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.needs import ROOT
from support.onnx_graphs import noise

PAGES = [
    ROOT / "README.md",
    *(ROOT / name / "README.md" for name in ("models", "examples")),
    *sorted((ROOT / "docs").glob("*.md")),
]


def test_the_project_builds_and_agrees_with_numpy(tmp_path):
    for text, name in re.findall(r"```\w+\n((?:#|//|/\*) (\S+).*?)```", PAGES[0].read_text("utf-8"), re.DOTALL):
        (tmp_path / name).write_text(text)
    shapes = {"hidden.weight": (256, 48), "hidden.bias": (256,), "actions.weight": (12, 256), "actions.bias": (12,)}
    weights = {key: noise(*shape) / 8 for key, shape in shapes.items()}
    save_file(weights, tmp_path / "policy.safetensors")

    def output(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    output(sys.executable, "-m", "SCons")
    hidden = np.tanh(weights["hidden.weight"][:, 0] + weights["hidden.bias"])
    expected = pytest.approx(weights["actions.weight"][0] @ hidden + weights["actions.bias"][0], abs=1e-5)
    assert float(output("./robot")) == expected
    assert float(output(sys.executable, "check.py")) == expected

    (script := tmp_path / "SConstruct").write_text(script.read_text().replace('"robot.c"', '"robot.cpp"'))
    assert "robot.cpp" in output(sys.executable, "-m", "SCons")
    assert float(output("./robot")) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
