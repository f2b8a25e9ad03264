"""The command `doctor`, which reports on this machine."""

import json
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.output import print_page, print_text
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.errors import UsageError
from infermeter.report.page import Line, Page, Section, Table, Tone

_TONE_BY_STATE: dict[str, Tone] = {"passed": "good", "failed": "bad", "unclear": "doubt", "skipped": "aside"}
_ADVICE_BY_STATE = {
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
    examination = examine(python, device)
    if format == "json":
        print_text(json.dumps(examination, indent=1) + "\n")
    else:
        print_page(_page(examination, device))
    if any(check["state"] == "failed" for check in examination.get("checks", ())):
        raise typer.Exit(1)


def _page(examination: dict[str, Any], device: Optional[str]) -> Page:
    """Return the whole examination as a page. The checks of known work are there only if a device was given."""
    page = [
        _list_section("Machine", _describe_machine(examination["environment"])),
        _availability_section("Runtimes", examination["runtimes"]),
        _availability_section("Meters", examination["meters"]),
        _list_section("Noise, on a fixed piece of work", _describe_noise(examination["noise"])),
        _list_section("Advice", examination["advice"] or ["Nothing to change."]),
    ]
    if device:
        page.append(_checks_section(device, examination["checks"]))
    return page


def _list_section(title: str, texts: list[str]) -> Section:
    """Return a title with an indented line for each text."""
    return [Line(title, "title"), *(Line(text, depth=1) for text in texts)]


def _describe_machine(environment: dict[str, Any]) -> list[str]:
    """Return a line each on the processor, the memory, the GPUs and the interpreter."""
    cpu, system = environment["cpu"], environment["os"]
    memory = quantity(environment["memory"], "B")
    if memory_limit := environment["container"]["memory_limit"]:
        memory += f", limited to {quantity(memory_limit, 'B')}"
    gpu_names = ", ".join(gpu["name"] for gpu in environment["gpus"])
    return [
        f"CPU: {cpu['name']}, {cpu['usable_cores']} of {cpu['logical_cores']} cores usable",
        f"Memory: {memory}",
        f"GPU: {gpu_names or 'none found'}",
        f"Python {environment['python']['version']} on {system['system']} {system['release']}",
    ]


def _describe_noise(noise: dict[str, float]) -> list[str]:
    """Return lines on how much timings vary here, and on how small a difference a short comparison can show."""
    return [
        f"Between calls: {rough_percent(noise['between_calls'])} (interquartile range)",
        f"Between processes: {rough_percent(noise['between_processes'])} (deviation)",
        f"{noise['sampled']:.1f} s of --vs pinned a ratio to within {rough_percent(noise['resolution'])}",
    ]


def _availability_section(title: str, parts: dict[str, dict[str, Any]]) -> Section:
    """Return a section that says of each runtime or meter whether it can be used here."""
    section: Section = [Line(title, "title")]
    for name, part in parts.items():
        if part["available"]:
            section.append(Line(f"{name}: {part['detail']}", depth=1))
        else:
            section.append(Line(f"{name}: no; {part['detail']}", "doubt", depth=1))
    return section


def _checks_section(device: str, checks: list[dict[str, str]]) -> Section:
    """Return a table of the checks on work of known cost, with advice for any that are unclear or failed."""
    rows = [[check["name"], check["state"], check["detail"]] for check in checks]
    states = [check["state"] for check in checks]
    tones = [_TONE_BY_STATE[state] for state in states]
    table = Table(["check", "result", "what was seen"], rows, tones, 1, ("what was seen",))
    advice = [Line(text, _TONE_BY_STATE[state]) for state, text in _ADVICE_BY_STATE.items() if state in states]
    return [Line(f"Work of known cost, on {device}", "title"), table, *advice]
