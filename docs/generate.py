"""Write the files that follow from declarations in the source. `make generated` runs this."""

import json
from itertools import groupby
from pathlib import Path

from infermeter.config.optimum_keys import KEYS
from infermeter.formats.native import json_schema
from infermeter.spec import registry
from infermeter.spec.effort import Effort, Matching, Rules, View
from infermeter.spec.findings import FINDINGS
from infermeter.spec.options import declared
from infermeter.spec.registry import flag, options_of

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
SECTIONS = {
    "Case options: they sweep, and `--vs` changes them": OPTIONS,
    "Effort, for the measuring commands": declared(Effort),
    "Verdicts, for those and `compare`": declared(Rules),
    "Saved results, for `compare`": declared(Matching),
    "Views, for `layers`, `show` and `compare`": declared(View),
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


def files():
    return {
        ROOT / "docs" / "findings.md": findings(),
        ROOT / "docs" / "optimum-benchmark.md": keys(),
        ROOT / "docs" / "options.md": reference(),
        ROOT / "src" / "infermeter" / "record.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
