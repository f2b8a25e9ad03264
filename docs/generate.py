"""Write the files that follow from declarations in the source. `make generated` runs this."""

import json
from itertools import groupby
from pathlib import Path

from infermeter.cli import options as cli_options
from infermeter.core.spec import registry
from infermeter.core.spec.findings import FINDINGS
from infermeter.core.spec.options import MAPPINGS, declared
from infermeter.core.spec.registry import flag, options_of
from infermeter.core.spec.settings import Matching, Rules, SamplingSettings, TuneSettings, View
from infermeter.formats.config.optimum_keys import KEYS
from infermeter.formats.native import json_schema
from infermeter.workloads.pytest_suite.declaration import TESTS

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs" / "reference"
CASE_OPTIONS = registry.options()
COMMANDS = list(dict.fromkeys(workload.command for workload in registry.workloads().values()))
OPTIONS_INTRODUCTION = """# Options

<!-- Made by `make generated`. -->

In Python each has the same name, with underscores. A percentage is `2%` or `0.02`. A time is `500ms`, `10s`, `2m`
or seconds. [Measuring](../measuring.md) explains sweeps, and [Comparing](../comparing.md) `--vs`.
"""
KEYS_INTRODUCTION = """# optimum-benchmark's keys

<!-- Made by `make generated`. -->

This table says what each key of an [optimum-benchmark config](switching.md) becomes. Any other key is refused.
"""
FINDINGS_INTRODUCTION = """# Findings

<!-- Made by `make generated`. -->

A finding says that something about a result is doubtful, and its message says what to try. It changes no exit status.
"""
KEYWORDS_INTRODUCTION = '''"""The options of each function, for editors and type checkers. Made by `make generated`."""

# fmt: off
# ruff: noqa: E501, I001
from __future__ import annotations
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, TypeVar, Union
_T = TypeVar("_T")
#: One value, a list that sweeps, or the text that the command takes.
_Values = Union[_T, Sequence[_T], str, None]'''
#: Each type annotation, with the kinds of option that get it.
KINDS_BY_ANNOTATION = {
    "_Values[int]": ("count", "counts", "natural", "naturals", "batch", "length", "streams", "instances", "depth"),
    "_Values[float]": ("number", "percent", "duration", "share", "confidence", "probability", "rate", "pause"),
    "_Values[Mapping[str, Any] | str]": (*MAPPINGS, "gates", "renames"),
    "_Values[PathLike[str] | str]": ("file", "text"),
    "_Values[str]": ("line", "runtime", "variable"),
}
SECTIONS = {
    "Case options: they sweep, and `--vs` changes them": CASE_OPTIONS,
    "Effort, for the measuring commands": declared(SamplingSettings),
    "Verdicts, for those and `compare`": declared(Rules),
    "Saved results, for `compare`": declared(Matching),
    "Goal and budget, for `tune`": declared(TuneSettings),
    "Views: `--details` for all, the others for `layers`, `show` and `compare`": declared(View),
}


def options_page():
    """Return docs/reference/options.md, which has a table for each class of options."""
    lines = [OPTIONS_INTRODUCTION]
    for title, options in SECTIONS.items():
        lines += [f"## {title}", "", "| Option | Meaning |", "|---|---|"]
        for name, option in options.items():
            usage = f"{flag(name)} {option.metavar}".strip().replace("|", "\\|")
            meaning = option.description
            commands = [f"`{command}`" for command in COMMANDS if name in options_of(command)]
            if options is CASE_OPTIONS and len(commands) < len(COMMANDS):
                meaning += f" For {', '.join(commands)}."
            lines.append(f"| `{usage}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def optimum_keys_page():
    """Return docs/reference/optimum-benchmark.md, in which keys that mean the same share a row."""
    keys_by_meaning = {}
    for key, translation in KEYS.items():
        keys_by_meaning.setdefault(translation.meaning, []).append(f"`{key}`")
    rows = [f"| {', '.join(keys)} | {meaning} |" for meaning, keys in keys_by_meaning.items()]
    return "\n".join([KEYS_INTRODUCTION, "| Key | Here |", "|---|---|", *rows, ""])


def findings_page():
    """Return docs/reference/findings.md, in which neighbouring codes that mean the same share a row."""
    lines = [FINDINGS_INTRODUCTION]
    for title, meaning_by_code in FINDINGS.items():
        lines += [f"## {title}", "", "| Code | What is doubtful |", "|---|---|"]
        for meaning, codes in groupby(meaning_by_code, meaning_by_code.get):
            code_list = ", ".join(f"`{code}`" for code in codes)
            lines.append(f"| {code_list} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def type_annotation(name, option):
    """Return the type of an option's keyword argument, as source code."""
    if option.kind == "flag":
        return "bool"
    if option.choices:
        literals = ", ".join(json.dumps(choice) for choice in option.choices)
        return f"_Values[Literal[{literals}]]"
    if name == "data":  # it takes data in memory as well as a path
        return "Any"
    for annotation, kinds in KINDS_BY_ANNOTATION.items():
        if option.kind in kinds:
            return annotation
    return "Any"


def keywords_module():
    """Return keywords.py, which has a `TypedDict` for each command. Options of the same commands share a base class."""
    commands = [command for command in (*COMMANDS, "tune", "bisect") if command != TESTS]
    options_by_command = {command: cli_options.options_of(command) for command in commands}
    all_options = {}
    for options in options_by_command.values():
        all_options.update(options)

    lines_by_commands = {}
    for name, option in all_options.items():
        owners = tuple(command for command, options in options_by_command.items() if name in options)
        field = f"    {option.name or name}: {type_annotation(name, option)}"
        docstring = f"    {json.dumps(option.description, ensure_ascii=False)}"
        lines_by_commands.setdefault(owners, []).extend([field, docstring])

    lines = [KEYWORDS_INTRODUCTION]
    for commands, field_lines in lines_by_commands.items():
        lines += [f"class {base_class_name(commands)}(TypedDict, total=False):", *field_lines]
    for command in options_by_command:
        bases = [base_class_name(commands) for commands in lines_by_commands if command in commands]
        lines.append(f"class {command.title()}({', '.join(bases)}): ...")
    return "\n".join([*lines, ""])


def base_class_name(commands):
    """Return the name of the class for the options that just these commands take, such as `_RunTune`."""
    return "_" + "".join(command.title() for command in commands)


def files():
    """Return the text that each generated file should hold, by its path."""
    return {
        ROOT / "src" / "infermeter" / "keywords.py": keywords_module(),
        REFERENCE / "findings.md": findings_page(),
        REFERENCE / "optimum-benchmark.md": optimum_keys_page(),
        REFERENCE / "options.md": options_page(),
        ROOT / "src" / "infermeter" / "record.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
