"""Times a whole command, from its start until the last of its processes has exited."""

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
from infermeter.core.text.digits import option_value_text
from infermeter.core.worker.sampler import (
    CallSampler,
    PreparedCallSampler,
)
from infermeter.core.worker.work_process import WorkProcess
from infermeter.devices.cpu import process_tree
from infermeter.errors import CommandFailed, UsageError
from infermeter.runtimes.runner import Runner
from infermeter.workloads.interface import Job, Prepared

#: Quoted text in which a shell would expand nothing.
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
#: What only a shell understands: its special characters, a leading assignment, or a brace expansion.
_NEEDS_SHELL = re.compile(r"""[|&;<>()$`\\"'*?\[~#\n]|^\s*\w+=|\{[^\s{}]*(,|\.\.)[^\s{}]*\}""")
#: Python ignores these signals, and a child would inherit that.
_SIGNALS_TO_RESET = (signal.SIGPIPE, signal.SIGXFSZ)
_SHELL_BUILT_INS = ("cd", "exit", "export", "exec", "ulimit", "set", "source", ".", ":", "!", "{")
_SHELL = "/bin/sh"
#: How long the processes that a command leaves behind may go on. One that lasts longer is taken for a daemon.
_BACKGROUND_SECONDS = 5.0
_BACKGROUND_POLL_SECONDS = 0.0002
_PIPE_READ_BYTES = 1 << 16


class Command:
    """A command line that can be started, with `values` in the place of each `{NAME}`.

    It is started without a shell unless it needs one, as a shell adds about a millisecond. With `quiet`, what it
    prints on stdout is dropped.
    """

    def __init__(self, line: str, values: Mapping[str, Any], quiet: bool = True) -> None:
        self._line = line
        self._quiet = quiet
        placeholders = _Placeholders(values)
        words = _split(line)
        self.has_shell = _needs_shell(line, words[0])
        self.words = [placeholders.fill_word(word) for word in words]
        if self.has_shell:
            self._arguments = [_SHELL, "-c", placeholders.fill_shell_line(line)]
            # Where sh is dash, it silently gives `&>` and `{1..9}` another meaning than the user's own shell does.
            # bash is started under the name sh, so that it reads no startup files.
            self._program = shutil.which("bash") or shutil.which(_SHELL)
        else:
            self._arguments = self.words
            self._program = shutil.which(self.words[0])

    def check(self) -> None:
        """Raise `UsageError` if the command's program should be on the PATH, and is not."""
        is_path = os.sep in self.words[0]  # a revision may lack such a file, which fails that side only
        if not self._program and not is_path:
            raise UsageError(f"There is no program {self.words[0]} on the PATH. Check the command.")

    def start(self, stdout: int | None = None) -> int:
        """Start the command and return its process id. `stdout` is a file descriptor for its output."""
        if not self._program:
            raise CommandFailed(f"{self.words[0]} is no program that can be run")
        actions: list[tuple[Any, ...]] = []
        if stdout is not None:
            actions.append((os.POSIX_SPAWN_DUP2, stdout, 1))
        elif self._quiet:
            actions.append((os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0))
        return os.posix_spawn(
            self._program, self._arguments, os.environ, file_actions=actions, setsigdef=_SIGNALS_TO_RESET
        )

    def expect_success(self, status: int) -> None:
        """Raise `CommandFailed` unless a status from `waitpid` says that the command exited with 0."""
        code = os.waitstatus_to_exitcode(status)
        if code > 0:
            raise CommandFailed(f"{self._line} exited with {code}")
        if code < 0:
            raise CommandFailed(f"{self._line} got signal {-code}")

    def run(self) -> None:
        """Start the command and wait for it. Raise `CommandFailed` if it fails."""
        _, status = os.waitpid(self.start(), 0)
        self.expect_success(status)


def _split(line: str) -> list[str]:
    """Return the words of a command line, or raise `UsageError` if it is empty or has an open quote."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"The command {line!r} cannot be split into words: {error}. Check its quotes.") from None
    if not words:
        raise UsageError("The command is empty. Give a program and its arguments.")
    return words


def _needs_shell(line: str, first_word: str) -> bool:
    """Return whether a command line uses a shell's syntax or one of its built-in commands."""
    unquoted = _QUOTED.sub("x", line)
    return bool(_NEEDS_SHELL.search(unquoted)) or first_word in _SHELL_BUILT_INS


class _Placeholders:
    """Puts values in the place of each `{NAME}` in a command."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._texts = {}
        for name, value in values.items():
            self._texts["{" + name + "}"] = value if isinstance(value, str) else option_value_text(value)
        alternatives = "|".join(re.escape(placeholder) for placeholder in self._texts)
        self._pattern = alternatives or "(?!)"  # without values, it matches nothing

    def fill_word(self, word: str) -> str:
        """Return one argument with the values filled in as they are."""
        return re.sub(self._pattern, lambda match: self._texts[match[0]], word)

    def fill_shell_line(self, line: str) -> str:
        """Return a line for a shell with the values filled in. A value stays text, within quotes or outside them."""
        pieces = []
        open_quote = ""
        # A piece is a placeholder, an escaped character, or any other character.
        for piece in re.findall(rf"{self._pattern}|\\.|.", line, re.DOTALL):
            if piece in self._texts:
                # Any open quote is closed before the value, which brings its own, and opened again after it.
                piece = f"{open_quote}{shlex.quote(self._texts[piece])}{open_quote}"
            elif _closes_quote(piece, open_quote):
                open_quote = ""
            elif piece in ("'", '"') and not open_quote:
                open_quote = piece
            pieces.append(piece)
        return "".join(pieces)


def _closes_quote(piece: str, open_quote: str) -> bool:
    """Return whether a character, escaped or not, ends the open quote. A backslash cannot escape a single quote."""
    return piece == open_quote or (open_quote == "'" and piece == "\\'")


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
    """Read from a pipe until it closes, so that it never fills up."""
    while os.read(reader, _PIPE_READ_BYTES):
        pass


def _commands(case: Case) -> tuple[Command, Command | None]:
    """Return a case's timed command, and its `--prepare` command if it has one."""
    command = Command(case.command or "", case.params)
    preparation = Command(case.prepare, case.params) if case.prepare else None
    return command, preparation


def check(source: str, case: Case, free: int) -> str | None:
    """Raise `UsageError` if a case's commands cannot be run. How much memory they need is never known."""
    command, preparation = _commands(case)
    command.check()
    if preparation:
        preparation.check()
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    """Return None, as a command has nothing to convert."""
    return None


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Return a case's command as a call that can be timed."""
    command, preparation = _commands(job.case)
    timed_command = _TimedCommand(command, preparation)
    setup = Setup({"shell": command.has_shell}, reasons={"weight_memory": "a command does not show its weights"})
    return Prepared(
        Runner(timed_command.run, setup),
        setup,
        programs=_programs_named_by(command),
        sampler=PreparedCallSampler(timed_command.prepare) if preparation else CallSampler(),
        process=_CommandProcesses(timed_command),
        evidence=lambda: (),  # there is no output to compare, so the command need not run once more for it
    )


def _programs_named_by(command: Command) -> list[str]:
    """Return the path of a command's program, and of those of its arguments that are programs too."""
    program, *arguments = command.words
    paths = [shutil.which(program), *arguments]
    return [path for path in paths if path and _is_project_program(path)]


def _is_project_program(path: str) -> bool:
    """Return whether a path is an executable or a Python script that may be the project's own code."""
    # An interpreter of a virtual environment is not.
    is_in_environment = os.path.exists(os.path.join(os.path.dirname(path), os.pardir, "pyvenv.cfg"))
    if is_in_environment or not os.path.isfile(path):
        return False
    return os.access(path, os.X_OK) or path.endswith(".py")
