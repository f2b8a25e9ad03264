"""What is promised for good: the public names, the flags, stored results, and a wheel that works by itself."""

import inspect
import json
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import tomllib
import typer
from command import QUICK, install, of_metric

import infermeter
from infermeter.cli import app
from infermeter.errors import EXTRAS, install_line
from infermeter.formats import NAMES

HERE = Path(__file__).parent
ROOT = HERE.parent


def interface():
    public = {name: getattr(infermeter, name) for name in infermeter.__all__ if name != "UsageError"}
    public.update({f"Report.{n}": f for n, f in vars(infermeter.Report).items() if callable(f) and n[0] != "_"})
    commands = typer.main.get_command(app).commands
    return {
        **{name: [p for p in inspect.signature(each).parameters if p[0] != "_"] for name, each in public.items()},
        **{f"infermeter {n}": [o for p in each.params for o in p.opts if o[0] == "-"] for n, each in commands.items()},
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


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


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
    for words, extra in (("run acme/net", "torch"), ("ops", "torch"), ("run f.py:nap --cluster x", "cluster")):
        assert install_line(extra) in command(words).stderr


def test_the_plug_in_as_released_is_found_and_gives_the_same_output(cli, folder, monkeypatch):
    install(HERE / "released" / "plugin", folder, monkeypatch)
    document = cli.json(f"run {ROOT}/examples/bench.py:classifier --vs runtime=torchscript --iterations 1 --warmup 0")
    assert document["results"][1]["metrics"]["compile"]["value"] > 0
    assert (document["results"][1]["case"]["runtime"], of_metric(document)[0]["outputs"]) == ("torchscript", "match")


def test_the_example_suite_lists_its_cases(cli):
    assert "6 cases" in cli(f"run --config {ROOT}/examples/suite.yaml --dry-run").stdout
