"""Command-line options, made from their one declaration."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter import formats
from infermeter.core.spec.options import MAPPINGS, Option, declared
from infermeter.core.spec.settings import (
    NOT_FOR_TUNE,
    QUALITY_RULES,
    Aim,
    Matching,
    Rules,
    SamplingSettings,
    View,
)

_SETTINGS = {"show": (View,), "compare": (Rules, Matching, View)}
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


def _starting_with(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return complete


Format = Annotated[
    Optional[str],
    typer.Option(
        "--format",
        metavar="NAME",
        help=f"{', '.join(formats.NAMES)}. Default: by -o, or table.",
        autocompletion=_starting_with(formats.NAMES),
    ),
]
Output = Annotated[
    Optional[Path],
    typer.Option("--output", "-o", metavar="FILE", help="Write here instead of stdout.", readable=False),
]


def _parameter(name: str, option: Option) -> inspect.Parameter:
    from infermeter.core.spec import registry

    choices = tuple(registry.runtimes()) if option.kind == "runtime" else option.choices
    help = option.description
    declare = partial(typer.Option, registry.flag(name), help=help, show_default=False)
    annotation: Any
    if option.kind == "flag":
        annotation = Annotated[Optional[bool], declare()]
    else:  # a list, so that an option given twice is not lost in silence
        annotation = Annotated[
            Optional[list[str]], declare(metavar=option.metavar, autocompletion=_starting_with(choices))
        ]
    return inspect.Parameter(option.name or name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_options(command: Callable[..., Any], options: dict[str, Option]) -> Callable[..., Any]:
    """The command with these options, in place of its `**options`."""
    signature = inspect.signature(command, eval_str=True)
    first = [each for each in signature.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    last = [each for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
    parameters = [*first, *(_parameter(name, option) for name, option in options.items()), *last]
    made = update_wrapper(lambda **given: command(**given), command)
    made.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    made.__annotations__ = {each.name: each.annotation for each in parameters}
    return made


def options_of(command: str) -> dict[str, Option]:
    """The declared options that a command takes."""
    from infermeter.core.planning.control import control_of
    from infermeter.core.spec import registry

    if command == "tune":
        every = {**declared(Aim), **options_of("run"), **options_of("generate")}
        return {name: option for name, option in every.items() if name not in NOT_FOR_TUNE}
    if command == "bisect":
        return {name: option for name, option in options_of("run").items() if name not in _NOT_FOR_BISECT}
    if not (workloads := registry.workloads_of(command)):
        settings = (pair for each in _SETTINGS.get(command, ()) for pair in declared(each).items())
        return {name: option for name, option in settings if name not in QUALITY_RULES}
    control = control_of(workloads[0].name)
    unmeasured: tuple[str, ...] = ("energy", "watts") if control.why_no_energy() else ()
    unmeasured += ("explain",) * (not workloads[0].can_explain)
    effort = {name: option for name, option in declared(SamplingSettings).items() if name not in unmeasured}
    return {
        **registry.options_of(command),
        **effort,
        **declared(Rules),
        **{name: each for name, each in declared(View).items() if name in control.view_options()},
    }


def given(options: dict[str, Any]) -> dict[str, Any]:
    """As the Python API takes them. A case option other than --input sweeps if it is repeated; else the last holds."""
    from infermeter.core.spec import registry

    kinds = {option.name or name: option.kind for name, option in registry.options().items()}

    def value(name: str, texts: Any) -> Any:
        if texts is True or name in ("predict", "rename", "fail_if_worse") or kinds.get(name) in (*MAPPINGS, "line"):
            return texts
        if kinds.get(name) == "shapes":  # each is another argument
            return list(map("+".join, itertools.product(*(text.split(",") for text in texts))))
        return ",".join(texts) if name in kinds else texts[-1]

    return {name: value(name, texts) for name, texts in options.items() if texts}
