"""The Python API: a function for each command, and the `Report` that they return."""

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
    """What a function of the API found: its `results`, `comparisons`, `findings` and `environment`.

    It prints as tables, to which a notebook adds charts.
    """

    _view: View = PLAIN_VIEW

    @property
    def exit_status(self) -> int:
        """Return the command's exit status.

        It is 0 if all is fine, 1 if a candidate is incorrect or a gate failed, 2 if a check could not run, and 3 if a
        case failed.
        """
        return exit_status(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--format json` prints."""
        return as_document(self, self._view)

    def render(self, format: str = "table", **view: Any) -> str:
        """Return the report as text, and warn of what the format cannot hold. `view` takes options such as `unfold`."""
        text = writer(format, self._chosen_view(view))(self)
        if isinstance(text, bytes):
            raise UsageError(f"{format} is not text. Use save().")
        for loss in losses(format, self):
            warnings.warn(loss, stacklevel=2)
        return text

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each result, and the columns of the CSV."""
        from infermeter.formats.csv import flat_rows

        try:
            import pandas
        except ModuleNotFoundError:
            raise UsageError(f"A data frame needs pandas: {install_line('report')}") from None
        return pandas.DataFrame(flat_rows(self))

    def charts(self) -> dict[str, Any]:
        """Return the charts by name.

        Each shows in a notebook, and has a `title`, a Vega-Lite `spec`, `svg()` and `png()`.
        """
        from infermeter.report.charts import charts_by_chapter

        return {chart.name: chart for chapter in charts_by_chapter(self) for chart in chapter}

    def save(self, path: _File, format: str | None = None, **view: Any) -> None:
        """Write the report to a file, and warn of what the format cannot hold. By default the extension picks that."""
        format = choose_format(format, Path(path))
        check_destinations(inputs_of_record(self), Path(path))
        check_writable(Path(path), format)
        for loss in save(self, format, Path(path), self._chosen_view(view)):
            warnings.warn(loss, stacklevel=2)

    def _chosen_view(self, options: dict[str, Any]) -> View:
        """Return the view that these options ask for, or the report's own if there are none."""
        from infermeter.core.planning.request import parse_settings

        for name in options:
            if name not in declared(View):
                raise UsageError(f"There is no option {name}. {suggestion(name, declared(View))}")
        return parse_settings(View, options) if options else self._view

    def __repr__(self) -> str:
        """Return the tables that the command would print."""
        from infermeter.report.answer import with_input_texts

        return str(writer("table", self._view)(with_input_texts(self))).rstrip("\n")

    def _repr_html_(self) -> str:
        """Return the tables and charts as HTML, which a notebook shows."""
        from infermeter.formats.html import fragment

        return fragment(self, self._view)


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
    if model is None and config is None and options.get("command"):
        model = ANY_COMMAND
    if model is not None and config is None and not name and not overrides:
        return _measure_model("run", model, vs, inputs, dict(options), delivery)
    if model is not None or config is None:
        raise UsageError("run takes a model, or a config with its name and overrides. Give one of them.")
    from infermeter.formats.config import ConfigRequest, plan_config

    changes = _resolve_sides("", vs, inputs, delivery).changes
    plan = plan_config(ConfigRequest(Path(config), overrides, name, dict(options), changes))
    return _measure(plan, {}, replace(delivery, config=Path(config)))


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

    delivery = _delivery(output, format, resume, verbose)
    return _finish(search(os.fspath(model), dict(options), good, bad, delivery))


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
    sides = _resolve_sides(model, None, inputs, delivery)
    with spooling(dict(options)) as spooled:
        return _finish(search(sides.model, spooled(dict(options)), delivery, sides.live))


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
    from infermeter.workloads.op.decorator import case_entries
    from infermeter.workloads.op.listing import list_operators
    from infermeter.workloads.op.planning import Selection, plan_operators

    delivery = _delivery(output, format, resume, verbose)
    tags = [tag] if isinstance(tag, str) else tag
    sides = _resolve_sides(pattern or "*", vs, inputs, delivery)
    request = parse_request(dict(options), sides.changes, "ops")
    if sides.live:
        if suite or from_model:
            raise UsageError("A live operator comes from no suite and no model. Leave suite and from_model out.")
        entries = case_entries({sides.model: sides.live[sides.model].function})
        plan = plan_operators(Selection(tags=tags, live=True), request, lambda _: entries)
        return _measure(plan, sides.live, delivery)
    selection = Selection(sides.model, os.fspath(suite or ""), tags, os.fspath(from_model or ""))
    with open_pool(request.sampling_settings.timeout, verbose) as pool:
        plan = plan_operators(selection, request, partial(list_operators, pool))
        return _measure(plan, {}, delivery, pool)


def check(
    reference: _File,
    *candidates: _File,
    vs: Any = None,
    output: _File | None = None,
    format: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    **options: Unpack[keywords.Check],
) -> Report:
    """Check whether each candidate kernel gives the reference's outputs, and time those that do.

    Each is `file.py:NAME`, a file in KernelBench's layout, or a folder of such files. `vs` adds other forms of the
    reference, as `"runtime=torch-compile"` does.
    """
    from infermeter.workloads.check.planning import plan_check

    if not all(isinstance(name, (str, os.PathLike)) for name in (reference, *candidates)):
        raise UsageError("check runs each kernel in fresh processes, so it takes no live object. Give file.py:NAME.")
    names = [os.fspath(candidate) for candidate in candidates]
    plan = plan_check(os.fspath(reference), names, dict(options), _candidate_list(vs))
    return _measure(plan, {}, _delivery(output, format, resume, verbose))


def load(*paths: _File) -> Report:
    """Read saved results: files, or folders of them."""
    for path in paths:
        if not isinstance(path, (str, os.PathLike)):
            raise UsageError(f"A {type(path).__name__} is not a path. Give each file as an argument of its own.")
    return _as_report(read_files(map(Path, paths)))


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
    allowed_drift = parse_settings(Matching, {"drift": drift}).drift
    ignored_options = _split_names(ignore)
    base_report = _loaded(base)
    if new is not None:
        return _as_report(compare_saved(base_report, _loaded(new), rules, allowed_drift, ignored_options))
    stored_confidences = [comparison.confidence for comparison in base_report.comparisons if comparison.confidence]
    if confidence is None and stored_confidences:
        rules = replace(rules, confidence=stored_confidences[0])
    return _as_report(compare_within(base_report, rules, allowed_drift, ignored_options))


def _loaded(results: _File | Report) -> Report:
    """Return a report as it is, or read it from a path."""
    return results if isinstance(results, Report) else load(results)


def _split_names(names: str | Sequence[str] | None) -> list[str]:
    """Return the single names in a comma list, or in a sequence of such lists."""
    comma_lists = [names] if isinstance(names, str) else list(names or ())
    return [name for comma_list in comma_lists for name in comma_list.split(",")]


@dataclass(frozen=True)
class _Sides:
    """The arguments `model` and `vs`, with a name in place of each live object."""

    model: str
    #: What each candidate changes, as a text or a mapping.
    changes: list[Any]
    #: The live objects behind the names.
    live: dict[str, Program]


def _resolve_sides(model: Any, vs: Any, inputs: Any, delivery: Delivery) -> _Sides:
    """Return the baseline and the candidates in the form that planning takes. Live objects are given names."""
    candidates = _candidate_list(vs)
    if isinstance(model, (str, os.PathLike)):
        if inputs is not None or not all(isinstance(candidate, (str, Mapping)) for candidate in candidates):
            raise UsageError(
                "inputs and live objects in vs go with a live model only. Use file.py:factory for each side."
            )
        return _Sides(os.fspath(model), candidates, {})
    if delivery.resume:
        raise UsageError("resume cannot tell whether a live object is the same as before. Use file.py:factory.")
    live: dict[str, Program] = {}
    model_name = _register_live(model, inputs, live)
    changes: list[Any] = []
    for candidate in candidates:
        if isinstance(candidate, (str, Mapping)):
            changes.append(candidate)
        else:
            changes.append({"model": _register_live(candidate, inputs, live)})
    return _Sides(model_name, changes, live)


def _candidate_list(vs: Any) -> list[Any]:
    """Return the argument `vs` as a list. A pair of a callable and its inputs is one candidate, and not two."""
    if vs is None:
        return []
    is_callable_with_inputs = isinstance(vs, tuple) and len(vs) == 2 and callable(vs[0]) and not callable(vs[1])
    if isinstance(vs, (list, tuple)) and not is_callable_with_inputs:
        return list(vs)
    return [vs]


def _register_live(subject: Any, inputs: Any, live: dict[str, Program]) -> str:
    """Add a callable, or a tuple of one and its own inputs, to `live` under a new name, and return that name."""
    from infermeter.sources.program import as_program

    function = subject[0] if isinstance(subject, tuple) and subject else subject
    if not callable(function):
        raise UsageError(f"A {type(function).__name__} cannot be measured. Pass a model's name, or something to call.")
    name = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
    if name in live:
        name = f"{name}#{len(live) + 1}"
    if inputs is not None and not isinstance(subject, tuple):
        subject = (subject, inputs)
    live[name] = as_program(subject, "run got", {})
    return name


def _delivery(
    output: _File | None, format: str | None, resume: bool, verbose: bool, save: _File | None = None
) -> Delivery:
    """Return where results go, from the arguments that all the measuring functions share."""
    from infermeter.core.running.execution import Delivery

    output_path = None if output is None else Path(output)
    save_folder = None if save is None else Path(save).expanduser()
    return Delivery(output_path, format, resume, verbose, save=save_folder)


def _measure_model(
    command: str, model: Any, vs: Any, inputs: Any, options: dict[str, Any], delivery: Delivery
) -> Report:
    """Plan and measure a model and its candidates as the given command does, and return the report."""
    from infermeter.core.planning.plan import make_plan
    from infermeter.sources.data.spool import spooling

    sides = _resolve_sides(model, vs, inputs, delivery)
    with spooling(options) as spooled:
        changes = [change if isinstance(change, str) else spooled(change) for change in sides.changes]
        plan = make_plan(sides.model, spooled(options), changes, command, sides.live)
        return _measure(plan, sides.live, delivery)


def _measure(plan: Plan, live: dict[str, Program], delivery: Delivery, pool: Pool | None = None) -> Report:
    """Warn of a plan's notes, carry it out, and return the report."""
    from infermeter.core.running.execution import execute

    for note in plan.notes:
        warnings.warn(note, stacklevel=4)
    return _finish(execute(plan, delivery, live, pool), plan.view)


def _finish(execution: Execution, view: View = PLAIN_VIEW) -> Report:
    """Write an execution's output file if that is still to do, and return its report. Raise what interrupted it."""
    if execution.interrupt:
        raise execution.interrupt
    report = _as_report(execution.record, view)
    if path := execution.unwritten:
        try:
            report.save(path, execution.format)
        except OSError as error:
            report.findings.append(Finding("not_saved", f"{path} could not be written: {error.strerror}. Use save()."))
    return report


def _as_report(record: Record, view: View = PLAIN_VIEW) -> Report:
    """Return a record as a report that shows itself in this view."""
    return Report(
        record.runs, record.results, record.comparisons, record.findings, record.bisections, record.tunings, view
    )
