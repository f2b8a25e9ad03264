"""What the measuring commands share: their own options, and carrying out a plan."""

import signal
import sys
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, NoReturn, Optional

import typer

from infermeter.cli.output import deliver, print_outcome, print_page, print_text, print_to_stderr, print_warnings
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError
from infermeter.report.page import Line

if TYPE_CHECKING:
    from infermeter.core.planning.plan import Plan
    from infermeter.core.processes.pool import Pool
    from infermeter.core.running.execution import Delivery, Execution

Versus = Annotated[
    Optional[list[str]],
    typer.Option("--vs", metavar="OPTION=VALUE", help="Compare with the same, but with this changed."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Skip the cases that an earlier run finished.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the cases, and measure nothing.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Pass on what workers print, to stderr.")]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def list_cases(plan: "Plan", format: Optional[str], output: Optional[Path]) -> None:
    """Print a plan's cases, as a table or as JSON, and measure nothing."""
    from infermeter.formats import choose_format
    from infermeter.report.listing import listing_document, listing_page

    _print_notes(plan)
    planned = [(group.cases[0], group.known, group.changes[1:]) for group in plan.groups]
    if output or choose_format(format, None) not in ("table", "json"):
        raise UsageError("A list of cases is printed, as a table or as json. Leave -o and --format out.")
    if format == "json":
        print_text(listing_document(planned))
    else:
        print_page(listing_page(planned))


def begin_measuring(
    format: Optional[str],
    output: Optional[Path],
    resume: bool,
    verbose: bool,
    save: Optional[Path] = None,
    config: Optional[Path] = None,
) -> "Delivery":
    """Return where the results go. From now on, SIGINT and SIGTERM end the measuring and keep what is finished."""
    from infermeter.core.running.execution import Delivery

    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    command_line = ["infermeter", *sys.argv[1:]]
    return Delivery(output, format, resume, verbose, command=command_line, save=save, config=config)


def measure_and_exit(plan: "Plan", delivery: "Delivery", pool: Optional["Pool"] = None) -> NoReturn:
    """Carry out a plan, show or write its results, and exit with the status that they call for."""
    from infermeter.core.running.execution import execute

    _print_notes(plan)
    execution = execute(plan, delivery, pool=pool)
    report_and_exit(execution, delivery, plan.view, resumed_unit=f"of {len(plan.groups)} cases")


def report_and_exit(execution: "Execution", delivery: "Delivery", view: View, resumed_unit: str) -> NoReturn:
    """Show or write what was measured, say where it is kept, and exit with the status that it calls for.

    `resumed_unit` follows the number of things that `--resume` found, as in "3 steps" or "3 of 8 cases".
    """
    from infermeter.report.saving import saved_section

    record = execution.record
    is_written = not _has_finding(record, "not_saved")
    if record.results:
        is_written = _deliver_results(execution, delivery.output, view, is_journal_intact=is_written)
    if delivery.output or execution.format != "table":  # a printed table holds these already
        if delivery.save:
            for line in saved_section(record):
                print_to_stderr(line.text if isinstance(line, Line) else "")
        print_warnings(record)
    if execution.kept:
        message = f"Kept in {execution.journal}."
        if delivery.resume:
            message += f" {execution.resumed} {resumed_unit} were there already."
        print_to_stderr(message)
    if execution.interrupt:
        print_to_stderr("Stopped. To go on, run the same command with --resume.")
    raise typer.Exit(_exit_status(execution, is_written))


def _deliver_results(execution: "Execution", output: Optional[Path], view: View, is_journal_intact: bool) -> bool:
    """Write or print the results in the format that was asked for, and return whether they went where they should."""
    record, format = execution.record, execution.format
    output_is_journal = output is not None and not execution.unwritten
    if not output_is_journal:
        is_written = deliver(record, format, output, view)
        is_printed = output is None or not is_written
    else:  # the file was written as the results came
        is_written = is_journal_intact
        is_printed = format != "jsonl" or not is_written
        if is_printed:
            deliver(record, "table" if format == "jsonl" else format, None, view)
    if not is_printed and sys.stdout.isatty():
        deliver(record, "table", None, view)  # for the person who is watching
    else:
        print_outcome(record, format, output)
    return is_written


def _exit_status(execution: "Execution", is_written: bool) -> int:
    """Return the status of an interrupt, or else of the results, or else 2 if something could not be saved."""
    from infermeter.core.analysis.problems import exit_status

    if execution.interrupt:
        signal_number: int = execution.interrupt.args[0] if execution.interrupt.args else signal.SIGINT
        return 128 + signal_number
    if status := exit_status(execution.record):
        return status
    if not is_written or _has_finding(execution.record, "model_not_saved"):
        return 2
    return 0


def _has_finding(record: Record, code: str) -> bool:
    """Return whether the record as a whole has a finding with this code."""
    return any(finding.code == code for finding in record.findings)


def _print_notes(plan: "Plan") -> None:
    """Print a plan's notes on options that have no effect."""
    for note in plan.notes:
        print_to_stderr(f"note: {note}")


class _SignalInterrupt(KeyboardInterrupt):
    """An interrupt by a signal, whose number is the argument."""


def _interrupt(signal_number: int, frame: Optional[FrameType]) -> None:
    """Handle a signal by raising an interrupt. A second signal ends the process at once, and the janitor cleans up."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    raise _SignalInterrupt(signal_number)
