"""The commands that read saved results: `show` and `compare`."""

import gc
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.options import Format, Output, api_options
from infermeter.cli.output import deliver, print_outcome, print_warnings
from infermeter.core.spec.options import declared
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.formats import choose_format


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

    gc.disable()  # all that is made is kept until the command ends
    format = _checked_format(format, output, files)
    record = load(*files)
    is_delivered = _deliver_saved(record, format, output, _parse_view(options))
    raise typer.Exit(0 if is_delivered else 2)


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

    gc.disable()  # all that is made is kept until the command ends
    format = _checked_format(format, output, [base, new or base])
    view = _parse_view(options)
    other_options = {name: value for name, value in options.items() if name not in declared(View)}
    report = api.compare(base, new, ignore=ignore or (), **api_options(other_options))
    is_delivered = _deliver_saved(report, format, output, view)
    print_outcome(report, format, output)
    if report.exit_status:
        raise typer.Exit(report.exit_status)
    raise typer.Exit(0 if is_delivered else 2)


def _checked_format(format: Optional[str], output: Optional[Path], inputs: list[Path]) -> str:
    """Return the output format. Raise `UsageError` if the output file cannot be written, or is one of the inputs."""
    from infermeter.formats.destinations import Input, check_destinations
    from infermeter.formats.saving import check_writable

    format = choose_format(format, output)
    if output:
        check_destinations((Input("results", path) for path in inputs if not path.is_dir()), output)
        check_writable(output, format)
    return format


def _parse_view(options: dict[str, Any]) -> View:
    """Return the view that a command's options ask for."""
    view_options = api_options({name: options[name] for name in declared(View)})
    if not view_options:
        return PLAIN_VIEW
    from infermeter.core.planning.request import parse_settings  # a plain `show` is spared this import

    view: View = parse_settings(View, view_options)
    return view


def _deliver_saved(record: Record, format: str, output: Optional[Path], view: View) -> bool:
    """Print or write saved results, unless that would overwrite something needed. Return whether it worked."""
    from infermeter.formats.destinations import check_destinations, inputs_of_record
    from infermeter.formats.saving import check_loses_nothing

    if output:
        check_destinations(inputs_of_record(record), output)
        check_loses_nothing(record, format, output, view)
    if output or format not in ("table", "markdown", "html"):  # nobody would read the findings there
        print_warnings(record)
    return deliver(record, format, output, view)
