import runpy
from pathlib import Path


def test_the_reference_and_the_schema_are_current():
    files = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate.py"))["files"]()
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run: make generated"
