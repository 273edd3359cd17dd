import runpy

from support.needs import ROOT


def test_the_page_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "operators.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["render"](), "run `python docs/operators.py`"
