"""`--explain`, on planted causes that each take most of a call."""

import os
import shutil
from pathlib import Path

import pytest

EFFORT = "--explain --iterations 60 --warmup 3 --allow-different-outputs"
slow = pytest.mark.slow
PLANTS = [
    ("casts", "net --threads 1 --vs set=plant=casts"),
    ("copies", "net --threads 1 --vs set=plant=copies"),
    pytest.param("waiting", "net --threads 1 --vs set=plant=waiting", marks=slow),
    pytest.param("quantising", "net --set width=16 --threads 1 --vs quantize=dynamic-int8", marks=slow),
    pytest.param("lost_fusions", "attention --threads 1 --vs set=fused=false", marks=slow),
    pytest.param("autograd", "small_steps --threads 1 --vs set=grad=true", marks=slow),
    pytest.param(
        "thread_contention", f"net --threads 1 --vs 'threads=8 cpus={min(os.sched_getaffinity(0))}'", marks=slow
    ),
    pytest.param("missing_instructions", "smooth --threads 1 --vs env=ATEN_CPU_CAPABILITY=default", marks=slow),
    pytest.param(
        "graph_breaks", "compiled --threads 1 --runtime torch-compile --vs set=plant=graph_breaks", marks=slow
    ),
    pytest.param(
        "recompilations", "compiled --threads 1 --runtime torch-compile --vs set=plant=recompilations", marks=slow
    ),
]


@pytest.fixture(autouse=True)
def _models(folder, monkeypatch):
    # A limit that both sides have, for a library that torch does not use, must not be blamed.
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    shutil.copy(Path(__file__).parents[2] / "faults" / "causes.py", "m.py")


@pytest.mark.parametrize(("code", "words"), PLANTS, ids=lambda each: each.split()[0])
def test_the_planted_cause_ranks_first(cli, code, words):
    causes = cli.json(f"run m.py:{words} {EFFORT}")["results"][1]["explanation"]["causes"]
    # Tests that run beside this one make contention a true cause too.
    first = next(each for each in causes if each["code"] != "thread_contention" or code == "thread_contention")
    assert first["code"] == code, causes
    assert first["advice"] and 0.05 <= first["share"] <= 1
    assert ("m.py:" in first["message"]) == (code in ("graph_breaks", "recompilations"))


def test_it_says_where_memory_peaks_and_what_is_alive(cli):
    shown = " ".join(cli(f"run m.py:hungry {EFFORT.rpartition(' ')[0]}").stdout.split())
    assert "Memory peaks in activate, with 1.05 MB alive" in shown
    assert "float32[32x4096] from widen (524 kB)" in shown
