"""The one check of where a command may write: no output may land on one of its inputs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from infermeter.core.spec import registry
from infermeter.core.spec.record import Record
from infermeter.errors import UsageError
from infermeter.formats import stored
from infermeter.sources.declarations import is_code, is_script
from infermeter.sources.frameworks import local_files

#: An output with one of these extensions, in a folder of inputs, would be read as a text or an image.
_INPUT_EXTENSIONS = (".txt", ".png")


class Input(NamedTuple):
    """A file or folder that a command reads."""

    #: How messages refer to it, such as `--data`.
    role: str
    path: Path
    #: Whether any file that appears in this folder would be read as an input too.
    takes_new_files: bool = False


def inputs_of_case(options: Mapping[str, Any]) -> Iterator[Input]:
    """Yield the files and folders that a case with these options reads."""
    model = str(options.get("model") or "")
    if is_code(model):
        yield from (Input("the model's code", file) for file in local_files(model))
    elif model:
        yield Input("the model", Path(model))
    for name, option in registry.options().items():
        value = options.get(name)
        if not isinstance(value, str):
            continue
        if option.kind == "file" or name == "tokenizer":
            yield Input(registry.flag(name), _path_of(value), takes_new_files=option.kind == "file")
        elif option.kind == "line":
            yield from (Input(f"a file of {registry.flag(name)}", file) for file in _files_named_in(value))
    for name, value in {**(options.get("params") or {}), **(options.get("env") or {})}.items():
        if isinstance(value, str) and os.path.isfile(value):
            yield Input(f"the value of {name}", Path(value))


def inputs_of_record(record: Record) -> Iterator[Input]:
    """Yield the files and folders that the record's cases read when they were measured."""
    cases = {repr(result.asked): result.asked for result in record.results if result.asked}
    for options in cases.values():
        yield from inputs_of_case(options)


def _path_of(value: str) -> Path:
    """Return the path in an option's value, which drops the `:function` of `file.py:function`."""
    if is_script(value) and not value.endswith(".py"):
        return Path(value.rpartition(":")[0])
    return Path(value)


def _files_named_in(command: str) -> Iterator[Path]:
    """Yield the existing files that a shell command names, as a word or as the value of `--flag=FILE`."""
    with suppress(ValueError):  # a command with open quotes is refused elsewhere
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        words.commenters = ""
        for word in words:
            path = word.strip("`").rpartition("=")[2]
            if os.path.isfile(path):
                yield Path(path)


def check_destinations(inputs: Iterable[Input], output: Path | None, save: Path | None = None) -> None:
    """Refuse an `-o` or a `--save` that is an input, by any name or link, or that would change one."""
    if output and save and _is_within(output, save):
        raise UsageError(f"{output} lies in --save's folder, whose own files it could replace. Give another -o.")
    for role, path, takes_new_files in dict.fromkeys(inputs):
        path = Path(os.path.expanduser(path))
        if not os.path.exists(path):
            continue
        for flag, destination in (("-o", output), ("--save", save)):
            if destination and _would_change(destination, path, takes_new_files):
                raise UsageError(
                    f"{destination} is also an input ({role}), and would be overwritten. Give another {flag}."
                )


def _is_within(path: Path, folder: Path) -> bool:
    """Return whether the path is the folder or lies under it, once links are resolved."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _would_change(destination: Path, source: Path, takes_new_files: bool) -> bool:
    """Return whether writing the destination would overwrite an input, or add an input to a folder of them."""
    if os.path.exists(destination) and destination.samefile(source):
        return destination.is_file() or takes_new_files
    if not source.is_dir():
        return False
    # The files of a model's folder are often links into a cache, so the place of the link itself counts too.
    if not (_is_within(destination, source) or _is_within(destination.parent, source)):
        return False
    if takes_new_files and (destination.suffix.lower() in _INPUT_EXTENSIONS or destination.stem == "metadata"):
        return True
    return destination.is_file() and not stored.holds_results(destination)
