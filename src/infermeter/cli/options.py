"""Makes command-line options from their declarations, and turns their values into those of the Python API."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Collection
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter import formats
from infermeter.core.spec.options import MAPPINGS, Option, declared
from infermeter.core.spec.settings import (
    NOT_FOR_TUNE,
    QUALITY_RULES,
    Matching,
    Rules,
    SamplingSettings,
    TuneSettings,
    View,
)

#: The settings that are the options of each command that measures nothing.
_SETTINGS_BY_COMMAND = {"show": (View,), "compare": (Rules, Matching, View)}
_NOT_FOR_BISECT = (
    "git",
    "gpus",
    "cluster",
    "fail_if_undecided",
    "tolerance",
    "same_model",
    "explain",
    "details",
    "allow_different_outputs",
    "keep_inputs",
    *QUALITY_RULES,
)
#: The settings whose values add up when they are repeated. Of any other setting, the last value holds.
_REPEATABLE_SETTINGS = ("predict", "rename", "fail_if_worse")


def _completer(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    """Return a function for shell completion, which gives the choices that begin with what has been typed."""

    def complete(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return complete


Format = Annotated[
    Optional[str],
    typer.Option(
        "--format",
        metavar="NAME",
        help=f"{', '.join(formats.NAMES)}. Default: by -o, or table.",
        autocompletion=_completer(formats.NAMES),
    ),
]
Output = Annotated[
    Optional[Path],
    typer.Option("--output", "-o", metavar="FILE", help="Write here instead of stdout.", readable=False),
]


def options_of(command: str) -> dict[str, Option]:
    """Return the declared options that a command takes, by name."""
    from infermeter.core.spec import registry

    if command == "tune":
        return _without({**declared(TuneSettings), **options_of("run"), **options_of("generate")}, NOT_FOR_TUNE)
    if command == "bisect":
        return _without(options_of("run"), _NOT_FOR_BISECT)
    if registry.workloads_of(command):
        return _measuring_options(command)
    options = {}
    for settings in _SETTINGS_BY_COMMAND.get(command, ()):
        options.update(declared(settings))
    return _without(options, QUALITY_RULES)


def _measuring_options(command: str) -> dict[str, Option]:
    """Return the options of a command that measures: those of its cases, and the settings that its workload has."""
    from infermeter.core.planning.control import control_of
    from infermeter.core.spec import registry

    workload = registry.workloads_of(command)[0]
    control = control_of(workload.name)
    unsupported = list(control.unsupported_settings())
    if control.why_no_energy():
        unsupported += ["energy", "watts"]
    if not workload.can_explain:
        unsupported.append("explain")
    settings = _without({**declared(SamplingSettings), **declared(Rules)}, unsupported)
    view_options = {name: option for name, option in declared(View).items() if name in control.view_options()}
    return {**registry.options_of(command), **settings, **view_options}


def _without(options: dict[str, Option], names: Collection[str]) -> dict[str, Option]:
    """Return the options other than those with these names."""
    return {name: option for name, option in options.items() if name not in names}


def with_options(command: Callable[..., Any], options: dict[str, Option]) -> Callable[..., Any]:
    """Return the command with a signature in which these options replace its `**options`, as Typer reads that."""
    signature = inspect.signature(command, eval_str=True)
    written = signature.parameters.values()
    positional = [parameter for parameter in written if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    keyword_only = [parameter for parameter in written if parameter.kind is parameter.KEYWORD_ONLY]
    generated = [_parameter(name, option) for name, option in options.items()]
    parameters = [*positional, *generated, *keyword_only]

    @wraps(command)
    def wrapper(**arguments: Any) -> Any:
        return command(**arguments)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """Return the function parameter from which Typer makes the flag of a declared option."""
    from infermeter.core.spec import registry

    typer_option = partial(typer.Option, registry.flag(name), help=option.description, show_default=False)
    annotation: Any
    if option.kind == "flag":
        annotation = Annotated[Optional[bool], typer_option()]
    else:  # a list, so that an option given twice is not lost in silence
        choices = tuple(registry.runtimes()) if option.kind == "runtime" else option.choices
        details = typer_option(metavar=option.metavar, autocompletion=_completer(choices))
        annotation = Annotated[Optional[list[str]], details]
    return inspect.Parameter(option.name or name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def api_options(parsed: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given on the command line, in the form that the Python API takes."""
    from infermeter.core.spec import registry

    case_option_kinds = {option.name or name: option.kind for name, option in registry.options().items()}
    options: dict[str, Any] = {}
    for name, value in parsed.items():
        if value is True:
            options[name] = True
        elif value:
            options[name] = _combine_repeats(name, value, case_option_kinds.get(name))
    return options


def _combine_repeats(name: str, texts: list[str], case_option_kind: str | None) -> str | list[str]:
    """Return the value of an option that was given once or more. The kind is None if the option is a setting."""
    if name in _REPEATABLE_SETTINGS or case_option_kind in (*MAPPINGS, "line"):
        return texts
    if case_option_kind is None:
        return texts[-1]
    if case_option_kind == "shapes":  # each `--input` is another argument of the model, and their lists cross
        shapes_by_argument = [text.split(",") for text in texts]
        return ["+".join(shapes) for shapes in itertools.product(*shapes_by_argument)]
    return ",".join(texts)  # any other case option sweeps
