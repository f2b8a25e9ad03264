"""The command `bisect`, which finds the commit that made a case worse."""

from typing import Annotated, Any

import typer

from infermeter.cli.measuring import Resume, Verbose, begin_measuring, report_and_exit
from infermeter.cli.options import Format, Output, api_options
from infermeter.core.spec.settings import PLAIN_VIEW
from infermeter.errors import UsageError


def bisect(
    good: Annotated[str, typer.Option("--good", metavar="REV", help="A revision from before the change.")],
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="As for run. Or give --command.", show_default=False)
    ] = "",
    bad: Annotated[str, typer.Option("--bad", metavar="REV", help="A revision from after it.")] = "HEAD",
    *,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Find the commit that made a model or a command slower or larger.

    The gate says what counts as worse. Default: --fail-if-slower 5%.

    \b
    Examples:
      infermeter bisect bench.py:encoder --good v1.0 --bad HEAD --fail-if-slower 5%
      infermeter bisect --command 'python infer.py' --good v1.0 --fail-if-worse peak_memory=10%
    """
    from infermeter.search.bisection.search import search
    from infermeter.workloads.command.declaration import ANY_COMMAND

    if not model and not options["command"]:
        raise UsageError("bisect takes a MODEL or a --command. See --help.")
    delivery = begin_measuring(format, output, resume, verbose)
    execution = search(model or ANY_COMMAND, api_options(options), good, bad, delivery)
    report_and_exit(execution, delivery, PLAIN_VIEW, resumed_unit="steps")
