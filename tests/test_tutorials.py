"""The tutorials' commands, as they stand."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
#: A file is named by the last code span before its block.
BLOCK = re.compile(r"(.*?)```(sh|python)\n(.*?)```", re.DOTALL)


def follow(name):
    """What each block of commands printed."""
    who = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    environment = {**os.environ, **who, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, variables = [], []
    for before, language, text in BLOCK.findall((ROOT / "docs" / "tutorials" / name).read_text()):
        if language == "python":
            Path(re.findall(r"`(\w+\.py)`", before)[-1]).write_text(text)
            continue
        script = "\n".join([*variables, text])
        variables += re.findall(r"^\w+=.*", text, re.MULTILINE)
        done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=environment)
        assert done.returncode == ("# exits with 1" in text), done.stdout + done.stderr
        printed.append(" ".join(done.stdout.split()))
    return printed


@pytest.fixture
def clone(folder):
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.slow
def test_gate_your_repository(folder):
    _, gate, _, bisect = follow("gate.md")
    assert re.search(r"test_best.* slower", gate)
    assert "Simplify the ranking" in bisect[:200]


@pytest.mark.slow
def test_find_out_why_it_is_slow(clone):
    layers, explained, operators = follow("why.md")
    assert layers.startswith("The slowest layer is smooth")
    assert (
        re.search("quantising, copying and rescaling|no int8 dot product", explained) and "Memory peaks in" in explained
    )
    assert "_int_mm" in operators


@pytest.mark.slow
def test_ship_a_model(clone):
    alone, compared, tuned, predicted = follow("ship.md")
    assert alone.startswith("A call takes")
    assert "accuracy is kept" in compared
    # On a slow machine the answer first names the candidates that there was no time for.
    recommendation = tuned.rpartition("Of those that were tried: ")[2]
    assert recommendation.startswith("Use ")
    negative, positive = map(float, predicted.strip("[] ").split())
    assert positive > negative


@pytest.mark.slow
def test_check_a_kernel(folder):
    first, loop = follow("kernel.md")
    assert first.startswith("mine.py is incorrect: on values of about 100")
    assert re.search("mine.py is incorrect.* mine.py is correct", loop)
