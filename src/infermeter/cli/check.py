"""The command `check`, which checks kernels against a reference and times those that are correct."""

from typing import Annotated, Any, Optional

import typer

from infermeter.cli.measuring import DryRun, Resume, Verbose, begin_measuring, list_cases, measure_and_exit
from infermeter.cli.options import Format, Output, api_options


def check(
    reference: Annotated[
        str,
        typer.Argument(metavar="REFERENCE", help="A file in KernelBench's layout, a folder of them, or file.py:NAME."),
    ],
    candidates: Annotated[
        Optional[list[str]],
        typer.Argument(metavar="CANDIDATE...", help="A file with ModelNew, a folder of them, or file.py:NAME."),
    ] = None,
    vs: Annotated[
        Optional[list[str]],
        typer.Option("--vs", metavar="OPTION=VALUE", help="Time the reference with this changed too."),
    ] = None,
    *,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Check whether a kernel is correct, and whether it is faster than its reference.

    It runs the files that it is given, and is not a sandbox.

    \b
    Examples:
      infermeter check problem.py mine.py --set batch_size=64
      infermeter check problems/ solutions/ --device cuda --format summary
      infermeter check ops.py:naive ops.py:fused --input 128x1024 --vs runtime=torch-compile
    """
    from infermeter.workloads.check.planning import plan_check

    plan = plan_check(reference, candidates or [], api_options(options), vs or [])
    if dry_run:
        list_cases(plan, format, output)
    else:
        measure_and_exit(plan, begin_measuring(format, output, resume, verbose))
