"""Write the files that follow from declarations in the source. `make generated` runs this."""

import json
from itertools import groupby
from pathlib import Path

from infermeter.cli import options as cli
from infermeter.core.spec import registry
from infermeter.core.spec.findings import FINDINGS
from infermeter.core.spec.options import MAPPINGS, declared
from infermeter.core.spec.registry import flag, options_of
from infermeter.core.spec.settings import Aim, Matching, Rules, SamplingSettings, View
from infermeter.formats.config.optimum_keys import KEYS
from infermeter.formats.native import json_schema

ROOT = Path(__file__).resolve().parents[1]
OPTIONS = registry.options()
COMMANDS = list(dict.fromkeys(each.command for each in registry.workloads().values()))
INTRODUCTION = """# Options

<!-- Made by `make generated`. -->

In Python each has the same name, with underscores. A percentage is `2%` or `0.02`. A time is `500ms`, `10s`, `2m`
or seconds. [Measuring](measuring.md) explains sweeps, and [Comparing](comparing.md) `--vs`.
"""
KEYS_INTRODUCTION = """# optimum-benchmark's keys

<!-- Made by `make generated`. -->

What each key of its [config](switching.md#optimum-benchmark) becomes. Any other key is refused.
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
TYPES = {
    "_Values[int]": ("count", "counts", "natural", "naturals", "batch", "length", "streams", "instances", "depth"),
    "_Values[float]": ("number", "percent", "duration", "share", "confidence", "probability", "rate", "pause"),
    "_Values[Mapping[str, Any] | str]": (*MAPPINGS, "gates", "renames"),
    "_Values[PathLike[str] | str]": ("file", "text"),
    "_Values[str]": ("line", "runtime", "variable"),
}
SECTIONS = {
    "Case options: they sweep, and `--vs` changes them": OPTIONS,
    "Effort, for the measuring commands": declared(SamplingSettings),
    "Verdicts, for those and `compare`": declared(Rules),
    "Saved results, for `compare`": declared(Matching),
    "Goal and budget, for `tune`": declared(Aim),
    "Views: `--details` for all, the others for `layers`, `show` and `compare`": declared(View),
}


def reference():
    lines = [INTRODUCTION]
    for title, options in SECTIONS.items():
        lines += [f"## {title}", "", "| Option | Meaning |", "|---|---|"]
        for name, option in options.items():
            spelt = f"{flag(name)} {option.metavar}".strip().replace("|", "\\|")
            takers = [f"`{command}`" for command in COMMANDS if name in options_of(command)]
            only = f" For {', '.join(takers)}." if options is OPTIONS and len(takers) < len(COMMANDS) else ""
            lines.append(f"| `{spelt}` | {option.description}{only} |")
        lines.append("")
    return "\n".join(lines)


def keys():
    rows = {}
    for key, row in KEYS.items():
        rows.setdefault(row.meaning, []).append(f"`{key}`")
    lines = (f"| {', '.join(names)} | {meaning} |" for meaning, names in rows.items())
    return "\n".join([KEYS_INTRODUCTION, "| Key | Here |", "|---|---|", *lines, ""])


def findings():
    lines = [FINDINGS_INTRODUCTION]
    for title, codes in FINDINGS.items():
        lines += [f"## {title}", "", "| Code | What is doubtful |", "|---|---|"]
        for meaning, alike in groupby(codes, codes.get):
            lines.append(f"| {', '.join(f'`{code}`' for code in alike)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def annotation(name, option):
    if option.kind == "flag":
        return "bool"
    if option.choices:
        return f"_Values[Literal[{', '.join(map(json.dumps, option.choices))}]]"
    return "Any" if name == "data" else next((each for each, kinds in TYPES.items() if option.kind in kinds), "Any")


def keywords():
    """Options that the same commands take share a class."""
    taken = {each: cli.options_of(each) for each in (*COMMANDS, "tune", "bisect")}
    groups = {}
    for name, option in {name: option for own in taken.values() for name, option in own.items()}.items():
        takers = tuple(each for each, own in taken.items() if name in own)
        told = json.dumps(option.description, ensure_ascii=False)
        groups.setdefault(takers, []).append(f"    {option.name or name}: {annotation(name, option)}\n    {told}")
    names = {takers: "_" + "".join(map(str.title, takers)) for takers in groups}
    classes = [f"class {names[takers]}(TypedDict, total=False):\n" + "\n".join(own) for takers, own in groups.items()]
    for each in taken:
        classes.append(f"class {each.title()}({', '.join(names[own] for own in groups if each in own)}): ...")
    return "\n".join([KEYWORDS_INTRODUCTION, *classes, ""])


def files():
    return {
        ROOT / "src" / "infermeter" / "keywords.py": keywords(),
        ROOT / "docs" / "findings.md": findings(),
        ROOT / "docs" / "optimum-benchmark.md": keys(),
        ROOT / "docs" / "options.md": reference(),
        ROOT / "src" / "infermeter" / "record.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
