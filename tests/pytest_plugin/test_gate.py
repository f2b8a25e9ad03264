"""The pytest plug-in, on suites in repositories of their own."""

import re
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
    Path("test_it.py").write_text(f"{check}    assert 'infermeter.core' not in sys.modules\n")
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


GATE = "--infermeter-vs=main --infermeter-fail-if-slower=200% --infermeter-time=0.1s --infermeter-output=../out.jsonl"


def failures(text):
    """The reason for each failed test, from infermeter's section of the summary."""
    section = " ".join(text.partition("infermeter: the working tree")[2].partition("Kept in")[0].split())
    return dict(re.findall(r"FAILED \S+::(\S+) - (.*?)(?= FAILED |$)", section))


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite",
    [
        "import pytest\ndef test_it(benchmark):\n    pytest.skip()\n",
        "def test_it():\n    pass\n",
        "def test_it(benchmark):\n    benchmark(lambda: (each for each in ()))\n",
    ],
    ids=["all skip", "no benchmark", "cannot be measured"],
)
def test_a_gate_that_compared_nothing_fails(cli, suite):
    project(suite)
    assert "nothing was compared" in run(GATE, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "status"), [("", 0), ("--infermeter-fail-if-undecided", 1)])
def test_a_renamed_test_is_undecided(cli, flag, status):
    suite = "import time\ndef test_a(benchmark): benchmark(time.sleep, 0.001)\ndef test_{}(benchmark): benchmark(int)\n"
    project(suite.format("old"))
    write({"tests/test_it.py": suite.format("new")})
    assert "undecided for 2 benchmark(s) that could not be compared" in run(f"{GATE} {flag}", status)


CODSPEED = """
import pytest
import library

@pytest.mark.codspeed_benchmark(group="naps")
def test_marker():
    library.nap()

@pytest.mark.parametrize("factor", [1])
def test_fixture(codspeed_benchmark, factor):
    assert codspeed_benchmark.param == "1"
    codspeed_benchmark(library.nap, factor)

def test_twice(benchmark):
    benchmark(int)
    benchmark(library.nap)

def test_at_run_time(request):
    request.getfixturevalue("benchmark")(library.nap)
"""


@pytest.mark.slow
def test_codspeeds_names_are_gated_and_no_benchmark_goes_unlisted(cli):
    project(CODSPEED)
    write({"src/library.py": LIBRARY.format(0.04)})
    text = run(GATE, 1)
    assert failures(text).keys() == {"test_marker", "test_fixture[1]"}
    assert "test_twice is not compared" in text
    assert "test_at_run_time is not compared" in text


@pytest.mark.slow
def test_a_benchmark_that_breaks_only_when_it_is_repeated_fails_beside_uncompared_ones(cli):
    bodies = {"a": "benchmark(library.nap)", "b": "benchmark(int)", "c": "pytest.skip()"}
    tests = [f"def test_{name}(benchmark): {body}" for name, body in bodies.items()]
    project("\n".join(["import pytest, library", *tests]))
    write({"src/library.py": "left = iter([1])\n\ndef nap():\n    return next(left)\n"})
    assert failures(run(GATE, 1)).keys() == {"test_a"}


USED_UP = """
import functools, queue
import library

def drain(items):
    for _ in items:
        library.nap(5)

def test_list(benchmark):
    records = [1, 2, 3]

    def expire():
        while records:
            library.nap(5 * records.pop())

    benchmark(expire)

def test_generator(benchmark):
    benchmark(drain, (number for number in range(5)))

def test_method(benchmark):
    class Consumer:
        def __init__(self):
            self.jobs = queue.Queue()
            self.jobs.put(20)

        def consume(self):
            while not self.jobs.empty():
                library.nap(self.jobs.get())

    benchmark(Consumer().consume)

def test_cache(benchmark):
    benchmark(functools.cache(library.nap), 20)
"""


@pytest.mark.slow
def test_calls_that_stop_doing_the_work_fail_though_nothing_has_changed(cli):
    project(USED_UP)
    reasons = failures(run(GATE, 1))
    assert "uses up its state (records)" in reasons["test_list"]
    assert "uses up its state (argument 1)" in reasons["test_generator"]
    assert "uses up its state (self.jobs.queue)" in reasons["test_method"]
    assert "remembers its answer" in reasons["test_cache"]


ON_DISK = """
import library

def test_it(benchmark, tmp_path):
    (tmp_path / "job").touch()

    def clean():
        for file in tmp_path.iterdir():
            library.nap(20)
            file.unlink()

    benchmark(clean)
"""


@pytest.mark.slow
def test_a_slowdown_that_only_the_first_call_shows_fails(cli):
    project(ON_DISK)
    write({"src/library.py": LIBRARY.format(0.02)})
    assert "Its first call is" in failures(run(GATE, 1))["test_it"]
    assert "work_not_timed" in {finding.code for finding in infermeter.load("../out.jsonl").findings}


HONEST = """
import library

def test_lazy_start(benchmark):
    table = {}

    def look_up():
        if not table:
            table["key"] = library.nap(30)
        return len(table) + 1000

    benchmark(look_up)

def test_argument_that_is_copied(benchmark):
    benchmark(list.clear, [1, 2, 3])

def test_one_item_a_call(benchmark):
    stack = bytearray(10**8)
    benchmark(lambda: stack.pop())
"""


@pytest.mark.slow
def test_a_slow_first_call_or_a_shrinking_list_alone_is_no_failure(cli):
    project(HONEST)
    run(GATE)
    assert [result.status for result in infermeter.load("../out.jsonl").results] == ["ok"] * 6
