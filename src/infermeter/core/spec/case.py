"""A case says what is measured. The options that several parts share are declared here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.options import (
    CHANGES_QUESTION,
    FORWARD_WORKLOADS,
    GENERATING_WORKLOADS,
    HUB_SOURCES,
    MODEL_WORKLOADS,
    MODULE_SOURCES,
    PRETRAINED_SOURCES,
    TORCH,
    WHOLE_CALL_WORKLOADS,
    WHOLE_MODEL_WORKLOADS,
    WORKER_SOURCES,
    choice,
    option,
)
from infermeter.runtimes.onnxruntime.declaration import OnnxRuntimeOptions
from infermeter.runtimes.openvino.declaration import OpenVinoOptions
from infermeter.runtimes.torch.declaration import TorchOptions
from infermeter.runtimes.torch_compile.declaration import CompileOptions
from infermeter.search.capacity.options import LoadOptions
from infermeter.workloads.check.declaration import CheckOptions
from infermeter.workloads.command.declaration import CommandOptions
from infermeter.workloads.generate.declaration import GenerateOptions
from infermeter.workloads.layers.declaration import LayersOptions
from infermeter.workloads.op.declaration import OperatorOptions
from infermeter.workloads.queue.declaration import QueueOptions
from infermeter.workloads.serve.declaration import ServeOptions
from infermeter.workloads.train.declaration import TrainOptions

DTYPES = ("float32", "float16", "bfloat16", "float64")
#: The options that a result's row always names.
SIZES = ("batch", "seq", "prompt_tokens")

# What a model gets when neither the user nor a factory's own signature gives a value.
DEFAULT_BATCH = 1
DEFAULT_SEQ = 128
DEFAULT_SEED = 0
DEFAULT_PROMPT_TOKENS = 128
DEFAULT_NEW_TOKENS = 64
#: The highest `--concurrency`.
MOST_STREAMS = 4096
#: The value of `--batch max`. The controller turns it into a number before any worker sees the case.
MAX_BATCH: Any = "max"
#: The options that two sides must have in common, unless they were asked to differ.
FAIR = ("dtype", "threads", "device", "matmul_precision")

#: The workloads that run a local model or a kernel.
_COMPUTING_WORKLOADS = (*MODEL_WORKLOADS, "check")
_ONNX_RUNTIME = ("onnxruntime",)
#: The sources that are measured in a process which infermeter starts.
_OWN_PROCESS_SOURCES = (*WORKER_SOURCES, "url", "started", "shell")
#: The sources whose model runs on this machine, in a worker or in the user's own process.
_LOCAL_SOURCES = (*WORKER_SOURCES, "live")
_ONNX_CALL_SOURCES = ("onnx_file/call", "onnx_file/layers")
#: For a generation, infermeter makes the inputs of the user's own model too.
_USER_GENERATION_SOURCES = ("factory/generate", "live/generate")
#: Where real inputs are batched and fed to a local model.
_LOCAL_DATA_SCOPE: dict[str, Any] = {
    "sources": (*HUB_SOURCES, "factory", "live", "torch_file", "onnx_file", "genai_folder"),
    "workloads": ("call", "layers", "generate"),
}
#: Where `--data` is read at all: for a local model, or for a server.
_DATA_SCOPE: dict[str, Any] = {
    "sources": (*_LOCAL_DATA_SCOPE["sources"], "url", "started", "gguf"),
    "workloads": (*_LOCAL_DATA_SCOPE["workloads"], "serve"),
}
#: The sources whose torch module an option may change. A live operator is no module, so it is left out.
_EDITABLE_SOURCES = (*PRETRAINED_SOURCES, "factory", *(f"live/{workload}" for workload in WHOLE_MODEL_WORKLOADS))
_QUANTIZABLE_SOURCES = (*_EDITABLE_SOURCES, "torch_file", "onnx_file")
_CHANGES_WEIGHTS = ("question", "loading")


def _input_option(
    help: str, sources: tuple[str, ...], workloads: tuple[str, ...], kind: str = "count", metavar: str = "N"
) -> Any:
    """Declare an option that shapes the model's inputs, such as a size. Cases that differ in it can share a worker."""
    return option(kind, help, metavar, sources=sources, workloads=workloads, changes=CHANGES_QUESTION, shareable=True)


def _pairs_option(
    help: str,
    sources: tuple[str, ...],
    workloads: tuple[str, ...],
    changes: tuple[str, ...] = CHANGES_QUESTION,
    **details: Any,
) -> Any:
    """Declare an option that holds NAME=VALUE pairs. `details` are further fields of `Option`."""
    return option("values", help, "NAME=VALUE", sources=sources, workloads=workloads, changes=changes, **details)


@dataclass(frozen=True)
class _SharedOptions:
    """The model, the workload, and the options that belong to no single runtime or workload."""

    model: str
    #: What is done with the model.
    workload: str = "call"
    #: Set only in a worker: a file that holds or names another side's inputs, which replace this side's own.
    inputs_from: str | None = field(default=None, repr=False)

    runtime: str | None = option(
        "runtime",
        "torch, torch-compile, onnxruntime, jax, openvino, iree or python. Default: the model's own.",
        "NAME",
        workloads=_COMPUTING_WORKLOADS,
        shareable=True,
    )
    device: str | None = option(
        "device",
        "cpu (default), cuda, cuda:INDEX, or another of torch's such as mps.",
        "DEVICE",
        sources=_LOCAL_SOURCES,
        read_back=True,
        shareable=True,
    )
    dtype: str | None = option(
        "dtype",
        "float32 (default), float16, bfloat16 or float64.",
        "DTYPE",
        choices=DTYPES,
        workloads=_COMPUTING_WORKLOADS,
        changes=("loading",),
        precision=str,
        read_back=True,
        shareable=True,
    )
    threads: int | None = option(
        "count",
        "Threads for one call. Default: the usable physical cores.",
        "N",
        sources=_LOCAL_SOURCES,
        read_back=True,
        shareable=True,
    )
    task: str | None = option(
        "text",
        "Task of a transformers model. Default: read from its config.",
        "TASK",
        sources=HUB_SOURCES,
        workloads=MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
        shareable=True,
    )

    batch: int | None = _input_option(
        "Batch size (default 1), or max for the largest that fits.",
        (*MODULE_SOURCES, "torch_file", "onnx_file", "genai_folder"),
        MODEL_WORKLOADS,
        "batch",
    )
    seq: int | None = _input_option(
        "Tokens in a sequence. Default: 128, or the model's limit if less. With --data, texts are cut to this.",
        (*HUB_SOURCES, "factory", "onnx_file"),
        FORWARD_WORKLOADS,
    )
    decoder_seq: int | None = _input_option(
        "Tokens given to a seq2seq decoder. Default: --seq.", (*HUB_SOURCES, "onnx_file"), FORWARD_WORKLOADS
    )
    choices: int | None = _input_option(
        "Choices in a multiple-choice sample (default 2).", HUB_SOURCES, WHOLE_CALL_WORKLOADS
    )
    image_size: int | None = _input_option(
        "Side of an image in pixels. Default: the model's.",
        (*PRETRAINED_SOURCES, *_ONNX_CALL_SOURCES, *_USER_GENERATION_SOURCES),
        MODEL_WORKLOADS,
    )
    audio_seconds: float | None = _input_option(
        "Length of a clip. Default: the model's, or 5.",
        (*HUB_SOURCES, *_USER_GENERATION_SOURCES),
        MODEL_WORKLOADS,
        "number",
        "SECONDS",
    )
    dim: dict[str, Any] = _input_option(
        "Size of a symbolic dimension of an .onnx file.", ("onnx_file",), WHOLE_CALL_WORKLOADS, "values", "NAME=N"
    )

    input: str | None = _input_option(
        "Make an input of this shape, such as 1x3x224x224 or ids=1x128:int64. Repeat it for each argument.",
        ("factory", "torch_file", "kernel"),
        (*FORWARD_WORKLOADS, "check"),
        "shapes",
        "SHAPE[:DTYPE]",
    )
    method: str | None = option(
        "text",
        "Time this method of the model, such as generate. Default: its own call.",
        "NAME",
        sources=("factory", "torch_file", "live"),
        workloads=("call", "layers"),
        changes=CHANGES_QUESTION,
    )
    checkpoint: str | None = option(
        "file",
        "Load these weights into the module: a state dict or a .safetensors file.",
        "FILE",
        sources=("factory",),
        workloads=MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
    )

    data: str | None = option(
        "file",
        "Real inputs: a text, CSV, TSV, JSON, CoNLL, Parquet or .npz file, a folder, or file.py:function.",
        "PATH",
        changes=CHANGES_QUESTION,
        **_DATA_SCOPE,
    )
    column: dict[str, str] = option(
        "texts",
        "The column of --data that holds the text, pair, image, audio or label.",
        "ROLE=NAME",
        needs="data",
        changes=CHANGES_QUESTION,
        **_DATA_SCOPE,
    )
    max_inputs: int | None = option(
        "count",
        "Sample this many inputs of --data. Default: 5000, or 2000 from a folder.",
        "N",
        needs="data",
        changes=CHANGES_QUESTION,
        **_DATA_SCOPE,
    )
    sort_by_length: bool = option(
        "flag",
        "Batch inputs of like length together, which saves padding.",
        needs="data",
        changes=("work",),
        **_LOCAL_DATA_SCOPE,
    )
    pad_to: int | None = option(
        "count",
        "Pad each batch to a multiple of N tokens. Default: to its longest input.",
        "N",
        sources=(*HUB_SOURCES, "onnx_file"),
        workloads=("call", "layers"),
        needs="data",
        changes=("work",),
    )
    calibration: str | None = option(
        "file",
        "Inputs that calibrate static-int8. Default: a part of --data, which is then not judged.",
        "PATH",
        needs="quantize=static-int8",
        **_LOCAL_DATA_SCOPE,
    )
    metric: str | None = option(
        "file",
        "Judge quality by your own function of (output, label), or of (all_outputs, labels). Higher is better.",
        "FILE.py:FUNCTION",
        sources=_DATA_SCOPE["sources"],
        workloads=("call", "layers", "serve"),
        needs="data",
    )

    prompt_tokens: int | None = _input_option(
        "Tokens in a prompt (default 128). A server takes a range too, such as 32-256.",
        (),
        GENERATING_WORKLOADS,
        "length",
    )
    new_tokens: int | None = _input_option(
        "Tokens to generate (default 64). A server takes a range too.", (), GENERATING_WORKLOADS, "length"
    )
    prompts: str | None = _input_option(
        "Take prompts from this text, JSON or JSON Lines file.", (), GENERATING_WORKLOADS, "file", "FILE"
    )
    tokenizer: str | None = option(
        "text", "A Hub id, folder or tokenizer.json. Default: the model's.", "NAME", workloads=GENERATING_WORKLOADS
    )
    top_k: int | None = option(
        "count", "Sample from the K likeliest tokens. Default: greedy.", "K", workloads=GENERATING_WORKLOADS
    )
    top_p: float | None = option(
        "probability", "Sample from the likeliest tokens that add up to P.", "P", workloads=GENERATING_WORKLOADS
    )
    temperature: float | None = option("number", "Sample at this temperature.", "T", workloads=GENERATING_WORKLOADS)

    seed: int | None = option(
        "natural",
        "Seed for inputs and random weights (default 0).",
        "N",
        sources=(*WORKER_SOURCES, "url", "started", "live/generate", "live/op"),
        changes=_CHANGES_WEIGHTS,
        shareable=True,
    )
    random_weights: bool = option(
        "flag",
        "Make seeded weights, and download only the config.",
        sources=PRETRAINED_SOURCES,
        workloads=MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
        shareable=True,
    )
    revision: str | None = option(
        "text",
        "Branch, tag or commit of a Hub model.",
        "REV",
        sources=(*PRETRAINED_SOURCES, "onnx_repository"),
        workloads=MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
        shareable=True,
    )
    file: str | None = option(
        "text",
        "The .onnx file to run, of a Hub repository or a folder; or none.",
        "NAME",
        sources=("onnx_repository",),
        workloads=MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
        off="none",
    )
    trust_remote_code: bool = option(
        "flag",
        "Run the Python code that comes with a model.",
        sources=HUB_SOURCES,
        workloads=MODEL_WORKLOADS,
        changes=("loading",),
    )
    library: str | None = choice(
        "transformers (default), or diffusers for a pipeline on the Hub.",
        "NAME",
        "transformers diffusers",
        sources=PRETRAINED_SOURCES,
        workloads=WHOLE_CALL_WORKLOADS,
    )
    model_arg: dict[str, Any] = _pairs_option(
        "A change to a transformers model's config.",
        HUB_SOURCES,
        WHOLE_MODEL_WORKLOADS,
        changes=_CHANGES_WEIGHTS,
        shareable=True,
    )
    processor_arg: dict[str, Any] = _pairs_option(
        "A setting of an image-text model's processor.", HUB_SOURCES, WHOLE_MODEL_WORKLOADS
    )
    call_arg: dict[str, Any] = _pairs_option(
        "An argument of forward, or of a pipeline's call.", MODULE_SOURCES, WHOLE_CALL_WORKLOADS, needs_module=True
    )
    generate_arg: dict[str, Any] = _pairs_option(
        "Time the model's own generate, with this argument.",
        MODULE_SOURCES,
        ("call",),
        runtimes=("torch",),
        needs_module=True,
    )
    attention: str | None = option(
        "text",
        "eager, sdpa, flash_attention_2 or another of transformers'.",
        "NAME",
        sources=_EDITABLE_SOURCES,
        workloads=MODEL_WORKLOADS,
        needs_module=True,
    )
    peft: str | None = option(
        "text",
        "Add a PEFT adapter, such as lora; or none.",
        "TYPE",
        sources=MODULE_SOURCES,
        workloads=WHOLE_MODEL_WORKLOADS,
        needs_module=True,
        changes=CHANGES_QUESTION,
        off="none",
    )
    peft_option: dict[str, Any] = _pairs_option(
        "A setting of that adapter.", MODULE_SOURCES, WHOLE_MODEL_WORKLOADS, needs="peft"
    )

    params: dict[str, Any] = _pairs_option(
        "An argument for a factory, or under check a file's constant: JSON, True, False or None, else a string.",
        ("factory", "suite", "live/op", "shell", "kernel"),
        (*_COMPUTING_WORKLOADS, "program"),
        name="set",
        changes=("work",),
        steers=FAIR,
    )
    env: dict[str, str] = option(
        "texts",
        "An environment variable for the worker. Never sweeps.",
        "NAME=VALUE",
        sources=_OWN_PROCESS_SOURCES,
        changes=("process",),
        steers=FAIR,
        shareable=True,
    )
    python: str | None = option(
        "text",
        "Measure in this interpreter; it need not have infermeter.",
        "PATH",
        sources=(*WORKER_SOURCES, "url"),
        changes=("process", "code"),
        shareable=True,
    )
    git: str | None = option(
        "text",
        "Measure the code at this revision; . is the working tree.",
        "REV",
        sources=(*WORKER_SOURCES, "shell"),
        changes=("process", "code"),
    )
    build: str | None = option(
        "line",
        "With --git: run this once in a clean copy of each revision, to compile it.",
        "COMMAND",
        sources=(*WORKER_SOURCES, "shell"),
        changes=("process", "code"),
        needs="git",
    )
    cpus: str | None = option(
        "cpus",
        "Bind to these cores, such as 0-3 or 0-3+8-11.",
        "CORES",
        sources=_OWN_PROCESS_SOURCES,
        changes=("process",),
        steers=("threads",),
        shareable=True,
    )
    numa_node: int | None = option(
        "natural",
        "Bind cores and memory to this NUMA node.",
        "N",
        sources=_OWN_PROCESS_SOURCES,
        changes=("process",),
        steers=("threads",),
        shareable=True,
    )
    matmul_precision: str | None = choice(
        "For float32: highest (default), or high to allow TF32.",
        "LEVEL",
        "highest high",
        workloads=_COMPUTING_WORKLOADS,
        precision=lambda level: "tf32" if level == "high" else "",
        read_back=True,
    )
    inter_op_threads: int | None = option(
        "count",
        "Threads that run operators side by side.",
        "N",
        sources=(*PRETRAINED_SOURCES, "factory", "torch_file", "onnx_file"),
        workloads=WHOLE_MODEL_WORKLOADS,
        runtimes=(*TORCH, *_ONNX_RUNTIME),
    )
    quantize: str | None = choice(
        "none (default), dynamic-int8 (not on openvino), static-int8 (not on torch), weight-int8 or weight-int4.",
        "SCHEME",
        "none dynamic-int8 static-int8 weight-int8 weight-int4",
        off="none",
        precision=lambda _: "int8",
        sources=_QUANTIZABLE_SOURCES,
        workloads=MODEL_WORKLOADS,
        runtimes=(*_ONNX_RUNTIME, *TORCH, "openvino"),
        choice_runtimes={"static-int8": (*_ONNX_RUNTIME, "openvino"), "dynamic-int8": (*_ONNX_RUNTIME, *TORCH)},
    )
    keep_float: str | None = option(
        "text",
        "Do not quantise layers whose path or type matches; | separates patterns.",
        "PATTERN",
        sources=_QUANTIZABLE_SOURCES,
        workloads=MODEL_WORKLOADS,
        runtimes=(*_ONNX_RUNTIME, *TORCH),
        needs="quantize",
    )


@dataclass(frozen=True)
class Case(
    OpenVinoOptions,
    OnnxRuntimeOptions,
    CompileOptions,
    TorchOptions,
    CheckOptions,
    OperatorOptions,
    LayersOptions,
    ServeOptions,
    GenerateOptions,
    CommandOptions,
    TrainOptions,
    QueueOptions,
    LoadOptions,
    _SharedOptions,
):
    """One thing to measure: a model, a workload and options. An option is None where the user did not set it.

    The bases give the built-in options their types. Their order, from last to first, is that of the help text.
    """

    #: The values of options that are not fields, such as those of plug-ins.
    added: dict[str, Any] = field(default_factory=dict, repr=False)

    if not TYPE_CHECKING:  # so that mypy still finds a misspelt name

        def __getattr__(self, name: str) -> Any:
            """Return the value of an option that is not a field, such as a plug-in's."""
            from infermeter.core.spec import registry

            if name.startswith("_") or name == "added" or name not in registry.options():
                raise AttributeError(f"a case has no option {name}")
            return self.added.get(name, registry.options()[name].unset)

    @classmethod
    def of(cls, **values: Any) -> Case:
        """Return a case made from `model` and any options, including those of plug-ins."""
        return cls(values.pop("model")).changed(values)

    def changed(self, values: Mapping[str, Any]) -> Case:
        """Return a copy of the case with these values, which may include the options of plug-ins."""
        fields = {name: value for name, value in values.items() if name in vars(self)}
        added = {name: value for name, value in values.items() if name not in fields}
        return replace(self, **fields, added={**self.added, **added})

    def given(self) -> dict[str, Any]:
        """Return the model, the workload and every option that is set, as plain data."""
        values = {**vars(self), **self.added}
        del values["added"]
        return {name: value for name, value in values.items() if _is_set(value)}

    @property
    def is_quantized(self) -> bool:
        """Return whether the case asks for quantised weights, by `--quantize` or `--quantization-config`."""
        return self.quantize not in (None, "none") or bool(self.quantization_config)


def _is_set(value: Any) -> bool:
    """Return whether an option holds a value, which None, False and an empty mapping are not. Zero is one."""
    return value is not None and value is not False and value != {}


def replicas(case: dict[str, Any]) -> int:
    """Return how many batches one call of a stored case takes: one for each data-parallel rank, or else one."""
    if case.get("parallel", "data") != "data":
        return 1
    return int(case.get("ranks") or 1)
