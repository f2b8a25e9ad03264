"""What is promised for good: the public names, the flags, stored results, and a wheel that works by itself."""

import inspect
import json
import os
import subprocess
import sys
import venv
import zipfile
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import repositories
import tomllib
import typer
from command import QUICK, install, of_metric

import infermeter
from infermeter import plugin
from infermeter.cli import make_app
from infermeter.errors import EXTRAS, install_line
from infermeter.formats import NAMES
from infermeter.pytest_plugin.settings import SETTINGS
from infermeter.tasks import interface as task_interface

HERE = Path(__file__).parent
ROOT = HERE.parent
#: A reference and two candidates for `check` that need only NumPy.
KERNELS = """
import numpy

def reference(length=100):
    return numpy.cumsum, (numpy.random.default_rng(0).random(length, dtype="float32"),)

def by_product(x):
    return numpy.tri(len(x), dtype=x.dtype) @ x

def positive_only(x):
    return numpy.cumsum(abs(x))
"""


def interface():
    public = {name: getattr(infermeter, name) for name in infermeter.__all__ if name != "UsageError"}
    public.update({f"Report.{n}": f for n, f in vars(infermeter.Report).items() if callable(f) and n[0] != "_"})
    commands = typer.main.get_command(make_app()).commands
    return {
        **{name: [p for p in inspect.signature(each).parameters if p[0] != "_"] for name, each in public.items()},
        **{f"infermeter {n}": [o for p in each.params for o in p.opts if o[0] == "-"] for n, each in commands.items()},
        "infermeter.plugin": plugin.__all__,
        "infermeter.tasks.interface": task_interface.__all__,
        "Task": [*vars(task_interface.Task), *task_interface.Task.__annotations__],
        "Report's properties": [name for name, _ in inspect.getmembers(infermeter.Report, inspect.isdatadescriptor)],
        "pytest settings": list(SETTINGS),
        "formats": list(NAMES),
    }


def test_nothing_that_was_released_is_gone():
    now = interface()
    for name, promised in json.loads((HERE / "released" / "interface.json").read_text()).items():
        assert set(promised) <= set(now[name]), name


def open_stored(name):
    """Load a stored result, and check that it fits the schema, keeps every key, and can be shown."""
    path = HERE / "released" / f"{name}.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    schema = json.loads((files("infermeter") / "record.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    report = infermeter.load(path)
    written = [json.loads(line) for line in report.render("jsonl").splitlines()]
    for line in lines:
        validator.validate(line)
        assert any(line.items() <= each.items() for each in written)
    assert all(report.render(format) for format in ("table", "markdown", "html", "csv"))
    return report


def shown_words(report):
    """Return what the terminal shows of a report, on one line."""
    return " ".join(report.render().split())


def verdicts(report):
    """Return the verdict on each candidate's correctness, as the summary gives it to a script."""
    candidates = {result.name for result in report.results if result.side}
    sides = json.loads(report.render("summary"))["sides"]
    return [side["correct"] for side in sides if side["name"] in candidates]


def qualities(report):
    """Return the quality on real inputs of each candidate that has one."""
    return [comparison.quality for comparison in report.comparisons if comparison.quality]


def test_a_stored_result_of_version_1_opens_whole():
    report = open_stored("version-1")
    assert {each.kind for each in report.results} == {"model", "layer", "gap", "operator"}
    assert "slower" in report.render()


def test_stored_searches_open_whole():
    report = open_stored("version-1-searches")
    assert (report.tuning.change, report.bisection.verdict) == ("set=way=quick", "culprit")
    assert any(each.quality for each in report.comparisons) and any(each.explanation for each in report.results)
    assert any("capacity" in each.metrics for each in report.results)


def test_a_stored_check_of_kernels_opens_whole():
    report = open_stored("version-1-check")
    assert (verdicts(report), report.exit_status) == (["yes", "no", "no"], 1)
    shown = shown_words(report)
    assert "12 inputs at 5 sizes" in shown, "what the honest kernel passed on"
    assert "infermeter check k.py k.py:DropsTail --set width=1 --set rows=3" in shown
    assert "--allow-precision float16" in shown


def test_stored_evidence_on_correctness_opens_whole():
    report = open_stored("version-1-correctness")
    assert (verdicts(report), report.exit_status) == (["yes", "no", "no", "unknown", "no"], 1)
    checks = [comparison.output_check for comparison in report.comparisons if comparison.output_check]
    honest, cached, sometimes_wrong, opaque, gives_nan = checks
    assert (honest.checked_on, honest.calls) == ("3 synthetic inputs", 159)
    assert cached.relative_error > cached.tolerance
    assert sometimes_wrong.is_fault and gives_nan.is_fault
    shown = shown_words(report)
    assert opaque.doubt in shown
    assert "3 of 156 calls" in shown and "NaN on line 77" in shown


def test_stored_answers_of_servers_open_whole():
    report = open_stored("version-1-answers")
    assert (verdicts(report), report.exit_status) == (["yes", "no", "no"], 1)
    honest, lossy, against_references = qualities(report)
    assert (honest.measure, honest.verdict, lossy.verdict) == ("kl", "kept", "lost")
    assert (against_references.measure, against_references.verdict) == ("chrf", "lost")
    shown = shown_words(report)
    assert "KL divergence 0.11" in shown and "chrF" in shown
    assert "0.00025" in shown, "the noise floor"


def test_stored_answers_under_load_open_whole():
    report = open_stored("version-1-under-load")
    under_load = [(result.under_load.streams, result.under_load.correct) for result in report.results]
    assert under_load == [(8, "yes"), (8, "no")]
    assert [quality.verdict for quality in qualities(report)] == ["kept"], "one request at a time shows no fault"
    assert (verdicts(report), report.exit_status) == (["no"], 1)
    assert "8 of 96 answers" in shown_words(report)


def test_stored_measures_of_tasks_open_whole():
    report = open_stored("version-1-tasks")
    assert [(quality.measure, round(quality.candidate, 2), quality.verdict) for quality in qualities(report)] == [
        ("entity_f1", 0.5, "lost"),
        ("answer_f1", 0.5, "lost"),
        ("ndcg_to_baseline", 1.0, "kept"),
        ("correlation", 0.96, "kept"),
        ("f1", 0.82, "lost"),
        ("wer", 1.3, "lost"),
        ("map", 0.8, "lost"),
    ]
    assert (verdicts(report), report.exit_status) == (["no", "no", "yes", "yes", "no", "no", "no"], 1)
    shown = shown_words(report)
    for label in ("entity F1", "answer F1", "nDCG@10", "correlation", "word error rate", "mAP"):
        assert label in shown


def test_the_install_lines_name_the_packages_of_each_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = {name: " ".join(each.partition(">=")[0] for each in own) for name, own in extras.items() if name != "dev"}
    assert named == EXTRAS


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    paths = (path for path in (ROOT / "src").glob("infermeter/**/*") if path.is_file())
    expected = {path.relative_to(ROOT / "src").as_posix() for path in paths if "__pycache__" not in path.parts}
    data_files = {Path(name).name for name in expected if not name.endswith(".py")}
    assert {"py.typed", "record.schema.json", "page.html", "page.css", "report.css", "tables.js"} <= data_files
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("infermeter/")} == expected


@pytest.mark.slow
def test_the_wheel_works_with_the_core_alone(wheel, folder):
    venv.create(home := folder.parent / "env")
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "-q", "--no-compile", wheel]
    subprocess.run(pip, check=True)

    def command(words):
        return subprocess.run([home / "bin" / "infermeter", *words.split()], capture_output=True, text=True)

    done = command(f"run f.py:nap --vs set=ms=5 {QUICK} -o page.html")
    assert (done.returncode, "pip install vl-convert-python" in done.stderr) == (0, True)
    assert "ms=5" in (folder / "page.html").read_text()
    tuned = json.loads(command(f"tune f.py:nap --set ms=20,1 --threads 1 {QUICK} --format summary").stdout)
    assert tuned["winner"] == "set=ms=1"
    for words, extra in (("run acme/net", "torch"), ("ops", "torch"), ("run f.py:nap --cluster x", "cluster")):
        assert install_line(extra) in command(words).stderr


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_wheel_and_a_git_url_run_tune_check_and_the_pytest_plug_in(wheel, folder, source):
    venv.create(home := folder.parent / "env")
    wanted = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "-q", wanted, "pytest"]
    subprocess.run(pip, check=True)
    repositories.commit({"test_it.py": "def test_it(benchmark):\n    benchmark(sum, range(1000))\n"})
    Path("kernels.py").write_text(KERNELS)
    without_checkout = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def report_of(words, status=0):
        """Run an installed program, whose last flag takes the file of its results, and return those results."""
        program, *arguments = words.split()
        command = [home / "bin" / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=without_checkout)
        assert done.returncode == status, done.stdout + done.stderr
        return infermeter.load(arguments[-1].rpartition("=")[2])

    (result,) = report_of(f"infermeter run f.py:nap {QUICK} --output=run.jsonl").results
    assert result.metrics["latency"].value >= 0.001

    tuned = report_of(f"infermeter tune f.py:nap --set ms=20,1 --threads 1 {QUICK} --output=tune.jsonl")
    assert tuned.tuning.change == "set=ms=1"

    kernels = "kernels.py:reference kernels.py:by_product kernels.py:positive_only"
    checked = report_of(f"infermeter check {kernels} {QUICK} --output=check.jsonl", status=1)
    assert verdicts(checked) == ["yes", "no"]

    gated = report_of("pytest test_it.py --infermeter-vs=main --infermeter-time=0.2s --infermeter-output=gate.jsonl")
    assert ["test_it" in result.name for result in gated.results] == [True, True]
    assert any(comparison.metric == "latency" and comparison.low for comparison in gated.comparisons)


def test_the_plug_in_as_released_is_found_and_gives_the_same_output(cli, folder, monkeypatch):
    install(HERE / "released" / "plugin", folder, monkeypatch)
    document = cli.json(f"run {ROOT}/examples/bench.py:classifier --vs runtime=torchscript --iterations 1 --warmup 0")
    assert document["results"][1]["metrics"]["compile"]["value"] > 0
    assert (document["results"][1]["case"]["runtime"], of_metric(document)[0]["outputs"]) == ("torchscript", "match")


def test_the_example_suite_lists_its_cases(cli):
    assert "6 cases" in cli(f"run --config {ROOT}/examples/suite.yaml --dry-run").stdout
