"""The command `ops`, which times operators."""

from functools import partial
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.measuring import Resume, Verbose, Versus, begin_measuring, list_cases, measure_and_exit
from infermeter.cli.options import Format, Output, api_options


def ops(
    pattern: Annotated[
        Optional[str], typer.Argument(metavar="[PATTERN]", help="A part of an operator's name, or a glob.")
    ] = None,
    suite: Annotated[
        Optional[str], typer.Option("--suite", metavar="FILE.py", help="Your operators. Default: the built-in ones.")
    ] = None,
    tag: Annotated[
        Optional[list[str]],
        typer.Option("--tag", metavar="TAG", help="A tag, or all. Default: short if built in, else all."),
    ] = None,
    from_model: Annotated[
        Optional[str], typer.Option("--from", metavar="MODEL", help="The operators that this model calls.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", "--dry-run", help="List the cases, and measure nothing.")] = False,
    vs: Versus = None,
    *,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Time operators: the built-in ones, your own, or those that a model calls.

    --device and --direction select cases. --dtype and --set replace declared values.

    \b
    Examples:
      infermeter ops fake_quantize
      infermeter ops --suite my_ops.py --python ../before/bin/python --vs python=../after/bin/python
      infermeter ops naive --suite my_ops.py --vs op=blocked
      infermeter ops --from FacebookAI/roberta-base --seq 128 --random-weights
    """
    from infermeter.core.planning.request import parse_request
    from infermeter.core.processes.pool import open_pool
    from infermeter.formats import choose_format
    from infermeter.workloads.op.listing import list_operators
    from infermeter.workloads.op.planning import Selection, plan_operators

    request = parse_request(api_options(options), vs or [], "ops")
    choose_format(format, output)  # this refuses a bad format before any worker starts
    selection = Selection(pattern, suite, tag or (), from_model)
    with open_pool(request.sampling_settings.timeout, verbose) as pool:
        plan = plan_operators(selection, request, partial(list_operators, pool))
        if listing:
            list_cases(plan, format, output)
        else:
            measure_and_exit(plan, begin_measuring(format, output, resume, verbose), pool)
