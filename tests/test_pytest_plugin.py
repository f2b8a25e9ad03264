"""The pytest plug-in, on suites in repositories of their own."""

import subprocess
import sys
from pathlib import Path

import pytest
from command import slow_but
from repositories import commit, write

import infermeter

LIBRARY = "import time\n\ndef nap(factor=1):\n    time.sleep({} * factor)\n    return factor\n"
SUITE = """
import pytest
import library

@pytest.fixture
def factor():
    return lambda: 1

def test_call(benchmark, factor):
    benchmark.extra_info["rows"] = 3
    assert benchmark(lambda extra: library.nap(factor() + extra), extra=0) == 1

def test_failing(benchmark):
    assert benchmark(int) == {answer}

def test_{name}(benchmark):
    benchmark(int)

def test_plain():
    pass
"""
FORMS = """
import time
import pytest
import library

@pytest.mark.benchmark(group="naps")
@pytest.mark.parametrize("factor", [2])
def test_pedantic(benchmark, factor):
    def setup():
        time.sleep(0.02)
        return ([factor],), {}

    assert benchmark.pedantic(lambda items: library.nap(items.pop()), setup=setup, rounds=2) == 2

def test_decorator(benchmark):
    @benchmark
    def result():
        return library.nap()

    assert result == 1

@pytest.mark.benchmark
def test_marker():
    library.nap()
"""
SETTINGS = '[tool.pytest.ini_options]\npythonpath = ["src"]\ninfermeter_time = "0.3s"\nfilterwarnings = "error"\n'


def run(words, status=0):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *words.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def project(suite):
    commit({"pyproject.toml": SETTINGS, "src/library.py": LIBRARY.format(0.001), "tests/test_it.py": suite})


def test_a_slower_test_fails_the_run_and_the_uncompared_are_listed(cli):
    project(SUITE.format(name="old", answer=1))
    write({"src/library.py": LIBRARY.format(0.01), "tests/test_it.py": SUITE.format(name="new", answer=0)})
    text = run("--infermeter-vs=main --infermeter-fail-if-slower=50% --infermeter-output=out.jsonl", 1)
    assert "FAILED tests/test_it.py::test_call - " in text
    assert "1 failed, 4 passed" in text
    assert "Added since main: tests/test_it.py::test_new" in text
    assert "Removed since main: tests/test_it.py::test_old" in text
    assert "test_failing is not compared, as at main it fails: assert 0 == 1" in " ".join(text.split())
    before, after = infermeter.load("out.jsonl").results
    assert before.metrics["latency"].value < 0.01 <= after.metrics["latency"].value
    assert after.setup["extra_info"] == {"rows": 3}
    assert not cli.leftovers()


@pytest.mark.parametrize(
    "rival", slow_but(["-p no:benchmark --benchmark-only", ""], "-p no:benchmark --benchmark-only")
)
def test_each_form_of_benchmark_is_timed_without_its_setup(cli, rival):
    project(FORMS)
    run(f"--infermeter-vs=main --infermeter-fail-if-slower=300% --infermeter-output=out.jsonl {rival}")
    report = infermeter.load("out.jsonl")
    times = {each.case["params"]["test"].partition("::")[2]: each.metrics["latency"].value for each in report.results}
    assert times.keys() == {"test_pedantic[2]", "test_decorator", "test_marker"}
    assert 0.002 <= times["test_pedantic[2]"] < 0.02
    assert {each.case["params"].get("group") for each in report.results} == {"naps", None}
    assert all(each.alpha < 0.0501 / 3 for each in report.comparisons)


def test_without_its_flag_it_loads_nothing_and_leaves_the_fixture_to_others(cli, monkeypatch):
    check = "import sys\n\ndef test_it(benchmark):\n    benchmark.pedantic(int)\n    assert benchmark.stats\n"
    Path("test_it.py").write_text(f"{check}    assert 'infermeter.engine' not in sys.modules\n")
    pytest.importorskip("pytest_benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would turn itself off
    assert "1 passed" in run("test_it.py")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("--infermeter-vs=main -n 2", "Add -n 0"),
        ("--infermeter-vs=nowhere", "no revision nowhere"),
        ("--infermeter-vs=main --infermeter-fail-if-slower=much", "--infermeter-fail-if-slower"),
    ],
)
def test_what_cannot_work_is_refused_before_any_test(cli, words, told):
    project(FORMS)
    text = run(words, 4)
    assert told in text
    assert "Traceback" not in text


@pytest.mark.slow
def test_a_suite_of_which_nothing_can_be_measured_is_undecided(cli):
    project("def test_it(benchmark):\n    benchmark(lambda: (each for each in ()))\n")
    words = "--infermeter-vs=main --infermeter-fail-if-slower=5% --infermeter-fail-if-undecided"
    assert "1 of 1 benchmarks could not be measured" in run(words, 1)
