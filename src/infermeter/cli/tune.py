"""The command `tune`."""

import json
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.measuring import Resume, Verbose, begin, conclude
from infermeter.cli.options import Format, Output, given
from infermeter.cli.output import print_page, print_text, tell
from infermeter.core.spec.settings import View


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
    from infermeter.search.tuning import search as tuning

    delivery = begin(format, output, resume, verbose, save)
    if not dry_run:
        done = tuning.search(model, given(options), delivery, {}, tell)
        conclude(done, delivery, View(details=bool(options["details"])), " steps")
    from infermeter.report.page import Line, Page

    lists = dict(zip(("candidates", "settings"), tuning.candidates(model, given(options), delivery, {})))
    if format == "json":
        plain = {name: [{"change": e.change, "reason": e.obstacle or None} for e in own] for name, own in lists.items()}
        print_text(json.dumps(plain, indent=1) + "\n")
        return
    titles = ("Candidates, the cheapest first", "Settings, which the best of them get")
    page: Page = []
    for title, own in zip(titles, lists.values()):
        lines = (Line(each.change + (each.obstacle and f" ({each.obstacle})"), depth=1) for each in own)
        page.append([Line(title, "title"), *lines])
    print_page(page)
