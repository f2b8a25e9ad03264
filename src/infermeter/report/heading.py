"""The heading of a chapter: what was measured, with which settings, and on which machines."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.quality import DATA
from infermeter.core.spec.record import Record
from infermeter.core.text.digits import option_value_text, quantity
from infermeter.report.labels import Labels, short_key
from infermeter.report.page import Line, Section
from infermeter.report.phrases import MAX_NAMED, join_nonempty, list_first, plural

#: The values of these options make the title.
_TITLE_OPTIONS = ("command", "model", "suite", "operator", "parameters")
#: The baseline's value of these options stays in the title, even where a candidate changes it.
_ALWAYS_NAMED_OPTIONS = ("model", "command")
#: The value of these options is clear without their name.
_SELF_EXPLAINING_OPTIONS = ("task", "runtime", "device", "dtype")
#: These values are too usual to mention.
_USUAL_VALUES = {
    "direction": "forward",
    "seed": 0,
    "matmul_precision": "highest",
    "provider": "cpu",
    "io_binding": "on",
}
#: Another tool's file can record very many settings, so only this many of them are listed.
_MAX_FOREIGN_SETTINGS = 12


@dataclass(frozen=True)
class Heading:
    """The parts of a chapter's heading. Any but the title may be empty."""

    title: Line
    settings: str = ""
    machines: tuple[str, ...] = ()
    #: This names the other tools' files that the results were read from.
    files: str = ""
    #: This says which columns of `--data` were used.
    columns: str = ""

    def column_lines(self) -> Section:
        """Return the line on the data's columns, if the data has any."""
        return [Line(self.columns, "aside")] if self.columns else []

    def asides(self) -> Section:
        """Return the lines that stand under the title."""
        return [Line(text, "aside") for text in (self.settings, self.columns, *self.machines, self.files) if text]

    def one_line(self) -> Line:
        """Return the heading as the first screen shows it: on one line, and without the machines."""
        parts = [self.title.text, *filter(None, (self.settings, self.files))]
        return Line(", ".join(parts), "aside")


def heading_of(record: Record, labels: Labels) -> Heading:
    """Return the heading of a chapter, from its top-level results."""
    if not record.results:
        return Heading(Line("No results."))
    shared = _shared_options(record, labels)
    names = [option_value_text(shared.pop(key)) for key in _TITLE_OPTIONS if key in shared]
    sources = [run.source for run in record.runs if run.source]
    files = list(dict.fromkeys(f"{source.get('file')} ({source.get('format')})" for source in sources))
    read_from = ""
    if not names and len(files) == 1:
        names = files
    elif files:
        read_from = f"read from {list_first(files, MAX_NAMED)}"

    count = len(record.results)
    title = " ".join(names).strip() or f"{count} {plural('result', count)}"
    settings = [_describe_option(key, value) for key, value in shared.items()]
    machines = sorted({_describe_machine(run.environment) for run in record.runs})
    return Heading(
        title=Line(title, "title"),
        settings=list_first(settings, _MAX_FOREIGN_SETTINGS if files else len(settings)),
        machines=tuple(machines[:MAX_NAMED]),
        files=read_from,
        columns=_describe_columns(record),
    )


def _describe_columns(record: Record) -> str:
    """Return which column of the data played which role, and which were not used. Cases may differ in that."""
    descriptions = []
    for result in record.results:
        facts = (result.setup or {}).get(DATA)
        if not isinstance(facts, dict) or not isinstance(facts.get("columns"), dict):
            continue
        description = ", ".join(f"{role}={column}" for role, column in facts["columns"].items())
        if "label" not in facts["columns"]:
            description += ", no label"
        if facts.get("unused_columns"):
            description += f"; not used: {', '.join(map(str, facts['unused_columns']))}"
        descriptions.append(f"Columns: {description}.")
    return " ".join(list(dict.fromkeys(descriptions))[:MAX_NAMED])


def _shared_options(record: Record, labels: Labels) -> dict[str, Any]:
    """Return the options that hold for every result and are worth a mention."""
    shared = {key: value for key, value in labels.shared.items() if _USUAL_VALUES.get(key) != value}
    changed_names = {name for result in record.results for name in re.findall(r"[\w.-]+(?==)", result.change or "")}
    for name in changed_names.difference(_ALWAYS_NAMED_OPTIONS):
        # A candidate changes this option, so the value is the baseline's alone.
        for key in (name.replace("-", "_"), f"params.{name}", f"env.{name}"):
            shared.pop(key, None)
    if "command" in shared or "command" in labels.keys:
        shared.pop("model", None)
    return shared


def _describe_option(key: str, value: Any) -> str:
    """Return an option with its value in the fewest clear words, such as `float16`, `2 threads` or `seq=128`."""
    if key == "runtime" and value == "python":
        return "a plain callable"
    if key == "direction":
        return "forward and backward" if value == "both" else option_value_text(value)
    if key in _SELF_EXPLAINING_OPTIONS:
        return option_value_text(value)
    if key.startswith("limit."):
        return f"{key.removeprefix('limit.')}={quantity(value, 's', 3)}"
    if key == "data":
        return f"data={os.path.basename(str(value).rstrip('/'))}"
    if key == "threads":
        return f"{value} {plural('thread', value)}"
    if value is True and "." not in key:
        return key.replace("_", " ")
    return f"{short_key(key)}={option_value_text(value)}"


def _describe_machine(environment: dict[str, Any]) -> str:
    """Return a run's hardware, as in `on Xeon (8 cores), H100`, or an empty string if it is not recorded."""
    cpu = _describe_cpu(environment.get("cpu"))
    gpus = environment.get("gpus")
    gpu_names: set[str] = set()
    if isinstance(gpus, list):
        gpu_names = {str(gpu.get("name")) for gpu in gpus if isinstance(gpu, dict)}
    if not cpu and not gpu_names:
        return ""
    return "on " + join_nonempty(", ", [cpu, *sorted(gpu_names)])


def _describe_cpu(cpu: object) -> str:
    """Return a CPU's name and its usable cores, as far as they are recorded. Another tool may store anything here."""
    if not isinstance(cpu, dict):
        return ""
    name = cpu.get("name")
    cores = f"{cpu['usable_cores']} cores" if cpu.get("usable_cores") else ""
    if name and cores:
        return f"{name} ({cores})"
    return str(name or cores)
