"""What is promised for good: the public names, the flags, stored results, and a wheel that works by itself."""

import inspect
import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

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

HERE = Path(__file__).parent
ROOT = HERE.parent


def interface():
    public = {name: getattr(infermeter, name) for name in infermeter.__all__ if name != "UsageError"}
    public.update({f"Report.{n}": f for n, f in vars(infermeter.Report).items() if callable(f) and n[0] != "_"})
    commands = typer.main.get_command(make_app()).commands
    return {
        **{name: [p for p in inspect.signature(each).parameters if p[0] != "_"] for name, each in public.items()},
        **{f"infermeter {n}": [o for p in each.params for o in p.opts if o[0] == "-"] for n, each in commands.items()},
        "infermeter.plugin": plugin.__all__,
        "formats": list(NAMES),
    }


def test_nothing_that_was_released_is_gone():
    now = interface()
    for name, promised in json.loads((HERE / "released" / "interface.json").read_text()).items():
        assert set(promised) <= set(now[name]), name


def test_a_stored_result_of_version_1_opens_whole():
    path = HERE / "released" / "version-1.jsonl"
    report = infermeter.load(path)
    assert {each.kind for each in report.results} == {"model", "layer", "gap", "operator"}
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    written = [json.loads(line) for line in report.render("jsonl").splitlines()]
    assert all(any(line.items() <= each.items() for each in written) for line in lines)
    assert "slower" in report.render()


def test_the_install_lines_name_the_packages_of_each_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = {name: " ".join(each.partition(">=")[0] for each in own) for name, own in extras.items() if name != "dev"}
    assert named == EXTRAS


def test_a_stored_result_of_each_later_kind_opens_whole():
    path = HERE / "released" / "version-1-searches.jsonl"
    report = infermeter.load(path)
    assert (report.tuning.change, report.bisection.verdict) == ("set=way=quick", "culprit")
    assert any(each.quality for each in report.comparisons) and any(each.explanation for each in report.results)
    assert any("capacity" in each.metrics for each in report.results)
    written = [json.loads(line) for line in report.render("jsonl").splitlines()]
    assert all(any(json.loads(line).items() <= each.items() for each in written) for line in path.open())
    assert all(report.render(format) for format in ("table", "markdown", "html", "csv"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_ships_its_data_and_works_with_the_core_alone(wheel, folder):
    shipped = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"py.typed", "record.schema.json", "page.html", "page.css", "report.css", "tables.js"} <= shipped
    venv.create(home := folder.parent / "env")
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "-q", "--no-compile", wheel]
    subprocess.run(pip, check=True)

    def command(words):
        return subprocess.run([home / "bin" / "infermeter", *words.split()], capture_output=True, text=True)

    done = command(f"run f.py:nap --vs set=ms=5 {QUICK} -o page.html")
    assert (done.returncode, "pip install vl-convert-python" in done.stderr) == (0, True)
    assert "ms=5" in (folder / "page.html").read_text()
    assert command(f"tune f.py:nap --set ms=20,1 --threads 1 {QUICK}").stdout.startswith("Use set=ms=1")
    for words, extra in (("run acme/net", "torch"), ("ops", "torch"), ("run f.py:nap --cluster x", "cluster")):
        assert install_line(extra) in command(words).stderr


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_wheel_and_a_git_url_run_tune_and_the_pytest_plug_in(wheel, folder, source):
    venv.create(home := folder.parent / "env")
    wanted = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "-q", wanted, "pytest"]
    subprocess.run(pip, check=True)
    repositories.commit({"test_it.py": "def test_it(benchmark):\n    benchmark(sum, range(1000))\n"})
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for words, said in (
        (f"infermeter run f.py:nap {QUICK}", "A call takes"),
        (f"infermeter tune f.py:nap --set ms=20,1 --threads 1 {QUICK}", "Use set=ms=1"),
        ("pytest test_it.py --infermeter-vs=main --infermeter-time=0.2s", "Intervals have"),
    ):
        program, *rest = words.split()
        assert said in subprocess.check_output([home / "bin" / program, *rest], text=True, env=alone)


def test_the_plug_in_as_released_is_found_and_gives_the_same_output(cli, folder, monkeypatch):
    install(HERE / "released" / "plugin", folder, monkeypatch)
    document = cli.json(f"run {ROOT}/examples/bench.py:classifier --vs runtime=torchscript --iterations 1 --warmup 0")
    assert document["results"][1]["metrics"]["compile"]["value"] > 0
    assert (document["results"][1]["case"]["runtime"], of_metric(document)[0]["outputs"]) == ("torchscript", "match")


def test_the_example_suite_lists_its_cases(cli):
    assert "6 cases" in cli(f"run --config {ROOT}/examples/suite.yaml --dry-run").stdout
