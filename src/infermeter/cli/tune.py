"""The command `tune`, which searches for the fastest configuration that is still right."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional

import typer

from infermeter.cli.measuring import Resume, Verbose, begin_measuring, report_and_exit
from infermeter.cli.options import Format, Output, api_options
from infermeter.cli.output import print_page, print_text, print_to_stderr
from infermeter.core.spec.settings import View
from infermeter.report.page import Line, Section

if TYPE_CHECKING:
    from infermeter.search.tuning.space import Proposal


def tune(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hub id, a folder, an .onnx file, or file.py:factory.")
    ],
    *,
    save: Annotated[
        Optional[Path], typer.Option("--save", metavar="FOLDER", help="Write the winner here, with a predict.py.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the candidates, and measure nothing.")] = False,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Find the fastest configuration that is still right, and save it.

    A case option that you give is fixed, and a list is searched.

    \b
    Examples:
      infermeter tune distilbert/distilbert-base-uncased-finetuned-sst-2-english --data dev.tsv --save tuned/
      infermeter tune sentence-transformers/all-MiniLM-L6-v2 --data texts.txt --goal throughput --budget 5m
      infermeter tune bench.py:encoder --set block=32,64,128
    """
    from infermeter.search.tuning.search import list_proposals, search

    delivery = begin_measuring(format, output, resume, verbose, save)
    if dry_run:
        candidates, settings = list_proposals(model, api_options(options), delivery, live={})
        _print_proposals(candidates, settings, format)
    else:
        execution = search(model, api_options(options), delivery, live={}, log=print_to_stderr)
        report_and_exit(execution, delivery, View(details=bool(options["details"])), resumed_unit="steps")


def _print_proposals(candidates: list["Proposal"], settings: list["Proposal"], format: Optional[str]) -> None:
    """Print what a search would try, as JSON or as two lists."""
    if format == "json":
        document = {"candidates": _proposals_as_json(candidates), "settings": _proposals_as_json(settings)}
        print_text(json.dumps(document, indent=1) + "\n")
        return
    candidates_section = _proposals_section("Candidates, the cheapest first", candidates)
    settings_section = _proposals_section("Settings, which the best of them get", settings)
    print_page([candidates_section, settings_section])


def _proposals_as_json(proposals: list["Proposal"]) -> list[dict[str, Optional[str]]]:
    """Return each proposal's change, with the reason why it cannot be tried, if there is one."""
    return [{"change": proposal.change, "reason": proposal.obstacle or None} for proposal in proposals]


def _proposals_section(title: str, proposals: list["Proposal"]) -> Section:
    """Return a title with a line for each proposal, which ends in any obstacle to it."""
    section: Section = [Line(title, "title")]
    for proposal in proposals:
        text = f"{proposal.change} ({proposal.obstacle})" if proposal.obstacle else proposal.change
        section.append(Line(text, depth=1))
    return section
