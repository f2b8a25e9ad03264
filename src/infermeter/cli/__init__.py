"""The command line: it builds the app from the commands, runs it, and turns errors into exit statuses."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from infermeter import __version__
from infermeter.cli import bisect, cache, check, doctor, ops, run, saved, tune
from infermeter.cli.help import SectionedCommand
from infermeter.cli.options import options_of, with_options
from infermeter.cli.output import discard_stdout, print_to_stderr
from infermeter.errors import UsageError

_COMMANDS = (
    run.run,
    tune.tune,
    run.generate,
    run.layers,
    ops.ops,
    check.check,
    bisect.bisect,
    saved.compare,
    saved.show,
    doctor.doctor,
)
# Typer does not export the class of its own usage errors.
_ParserError = typer.BadParameter.__base__


def _show_version(is_requested: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if is_requested:
        print(f"infermeter {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure ML inference on any runtime, and learn whether a difference is real.

    \b
    Examples:
      infermeter run FacebookAI/roberta-base --batch 1,8 --random-weights
      infermeter run google-t5/t5-small --vs runtime=onnxruntime
      infermeter tune sentence-transformers/all-MiniLM-L6-v2 --data texts.txt --save tuned/
      infermeter generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt-tokens 16,256
      infermeter layers google/vit-base-patch16-224 --batch 1,2,4,8 --random-weights
      infermeter ops fake_quantize
      infermeter check problem.py mine.py --set batch_size=64
      infermeter run bench.py:encoder --git main --vs git=. --fail-if-slower 3%
      infermeter compare before.jsonl after.jsonl

    Exit status: 0 fine; 1 a candidate is incorrect or a gate failed; 2 bad usage or input; 3 a case failed.
    """


def make_app(only_command: str | None = None) -> typer.Typer:
    """Return the app with every command. Options take long to build, so `only_command` limits them to that one."""
    app = typer.Typer(
        rich_markup_mode=None,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for command in _COMMANDS:
        name = command.__name__
        options = options_of(name) if only_command in (None, name) else {}
        summary = (command.__doc__ or "").partition("\n")[0]
        app.command(cls=SectionedCommand, short_help=summary)(with_options(command, options))
    app.add_typer(cache.app, name="cache")
    return app


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    _open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = _run_command()
    gc.freeze()  # or the interpreter would look through all those objects as it ends
    sys.exit(status)


def _run_command() -> int:
    """Run the command in `sys.argv`, report bad usage without a traceback, and return the exit status."""
    command_name = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        status = make_app(command_name)(prog_name="infermeter", standalone_mode=False)
        sys.stdout.flush()
    except UsageError as error:
        _report_usage_error(str(error))
        return 2
    except BrokenPipeError:  # the reader has seen enough
        discard_stdout()
        return 0
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        if not (_ParserError and isinstance(error, _ParserError)):
            raise
        message = error.format_message()  # type: ignore[attr-defined]
        if message.startswith("Usage:"):  # the help, which Typer raises when there are no arguments
            print(message, file=sys.stderr)
        else:
            _report_usage_error(f"{message} See --help.")
        return 2
    return status or 0


def _open_closed_streams() -> None:
    """Point any closed standard stream at the null device.

    Otherwise the first files that we open would take their descriptors, and receive whatever is printed.
    """
    for descriptor, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))


def _report_usage_error(message: str) -> None:
    """Print an error to stderr, and under `--format summary` as JSON to stdout too."""
    print_to_stderr(f"error: {message}")
    # The words are searched directly, as the command line may be what could not be parsed.
    words = sys.argv[1:]
    if "--format=summary" in words or ("--format", "summary") in zip(words, words[1:]):
        from infermeter.formats.summary import write_error

        with suppress(OSError):
            print(write_error(message), end="", flush=True)
