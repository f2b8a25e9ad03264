"""Command-line options, made from their one declaration."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Optional, TypeVar

import typer

from infermeter import formats
from infermeter.spec import registry
from infermeter.spec.options import MAPPINGS, Option
from infermeter.spec.registry import flag

_Command = TypeVar("_Command", bound=Callable[..., Any])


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
    choices = tuple(registry.runtimes()) if option.kind == "runtime" else option.choices
    help = option.description
    declare = partial(typer.Option, flag(name), help=help, show_default=False)
    annotation: Any
    if option.kind == "flag":
        annotation = Annotated[Optional[bool], declare()]
    else:  # a list, so that an option given twice is not lost in silence
        annotation = Annotated[
            Optional[list[str]], declare(metavar=option.metavar, autocompletion=_starting_with(choices))
        ]
    return inspect.Parameter(option.name or name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_options(*declared: dict[str, Option]) -> Callable[[_Command], _Command]:
    """Give a command these options, in place of its `**options`."""

    def add(command: _Command) -> _Command:
        signature = inspect.signature(command, eval_str=True)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        added = [_parameter(name, option) for options in declared for name, option in options.items()]
        first, last = (
            [p for p in own if p.kind is not p.KEYWORD_ONLY],
            [p for p in own if p.kind is p.KEYWORD_ONLY],
        )
        command.__signature__ = signature.replace(parameters=[*first, *added, *last])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return command

    return add


def given(options: dict[str, Any]) -> dict[str, Any]:
    """As the Python API takes them. A case option that is given twice sweeps; of another, the last holds."""
    kinds = {option.name or name: option.kind for name, option in registry.options().items()}

    def value(name: str, texts: Any) -> Any:
        if texts is True or name in ("predict", "rename") or kinds.get(name) in MAPPINGS:
            return texts
        return ",".join(texts) if name in kinds else texts[-1]

    return {name: value(name, texts) for name, texts in options.items() if texts}
