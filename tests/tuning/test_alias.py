"""The attribute `tuning` and the alias netbake-tune."""

import pytest

from support.builds import Build
from support.tuning import add_model, records_in

RULES = """
env["NETBAKE_TUNEFLAGS"] = "--seconds 100"
SConscript("SConscript", variant_dir="out", duplicate=False, exports="env")
"""
LIBRARIES = """
Import("env")
env.ModelLibrary(name="net", src="net.yaml", target="native", tuning="net.tuning", plugins=["plugin.py"])
env.ModelLibrary(name="untuned", src="net.yaml", manual=True)
env.ModelLibrary(name="by_hand", src="net.yaml", tuning="by_hand.tuning", manual=True)
"""


@pytest.mark.thorough
def test_the_alias_writes_the_file_among_the_sources_and_one_record_rebuilds_one_kernel(tmp_path):
    build, file = Build(tmp_path).declare(RULES), tmp_path / "net.tuning"
    add_model(build)
    build.write("SConscript", LIBRARIES)
    assert "net.tuning: the tuning file does not exist" in build.scons().text and not file.exists()

    result = build.scons("netbake-tune")
    assert result.steps == {"tune": 1} and "Searching for 100 s" in result.text
    assert [record["decisions"] for record in records_in(file)] == [{"style": "fast"}] * 2, result.text
    assert build.scons().steps == {"schedule": 1, "lower": 2, "codegen": 2, "params": 1, "entry": 1}

    build.edit("net.tuning", '"factors": [null, 16]', '"factors": [null, 8]')
    text = file.read_text()
    assert build.scons().steps == {"schedule": 1, "lower": 1, "codegen": 1, "params": 1, "entry": 1}
    build.scons("-c", ".", "netbake-tune")
    assert file.read_text() == text
