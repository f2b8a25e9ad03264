"""What the measuring commands share: their own options, and carrying out a plan."""

import signal
import sys
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, NoReturn, Optional

import typer

from infermeter.cli.output import deliver, print_page, print_text, tell, tell_outcome
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError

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

_STOPPING = (signal.SIGINT, signal.SIGTERM)


class _Stopped(KeyboardInterrupt):
    """The argument is the signal's number."""


def _stop(number: int, frame: Optional[FrameType]) -> None:
    for each in _STOPPING:
        signal.signal(each, signal.SIG_DFL)  # a second one ends us at once, and the janitor cleans up
    raise _Stopped(number)


def _tell_notes(plan: "Plan") -> None:
    for note in plan.notes:
        tell(f"note: {note}")


def list_cases(plan: "Plan", format: Optional[str], output: Optional[Path]) -> None:
    from infermeter.formats import choose_format
    from infermeter.report.listing import listing_document, listing_page

    _tell_notes(plan)
    planned = [(group.cases[0], group.known, group.changes[1:]) for group in plan.groups]
    if output or choose_format(format, None) not in ("table", "json"):
        raise UsageError("A list of cases is printed, as a table or as json. Leave -o and --format out.")
    print_text(listing_document(planned)) if format == "json" else print_page(listing_page(planned))


def measure(
    plan: "Plan",
    format: Optional[str],
    output: Optional[Path],
    resume: bool,
    verbose: bool,
    pool: Optional["Pool"] = None,
    save: Optional[Path] = None,
    config: Optional[Path] = None,
) -> NoReturn:
    from infermeter.core.running.execution import execute

    _tell_notes(plan)
    delivery = replace(begin(format, output, resume, verbose, save), config=config)
    conclude(execute(plan, delivery, pool=pool), delivery, plan.view, f" of {len(plan.groups)} cases")


def begin(
    format: Optional[str], output: Optional[Path], resume: bool, verbose: bool, save: Optional[Path] = None
) -> "Delivery":
    """From here on, a signal ends the measuring and keeps what is finished."""
    from infermeter.core.running.execution import Delivery

    for number in _STOPPING:
        signal.signal(number, _stop)
    return Delivery(output, format, resume, verbose, ["infermeter", *sys.argv[1:]], save)


def conclude(done: "Execution", delivery: "Delivery", view: View, counted: str) -> NoReturn:
    """`counted` follows the number of things that were resumed."""
    from infermeter.core.analysis.problems import exit_status
    from infermeter.report.saving import saved_section

    output, resume, save = delivery.output, delivery.resume, delivery.save
    record, format, journal = done.record, done.format, output and not done.unwritten
    stopped = 128 + (done.interrupt.args or [signal.SIGINT])[0] if done.interrupt else 0
    saved = all(finding.code != "not_saved" for finding in record.findings)
    if record.results and not journal:
        saved = deliver(record, format, output, view)
    elif record.results and (format != "jsonl" or not saved):
        deliver(record, "table" if format == "jsonl" else format, None, view)
    if record.results and output and saved and sys.stdout.isatty() and (not journal or format == "jsonl"):
        deliver(record, "table", None, view)  # for the person who is watching
    elif record.results:
        tell_outcome(record, format, output)
    if save and (output or format != "table"):
        for line in saved_section(record):
            tell(getattr(line, "text", ""))
    for finding in record.findings if journal or output or format != "table" else ():
        tell(f"warning: {finding.message}")
    if done.kept:
        resumed = f" {done.resumed}{counted} were there already." if resume else ""
        tell(f"Kept in {done.journal}.{resumed}")
    unsaved = any(finding.code == "model_not_saved" for finding in record.findings)
    if stopped:
        tell("Stopped. To go on, run the same command with --resume.")
    raise typer.Exit(stopped or exit_status(record) or (0 if saved and not unsaved else 2))
