"""`infermeter show` and `infermeter compare`."""

import gc
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.options import Format, Output, given
from infermeter.cli.output import deliver, tell, tell_outcome
from infermeter.core.spec.options import declared
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.formats import choose_format


def _check_output(format: Optional[str], output: Optional[Path], inputs: list[Path]) -> str:
    from infermeter.formats.destinations import Input, check_destinations
    from infermeter.formats.saving import check_writable

    gc.disable()  # all that is made is kept until the command ends
    format = choose_format(format, output)
    if output:
        check_destinations((Input("results", path) for path in inputs if not path.is_dir()), output)
        check_writable(output, format)
    return format


def _view(options: dict[str, Any]) -> View:
    """It takes its own options away."""
    own = given({name: options.pop(name) for name in declared(View)})
    if not own:
        return PLAIN_VIEW
    from infermeter.core.planning.request import parse_settings

    view: View = parse_settings(View, own)
    return view


def _deliver(record: Record, format: str, output: Optional[Path], view: View) -> int:
    from infermeter.formats.destinations import check_destinations, inputs_of_record
    from infermeter.formats.saving import check_loses_nothing

    if output:
        check_destinations(inputs_of_record(record), output)
        check_loses_nothing(record, format, output, view)
    if output or format not in ("table", "markdown", "html"):  # where nobody would read them
        for finding in record.findings:
            tell(f"warning: {finding.message}")
    return 0 if deliver(record, format, output, view) else 2


def show(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Result files, folders of them, or - for stdin.", readable=False),
    ],
    *,
    format: Format = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Print saved results, ours or another tool's, or write them in another format.

    \b
    Examples:
      infermeter show .infermeter
      infermeter show results.jsonl --format markdown
      infermeter show benchmark.json vit-profile.txt -o report.html
      infermeter show results.jsonl --format optimum-benchmark
    """
    from infermeter.api import load

    format = _check_output(format, output, files)
    raise typer.Exit(_deliver(load(*files), format, output, _view(options)))


def compare(
    base: Annotated[
        Path,
        typer.Argument(metavar="BASE", help="The earlier results, or a file that holds both.", readable=False),
    ],
    new: Annotated[Optional[Path], typer.Argument(metavar="[NEW]", help="The later results.", readable=False)] = None,
    *,
    ignore: Annotated[
        Optional[list[str]],
        typer.Option("--ignore", metavar="OPTION", help="Match cases that differ in this."),
    ] = None,
    format: Format = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Compare two saved results.

    Runs made at different times can show only large differences. `run --vs` shows small ones.

    \b
    Examples:
      infermeter compare before.jsonl after.jsonl
      infermeter compare main.jsonl pr.jsonl --fail-if-slower 20% --format markdown
    """
    from infermeter import api

    format = _check_output(format, output, [base, new or base])
    view = _view(options)
    report = api.compare(base, new, ignore=ignore or (), **given(options))
    undelivered = _deliver(report, format, output, view)
    tell_outcome(report, format, output)
    raise typer.Exit(report.exit_status or undelivered)
