"""The Python API. It mirrors the commands."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from infermeter.core.analysis.problems import exit_status
from infermeter.core.spec.options import declared
from infermeter.core.spec.record import Finding, Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError, install_line, suggestion
from infermeter.formats import choose_format, losses, writer
from infermeter.formats.destinations import check_destinations, inputs_of_record
from infermeter.formats.files import read_files
from infermeter.formats.native import as_document
from infermeter.formats.saving import check_writable, save
from infermeter.workloads.command.declaration import ANY_COMMAND
from infermeter.workloads.generate.declaration import ANY_SERVED

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from infermeter import keywords
    from infermeter.core.planning.plan import Plan
    from infermeter.core.processes.pool import Pool
    from infermeter.core.running.execution import Delivery, Execution
    from infermeter.sources.program import Program

_File = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True, repr=False)
class Report(Record):
    """`results`, `comparisons`, `findings` and `environment`. It prints as tables; a notebook adds charts."""

    _view: View = PLAIN_VIEW

    @property
    def exit_status(self) -> int:
        """The command's exit status: 0 fine, 1 incorrect or a gate failed, 2 a check could not run, 3 a failure."""
        return exit_status(self)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        return as_document(self, self._view)

    def render(self, format: str = "table", **view: Any) -> str:
        """`view` takes the view options, such as `unfold`. A warning tells what the format cannot hold."""
        text = writer(format, self._viewed(view))(self)
        if isinstance(text, bytes):
            raise UsageError(f"{format} is not text. Use save().")
        for loss in losses(format, self):
            warnings.warn(loss, stacklevel=2)
        return text

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each result, and the columns of the CSV."""
        from infermeter.formats.csv import flat_rows

        try:
            import pandas
        except ModuleNotFoundError:
            raise UsageError(f"A data frame needs pandas: {install_line('report')}") from None
        return pandas.DataFrame(flat_rows(self))

    def charts(self) -> dict[str, Any]:
        """By name. Each shows in a notebook, and has `title`, its Vega-Lite `spec`, `svg()` and `png()`."""
        from infermeter.report.charts import charts_by_chapter

        return {chart.name: chart for own in charts_by_chapter(self) for chart in own}

    def save(self, path: _File, format: str | None = None, **view: Any) -> None:
        """Without `format`, the extension decides."""
        format = choose_format(format, Path(path))
        check_destinations(inputs_of_record(self), Path(path))
        check_writable(Path(path), format)
        for loss in save(self, format, Path(path), self._viewed(view)):
            warnings.warn(loss, stacklevel=2)

    def _viewed(self, view: dict[str, Any]) -> View:
        from infermeter.core.planning.request import parse_settings

        for name in view.keys() - declared(View):
            raise UsageError(f"There is no option {name}. {suggestion(name, declared(View))}")
        return parse_settings(View, view) if view else self._view

    def __repr__(self) -> str:
        from infermeter.report.answer import with_input_texts

        return str(writer("table", self._view)(with_input_texts(self))).rstrip("\n")

    def _repr_html_(self) -> str:
        from infermeter.formats.html import fragment

        return fragment(self, self._view)


def _report(record: Record, view: View = PLAIN_VIEW) -> Report:
    return Report(
        record.runs, record.results, record.comparisons, record.findings, record.bisections, record.tunings, view
    )


def run(
    model: Any = None,
    *,
    config: _File | None = None,
    name: str | None = None,
    overrides: Sequence[str] = (),
    vs: Any = None,
    inputs: Any = None,
    save: _File | None = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Run],
) -> Report:
    """Measure a whole model, and compare each of `vs` with it.

    `model` is what the command takes, or a live callable or module, which is called with `inputs` (a
    tuple, a dict or one value) in this process. `vs` is a change (`"dtype=bfloat16"` or
    `{"dtype": "bfloat16"}`), another live object, or a list of these. `options` are the command's, with
    underscores; a list sweeps. Raises `UsageError` for bad input. A case that fails is a failed result.
    In place of `model` it takes a `config`, with a pattern for the `name` of its cases, and dotted `overrides`.
    `save` is a new or empty folder for the measured models.
    """
    delivery = _delivery(output, format, resume, verbose, save)
    model = ANY_COMMAND if model is None and config is None and options.get("command") else model
    if (model is None) == (config is None) or (model is not None and (name or overrides)):
        raise UsageError("run takes a model, or a config with its name and overrides. Give one of them.")
    if config is None:
        return _measure_model("run", model, vs, inputs, dict(options), delivery)
    from infermeter.formats.config import Configured, plan_config

    asked = Configured(Path(config), overrides, name, dict(options), _subjects("", vs, inputs, delivery)[1])
    return _measure(plan_config(asked), {}, replace(delivery, config=Path(config)))


def bisect(
    model: str | os.PathLike[str] = ANY_COMMAND,
    *,
    good: str,
    bad: str = "HEAD",
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Bisect],
) -> Report:
    """Find the commit after `good`, up to `bad`, that made a model or a `command` slower. See `report.bisection`.

    It takes the options of `run`. The gate is `fail_if_slower` (default 5%), or `fail_if_worse`.
    """
    from infermeter.search.bisection.search import search

    return _delivered(search(os.fspath(model), dict(options), good, bad, _delivery(output, format, resume, verbose)))


def tune(
    model: Any,
    *,
    inputs: Any = None,
    save: _File | None = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Tune],
) -> Report:
    """Find the fastest configuration of a model that is still right. See `report.tuning`.

    It takes a `goal`, a `budget` and the options of `run`. One that is given is fixed, and a list is searched.
    A live `model` is a `torch.nn.Module`, with its `inputs`. `save` is a new or empty folder for the winner.
    """
    from infermeter.search.tuning.search import search
    from infermeter.sources.data.spool import spooling

    delivery = _delivery(output, format, resume, verbose, save)
    name, _, live = _subjects(model, None, inputs, delivery)
    with spooling(dict(options)) as spooled:
        return _delivered(search(name, spooled(dict(options)), delivery, live))


def generate(
    model: Any = ANY_SERVED,
    *,
    vs: Any = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Generate],
) -> Report:
    """Measure a language model's generation, or with `url` a server's. It works as `run` does.

    A live `model` is a transformers model. Its prompts are made as the options say.
    """
    return _measure_model("generate", model, vs, None, dict(options), _delivery(output, format, resume, verbose))


def layers(
    model: Any,
    *,
    vs: Any = None,
    inputs: Any = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Layers],
) -> Report:
    """Measure a model layer by layer. It works as `run` does; a live `model` is a `torch.nn.Module`."""
    return _measure_model("layers", model, vs, inputs, dict(options), _delivery(output, format, resume, verbose))


def ops(
    pattern: Any = None,
    *,
    suite: _File | None = None,
    tag: str | Sequence[str] = (),
    from_model: _File | None = None,
    vs: Any = None,
    inputs: Any = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Ops],
) -> Report:
    """Time operators: the built-in ones that match `pattern`, those of a `suite`, or those that a model calls.

    In place of a pattern it takes a live object: a factory under `@infermeter.op`, or an operator with its `inputs`.
    """
    from infermeter.core.planning.request import parse_request
    from infermeter.core.processes.pool import open_pool
    from infermeter.workloads.op.decorator import listed
    from infermeter.workloads.op.listing import list_operators
    from infermeter.workloads.op.planning import Selection, plan_operators

    delivery, tags = _delivery(output, format, resume, verbose), [tag] if isinstance(tag, str) else tag
    name, changes, live = _subjects(pattern or "*", vs, inputs, delivery)
    request = parse_request(dict(options), changes, "ops")
    if live:
        if suite or from_model:
            raise UsageError("A live operator comes from no suite and no model. Leave suite and from_model out.")
        entries = listed({name: live[name].function})
        return _measure(plan_operators(Selection(tags=tags, live=True), request, lambda _: entries), live, delivery)
    selection = Selection(name, os.fspath(suite or ""), tags, os.fspath(from_model or ""))
    with open_pool(request.effort.timeout, verbose) as pool:
        return _measure(plan_operators(selection, request, partial(list_operators, pool)), {}, delivery, pool)


def _delivery(
    output: _File | None, format: str | None, resume: bool, verbose: bool, save: _File | None = None
) -> Delivery:
    from infermeter.core.running.execution import Delivery

    folder = None if save is None else Path(save).expanduser()
    return Delivery(None if output is None else Path(output), format, resume, verbose, save=folder)


def _measure_model(
    command: str, model: Any, vs: Any, inputs: Any, options: dict[str, Any], delivery: Delivery
) -> Report:
    from infermeter.core.planning.plan import make_plan
    from infermeter.sources.data.spool import spooling

    name, changes, live = _subjects(model, vs, inputs, delivery)
    with spooling(options) as spooled:
        changes = [each if isinstance(each, str) else spooled(each) for each in changes]
        return _measure(make_plan(name, spooled(options), changes, command, live), live, delivery)


def _subjects(model: Any, vs: Any, inputs: Any, delivery: Delivery) -> tuple[str, list[Any], dict[str, Program]]:
    """The baseline's name, each candidate's change, and the live objects behind the names."""
    is_pair = isinstance(vs, tuple) and len(vs) == 2 and callable(vs[0]) and not callable(vs[1])
    changes = [] if vs is None else list(vs) if isinstance(vs, (list, tuple)) and not is_pair else [vs]
    live: dict[str, Program] = {}
    if isinstance(model, (str, os.PathLike)):
        if inputs is not None or not all(isinstance(change, (str, Mapping)) for change in changes):
            raise UsageError(
                "inputs and live objects in vs go with a live model only. Use file.py:factory for each side."
            )
        name = os.fspath(model)
    elif delivery.resume:
        raise UsageError("resume cannot tell whether a live object is the same as before. Use file.py:factory.")
    else:
        name = _name_live(model, inputs, live)
        changes = [c if isinstance(c, (str, Mapping)) else {"model": _name_live(c, inputs, live)} for c in changes]
    return name, changes, live


def _measure(plan: Plan, live: dict[str, Program], delivery: Delivery, pool: Pool | None = None) -> Report:
    from infermeter.core.running.execution import execute

    for note in plan.notes:
        warnings.warn(note, stacklevel=4)
    return _delivered(execute(plan, delivery, live, pool), plan.view)


def _delivered(done: Execution, view: View = PLAIN_VIEW) -> Report:
    if done.interrupt:
        raise done.interrupt
    report = _report(done.record, view)
    if path := done.unwritten:
        try:
            report.save(path, done.format)
        except OSError as error:
            report.findings.append(Finding("not_saved", f"{path} could not be written: {error.strerror}. Use save()."))
    return report


def _name_live(given: Any, inputs: Any, live: dict[str, Program]) -> str:
    """Enter a live object under a name of its own."""
    from infermeter.sources.program import as_program

    function = given[0] if isinstance(given, tuple) and given else given
    if not callable(function):
        raise UsageError(f"A {type(function).__name__} cannot be measured. Pass a model's name, or something to call.")
    stem = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
    name = stem if stem not in live else f"{stem}#{len(live) + 1}"
    live[name] = as_program(given if inputs is None or isinstance(given, tuple) else (given, inputs), "run got", {})
    return name


def load(*paths: _File) -> Report:
    """Read saved results: files, or folders of them."""
    for path in (each for each in paths if not isinstance(each, (str, os.PathLike))):
        raise UsageError(f"A {type(path).__name__} is not a path. Give each file as an argument of its own.")
    return _report(read_files(map(Path, paths)))


def compare(
    base: _File | Report,
    new: _File | Report | None = None,
    *,
    confidence: str | float | None = None,
    margin: str | float | None = None,
    fail_if_slower: str | float | None = None,
    fail_if_worse: str | Sequence[str] | Mapping[str, str | float] | None = None,
    fail_if_undecided: bool = False,
    drift: str | float | None = None,
    ignore: str | Sequence[str] = (),
) -> Report:
    """Compare two saved results, or the two that one file holds."""
    from infermeter.core.analysis.saved import compare_saved, compare_within
    from infermeter.core.planning.request import parse_settings
    from infermeter.core.spec.settings import Matching, Rules

    gates = {"fail_if_slower": fail_if_slower, "fail_if_worse": fail_if_worse, "fail_if_undecided": fail_if_undecided}
    rules = parse_settings(Rules, {"confidence": confidence, "margin": margin, **gates})
    if rules.fail_if_undecided and new is not None and not rules.has_gate:
        raise UsageError("--fail-if-undecided needs a gate. Add --fail-if-slower or --fail-if-worse.")
    allowance = parse_settings(Matching, {"drift": drift}).drift
    names = [name for text in ([ignore] if isinstance(ignore, str) else ignore or ()) for name in text.split(",")]
    first = base if isinstance(base, Report) else load(base)
    if new is None:
        stored = next((each.confidence for each in first.comparisons if each.confidence), None)
        rules = replace(rules, confidence=stored) if stored and confidence is None else rules
        return _report(compare_within(first, rules, allowance, names))
    return _report(compare_saved(first, new if isinstance(new, Report) else load(new), rules, allowance, names))
