"""`infermeter doctor`."""

import json
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.output import print_page, print_text
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.errors import UsageError
from infermeter.report.page import Line, Page, Section, Table, Tone

_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "unclear": "doubt", "skipped": "aside"}
_MEANINGS = {
    "unclear": "Where a check is unclear, noise hid the answer. Stop other programs, and run it again.",
    "failed": "Figures of the kind that failed cannot be trusted here. If the device was idle, please report this.",
}


def doctor(
    python: Annotated[Optional[str], typer.Option("--python", metavar="PATH", help="Examine this interpreter.")] = None,
    format: Annotated[str, typer.Option("--format", metavar="NAME", help="table or json.")] = "table",
    device: Annotated[
        Optional[str],
        typer.Option("--device", metavar="DEVICE", help="Prove the measuring on cpu, cuda or cuda:INDEX."),
    ] = None,
) -> None:
    """Tell what this machine can measure, how noisy it is, and what to do about it.

    With --device it also measures work of known cost there, and exits 1 if a figure is wrong.
    """
    from infermeter.core.running.doctor import examine

    if format not in ("table", "json"):
        raise UsageError(f"doctor has no format {format}. Choose table or json.")
    found = examine(python, device)
    if format == "json":
        print_text(json.dumps(found, indent=1) + "\n")
    else:
        print_page(_page(found) + ([_checks(device, found["checks"])] if device else []))
    if any(check["state"] == "failed" for check in found.get("checks", ())):
        raise typer.Exit(1)


def _checks(device: str, checks: list[dict[str, str]]) -> Section:
    rows = [[check["name"], check["state"], check["detail"]] for check in checks]
    states = [check["state"] for check in checks]
    table = Table(["check", "result", "what was seen"], rows, [_TONES[each] for each in states], 1, ("what was seen",))
    notes = (Line(text, _TONES[state]) for state, text in _MEANINGS.items() if state in states)
    return [Line(f"Work of known cost, on {device}", "title"), table, *notes]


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
