"""`infermeter doctor`."""

import json
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.output import print_page
from infermeter.errors import UsageError
from infermeter.report.page import Line, Page, Section
from infermeter.text.digits import quantity, rough_percent


def doctor(
    python: Annotated[Optional[str], typer.Option("--python", metavar="PATH", help="Examine this interpreter.")] = None,
    format: Annotated[str, typer.Option("--format", metavar="NAME", help="table or json.")] = "table",
) -> None:
    """Tell what this machine can measure, how noisy it is, and what to do about it."""
    from infermeter.engine.running.doctor import examine

    if format not in ("table", "json"):
        raise UsageError(f"doctor has no format {format}. Choose table or json.")
    found = examine(python)
    if format == "json":
        print(json.dumps(found, indent=1))
    else:
        print_page(_page(found))


def _abilities(title: str, abilities: dict[str, dict[str, Any]]) -> Section:
    lines = [
        Line(
            f"{name}: {'' if each['available'] else 'no; '}{each['detail']}",
            "" if each["available"] else "doubt",
            1,
        )
        for name, each in abilities.items()
    ]
    return [Line(title, "title"), *lines]


def _page(found: dict[str, Any]) -> Page:
    environment, noise = found["environment"], found["noise"]
    cpu, limits = environment["cpu"], environment["container"]
    machine = [
        f"CPU: {cpu['name']}, {cpu['usable_cores']} of {cpu['logical_cores']} cores usable",
        f"Memory: {quantity(environment['memory'], 'B')}"
        + (f", limited to {quantity(limits['memory_limit'], 'B')}" if limits["memory_limit"] else ""),
        f"GPU: {', '.join(gpu['name'] for gpu in environment['gpus']) or 'none found'}",
        f"Python {environment['python']['version']} on {environment['os']['system']} {environment['os']['release']}",
    ]
    noises = [
        f"Between calls: {rough_percent(noise['between_calls'])} (interquartile range)",
        f"Between processes: {rough_percent(noise['between_processes'])} (deviation)",
        f"{noise['sampled']:.1f} s of --vs pinned a ratio to within {rough_percent(noise['resolution'])}",
    ]
    return [
        [Line("Machine", "title"), *(Line(text, depth=1) for text in machine)],
        _abilities("Runtimes", found["runtimes"]),
        _abilities("Meters", found["meters"]),
        [Line("Noise, on a fixed piece of work", "title"), *(Line(text, depth=1) for text in noises)],
        [
            Line("Advice", "title"),
            *(Line(text, depth=1) for text in found["advice"] or ["Nothing to change."]),
        ],
    ]
