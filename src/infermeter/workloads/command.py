"""A whole command, from its start to its exit."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infermeter.errors import CommandFailed, UsageError
from infermeter.meters import process_tree
from infermeter.runtimes import Runner, Setup
from infermeter.spec.case import Case
from infermeter.spec.messages import Conversion
from infermeter.text.digits import setting
from infermeter.workloads import Job, Prepared

_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
_NEEDS_SHELL = re.compile(r"""[|&;<>()$`\\"'*?\[~#\n]|^\s*\w+=""")
_DEFAULTS = (signal.SIGPIPE, signal.SIGXFSZ)
_BUILT_IN = ("cd", "exit", "export", "exec", "ulimit", "set", ".", ":", "!", "{")


class Command:
    """It is started without a shell unless it needs one, as a shell adds about a millisecond."""

    def __init__(self, line: str, values: Mapping[str, Any], quiet: bool = True) -> None:
        self._line, self._quiet = line, quiet
        texts = {f"{{{name}}}": value if isinstance(value, str) else setting(value) for name, value in values.items()}
        marks = re.compile("|".join(map(re.escape, texts)) or "(?!)")
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise UsageError(f"The command {line!r} cannot be split into words: {error}. Check its quotes.") from None
        if not words:
            raise UsageError("The command is empty. Give a program and its arguments.")
        self.has_shell = bool(_NEEDS_SHELL.search(_QUOTED.sub("x", line))) or words[0] in _BUILT_IN
        self.words = [marks.sub(lambda found: texts[found[0]], word) for word in words]
        self._arguments = ["/bin/sh", "-c", _filled(line, marks, texts)] if self.has_shell else self.words
        self._program = shutil.which(self._arguments[0])

    def check(self) -> None:
        if not self._program and os.sep not in self.words[0]:  # a revision may lack a file, which fails that side only
            raise UsageError(f"There is no program {self.words[0]} on the PATH. Check the command.")

    def start(self) -> int:
        if not self._program:
            raise CommandFailed(f"{self.words[0]} is no program that can be run")
        output = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)] * self._quiet
        # Python ignores SIGPIPE, and a child would inherit that.
        return os.posix_spawn(self._program, self._arguments, os.environ, file_actions=output, setsigdef=_DEFAULTS)

    def expect_success(self, status: int) -> None:
        if code := os.waitstatus_to_exitcode(status):
            raise CommandFailed(f"{self._line} " + (f"exited with {code}" if code > 0 else f"got signal {-code}"))

    def run(self) -> None:
        self.expect_success(os.waitpid(self.start(), 0)[1])


def _filled(line: str, marks: re.Pattern[str], texts: Mapping[str, str]) -> str:
    """For a shell. A value stays text, whether its place is within quotes or not."""
    pieces, quote = [], ""
    for piece in re.findall(rf"{marks.pattern}|\\.|.", line, re.DOTALL):
        if piece in texts:
            piece = f"{quote}{shlex.quote(texts[piece])}{quote}"
        elif piece[-1] == quote and (len(piece) == 1 or quote == "'"):
            quote = ""
        elif piece in ("'", '"') and not quote:
            quote = piece
        pieces.append(piece)
    return "".join(pieces)


def _commands(case: Case) -> tuple[Command, Command | None]:
    return Command(case.command or "", case.params), Command(case.prepare, case.params) if case.prepare else None


def check(source: str, case: Case, free: int) -> str | None:
    for command in filter(None, _commands(case)):
        command.check()
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    return None


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    command, before = _commands(job.case)

    def peak() -> int:
        (before.run if before else tuple)()
        status, size = process_tree.wait_watching(command.start())
        command.expect_success(status)
        return size

    setup = Setup({"shell": command.has_shell}, reasons={"weight_memory": "a command does not show its weights"})
    runner = Runner(command.run, setup, evidence=tuple, before=before.run if before else None, peak=peak)
    files = (shutil.which(word) if not place else word for place, word in enumerate(command.words))
    return Prepared(runner, setup, programs=[each for each in files if each and _is_program(each)])


def _is_program(path: str) -> bool:
    """An interpreter of a virtual environment is none of the project's own code."""
    is_environment = os.path.exists(os.path.join(os.path.dirname(path), os.pardir, "pyvenv.cfg"))
    return os.path.isfile(path) and (os.access(path, os.X_OK) or path.endswith(".py")) and not is_environment
