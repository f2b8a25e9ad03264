"""Each part declares itself, once."""

import ast
import re
import shutil
from pathlib import Path

import pytest
from command import CODES, QUICK

import infermeter
from infermeter.core.spec import built_in, registry
from infermeter.sources.declarations import SOURCES

SOURCE = Path(infermeter.__file__).parent


def nodes(*packages):
    for file in (file for package in packages for file in (SOURCE / package).rglob("*.py")):
        yield from (
            (f"{file.relative_to(SOURCE)}:{getattr(n, 'lineno', 0)}", n) for n in ast.walk(ast.parse(file.read_text()))
        )


def texts(node):
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def test_the_controllers_core_names_no_part():
    names = {*registry.runtimes(), *registry.workloads(), *(each.name for each in SOURCES)}
    found = [
        (place, node.value)
        for place, node in nodes("core/planning", "core/measuring", "core/processes", "core/running", "core/analysis")
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert not found


def test_an_option_names_only_parts_and_options_that_exist():
    sources, options = {each.name for each in SOURCES}, registry.options()
    for option in options.values():
        assert {each.partition("/")[0] for each in option.sources} <= sources
        assert {
            *option.workloads,
            *(each.partition("/")[2] for each in option.sources if "/" in each),
        } <= registry.workloads().keys()
        assert {*option.runtimes, *sum(option.choice_runtimes.values(), ())} <= registry.runtimes().keys()
        assert {*option.loads_with, *option.steers, option.needs.partition("=")[0]} <= {*options, ""}


def _codes(node):
    """As `Finding(CODE, ...)`, `.warn(CODE, ...)`, `findings[CODE]`, `findings={CODE: ...}` or `code = CODE`."""
    if isinstance(node, ast.Call) and re.search(r"^Finding$|importer\.warn$|self\.warn$", ast.unparse(node.func)):
        return texts(node.args[0]) if node.args and not isinstance(node.args[0], ast.JoinedStr) else []
    if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("findings"):
        return texts(node.slice)
    target = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "arg", None)
    if target == "findings" and hasattr(node, "value"):
        return [
            text
            for each in ast.walk(node.value)
            if isinstance(each, ast.Dict)
            for key in each.keys
            if key
            for text in texts(key)
        ]
    if target in ("BASELINE_FAULT", "WEIGHTS_DRAWN"):
        return texts(node.value)
    return texts(node.value) if target == "code" and isinstance(getattr(node, "value", None), ast.IfExp) else []


def test_the_table_of_findings_has_every_code_and_no_other():
    used = {code for _, node in nodes(".") for code in _codes(node)}
    spelt = {text for _, node in nodes("workloads", "runtimes", "core/building") for text in texts(node)}
    assert used <= CODES <= used | spelt


def test_every_metric_of_a_released_result_is_in_the_table_with_its_unit():
    for result in infermeter.load(Path(__file__).parents[2] / "released" / "version-1.jsonl").results:
        for name, metric in result.metrics.items():
            assert metric.unit == registry.metrics()[name].unit or name in ("throughput", "efficiency"), name


def test_a_misspelt_option_of_a_case_is_an_error():
    with pytest.raises(AttributeError, match="no option thraeds"):
        _ = registry.Case("m").thraeds


@pytest.mark.parametrize(
    ("package", "listed"), [("runtimes", built_in.RUNTIME_FOLDERS), ("workloads", built_in.WORKLOAD_FOLDERS)]
)
def test_every_folder_with_a_declaration_is_listed_once(package, listed):
    folders = [file.parent.name for file in (SOURCE / package).glob("*/declaration.py")]
    assert sorted(listed) == sorted(folders)


PADDED_RUNTIME = {
    "declaration.py": """
from infermeter.core.spec.options import Option
from infermeter.core.spec.parts import Runtime

RUNTIME = Runtime(
    "padded", "infermeter.runtimes.padded.running", options={"pad_ms": Option("count", "Wait this long.", "N")}
)
""",
    "running.py": """
import time
from infermeter.plugin import Runner

def start(case, program):
    call = program.bound()

    def padded_call():
        time.sleep(case.pad_ms / 1000)
        return call()

    return Runner(padded_call)
""",
}
REPEATED_WORKLOAD = {
    "declaration.py": """
from infermeter.core.spec.options import Option
from infermeter.core.spec.parts import Workload

WORKLOAD = Workload(
    "repeated",
    "infermeter.workloads.repeated.worker",
    chosen_by="repeats",
    like="call",
    options={"repeats": Option("count", "Make this many calls in a sample.", "N")},
)
""",
    "worker.py": """
from dataclasses import replace
from time import perf_counter
from infermeter.plugin import Sampler, Samples
from infermeter.workloads.call import worker as plain_call

check, convert = plain_call.check, plain_call.convert

class RepeatingSampler(Sampler):
    def __init__(self, repeats):
        self.repeats = repeats

    def sample(self, calls, wanted):
        start = perf_counter()
        for _ in range(self.repeats):
            calls.runner.call()
        return Samples([perf_counter() - start])

def prepare(job, conversion, fingerprint):
    return replace(plain_call.prepare(job, conversion, fingerprint), sampler=RepeatingSampler(job.case.repeats))
""",
}


def add_part(folder, files, table):
    """Write a part's folder into a copy of the source, and add its one line to a table of `built_in.py`."""
    folder.mkdir()
    for name, text in {"__init__.py": "", **files}.items():
        (folder / name).write_text(text)
    listing = folder.parents[1] / "core" / "spec" / "built_in.py"
    head, start, rest = listing.read_text().partition(f"{table} = (")
    listing.write_text(head + start + rest.replace("\n)", f'\n    "{folder.name}",\n)', 1))


def test_a_new_runtime_and_a_new_workload_each_take_one_folder_and_one_line(cli, tmp_path, monkeypatch):
    copy = shutil.copytree(SOURCE, tmp_path / "source" / "infermeter", ignore=shutil.ignore_patterns("__pycache__"))
    add_part(copy / "runtimes" / "padded", PADDED_RUNTIME, "RUNTIME_FOLDERS")
    add_part(copy / "workloads" / "repeated", REPEATED_WORKLOAD, "WORKLOAD_FOLDERS")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))

    help_text = cli("run --help").stdout
    assert "--pad-ms" in help_text
    assert "--repeats" in help_text
    assert "--pad-ms is an option of padded" in cli.refusal("run f.py:nap --pad-ms 20")

    (result,) = cli.json(f"run f.py:nap --runtime padded --pad-ms 20 --repeats 3 {QUICK}")["results"]
    case = result["case"]
    assert (case["runtime"], case["pad_ms"], case["repeats"]) == ("padded", 20, 3)
    # Only the two together make a sample that waits 20 ms three times.
    assert result["metrics"]["latency"]["value"] >= 0.060
