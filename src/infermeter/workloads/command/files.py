"""Finds the files that a command depends on, as far as its words and those of its scripts show."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infermeter.core.spec.case import Case
from infermeter.core.text.digits import option_value_text
from infermeter.sources.declarations import is_dotted
from infermeter.sources.frameworks import local_files

_MAX_FILES = 200
_MAX_SCRIPT_BYTES = 1 << 16
_SHELL_HEADER = re.compile(rb"#![^\n]*sh\b")
#: A file that the command writes is no input of it.
_OUTPUT_REDIRECTION = re.compile(r">>?\s*[^\s;&|()]+")


def command_lines(case: Case) -> list[str]:
    """Return the command lines that a case runs, with the values of `--set` filled in."""
    lines = [line for line in (case.command, case.prepare, case.build, case.serve) if line]
    for name, value in case.params.items():
        text = shlex.quote(value if isinstance(value, str) else option_value_text(value))
        lines = [line.replace(f"{{{name}}}", text) for line in lines]
    return lines


def files_of_command(line: str) -> list[Path]:
    """Return the programs and files that a line names, with the scripts and local modules that those name in turn."""
    files = list(dict.fromkeys(_named_files(line, [Path.cwd()])))
    for file in files:  # it grows as scripts are read
        for dependency in _dependencies(file):
            if dependency not in files and len(files) < _MAX_FILES:
                files.append(dependency)
    return files


def _words(text: str) -> list[str]:
    """Return what may be a path: each word as a shell splits them, and each piece between punctuation."""
    text = _OUTPUT_REDIRECTION.sub(" ", text)
    words = re.split(r"""[\s;&|()<=:,'"`]+""", text)
    with suppress(ValueError):  # a comment may hold an odd quote
        words += shlex.split(text)
    return [word for word in words if word]


def _named_files(text: str, folders: list[Path]) -> Iterator[Path]:
    """Yield the programs, modules and files that a shell text names. Files are looked for in `folders`."""
    words = _words(text)
    for previous, word in zip(["", *words], words):
        if previous in ("cd", "-C"):
            folders = [*folders, folders[0] / word]
        if previous == "-m" and is_dotted(f"{word}:main"):
            yield from local_files(f"{word}:main")
            yield from local_files(f"{word}.__main__:main")
        program = shutil.which(word)
        if program:
            yield Path(program).absolute()
    if "make" in words:
        words.append("Makefile")
    for word in words:
        yield from _existing_files(word, folders)


def _existing_files(word: str, folders: list[Path]) -> Iterator[Path]:
    """Yield each file that a word could name, relative to any of these folders."""
    # A script names its neighbours as "$(dirname "$0")/other.sh" or as "$HERE/other.sh".
    neighbour_name = re.sub(r"^(\$[\w{}]+)?/", "", word)
    for folder in folders:
        for name in (os.path.expanduser(word), neighbour_name):
            if os.path.isfile(folder / name):
                yield Path(os.path.normpath(folder / name))


def _dependencies(file: Path) -> list[Path]:
    """Return the local modules that a Python file imports, or the files that a shell script or a Makefile names."""
    if file.suffix == ".py":
        return local_files(f"{file}:main")
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_SCRIPT_BYTES)
    except OSError:
        return []
    is_script = file.suffix in (".sh", ".bash") or file.name == "Makefile" or _SHELL_HEADER.match(content)
    if not is_script or b"\0" in content:
        return []
    return list(_named_files(content.decode(errors="replace"), [Path.cwd(), file.parent]))
