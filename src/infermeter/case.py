"""A case says what is measured.

Each case option is declared here, once. The command line, the Python API, `--vs` and the
reference page are all made from these fields.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

DTYPES = ("float32", "float16", "bfloat16", "float64")

# What a model gets when neither the user nor a factory's own signature gives a value.
DEFAULT_BATCH = 1
DEFAULT_SEQ = 128
DEFAULT_SEED = 0
#: `--batch max`. The controller turns it into a number before any worker sees the case.
MAX_BATCH: Any = "max"


@dataclass(frozen=True)
class Option:
    """How a case option is spelt and read. `kind` picks the parser."""

    kind: str
    help: str
    metavar: str = ""
    choices: tuple[str, ...] = ()
    #: The runtimes that honour it; empty for all of them.
    runtimes: tuple[str, ...] = ()
    #: Its name on the command line and in Python, where that is not the field's.
    name: str = ""
    #: Whether changing it changes the question, so that the outputs have no reason to agree.
    changes_answer: bool = False


def _option(kind: str, help: str, metavar: str = "", **details: Any) -> Any:
    metadata = {"option": Option(kind, help, metavar, **details)}
    if kind in ("values", "texts"):
        return field(default_factory=dict, metadata=metadata)
    return field(default=False if kind == "flag" else None, metadata=metadata)


_COMPILE = ("torch-compile",)
_ORT = ("onnxruntime",)


@dataclass(frozen=True)
class Case:
    """One thing to measure. None means that the user did not say."""

    model: str
    runtime: str | None = _option(
        "runtime",
        "torch, torch-compile, onnxruntime, jax, openvino, iree or python. Default: the model's own.",
        "NAME",
    )
    device: str | None = _option("device", "cpu (default), cuda or cuda:INDEX.", "DEVICE")
    dtype: str | None = _option("dtype", "float32 (default), float16, bfloat16 or float64.", "DTYPE", choices=DTYPES)
    threads: int | None = _option("count", "Threads for one call. Default: the usable physical cores.", "N")
    task: str | None = _option(
        "text", "Task of a transformers model. Default: read from its config.", "TASK", changes_answer=True
    )
    batch: int | None = _option(
        "batch", "Batch size (default 1), or max for the largest that fits.", "N", changes_answer=True
    )
    seq: int | None = _option(
        "count", "Tokens in a sequence. Default: 128, or the model's limit if less.", "N", changes_answer=True
    )
    decoder_seq: int | None = _option(
        "count", "Tokens given to a seq2seq decoder. Default: --seq.", "N", changes_answer=True
    )
    choices: int | None = _option("count", "Choices in a multiple-choice sample (default 2).", "N", changes_answer=True)
    image_size: int | None = _option(
        "count", "Side of an image in pixels. Default: the model's.", "N", changes_answer=True
    )
    audio_seconds: float | None = _option(
        "number", "Length of a clip. Default: the model's, or 5.", "SECONDS", changes_answer=True
    )
    dim: dict[str, Any] = _option(
        "values", "Size of a symbolic dimension of an .onnx file.", "NAME=N", changes_answer=True
    )
    seed: int | None = _option("natural", "Seed for inputs and random weights (default 0).", "N", changes_answer=True)
    random_weights: bool = _option("flag", "Make seeded weights, and download only the config.", changes_answer=True)
    revision: str | None = _option("text", "Branch, tag or commit of a Hub model.", "REV", changes_answer=True)
    trust_remote_code: bool = _option("flag", "Run the Python code that comes with a model.")
    params: dict[str, Any] = _option(
        "values", "An argument for a factory: JSON where it parses, else a string.", "NAME=VALUE", name="set"
    )
    env: dict[str, str] = _option("texts", "An environment variable for the worker. Never sweeps.", "NAME=VALUE")
    python: str | None = _option("text", "Measure in this interpreter; it need not have infermeter.", "PATH")
    git: str | None = _option("text", "Measure the code at this revision; . is the working tree.", "REV")
    matmul_precision: str | None = _option(
        "choice",
        "For float32: highest (default), or high to allow TF32.",
        "LEVEL",
        choices=("highest", "high"),
    )
    compile_mode: str | None = _option(
        "choice",
        "default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs.",
        "MODE",
        choices=("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
        runtimes=_COMPILE,
    )
    compile_backend: str | None = _option("text", "Backend (default inductor).", "NAME", runtimes=_COMPILE)
    provider: str | None = _option(
        "text",
        "Execution provider: cpu, cuda, tensorrt, or a full name. Default: by device.",
        "NAME",
        runtimes=_ORT,
    )
    provider_option: dict[str, Any] = _option("values", "An option of the provider.", "NAME=VALUE", runtimes=_ORT)
    optimization: str | None = _option(
        "choice",
        "Graph optimisation: none, basic, extended or all (default).",
        "LEVEL",
        choices=("none", "basic", "extended", "all"),
        runtimes=_ORT,
    )
    session_option: dict[str, Any] = _option(
        "values", "A SessionOptions attribute, or a dotted config entry.", "NAME=VALUE", runtimes=_ORT
    )
    io_binding: str | None = _option(
        "choice",
        "Bind inputs and outputs: on (default) or off.",
        "on|off",
        choices=("on", "off"),
        runtimes=_ORT,
    )
    quantize: str | None = _option(
        "choice",
        "none (default), dynamic-int8 or static-int8.",
        "SCHEME",
        choices=("none", "dynamic-int8", "static-int8"),
        runtimes=_ORT,
    )

    def given(self) -> dict[str, Any]:
        """The fields that hold a value, as plain data."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: v for name, v in values.items() if v is not None and v is not False and v != {}}


#: Field name to option, in the order in which they are listed to the user.
OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Case) if f.metadata}


def flag(name: str) -> str:
    """The command line's spelling of a field."""
    option = OPTIONS.get(name)
    return "--" + (option.name if option and option.name else name).replace("_", "-")
