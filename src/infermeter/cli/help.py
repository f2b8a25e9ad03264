"""`--help` in groups, with the everyday options first."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand

_EVERYDAY = (
    "good", "bad", "suite", "from", "vs", "data", "goal", "budget", "runtime", "device", "dtype",
    "quantize", "threads", "batch", "seq", "prompt-tokens", "new-tokens", "url", "depth", "set", "time",
    "fail-if-slower", "explain", "iterations", "details", "save", "format", "output", "help",
)  # fmt: skip
_MODEL, _INPUTS, _LOAD, _RUNTIMES = "The model", "Inputs and quality", "Load and servers", "Options of a runtime"
_PROCESS, _EFFORT, _VERDICTS, _REST = "Code and processes", "Effort", "Verdicts and gates", "Output, and the rest"


def _groups() -> dict[str, str]:
    """A flag to its group's title."""
    from infermeter.core.spec import registry
    from infermeter.core.spec.options import declared
    from infermeter.core.spec.settings import QUALITY_RULES, Matching, Rules, SamplingSettings

    groups = {name: _VERDICTS for each in (Rules, Matching) for name in declared(each)}
    groups.update(
        {**dict.fromkeys(declared(SamplingSettings), _EFFORT), **dict.fromkeys((*QUALITY_RULES, "all_inputs"), _INPUTS)}
    )
    for name, option in registry.options().items():
        is_size = option.changes == ("question",) and (option.shareable or name == "prompts")
        tests = {
            _INPUTS: option.needs == "data" or name == "calibration" or is_size,
            _LOAD: bool(option.workloads) and set(option.workloads) <= {"queue", "serve"},
            _RUNTIMES: bool(option.runtimes),
            _PROCESS: "process" in option.changes or option.workloads == ("program",),
        }
        groups[name] = next((title for title, holds in tests.items() if holds), _MODEL)
    return {registry.flag(name): title for name, title in groups.items()}


class Grouped(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = (
            "Arguments",
            "Everyday options",
            _MODEL,
            _INPUTS,
            _VERDICTS,
            _EFFORT,
            _LOAD,
            _RUNTIMES,
            _PROCESS,
            _REST,
        )
        sections: dict[str, list[tuple[int, Any]]] = {title: [] for title in titles}
        groups = _groups()
        for each in self.get_params(ctx):
            name = max(each.opts, key=len)
            place = _EVERYDAY.index(name[2:]) if name[2:] in _EVERYDAY else None
            title = titles[0] if name[0] != "-" else groups.get(name, _REST) if place is None else titles[1]
            sections[title] += [(place or 0, record)] if (record := each.get_help_record(ctx)) else []
        for title, own in (pair for pair in sections.items() if pair[1]):
            with formatter.section(title):
                formatter.write_dl([record for _, record in sorted(own, key=lambda pair: pair[0])], col_max=24)
