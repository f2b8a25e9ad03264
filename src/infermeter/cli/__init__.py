"""The command line."""

from __future__ import annotations

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from infermeter import __version__
from infermeter.cli import bisect, cache, doctor, ops, run, saved, tune
from infermeter.cli.help import Grouped
from infermeter.cli.options import options_of, with_options
from infermeter.cli.output import tell
from infermeter.errors import UsageError

_COMMANDS = (
    run.run,
    tune.tune,
    run.generate,
    run.layers,
    ops.ops,
    bisect.bisect,
    saved.compare,
    saved.show,
    doctor.doctor,
)
# Typer does not export the class of its own usage errors.
_ParserError = typer.BadParameter.__base__


def _version(asked: bool) -> None:
    if asked:
        print(f"infermeter {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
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
      infermeter run bench.py:encoder --git main --vs git=. --fail-if-slower 3%
      infermeter compare before.jsonl after.jsonl

    Exit status: 0 fine; 1 a candidate is incorrect or a gate failed; 2 bad usage or input; 3 a case failed.
    """


def make_app(wanted: str | None = None) -> typer.Typer:
    """Options take long to build, so with `wanted` only the command of that name gets them."""
    help = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        rich_markup_mode=None, no_args_is_help=True, pretty_exceptions_enable=False, context_settings=help
    )
    app.callback()(_root)
    for command in _COMMANDS:
        app.command(cls=Grouped, short_help=(command.__doc__ or "").partition("\n")[0])(
            with_options(command, options_of(command.__name__) if wanted in (None, command.__name__) else {})
        )
    app.add_typer(cache.app, name="cache")
    return app


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(name)
    return make_app()


def _open_closed_streams() -> None:
    """Else the first files that we open would take their numbers, and get what is printed."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def _refuse(message: str) -> None:
    """Report bad usage. Whoever asked for a summary reads JSON, even where the command line could not be parsed."""
    tell(f"error: {message}")
    words = sys.argv[1:]
    if "--format=summary" in words or ("--format", "summary") in zip(words, words[1:]):
        from infermeter.formats.summary import write_error

        with suppress(OSError):
            print(write_error(message), end="", flush=True)


def main() -> NoReturn:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    _open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = make_app(next(iter(sys.argv[1:]), None))(prog_name="infermeter", standalone_mode=False)
        sys.stdout.flush()
    except UsageError as error:
        _refuse(str(error))
        status = 2
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (KeyboardInterrupt, typer.Abort):
        status = 128 + signal.SIGINT
    except Exception as error:
        if not (_ParserError and isinstance(error, _ParserError)):
            raise
        message = error.format_message()  # type: ignore[attr-defined]
        if message.startswith("Usage:"):
            print(message, file=sys.stderr)
        else:
            _refuse(f"{message} See --help.")
        status = 2
    gc.freeze()  # else the interpreter would look through them all as it ends
    sys.exit(status or 0)
