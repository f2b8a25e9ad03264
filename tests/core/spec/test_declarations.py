"""Each part declares itself, once."""

import ast
import re
from pathlib import Path

import pytest
from command import CODES

import infermeter
from infermeter.core.spec import registry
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
    if isinstance(node, ast.Call) and re.search(r"^Finding$|into\.warn$|self\.warn$", ast.unparse(node.func)):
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
    if target == "BASELINE_FAULT":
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
