"""The options of each function, for editors and type checkers. Made by `make generated`."""

# fmt: off
# ruff: noqa: E501, I001
from __future__ import annotations
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, TypeVar, Union
_T = TypeVar("_T")
#: One value, a list that sweeps, or the text that the command takes.
_Values = Union[_T, Sequence[_T], str, None]
class _RunGenerateLayersOpsCheckTuneBisect(TypedDict, total=False):
    runtime: _Values[str]
    "torch, torch-compile, onnxruntime, jax, openvino, iree or python. Default: the model's own."
    device: Any
    "cpu (default), cuda, cuda:INDEX, or another of torch's such as mps."
    dtype: _Values[Literal["float32", "float16", "bfloat16", "float64"]]
    "float32 (default), float16, bfloat16 or float64."
    threads: _Values[int]
    "Threads for one call. Default: the usable physical cores."
    seed: _Values[int]
    "Seed for inputs and random weights (default 0)."
    set: _Values[Mapping[str, Any] | str]
    "An argument for a factory, or under check a file's constant: JSON, True, False or None, else a string."
    env: _Values[Mapping[str, Any] | str]
    "An environment variable for the worker. Never sweeps."
    python: _Values[PathLike[str] | str]
    "Measure in this interpreter; it need not have infermeter."
    cpus: Any
    "Bind to these cores, such as 0-3 or 0-3+8-11."
    numa_node: _Values[int]
    "Bind cores and memory to this NUMA node."
    matmul_precision: _Values[Literal["highest", "high"]]
    "For float32: highest (default), or high to allow TF32."
    autocast: _Values[Literal["none", "bfloat16", "float16"]]
    "torch, openvino: Run under autocast to bfloat16 or float16; or none."
    compile_option: _Values[Mapping[str, Any] | str]
    "torch-compile: fullgraph, dynamic, or an option of the backend."
    compile_mode: _Values[Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]]
    "torch-compile: default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs."
    compile_backend: _Values[PathLike[str] | str]
    "torch-compile: Backend (default inductor)."
    provider: _Values[PathLike[str] | str]
    "onnxruntime: Execution provider: cpu, cuda, tensorrt, or a full name. Default: by device."
    provider_option: _Values[Mapping[str, Any] | str]
    "onnxruntime: An option of the provider."
    optimization: _Values[Literal["none", "basic", "extended", "all"]]
    "onnxruntime: Graph optimisation: none, basic, extended or all (default)."
    session_option: _Values[Mapping[str, Any] | str]
    "onnxruntime: A SessionOptions attribute, or a dotted config entry."
    io_binding: _Values[Literal["on", "off"]]
    "onnxruntime: Bind inputs and outputs: on (default) or off."
    uncertainty: _Values[float]
    "Stop when the interval's half-width is this small (default 2%)."
    time: _Values[float]
    "Most time in timed calls, for each side of a case. Default: 5s; less for operators, more for slow calls."
    warmup: _Values[int]
    "Warm-up calls in each process. Default: detected."
    iterations: _Values[int]
    "Take exactly this many samples of each side."
    timeout: _Values[float]
    "End a phase that takes longer (default 600s)."
    alternate: bool
    "Keep only one side in memory at a time."
    gpu_sharing: _Values[Literal["warn", "stop"]]
    "If another process is on the GPU: warn (default), or stop."
    confidence: _Values[float]
    "Confidence of intervals (default 95%)."
    margin: _Values[float]
    "Differences within this are the same (default 2%)."
class _RunGenerateLayersOpsTuneBisect(TypedDict, total=False):
    task: _Values[PathLike[str] | str]
    "Task of a transformers model. Default: read from its config."
    batch: _Values[int]
    "Batch size (default 1), or max for the largest that fits."
    image_size: _Values[int]
    "Side of an image in pixels. Default: the model's."
    audio_seconds: _Values[float]
    "Length of a clip. Default: the model's, or 5."
    checkpoint: _Values[PathLike[str] | str]
    "Load these weights into the module: a state dict or a .safetensors file."
    random_weights: bool
    "Make seeded weights, and download only the config."
    revision: _Values[PathLike[str] | str]
    "Branch, tag or commit of a Hub model."
    file: _Values[PathLike[str] | str]
    "The .onnx file to run, of a Hub repository or a folder; or none."
    trust_remote_code: bool
    "Run the Python code that comes with a model."
    attention: _Values[PathLike[str] | str]
    "eager, sdpa, flash_attention_2 or another of transformers'."
    quantize: _Values[Literal["none", "dynamic-int8", "static-int8", "weight-int8", "weight-int4"]]
    "onnxruntime, torch, openvino: none (default), dynamic-int8 (not on openvino), static-int8 (not on torch), weight-int8 or weight-int4."
    keep_float: _Values[PathLike[str] | str]
    "onnxruntime, torch: Do not quantise layers whose path or type matches; | separates patterns."
    all_inputs: bool
    "Judge quality on every input of --data, even once the verdict is known."
class _RunLayersOpsTuneBisect(TypedDict, total=False):
    seq: _Values[int]
    "Tokens in a sequence. Default: 128, or the model's limit if less. With --data, texts are cut to this."
    decoder_seq: _Values[int]
    "Tokens given to a seq2seq decoder. Default: --seq."
class _RunLayersTuneBisect(TypedDict, total=False):
    choices: _Values[int]
    "Choices in a multiple-choice sample (default 2)."
    dim: _Values[Mapping[str, Any] | str]
    "Size of a symbolic dimension of an .onnx file."
    method: _Values[PathLike[str] | str]
    "Time this method of the model, such as generate. Default: its own call."
    pad_to: _Values[int]
    "Pad each batch to a multiple of N tokens. Default: to its longest input."
    library: _Values[Literal["transformers", "diffusers"]]
    "transformers (default), or diffusers for a pipeline on the Hub."
    call_arg: _Values[Mapping[str, Any] | str]
    "An argument of forward, or of a pipeline's call."
    memory_format: _Values[Literal["contiguous", "channels-last"]]
    "torch: contiguous (default), or channels-last for convolutions."
class _RunLayersOpsCheckTuneBisect(TypedDict, total=False):
    input: Any
    "Make an input of this shape, such as 1x3x224x224 or ids=1x128:int64. Repeat it for each argument."
class _RunGenerateLayersTuneBisect(TypedDict, total=False):
    data: Any
    "Real inputs: a text, CSV, TSV, JSON, CoNLL, Parquet or .npz file, a folder, or file.py:function."
    column: _Values[Mapping[str, Any] | str]
    "The column of --data that holds the text, pair, image, audio or label."
    max_inputs: _Values[int]
    "Sample this many inputs of --data. Default: 5000, or 2000 from a folder."
    sort_by_length: bool
    "Batch inputs of like length together, which saves padding."
    calibration: _Values[PathLike[str] | str]
    "Inputs that calibrate static-int8. Default: a part of --data, which is then not judged."
    metric: _Values[PathLike[str] | str]
    "Judge quality by your own function of (output, label), or of (all_outputs, labels). Higher is better."
    model_arg: _Values[Mapping[str, Any] | str]
    "A change to a transformers model's config."
    processor_arg: _Values[Mapping[str, Any] | str]
    "A setting of an image-text model's processor."
    peft: _Values[PathLike[str] | str]
    "Add a PEFT adapter, such as lora; or none."
    peft_option: _Values[Mapping[str, Any] | str]
    "A setting of that adapter."
    inter_op_threads: _Values[int]
    "torch, onnxruntime: Threads that run operators side by side."
    train_mode: bool
    "torch: Leave eval mode off, so that dropout runs."
    quantization_config: _Values[Mapping[str, Any] | str]
    "torch: transformers' quantisation at loading, with a quant_method."
class _RunTuneBisect(TypedDict, total=False):
    generate_arg: _Values[Mapping[str, Any] | str]
    "torch: Time the model's own generate, with this argument."
    instances: _Values[int]
    "Put this many workers behind one queue. They share the cores, or have a GPU each."
    compile_target: _Values[Literal["model", "forward", "blocks"]]
    "torch-compile: model (default), forward, or each of the repeated blocks."
    streams: _Values[int]
    "openvino: Split each batch over N streams, which share the threads."
class _RunGenerateLayersOpsCheck(TypedDict, total=False):
    git: _Values[PathLike[str] | str]
    "Measure the code at this revision; . is the working tree."
    gpus: _Values[int]
    "Spread the sweep over these GPUs, one case on each."
    fail_if_undecided: bool
    "Exit 1 if a gate neither passes nor trips, or correctness is unknown."
class _RunGenerateLayersOpsCheckBisect(TypedDict, total=False):
    build: _Values[str]
    "With --git: run this once in a clean copy of each revision, to compile it."
    fail_if_slower: _Values[float]
    "Exit 1 if a candidate is surely slower by more than this."
    fail_if_worse: _Values[Mapping[str, Any] | str]
    "Exit 1 if this metric is surely worse by more than this, such as peak_memory=10% or p99=20%. Repeatable."
class _RunGenerateBisect(TypedDict, total=False):
    rate: _Values[float]
    "Load: Poisson arrivals a second, or max for the most that keep to --limit."
    concurrency: _Values[int]
    "Load: requests at once, or max. Default: a batch for each instance; on a server, 1."
class _RunGenerateTuneBisect(TypedDict, total=False):
    limit: _Values[Mapping[str, Any] | str]
    "What the load must keep to, such as p95=50ms or ttft.p99=1s. Repeatable."
    device_map: _Values[PathLike[str] | str]
    "torch: Spread over devices: auto, balanced, sequential or JSON."
    ranks: _Values[int]
    "torch: Run on N processes, through torchrun."
    parallel: _Values[Literal["data", "tensor", "deepspeed"]]
    "torch: With --ranks: data (default), tensor or deepspeed."
    deepspeed_option: _Values[Mapping[str, Any] | str]
    "torch: A setting of DeepSpeed inference."
    fusions: _Values[Literal["none", "transformer"]]
    "onnxruntime: none (default), or transformer to fuse attention, normalisation and GELU."
class _RunBisect(TypedDict, total=False):
    batch_wait: _Values[float]
    "Under load: how long a request may wait for its --batch to fill (default 0)."
    train: bool
    "Time a training step: forward, backward and optimiser."
    optimizer: _Values[Literal["adamw", "adam", "sgd"]]
    "With --train: adamw (default), adam or sgd."
    command: _Values[str]
    "Time this whole command in place of a MODEL. {NAME} stands for a value of --set."
    prepare: _Values[str]
    "Run this before each run of --command, untimed."
class _RunGenerateOpsBisect(TypedDict, total=False):
    energy: bool
    "Measure energy too, in a pass of its own."
    watts: _Values[float]
    "Power draw, to estimate energy where there is no counter."
class _RunGenerateLayersOpsCheckTune(TypedDict, total=False):
    tolerance: _Values[float]
    "Relative error allowed in outputs. Default: by dtype."
    allow_different_outputs: bool
    "Do not fail when outputs differ."
    details: bool
    "Show every table and finding, and not only the answer."
class _RunGenerateLayersOps(TypedDict, total=False):
    same_model: bool
    "The sides are one model in two forms: give them the same inputs, and check outputs."
class _RunGenerateLayersOpsTune(TypedDict, total=False):
    keep_inputs: bool
    "Store the text of the worst inputs and their answers, not only their rows."
    cluster: _Values[PathLike[str] | str]
    "Run the sweep on this Dask scheduler's workers."
    max_drop: _Values[float]
    "With --data: exit 1 if surely more than this much quality is lost. Default: by task."
    min_agreement: _Values[float]
    "With --data: exit 1 if surely fewer answers than this stay the same."
class _RunGenerate(TypedDict, total=False):
    explain: bool
    "Profile each side afterwards, and say what takes its time and memory."
class _GenerateTune(TypedDict, total=False):
    prompt_tokens: _Values[int]
    "Tokens in a prompt (default 128). A server takes a range too, such as 32-256."
    new_tokens: _Values[int]
    "Tokens to generate (default 64). A server takes a range too."
    prompts: _Values[PathLike[str] | str]
    "Take prompts from this text, JSON or JSON Lines file."
    tokenizer: _Values[PathLike[str] | str]
    "A Hub id, folder or tokenizer.json. Default: the model's."
    top_k: _Values[int]
    "Sample from the K likeliest tokens. Default: greedy."
    top_p: _Values[float]
    "Sample from the likeliest tokens that add up to P."
    temperature: _Values[float]
    "Sample at this temperature."
    kv_cache: _Values[Literal["dynamic", "static"]]
    "dynamic, which grows, or static. Default: the runtime's own."
class _Generate(TypedDict, total=False):
    url: Any
    "Measure this OpenAI-compatible server."
    serve: _Values[str]
    "Start this server, and measure it. {port} stands for a free port."
    api: _Values[Literal["completions", "chat", "embeddings"]]
    "Server: completions (default), chat or embeddings."
    shared_prefix: _Values[int]
    "Server: begin every prompt with the same N tokens, as a system prompt does."
    goodput: _Values[Mapping[str, Any] | str]
    "Server: a limit on ttft, decode_step or latency, such as ttft=200ms."
    request_arg: _Values[Mapping[str, Any] | str]
    "Server: add or change a field of each request; the value null leaves it out."
    key_from: _Values[str]
    "Server: the variable that holds its key. Default for loopback and OpenAI: OPENAI_API_KEY."
class _Layers(TypedDict, total=False):
    depth: _Values[int]
    "1 is the model's children; all is its leaves. Default: the repeated blocks."
    only: _Values[PathLike[str] | str]
    "Time only layers whose path or type matches; | separates patterns."
    backward: bool
    "Time each layer's backward pass too."
    unfold: bool
    "Give each layer a line, repeated blocks too."
    by_type: bool
    "Add up the layers of each type."
    predict: _Values[int]
    "Predict the latency at these batch sizes."
    chart: _Values[PathLike[str] | str]
    "Which chart svg and png draw. Default: the first."
    rename: _Values[Mapping[str, Any] | str]
    "A type's or a path's name in DeepPool's keys."
class _Ops(TypedDict, total=False):
    direction: _Values[Literal["forward", "backward"]]
    "forward or backward. Default: those that are declared."
    graph: bool
    "On CUDA, replay a graph, which takes out the cost of launching."
class _OpsCheck(TypedDict, total=False):
    cache: _Values[Literal["hot", "cold"]]
    "hot, or cold to empty the caches before each call. Default: hot; for check on a GPU, cold."
class _Check(TypedDict, total=False):
    domain: _Values[Mapping[str, Any] | str]
    "Narrow the inputs that are tried: min=VALUE, max=VALUE, multiple=N, sizes=own or weights=own. Repeatable."
    allow_precision: _Values[Literal["float32", "tf32", "float16", "bfloat16"]]
    "Accept a candidate that is only as precise as this: float32, tf32, float16 or bfloat16."
class _Tune(TypedDict, total=False):
    goal: _Values[Literal["latency", "throughput", "memory"]]
    "latency (default), throughput or memory."
    budget: _Values[float]
    "Most time for the whole search (default 10m)."
class Run(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunLayersOpsTuneBisect, _RunLayersTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersTuneBisect, _RunTuneBisect, _RunGenerateLayersOpsCheck, _RunGenerateLayersOpsCheckBisect, _RunGenerateBisect, _RunGenerateTuneBisect, _RunBisect, _RunGenerateOpsBisect, _RunGenerateLayersOpsCheckTune, _RunGenerateLayersOps, _RunGenerateLayersOpsTune, _RunGenerate): ...
class Generate(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunGenerateLayersTuneBisect, _RunGenerateLayersOpsCheck, _RunGenerateLayersOpsCheckBisect, _RunGenerateBisect, _RunGenerateTuneBisect, _RunGenerateOpsBisect, _RunGenerateLayersOpsCheckTune, _RunGenerateLayersOps, _RunGenerateLayersOpsTune, _RunGenerate, _GenerateTune, _Generate): ...
class Layers(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunLayersOpsTuneBisect, _RunLayersTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersTuneBisect, _RunGenerateLayersOpsCheck, _RunGenerateLayersOpsCheckBisect, _RunGenerateLayersOpsCheckTune, _RunGenerateLayersOps, _RunGenerateLayersOpsTune, _Layers): ...
class Ops(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunLayersOpsTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersOpsCheck, _RunGenerateLayersOpsCheckBisect, _RunGenerateOpsBisect, _RunGenerateLayersOpsCheckTune, _RunGenerateLayersOps, _RunGenerateLayersOpsTune, _Ops, _OpsCheck): ...
class Check(_RunGenerateLayersOpsCheckTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersOpsCheck, _RunGenerateLayersOpsCheckBisect, _RunGenerateLayersOpsCheckTune, _OpsCheck, _Check): ...
class Tune(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunLayersOpsTuneBisect, _RunLayersTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersTuneBisect, _RunTuneBisect, _RunGenerateTuneBisect, _RunGenerateLayersOpsCheckTune, _RunGenerateLayersOpsTune, _GenerateTune, _Tune): ...
class Bisect(_RunGenerateLayersOpsCheckTuneBisect, _RunGenerateLayersOpsTuneBisect, _RunLayersOpsTuneBisect, _RunLayersTuneBisect, _RunLayersOpsCheckTuneBisect, _RunGenerateLayersTuneBisect, _RunTuneBisect, _RunGenerateLayersOpsCheckBisect, _RunGenerateBisect, _RunGenerateTuneBisect, _RunBisect, _RunGenerateOpsBisect): ...
