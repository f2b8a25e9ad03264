"""A case says what is measured. The options that several parts share are declared here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.options import (
    ADAPTED,
    BUILT,
    FORWARD,
    GENERATING,
    HUB,
    MODELS,
    MODULES,
    PRETRAINED,
    QUESTION,
    TORCH,
    WHOLE,
    choice,
    option,
)
from infermeter.runtimes.onnxruntime.declaration import OnnxRuntimeOptions
from infermeter.runtimes.openvino.declaration import OpenVinoOptions
from infermeter.runtimes.torch.declaration import TorchOptions
from infermeter.runtimes.torch_compile.declaration import CompileOptions
from infermeter.search.capacity.options import LoadOptions
from infermeter.workloads.command.declaration import CommandOptions
from infermeter.workloads.generate.declaration import GenerateOptions
from infermeter.workloads.layers.declaration import LayersOptions
from infermeter.workloads.op.declaration import OperatorOptions
from infermeter.workloads.queue.declaration import QueueOptions
from infermeter.workloads.serve.declaration import ServeOptions
from infermeter.workloads.train.declaration import TrainOptions

DTYPES = ("float32", "float16", "bfloat16", "float64")
#: The options that a row always names.
SIZES = ("batch", "seq", "prompt_tokens")

# What a model gets when neither the user nor a factory's own signature gives a value.
DEFAULT_BATCH = 1
DEFAULT_SEQ = 128
DEFAULT_SEED = 0
DEFAULT_PROMPT_TOKENS = 128
DEFAULT_NEW_TOKENS = 64
MOST_STREAMS = 4096
#: `--batch max`. The controller turns it into a number before any worker sees the case.
MAX_BATCH: Any = "max"
#: What two sides must have in common, unless they were asked to differ.
FAIR = ("dtype", "threads", "device", "matmul_precision")

_ORT = ("onnxruntime",)
_IN_A_PROCESS = (*BUILT, "url", "started", "shell")
_LOCAL = (*BUILT, "live")
_ONNX_CALL = ("onnx_file/call", "onnx_file/layers")
# For a generation we make the inputs of the user's own model too.
_PROMPTED = ("factory/generate", "live/generate")
_FED: dict[str, Any] = {
    "sources": (*HUB, "factory", "live", "torch_file", "onnx_file", "genai_folder"),
    "workloads": ("call", "layers", "generate"),
}
_READ: dict[str, Any] = {
    "sources": (*_FED["sources"], "url", "started", "gguf"),
    "workloads": (*_FED["workloads"], "serve"),
}
# Not a live operator, which is no module.
_CHANGED = (*PRETRAINED, "factory", *(f"live/{each}" for each in ADAPTED))
_QUANTIZED = (*_CHANGED, "torch_file", "onnx_file")
_WEIGHTS = ("question", "loading")


def _size(
    help: str, sources: tuple[str, ...], workloads: tuple[str, ...], kind: str = "count", metavar: str = "N"
) -> Any:
    return option(kind, help, metavar, sources=sources, workloads=workloads, changes=QUESTION, shareable=True)


def _pairs(help: str, sources: tuple[str, ...], workloads: tuple[str, ...], **details: Any) -> Any:
    return option(
        "values", help, "NAME=VALUE", sources=sources, workloads=workloads, **{"changes": QUESTION, **details}
    )


@dataclass(frozen=True)
class _Shared:
    model: str
    #: What is done with the model.
    workload: str = "call"
    #: Only in a worker: a file of another side's inputs, which take the place of its own.
    inputs_from: str | None = field(default=None, repr=False)

    runtime: str | None = option(
        "runtime", "torch, torch-compile, onnxruntime, jax, openvino, iree or python. Default: the model's own.",
        "NAME", workloads=MODELS, shareable=True,
    )  # fmt: skip
    device: str | None = option(
        "device", "cpu (default), cuda, cuda:INDEX, or another of torch's such as mps.", "DEVICE",
        sources=_LOCAL, read_back=True, shareable=True,
    )  # fmt: skip
    dtype: str | None = option(
        "dtype", "float32 (default), float16, bfloat16 or float64.", "DTYPE",
        choices=DTYPES, workloads=MODELS, changes=("loading",), precision=str, read_back=True, shareable=True,
    )  # fmt: skip
    threads: int | None = option(
        "count",
        "Threads for one call. Default: the usable physical cores.",
        "N",
        sources=_LOCAL,
        read_back=True,
        shareable=True,
    )
    task: str | None = option(
        "text", "Task of a transformers model. Default: read from its config.", "TASK",
        sources=HUB, workloads=MODELS, changes=_WEIGHTS, shareable=True,
    )  # fmt: skip

    batch: int | None = _size(
        "Batch size (default 1), or max for the largest that fits.",
        (*MODULES, "torch_file", "onnx_file", "genai_folder"), MODELS, "batch",
    )  # fmt: skip
    seq: int | None = _size(
        "Tokens in a sequence. Default: 128, or the model's limit if less. With --data, texts are cut to this.",
        (*HUB, "factory", "onnx_file"),
        FORWARD,
    )
    decoder_seq: int | None = _size("Tokens given to a seq2seq decoder. Default: --seq.", (*HUB, "onnx_file"), FORWARD)
    choices: int | None = _size("Choices in a multiple-choice sample (default 2).", HUB, WHOLE)
    image_size: int | None = _size(
        "Side of an image in pixels. Default: the model's.", (*PRETRAINED, *_ONNX_CALL, *_PROMPTED), MODELS
    )
    audio_seconds: float | None = _size(
        "Length of a clip. Default: the model's, or 5.", (*HUB, *_PROMPTED), MODELS, "number", "SECONDS"
    )
    dim: dict[str, Any] = _size(
        "Size of a symbolic dimension of an .onnx file.", ("onnx_file",), WHOLE, "values", "NAME=N"
    )

    input: str | None = _size(
        "Make an input of this shape, such as 1x3x224x224 or ids=1x128:int64. Repeat it for each argument.",
        ("factory", "torch_file"), FORWARD, "shapes", "SHAPE[:DTYPE]",
    )  # fmt: skip
    method: str | None = option(
        "text", "Time this method of the model, such as generate. Default: its own call.", "NAME",
        sources=("factory", "torch_file", "live"), workloads=("call", "layers"), changes=QUESTION,
    )  # fmt: skip
    checkpoint: str | None = option(
        "file", "Load these weights into the module: a state dict or a .safetensors file.", "FILE",
        sources=("factory",), workloads=MODELS, changes=_WEIGHTS,
    )  # fmt: skip

    data: str | None = option(
        "file", "Real inputs: a text, CSV, TSV, JSON, Parquet or .npz file, a folder, or file.py:function.", "PATH",
        changes=QUESTION, **_READ,
    )  # fmt: skip
    column: dict[str, str] = option(
        "texts", "The column of --data that holds the text, pair, image, audio or label.", "ROLE=NAME",
        needs="data", changes=QUESTION, **_READ,
    )  # fmt: skip
    max_inputs: int | None = option(
        "count", "Sample this many inputs of --data. Default: 5000, or 2000 from a folder.", "N",
        needs="data", changes=QUESTION, **_READ,
    )  # fmt: skip
    sort_by_length: bool = option(
        "flag", "Batch inputs of like length together, which saves padding.", needs="data", changes=("work",), **_FED
    )
    pad_to: int | None = option(
        "count", "Pad each batch to a multiple of N tokens. Default: to its longest input.", "N",
        sources=(*HUB, "onnx_file"), workloads=("call", "layers"), needs="data", changes=("work",),
    )  # fmt: skip
    calibration: str | None = option(
        "file", "Inputs that calibrate static-int8. Default: a part of --data, which is then not judged.", "PATH",
        needs="quantize=static-int8", **_FED,
    )  # fmt: skip
    metric: str | None = option(
        "file", "Judge quality by your own function of (output, label). Higher is better.", "FILE.py:FUNCTION",
        sources=_FED["sources"], workloads=("call", "layers"), needs="data",
    )  # fmt: skip

    prompt_tokens: int | None = _size(
        "Tokens in a prompt (default 128). A server takes a range too, such as 32-256.", (), GENERATING, "length"
    )
    new_tokens: int | None = _size(
        "Tokens to generate (default 64). A server takes a range too.", (), GENERATING, "length"
    )
    prompts: str | None = _size("Take prompts from this text, JSON or JSON Lines file.", (), GENERATING, "file", "FILE")
    tokenizer: str | None = option(
        "text", "A Hub id, folder or tokenizer.json. Default: the model's.", "NAME", workloads=GENERATING
    )
    top_k: int | None = option(
        "count", "Sample from the K likeliest tokens. Default: greedy.", "K", workloads=GENERATING
    )
    top_p: float | None = option(
        "probability", "Sample from the likeliest tokens that add up to P.", "P", workloads=GENERATING
    )
    temperature: float | None = option("number", "Sample at this temperature.", "T", workloads=GENERATING)

    seed: int | None = option(
        "natural", "Seed for inputs and random weights (default 0).", "N",
        sources=(*BUILT, "url", "started", "live/generate", "live/op"), changes=_WEIGHTS, shareable=True,
    )  # fmt: skip
    random_weights: bool = option(
        "flag", "Make seeded weights, and download only the config.",
        sources=PRETRAINED, workloads=MODELS, changes=_WEIGHTS, shareable=True,
    )  # fmt: skip
    revision: str | None = option(
        "text", "Branch, tag or commit of a Hub model.", "REV",
        sources=(*PRETRAINED, "onnx_repository"), workloads=MODELS, changes=_WEIGHTS, shareable=True,
    )  # fmt: skip
    file: str | None = option(
        "text", "The .onnx file to run, of a Hub repository or a folder; or none.", "NAME",
        sources=("onnx_repository",), workloads=MODELS, changes=_WEIGHTS, off="none",
    )  # fmt: skip
    trust_remote_code: bool = option(
        "flag", "Run the Python code that comes with a model.", sources=HUB, workloads=MODELS, changes=("loading",)
    )
    library: str | None = choice(
        "transformers (default), or diffusers for a pipeline on the Hub.", "NAME", "transformers diffusers",
        sources=PRETRAINED, workloads=WHOLE,
    )  # fmt: skip
    model_arg: dict[str, Any] = _pairs(
        "A change to a transformers model's config.", HUB, ADAPTED, changes=_WEIGHTS, shareable=True
    )
    processor_arg: dict[str, Any] = _pairs("A setting of an image-text model's processor.", HUB, ADAPTED)
    call_arg: dict[str, Any] = _pairs(
        "An argument of forward, or of a pipeline's call.", MODULES, WHOLE, needs_module=True
    )
    generate_arg: dict[str, Any] = _pairs(
        "Time the model's own generate, with this argument.", MODULES, ("call",), runtimes=("torch",), needs_module=True
    )
    attention: str | None = option(
        "text", "eager, sdpa, flash_attention_2 or another of transformers'.", "NAME",
        sources=_CHANGED, workloads=MODELS, needs_module=True,
    )  # fmt: skip
    peft: str | None = option(
        "text", "Add a PEFT adapter, such as lora; or none.", "TYPE",
        sources=MODULES, workloads=ADAPTED, needs_module=True, changes=QUESTION, off="none",
    )  # fmt: skip
    peft_option: dict[str, Any] = _pairs("A setting of that adapter.", MODULES, ADAPTED, needs="peft")

    params: dict[str, Any] = _pairs(
        "An argument for a factory: JSON where it parses, or True, False or None, else a string.",
        ("factory", "suite", "live/op", "shell"), (*MODELS, "program"), name="set", changes=("work",), steers=FAIR,
    )  # fmt: skip
    env: dict[str, str] = option(
        "texts", "An environment variable for the worker. Never sweeps.", "NAME=VALUE",
        sources=_IN_A_PROCESS, changes=("process",), steers=FAIR, shareable=True,
    )  # fmt: skip
    python: str | None = option(
        "text", "Measure in this interpreter; it need not have infermeter.", "PATH",
        sources=(*BUILT, "url"), changes=("process", "code"), shareable=True,
    )  # fmt: skip
    git: str | None = option(
        "text", "Measure the code at this revision; . is the working tree.", "REV",
        sources=(*BUILT, "shell"), changes=("process", "code"),
    )  # fmt: skip
    build: str | None = option(
        "line", "With --git: run this once in a clean copy of each revision, to compile it.", "COMMAND",
        sources=(*BUILT, "shell"), changes=("process", "code"), needs="git",
    )  # fmt: skip
    cpus: str | None = option(
        "cpus", "Bind to these cores, such as 0-3 or 0-3+8-11.", "CORES",
        sources=_IN_A_PROCESS, changes=("process",), steers=("threads",), shareable=True,
    )  # fmt: skip
    numa_node: int | None = option(
        "natural", "Bind cores and memory to this NUMA node.", "N",
        sources=_IN_A_PROCESS, changes=("process",), steers=("threads",), shareable=True,
    )  # fmt: skip
    matmul_precision: str | None = choice(
        "For float32: highest (default), or high to allow TF32.", "LEVEL", "highest high",
        workloads=MODELS, precision=lambda level: "tf32" if level == "high" else "", read_back=True,
    )  # fmt: skip
    inter_op_threads: int | None = option(
        "count", "Threads that run operators side by side.", "N",
        sources=(*PRETRAINED, "factory", "torch_file", "onnx_file"), workloads=ADAPTED, runtimes=(*TORCH, *_ORT),
    )  # fmt: skip
    quantize: str | None = choice(
        "none (default), dynamic-int8 (not on openvino), static-int8 (not on torch), weight-int8 or weight-int4.",
        "SCHEME", "none dynamic-int8 static-int8 weight-int8 weight-int4", off="none", precision=lambda _: "int8",
        sources=_QUANTIZED, workloads=MODELS, runtimes=(*_ORT, *TORCH, "openvino"),
        choice_runtimes={"static-int8": (*_ORT, "openvino"), "dynamic-int8": (*_ORT, *TORCH)},
    )  # fmt: skip
    keep_float: str | None = option(
        "text", "Do not quantise layers whose path or type matches; | separates patterns.", "PATTERN",
        sources=_QUANTIZED, workloads=MODELS, runtimes=(*_ORT, *TORCH), needs="quantize",
    )  # fmt: skip


@dataclass(frozen=True)
class Case(
    OpenVinoOptions, OnnxRuntimeOptions, CompileOptions, TorchOptions,
    OperatorOptions, LayersOptions, ServeOptions, GenerateOptions,
    CommandOptions, TrainOptions, QueueOptions, LoadOptions, _Shared,
):  # fmt: skip
    """One thing to measure. None means that the user did not say. Its bases give the built-in options their types."""

    #: The values of any other options that parts bring.
    added: dict[str, Any] = field(default_factory=dict, repr=False)

    if not TYPE_CHECKING:  # so that mypy still finds a misspelt name

        def __getattr__(self, name: str) -> Any:
            from infermeter.core.spec import registry

            if name.startswith("_") or name == "added" or name not in registry.options():
                raise AttributeError(f"a case has no option {name}")
            return self.added.get(name, registry.options()[name].unset)

    @classmethod
    def of(cls, **given: Any) -> Case:
        return cls(given.pop("model")).changed(given)

    def changed(self, values: Mapping[str, Any]) -> Case:
        added = {name: value for name, value in values.items() if name not in vars(self)}
        return replace(self, **{name: values[name] for name in values.keys() - added}, added={**self.added, **added})

    def given(self) -> dict[str, Any]:
        """The options that hold a value, as plain data."""
        values = {**vars(self), **self.added, "added": None}
        return {name: v for name, v in values.items() if v is not None and v is not False and v != {}}

    @property
    def is_quantized(self) -> bool:
        return self.quantize not in (None, "none") or bool(self.quantization_config)


def replicas(case: dict[str, Any]) -> int:
    """How many batches a call takes. Data-parallel ranks have one each."""
    return int(case.get("ranks") or 1) if case.get("parallel", "data") == "data" else 1
