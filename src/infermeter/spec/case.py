"""A case says what is measured.

Each case option is declared here, once. The command line, the Python API, `--vs` and the
reference page are all made from these fields.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

DTYPES = ("float32", "float16", "bfloat16", "float64")
#: The options that a row always names.
SIZES = ("batch", "seq", "prompt_tokens")

# What a model gets when neither the user nor a factory's own signature gives a value.
DEFAULT_BATCH = 1
DEFAULT_SEQ = 128
DEFAULT_SEED = 0
DEFAULT_PROMPT_TOKENS = 128
DEFAULT_NEW_TOKENS = 64
#: Stands for MODEL where `--url` is given alone. The server is then asked what it serves.
ANY_SERVED = "served-model"
MOST_STREAMS = 4096
_ARRIVALS_FOR_A_QUEUE = 32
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
    #: The workloads that honour it; empty for all of them.
    workloads: tuple[str, ...] = ()

    @property
    def told(self) -> str:
        """Its help, after the runtimes that it is for."""
        names = [name for name in self.runtimes if name != "torch-compile" or "torch" not in self.runtimes]
        return f"{', '.join(names)}: {self.help}" if names else self.help


#: The kinds of option that hold NAME=VALUE pairs.
MAPPINGS = ("values", "texts", "limits")
#: Command to the workloads that it measures. The first is its usual one.
COMMANDS = {"run": ("call", "train"), "generate": ("generate", "serve"), "layers": ("layers",), "ops": ("op",)}


def _option(kind: str, help: str, metavar: str = "", **details: Any) -> Any:
    metadata = {"option": Option(kind, help, metavar, **details)}
    if kind in MAPPINGS:
        return field(default_factory=dict, metadata=metadata)
    return field(default=False if kind == "flag" else None, metadata=metadata)


_COMPILE = ("torch-compile",)
_ORT = ("onnxruntime",)
_TORCH = ("torch", "torch-compile")
_RUN = COMMANDS["run"]
_WHOLE = (*_RUN, "layers")
_ADAPTED = (*_WHOLE, "generate")
# Operators take a model's options for the sake of --from.
_FORWARD = (*_WHOLE, "op")
_MODELS = (*_FORWARD, "generate")
_GENERATING = COMMANDS["generate"]
_SERVED = ("serve",)


@dataclass(frozen=True)
class Case:
    """One thing to measure. None means that the user did not say."""

    model: str
    #: What is done with the model: the name of a module in `workloads`.
    workload: str = "call"
    runtime: str | None = _option(
        "runtime",
        "torch, torch-compile, onnxruntime, jax, openvino, iree or python. Default: the model's own.",
        "NAME",
        workloads=_MODELS,
    )
    device: str | None = _option(
        "device", "cpu (default), cuda, cuda:INDEX, or another of torch's such as mps.", "DEVICE"
    )
    dtype: str | None = _option(
        "dtype", "float32 (default), float16, bfloat16 or float64.", "DTYPE", choices=DTYPES, workloads=_MODELS
    )
    threads: int | None = _option("count", "Threads for one call. Default: the usable physical cores.", "N")
    task: str | None = _option(
        "text",
        "Task of a transformers model. Default: read from its config.",
        "TASK",
        changes_answer=True,
        workloads=_MODELS,
    )
    batch: int | None = _option(
        "batch",
        "Batch size (default 1), or max for the largest that fits.",
        "N",
        changes_answer=True,
        workloads=_MODELS,
    )
    seq: int | None = _option(
        "count",
        "Tokens in a sequence. Default: 128, or the model's limit if less.",
        "N",
        changes_answer=True,
        workloads=_FORWARD,
    )
    decoder_seq: int | None = _option(
        "count", "Tokens given to a seq2seq decoder. Default: --seq.", "N", changes_answer=True, workloads=_FORWARD
    )
    choices: int | None = _option(
        "count", "Choices in a multiple-choice sample (default 2).", "N", changes_answer=True, workloads=_WHOLE
    )
    image_size: int | None = _option(
        "count", "Side of an image in pixels. Default: the model's.", "N", changes_answer=True, workloads=_MODELS
    )
    audio_seconds: float | None = _option(
        "number", "Length of a clip. Default: the model's, or 5.", "SECONDS", changes_answer=True, workloads=_MODELS
    )
    dim: dict[str, Any] = _option(
        "values", "Size of a symbolic dimension of an .onnx file.", "NAME=N", changes_answer=True, workloads=_WHOLE
    )
    prompt_tokens: int | None = _option(
        "count", "Tokens in a prompt (default 128).", "N", changes_answer=True, workloads=_GENERATING
    )
    new_tokens: int | None = _option(
        "count", "Tokens to generate (default 64).", "N", changes_answer=True, workloads=_GENERATING
    )
    prompts: str | None = _option(
        "text",
        "Take prompts from this text, JSON or JSON Lines file.",
        "FILE",
        changes_answer=True,
        workloads=_GENERATING,
    )
    tokenizer: str | None = _option(
        "text", "A Hub id, folder or tokenizer.json. Default: the model's.", "NAME", workloads=_GENERATING
    )
    top_k: int | None = _option(
        "count", "Sample from the K likeliest tokens. Default: greedy.", "K", workloads=_GENERATING
    )
    top_p: float | None = _option(
        "probability", "Sample from the likeliest tokens that add up to P.", "P", workloads=_GENERATING
    )
    temperature: float | None = _option("number", "Sample at this temperature.", "T", workloads=_GENERATING)
    kv_cache: str | None = _option(
        "choice",
        "dynamic, which grows, or static. Default: the runtime's own.",
        "KIND",
        choices=("dynamic", "static"),
        workloads=("generate",),
    )
    url: str | None = _option("url", "Measure this OpenAI-compatible server.", "URL", workloads=_SERVED)
    api: str | None = _option(
        "choice", "Server: completions (default) or chat.", "NAME", choices=("completions", "chat"), workloads=_SERVED
    )
    concurrency: int | None = _option(
        "streams", "Server: requests at once. Default: 1, or no limit with --rate.", "N", workloads=_SERVED
    )
    rate: float | None = _option("number", "Server: Poisson arrivals a second.", "RATE", workloads=_SERVED)
    goodput: dict[str, float] = _option(
        "limits", "Server: a limit on ttft, decode_step or latency, such as ttft=200ms.", "NAME=TIME", workloads=_SERVED
    )
    key_from: str | None = _option(
        "variable", "Server: the variable that holds its key (default OPENAI_API_KEY).", "NAME", workloads=_SERVED
    )
    depth: int | str | None = _option(
        "depth",
        "1 is the model's children; all is its leaves. Default: the repeated blocks.",
        "N",
        workloads=("layers",),
    )
    only: str | None = _option(
        "text", "Time only layers whose path or type matches; | separates patterns.", "PATTERN", workloads=("layers",)
    )
    backward: bool = _option("flag", "Time each layer's backward pass too.", workloads=("layers",))
    direction: str | None = _option(
        "choice",
        "forward or backward. Default: those that are declared.",
        "WAY",
        choices=("forward", "backward"),
        changes_answer=True,
        workloads=("op",),
    )
    cache: str | None = _option(
        "choice",
        "hot (default), or cold to empty the caches before each call.",
        "STATE",
        choices=("hot", "cold"),
        workloads=("op",),
    )
    graph: bool = _option("flag", "On CUDA, replay a graph, which takes out the cost of launching.", workloads=("op",))
    seed: int | None = _option("natural", "Seed for inputs and random weights (default 0).", "N", changes_answer=True)
    random_weights: bool = _option(
        "flag", "Make seeded weights, and download only the config.", changes_answer=True, workloads=_MODELS
    )
    revision: str | None = _option(
        "text", "Branch, tag or commit of a Hub model.", "REV", changes_answer=True, workloads=_MODELS
    )
    trust_remote_code: bool = _option("flag", "Run the Python code that comes with a model.", workloads=_MODELS)
    library: str | None = _option(
        "choice",
        "transformers (default), or diffusers for a pipeline on the Hub.",
        "NAME",
        choices=("transformers", "diffusers"),
        workloads=_WHOLE,
    )
    model_arg: dict[str, Any] = _option(
        "values", "A change to a transformers model's config.", "NAME=VALUE", changes_answer=True, workloads=_ADAPTED
    )
    processor_arg: dict[str, Any] = _option(
        "values", "A setting of an image-text model's processor.", "NAME=VALUE", changes_answer=True, workloads=_ADAPTED
    )
    call_arg: dict[str, Any] = _option(
        "values",
        "An argument of forward, or of a pipeline's call.",
        "NAME=VALUE",
        changes_answer=True,
        workloads=_WHOLE,
    )
    generate_arg: dict[str, Any] = _option(
        "values",
        "Time the model's own generate, with this argument.",
        "NAME=VALUE",
        runtimes=("torch",),
        changes_answer=True,
        workloads=("call",),
    )
    attention: str | None = _option(
        "text", "eager, sdpa, flash_attention_2 or another of transformers'.", "NAME", workloads=_ADAPTED
    )
    peft: str | None = _option(
        "text", "Add a PEFT adapter, such as lora.", "TYPE", changes_answer=True, workloads=_ADAPTED
    )
    peft_option: dict[str, Any] = _option(
        "values", "A setting of that adapter.", "NAME=VALUE", changes_answer=True, workloads=_ADAPTED
    )
    train: bool = _option(
        "flag", "Time a training step: forward, backward and optimiser.", changes_answer=True, workloads=_RUN
    )
    optimizer: str | None = _option(
        "choice",
        "With --train: adamw (default), adam or sgd.",
        "NAME",
        choices=("adamw", "adam", "sgd"),
        workloads=("train",),
    )
    params: dict[str, Any] = _option(
        "values",
        "An argument for a factory: JSON where it parses, or True, False or None, else a string.",
        "NAME=VALUE",
        name="set",
        workloads=_MODELS,
    )
    env: dict[str, str] = _option("texts", "An environment variable for the worker. Never sweeps.", "NAME=VALUE")
    python: str | None = _option("text", "Measure in this interpreter; it need not have infermeter.", "PATH")
    git: str | None = _option("text", "Measure the code at this revision; . is the working tree.", "REV")
    matmul_precision: str | None = _option(
        "choice",
        "For float32: highest (default), or high to allow TF32.",
        "LEVEL",
        choices=("highest", "high"),
        workloads=_MODELS,
    )
    cpus: str | None = _option("cpus", "Bind to these cores, such as 0-3 or 0-3+8-11.", "CORES")
    numa_node: int | None = _option("natural", "Bind cores and memory to this NUMA node.", "N")
    autocast: str | None = _option(
        "dtype", "Run under autocast to bfloat16 or float16.", "DTYPE", choices=("bfloat16", "float16"), runtimes=_TORCH
    )
    train_mode: bool = _option(
        "flag", "Leave eval mode off, so that dropout runs.", runtimes=_TORCH, changes_answer=True, workloads=_ADAPTED
    )
    device_map: str | None = _option(
        "text",
        "Spread over devices: auto, balanced, sequential or JSON.",
        "MAP",
        runtimes=_TORCH,
        workloads=("call", "generate"),
    )
    quantization_config: dict[str, Any] = _option(
        "values",
        "transformers' quantisation at loading, with a quant_method.",
        "NAME=VALUE",
        runtimes=_TORCH,
        workloads=_ADAPTED,
    )
    ranks: int | None = _option(
        "count", "Run on N processes, through torchrun.", "N", runtimes=_TORCH, workloads=(*_RUN, "generate")
    )
    parallel: str | None = _option(
        "choice",
        "With --ranks: data (default), tensor or deepspeed.",
        "KIND",
        choices=("data", "tensor", "deepspeed"),
        runtimes=_TORCH,
        workloads=(*_RUN, "generate"),
    )
    deepspeed_option: dict[str, Any] = _option(
        "values", "A setting of DeepSpeed inference.", "NAME=VALUE", runtimes=_TORCH, workloads=("call", "generate")
    )
    inter_op_threads: int | None = _option(
        "count", "Threads that run operators side by side.", "N", runtimes=(*_TORCH, *_ORT), workloads=_ADAPTED
    )
    compile_target: str | None = _option(
        "choice",
        "model (default), forward, or each of the repeated blocks.",
        "WHAT",
        choices=("model", "forward", "blocks"),
        runtimes=_COMPILE,
        workloads=_RUN,
    )
    compile_option: dict[str, Any] = _option(
        "values", "fullgraph, dynamic, or an option of the backend.", "NAME=VALUE", runtimes=_COMPILE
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
        "none (default) or dynamic-int8; static-int8 on onnxruntime; weight-int8 or weight-int4 on torch.",
        "SCHEME",
        choices=("none", "dynamic-int8", "static-int8", "weight-int8", "weight-int4"),
        runtimes=(*_ORT, *_TORCH),
        workloads=_ADAPTED,
    )

    def given(self) -> dict[str, Any]:
        """The fields that hold a value, as plain data."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: v for name, v in values.items() if v is not None and v is not False and v != {}}


#: Field name to option, in the order in which they are listed to the user.
OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Case) if f.metadata}


def wave_size(case: Case) -> int:
    """The fewest requests that put a server under the load that the case asks for."""
    return max(_ARRIVALS_FOR_A_QUEUE if case.rate else 1, case.concurrency or 1)


def replicas(case: dict[str, Any]) -> int:
    """How many batches a call takes. Data-parallel ranks have one each."""
    return int(case.get("ranks") or 1) if case.get("parallel", "data") == "data" else 1


def options_of(command: str) -> dict[str, Option]:
    """The case options that a command takes."""
    workloads = set(COMMANDS[command])
    return {name: o for name, o in OPTIONS.items() if not o.workloads or workloads.intersection(o.workloads)}


def flag(name: str) -> str:
    """The command line's spelling of a field."""
    option = OPTIONS.get(name)
    return "--" + (option.name if option and option.name else name).replace("_", "-")
