"""A whole command, from its start until the last of its processes has exited."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import setting
from infermeter.core.worker.sampler import (
    CallSampler,
    PreparedCallSampler,
)
from infermeter.core.worker.work_process import WorkProcess
from infermeter.devices.cpu import process_tree
from infermeter.errors import CommandFailed, UsageError
from infermeter.runtimes.runner import Runner
from infermeter.workloads.interface import Job, Prepared

_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
_NEEDS_SHELL = re.compile(r"""[|&;<>()$`\\"'*?\[~#\n]|^\s*\w+=|\{[^\s{}]*(,|\.\.)[^\s{}]*\}""")
_DEFAULTS = (signal.SIGPIPE, signal.SIGXFSZ)
_BUILT_IN = ("cd", "exit", "export", "exec", "ulimit", "set", "source", ".", ":", "!", "{")
_SHELL = "/bin/sh"
#: How long the processes that a command leaves behind may go on. One that lasts longer is taken for a daemon.
_BACKGROUND_SECONDS = 5.0
_BACKGROUND_POLL_SECONDS = 0.0002
_PIPE_READ_BYTES = 1 << 16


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
        self._arguments = [_SHELL, "-c", _filled(line, marks, texts)] if self.has_shell else self.words
        if self.has_shell:
            # Where sh is dash, it silently gives `&>` and `{1..9}` another meaning than the user's own shell does.
            # bash is started under the name sh, so that it reads no startup files.
            self._program = shutil.which("bash") or shutil.which(_SHELL)
        else:
            self._program = shutil.which(self.words[0])

    def check(self) -> None:
        if not self._program and os.sep not in self.words[0]:  # a revision may lack a file, which fails that side only
            raise UsageError(f"There is no program {self.words[0]} on the PATH. Check the command.")

    def start(self, stdout: int | None = None) -> int:
        """Start the command and return its process id. `stdout` is a file descriptor for its output."""
        if not self._program:
            raise CommandFailed(f"{self.words[0]} is no program that can be run")
        output: list[tuple[Any, ...]] = []
        if stdout is not None:
            output.append((os.POSIX_SPAWN_DUP2, stdout, 1))
        elif self._quiet:
            output.append((os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0))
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


class _TimedCommand:
    """Runs a command with its output going into a pipe, and waits for every process that it starts."""

    def __init__(self, command: Command, preparation: Command | None) -> None:
        self._command = command
        self._preparation = preparation
        # Programs such as grep notice /dev/null, and then skip work whose result nobody would see.
        reader, self._stdout = os.pipe()
        threading.Thread(target=_discard_output, args=(reader,), daemon=True).start()
        process_tree.adopt_orphans(True)

    def prepare(self) -> None:
        """Run the preparing step, if any. It may leave a server running, which is not waited for."""
        if self._preparation:
            process_tree.adopt_orphans(False)
            self._preparation.run()
            process_tree.adopt_orphans(True)

    def run(self) -> None:
        """Run the command once. This is the call that is timed."""
        _, status = os.waitpid(self._command.start(self._stdout), 0)
        self._command.expect_success(status)
        if not process_tree.has_running_children():
            return
        deadline = time.monotonic() + _BACKGROUND_SECONDS
        while process_tree.has_running_children():
            if time.monotonic() > deadline:
                raise CommandFailed(
                    f"The command exited, and a process that it started was still running {_BACKGROUND_SECONDS:g} s "
                    "later. End the command with `wait` to time that work, or start a server in --prepare."
                )
            time.sleep(_BACKGROUND_POLL_SECONDS)

    def peak_memory(self) -> int:
        """Run the command once more, and return the most bytes that its processes held together."""
        self.prepare()
        status, peak_bytes = process_tree.wait_watching(self._command.start(self._stdout))
        self._command.expect_success(status)
        return peak_bytes


class _CommandProcesses(WorkProcess):
    """The processes of a command, which have all ended by the time that a call returns."""

    is_the_worker = False

    def __init__(self, command: _TimedCommand) -> None:
        self._command = command

    def final_peak_memory(self, peak_so_far: int, extra_call: Callable[[], object] | None) -> int:
        """Run the command once more while watching it, and return its peak."""
        return self._command.peak_memory()


def _discard_output(reader: int) -> None:
    while os.read(reader, _PIPE_READ_BYTES):
        pass


def _commands(case: Case) -> tuple[Command, Command | None]:
    return Command(case.command or "", case.params), Command(case.prepare, case.params) if case.prepare else None


def check(source: str, case: Case, free: int) -> str | None:
    for command in filter(None, _commands(case)):
        command.check()
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    return None


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    command, preparation = _commands(job.case)
    timed = _TimedCommand(command, preparation)
    setup = Setup({"shell": command.has_shell}, reasons={"weight_memory": "a command does not show its weights"})
    files = (shutil.which(word) if not place else word for place, word in enumerate(command.words))
    return Prepared(
        Runner(timed.run, setup),
        setup,
        programs=[each for each in files if each and _is_program(each)],
        sampler=PreparedCallSampler(timed.prepare) if preparation else CallSampler(),
        process=_CommandProcesses(timed),
        evidence=tuple,
    )


def _is_program(path: str) -> bool:
    """An interpreter of a virtual environment is none of the project's own code."""
    is_environment = os.path.exists(os.path.join(os.path.dirname(path), os.pardir, "pyvenv.cfg"))
    return os.path.isfile(path) and (os.access(path, os.X_OK) or path.endswith(".py")) and not is_environment
