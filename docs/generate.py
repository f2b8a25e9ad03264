"""Write the files that follow from declarations in the source. `make generated` runs this."""

import json
from pathlib import Path

from infermeter.config.optimum_keys import KEYS
from infermeter.formats.native import json_schema
from infermeter.spec.case import COMMANDS, OPTIONS, flag, options_of
from infermeter.spec.effort import Effort, Matching, Rules, View, declared

ROOT = Path(__file__).resolve().parents[1]
INTRODUCTION = """# Options

<!-- Made by `make generated`. -->

In Python each has the same name, with underscores. A percentage is `2%` or `0.02`. A time is `500ms`, `10s`, `2m`
or seconds. [Measuring](measuring.md) explains sweeps, and [Comparing](comparing.md) `--vs`.
"""
KEYS_INTRODUCTION = """# optimum-benchmark's keys

<!-- Made by `make generated`. -->

What each key of its [config](switching.md#optimum-benchmark) becomes. Any other key is refused.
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
            lines.append(f"| `{spelt}` | {option.told}{only} |")
        lines.append("")
    return "\n".join(lines)


def keys():
    rows = {}
    for key, row in KEYS.items():
        rows.setdefault(row.meaning, []).append(f"`{key}`")
    lines = (f"| {', '.join(names)} | {meaning} |" for meaning, names in rows.items())
    return "\n".join([KEYS_INTRODUCTION, "| Key | Here |", "|---|---|", *lines, ""])


def files():
    return {
        ROOT / "docs" / "optimum-benchmark.md": keys(),
        ROOT / "docs" / "options.md": reference(),
        ROOT / "src" / "infermeter" / "record.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
