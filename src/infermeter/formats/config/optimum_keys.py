"""What each key of an optimum-benchmark config becomes. `_target_` is never imported."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from infermeter.formats.reading.imported import as_object

Options = dict[str, Any]
_GENERATING = ("text-generation", "text2text-generation", "summarization", "translation", "conversational")
_GENERATING_FROM_MEDIA = ("image-to-text", "image-text-to-text", "automatic-speech-recognition")
_SAMPLING = ("top_k", "top_p", "temperature")
# What our own loop does anyway.
_USUAL_GENERATION = {"num_beams": 1, "use_cache": True, "num_return_sequences": 1}
# When they are off, they ask for nothing.
_LOADER_FLAGS = ("token", "force_download", "local_files_only", "low_cpu_mem_usage", "load_in_8bit", "load_in_4bit")
_SERVER = "start that server, and measure it with generate --url"
_BACKENDS = {"pytorch": "torch", "onnxruntime": "onnxruntime", "openvino": "openvino"}
_OTHER_BACKENDS = {
    **dict.fromkeys(("vllm", "py-txi", "tensorrt-llm", "text-generation-inference"), _SERVER),
    "llama_cpp": "give the .gguf file to generate",
    "ipex": "its kernels are in torch now: use --runtime torch-compile",
}


class Refused(Exception):
    """The message gives the reason, and the modern equivalent."""


class NoEffect(Exception):
    """The key changes nothing that is measured here."""


@dataclass(frozen=True)
class Config:
    """Under the keys of `KEYS`."""

    values: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key)

    @property
    def arguments(self) -> dict[str, Any]:
        return as_object(self["scenario.generate_kwargs"])

    @property
    def generates(self) -> bool:
        task = self["backend.task"]
        asked = task in (*_GENERATING, *_GENERATING_FROM_MEDIA) if task else self["scenario.can_generate"]
        if asked is None:
            asked = self.arguments or self["scenario.new_tokens"]
        return bool(asked) and self["scenario.name"] != "training"

    @property
    def unusual(self) -> dict[str, Any]:
        """Arguments that only the model's own `generate` has."""
        ours = ("max_new_tokens", "min_new_tokens", "do_sample", "pad_token_id", "eos_token_id", *_SAMPLING)
        return {k: v for k, v in self.arguments.items() if k not in ours and _USUAL_GENERATION.get(k, ...) != v}

    @property
    def command(self) -> str:
        return "generate" if self.generates and not self.unusual else "run"

    @property
    def is_pipeline(self) -> bool:
        return self["backend.library"] == "diffusers" or "-to-image" in str(self["backend.task"])

    @property
    def reads_text(self) -> bool:
        media = re.search(r"^(image-(?!text)|audio|object|semantic|automatic|depth)", str(self["backend.task"]))
        return not media and not self.is_pipeline and self["backend.library"] != "timm"


@dataclass(frozen=True)
class Key:
    #: For the manual.
    meaning: str
    #: From a value that is set, and the whole config, to options. A key that is read elsewhere gives none.
    apply: Callable[[Any, Config], Options] = lambda value, config: {}


def _option(name: str, when: Callable[[Config], Any] = lambda config: True, more: str = "") -> Key:
    def apply(value: Any, config: Config) -> Options:
        if not when(config):
            raise NoEffect
        return {name: _pairs(value) if isinstance(value, dict) else [value] if isinstance(value, str) else value}

    return Key(f"`--{name.replace('_', '-')}`{more}", apply)


def _pairs(mapping: Any) -> dict[str, Any]:
    """Each in a list of one, so that none sweeps."""
    return {key: [value] for key, value in as_object(mapping).items()}


def _idle(why: str) -> Key:
    def apply(value: Any, config: Config) -> Options:
        raise NoEffect

    return Key(f"No effect: {why}", apply)


def _refused(why: str) -> Key:
    def apply(value: Any, config: Config) -> Options:
        if value:
            raise Refused(why)
        return {}

    return Key(f"Refused if set: {why}", apply)


def _read_with(other: str) -> Key:
    return Key(f"With `{other}`")


def _backend(value: Any, config: Config) -> Options:
    if not isinstance(value, str) or value not in _BACKENDS:
        raise Refused(_OTHER_BACKENDS.get(str(value), f"the backends here are {', '.join(_BACKENDS)}"))
    if config["backend.torch_compile"] and value != "pytorch":
        raise Refused("torch_compile is for the pytorch backend; choose one of them")
    return {"runtime": "torch-compile" if config["backend.torch_compile"] else _BACKENDS[value]}


def _loading(value: Any, config: Config) -> Options:
    told = as_object(value).items()
    rest = {key: each for key, each in told if each is not None and not (each is False and key in _LOADER_FLAGS)}
    for name in rest.keys() & {"cache_dir", "token", "force_download", "local_files_only", "subfolder"}:
        raise Refused(f"{name} is the Hub client's: set HF_HOME, HF_TOKEN or HF_HUB_OFFLINE, or give a folder")
    own = {"revision": "revision", "trust_remote_code": "trust_remote_code", "attn_implementation": "attention"}
    options = {ours: rest.pop(theirs) for theirs, ours in own.items() if theirs in rest}
    return {**{k: v for k, v in options.items() if v != "main"}, **({"model_arg": _pairs(rest)} if rest else {})}


def _compiling(value: Any, config: Config) -> Options:
    rest = dict(as_object(value)) if config["backend.torch_compile"] else {}
    options = {f"compile_{name}": rest.pop(name) for name in ("mode", "backend") if name in rest}
    rest.update(as_object(rest.pop("options", None)))
    return {**options, **({"compile_option": _pairs(rest)} if rest else {})}


def _compile_target(value: Any, config: Config) -> Options:
    if config["backend.torch_compile"] and config.command == "run":
        return {"compile_target": "blocks" if value == "regions" else value}
    if value != "forward":  # that is the tool's default, and what a generation compiles
        raise NoEffect
    return {}


def _quantization(value: Any, config: Config) -> Options:
    told = as_object(config["backend.quantization_config"])
    if config["backend.name"] == "pytorch":
        return {"quantization_config": _pairs({"quant_method": {"bnb": "bitsandbytes"}.get(str(value), value), **told})}
    if not value:
        return {}
    told = told or as_object(config["backend.auto_quantization_config"])
    if odd := [key for key, each in told.items() if key not in ("is_static", "per_channel") and each]:
        raise Refused(f"--quantize has no setting {odd[0]}; quantise the model yourself, and give its .onnx file")
    if told.get("per_channel", not told.get("is_static")) == bool(told.get("is_static")):
        raise Refused("here a dynamic scheme has a scale for each channel, and a static one for each tensor")
    return {"quantize": "static-int8" if told.get("is_static") else "dynamic-int8"}


def _optimization(value: Any, config: Config) -> Options:
    if value not in ("O1", "O2"):
        raise Refused("O3 and O4 change the arithmetic; use --optimization all, and --dtype float16")
    return {"optimization": "basic" if value == "O1" else "extended"}


def generation(value: Any, config: Config) -> Options:
    if not config.generates:
        raise NoEffect
    told = config.arguments
    count = told.get("max_new_tokens") or told.get("min_new_tokens") or config["scenario.new_tokens"] or 100
    if told.get("min_new_tokens", count) != count:
        raise Refused("min_new_tokens and max_new_tokens must be equal, as they must there")
    if config.unusual:
        return {"generate_arg": _pairs({**told, "max_new_tokens": count})}
    sampling = {name: told[name] for name in _SAMPLING if name in told} or {"temperature": 1.0}
    return {"new_tokens": count, **(sampling if told.get("do_sample") else {})}


def _shapes(value: Any, config: Config) -> Options:
    options, task = {}, str(config["backend.task"])
    length = "prompt_tokens" if config.command == "generate" else "seq"
    names = {"batch_size": "batch", "sequence_length": length, "num_choices": "choices", "height": "image_size"}
    for name, size in as_object(value).items():
        unused = {"sequence_length": not config.reads_text, "num_choices": task != "multiple-choice"}
        if name == "width" and size != value.get("height"):
            raise Refused("images are square here: give height and width one value")
        if name in names and not unused.get(name):
            options[names[name]] = size
        elif name == "audio_sequence_length" and re.search("audio|speech", task) and isinstance(size, int):
            options["audio_seconds"] = size / 16_000
        elif name not in (*names, "width", "dataset_size", "audio_sequence_length", "feature_size", "nb_max_frames"):
            raise Refused(f"{name} is read from the model's config here; change that with --model-arg")
    return options


def _scenario(value: Any, config: Config) -> Options:
    if value not in ("inference", "training"):
        raise Refused("energy_star reads a data set; use --energy, with a factory that loads it")
    return {"train": True} if value == "training" else {}


def _training(value: Any, config: Config) -> Options:
    told = {key: each for key, each in as_object(value).items() if each not in (None, False)}
    if told.pop("gradient_accumulation_steps", 1) != 1:
        raise Refused("one step is one batch here; give that batch as per_device_train_batch_size")
    half = [dtype for key, dtype in (("bf16", "bfloat16"), ("fp16", "float16")) if told.pop(key, None)]
    options = {"batch": told.pop("per_device_train_batch_size", 2), **({"autocast": half[0]} if half else {})}
    bookkeeping = r"output_dir|report_to|\w+_strategy|do_train|max_steps|skip_memory_metrics|ddp_find_unused_parameters"
    for name in (name for name in told if not re.fullmatch(bookkeeping, str(name))):
        raise Refused(f"{name} is the Trainer's, and the step here is a plain one; see --optimizer")
    return options


def _launcher(value: Any, config: Config) -> Options:
    if value == "torchrun":
        split = (
            "tensor" if config["backend.tp_plan"] else "deepspeed" if config["backend.deepspeed_inference"] else "data"
        )
        return {"ranks": config["launcher.nproc_per_node"] or 2, "parallel": split}
    if value != "process":
        raise NoEffect
    return {}


def _needs_ranks(value: Any, config: Config) -> Options:
    if value and config["launcher.name"] != "torchrun":
        raise Refused("it needs launcher: torchrun, or --ranks")
    return {}


def _one_machine(value: Any, config: Config) -> Options:
    if value != 1:
        raise Refused("ranks are on one machine; --cluster spreads cases")
    return {}


def _sharing(value: Any, config: Config) -> Options:
    if value == "kill":
        raise Refused("other people's processes are never killed; use error, which is --gpu-sharing stop")
    return {"gpu_sharing": "stop" if value == "error" and config["launcher.device_isolation"] else "warn"}


def _numa(value: Any, config: Config) -> Options:
    told = dict(as_object(value)) if config["launcher.numactl"] else {}
    cpus, nodes = (
        told.pop("physcpubind", None),
        {str(told.pop(key)) for key in ("cpunodebind", "membind") if key in told},
    )
    if told or nodes - {each for each in nodes if each.isdigit()} or len(nodes) > 1:
        raise Refused("--numa-node binds cores and memory to one node, and --cpus to cores")
    return {"numa_node": next(iter(nodes), None), "cpus": None if cpus is None else str(cpus).replace(",", "+")}


def _timed_by(name: str) -> Callable[[Any, Config], Options]:
    """There a loop ends once both limits are met. Here the time is used, or the count where there is no time."""

    def apply(value: Any, config: Config) -> Options:
        if (name == "time") != bool(config["scenario.duration"]):
            raise NoEffect
        return {name: value}

    return apply


def _device_ids(value: Any, config: Config) -> Options:
    return {"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(value)}}


def _dtype(value: Any, config: Config) -> Options:
    if value == "auto":
        raise Refused("a row must say its dtype; name the one in the model's config")
    return {"dtype": value}


def _when(meaning: str, options: Callable[[Any, Config], Options]) -> Key:
    return Key(meaning, lambda value, config: options(value, config) if value else {})


def _gradients(value: Any, config: Config) -> Options:
    if not value and config["scenario.name"] != "training":
        raise Refused("inference is timed without gradients here; --train times a training step")
    raise NoEffect


def _graph_rewrites(value: Any, config: Config) -> Options:
    """A saved config holds these settings even where they were switched off."""
    if config["backend.optimization"] or config["backend.auto_optimization"]:
        raise Refused(_NOT_REWRITTEN)
    raise NoEffect


def _bits(name: str) -> Key:
    options = {"quantization_config": _pairs({"quant_method": "bitsandbytes", name: True})}
    return _when(f"`--quantization-config {name}=true`, with bitsandbytes", lambda value, config: options)


def _autocast(value: Any, config: Config) -> Options:
    return {
        "autocast": config["backend.autocast_dtype"] or ("bfloat16" if config["backend.device"] == "cpu" else "float16")
    }


_RECORDED = "it describes the run that wrote the file"
_ALWAYS = "it is always measured"
_BY_US = "the export is ours"
_NOT_REWRITTEN = "optimum's own graph rewrites are not run; use --optimization"
_ISOLATION_CHECKS = (
    "initial_isolation_check", "continous_isolation_check", "continuous_isolation", "isolation_check_interval",
)  # fmt: skip
KEYS: dict[str, Key] = {
    "name": Key("The case's name, for `--name`"),
    **dict.fromkeys(("print_report", "log_report"), _idle("the table is always printed")),
    "environment": _idle(_RECORDED),
    **{f"{group}._target_": _idle("it is never imported") for group in ("backend", "scenario", "launcher")},
    "backend.name": Key("`--runtime`. Servers are refused: measure them with `generate --url`", _backend),
    **dict.fromkeys(("backend.version", "backend.model_type"), _idle(_RECORDED)),
    "backend.model": Key("MODEL"),
    "backend.processor": _option(
        "tokenizer",
        lambda c: c.command == "generate" and c["backend.processor"] != c["backend.model"],
        ", if it is not the model's",
    ),
    "backend.task": _option("task", lambda config: not config.is_pipeline, ". A task that generates runs `generate`"),
    "backend.library": Key(
        "`--library`; timm runs through transformers", lambda v, c: {"library": v} if v == "diffusers" else {}
    ),
    "backend.device": _option("device"),
    "backend.device_ids": Key("`--env CUDA_VISIBLE_DEVICES`", _device_ids),
    "backend.seed": _option("seed"),
    "backend.intra_op_num_threads": _option(
        "threads", lambda c: c["backend.intra_op_num_threads"] != -1, ". That tool swaps it with the next"
    ),
    "backend.inter_op_num_threads": _option("inter_op_threads", lambda c: c["backend.inter_op_num_threads"] != -1),
    **{
        f"backend.{name}": _idle("`--gpu-sharing` says what is done about other processes")
        for name in _ISOLATION_CHECKS
    },
    "backend.delete_cache": _idle("downloads are never deleted"),
    "backend.disable_grad": Key("No effect if true. False is refused, except in training", _gradients),
    **dict.fromkeys(
        ("backend.model_kwargs", "backend.hub_kwargs"),
        Key("`--model-arg`, `--revision`, `--trust-remote-code`", _loading),
    ),
    "backend.processor_kwargs": _option(
        "processor_arg",
        lambda c: c["backend.task"] == "image-text-to-text",
        "; other tasks' inputs are made without a processor",
    ),
    "backend.no_weights": _option("random_weights"),
    "backend.device_map": Key(
        "`--device-map`",
        lambda v, c: {"device_map": [v if isinstance(v, str) else json.dumps(v, default=str)], "device": None},
    ),
    "backend.torch_dtype": Key("`--dtype`; `auto` is refused", _dtype),
    "backend.eval_mode": Key("`--train-mode`, if false", lambda v, c: {} if v else {"train_mode": True}),
    "backend.to_bettertransformer": _when(
        "`--attention sdpa`, which took its place", lambda v, c: {"attention": "sdpa"}
    ),
    "backend.low_cpu_mem_usage": _idle("transformers always loads that way now"),
    "backend.attn_implementation": _option("attention"),
    "backend.use_flash_attention_2": _when(
        "`--attention flash_attention_2`", lambda v, c: {"attention": "flash_attention_2"}
    ),
    "backend.cache_implementation": _option("kv_cache", lambda config: config.command == "generate"),
    "backend.allow_tf32": _when("`--matmul-precision high`", lambda v, c: {"matmul_precision": "high"}),
    "backend.autocast_enabled": _when("`--autocast`, on the CPU too", _autocast),
    "backend.autocast_dtype": _read_with("autocast_enabled"),
    "backend.torch_compile": Key("`--runtime torch-compile`"),
    "backend.torch_compile_target": Key("`--compile-target`", _compile_target),
    "backend.torch_compile_config": Key("`--compile-mode`, `--compile-backend`, `--compile-option`", _compiling),
    "backend.quantization_scheme": Key("`--quantization-config quant_method=`", _quantization),
    "backend.quantization_config": _read_with("quantization_scheme"),
    **{f"backend.{name}": _bits(name) for name in ("load_in_8bit", "load_in_4bit")},
    "backend.use_ddp": _refused("use --ranks, or launcher: torchrun"),
    "backend.ddp_config": _read_with("use_ddp"),
    "backend.deepspeed_inference": Key("`--parallel deepspeed`", _needs_ranks),
    "backend.deepspeed_inference_config": _option(
        "deepspeed_option", lambda config: config["backend.deepspeed_inference"]
    ),
    "backend.tp_plan": Key("`--parallel tensor`", _needs_ranks),
    "backend.peft_type": _option("peft"),
    "backend.peft_config": _option("peft_option", lambda config: config["backend.peft_type"]),
    **dict.fromkeys(("backend.export", "backend.use_cache", "backend.use_merged", "backend.compile"), _idle(_BY_US)),
    "backend.provider": _option("provider"),
    "backend.provider_options": _option("provider_option"),
    "backend.session_options": _option("session_option"),
    "backend.use_io_binding": Key("`--io-binding`", lambda v, c: {"io_binding": "on" if v else "off"}),
    "backend.auto_optimization": Key("`--optimization`, for O1 and O2", _optimization),
    "backend.optimization": _refused(_NOT_REWRITTEN),
    **dict.fromkeys(
        ("backend.optimization_config", "backend.auto_optimization_config"),
        Key("Refused if `optimization` or `auto_optimization` is set", _graph_rewrites),
    ),
    "backend.enable_profiling": _refused("use infermeter layers"),
    "backend.device_id": _refused("use --device cuda:INDEX"),
    **dict.fromkeys(("backend.quantization", "backend.auto_quantization"), Key("`--quantize`", _quantization)),
    "backend.auto_quantization_config": _read_with("auto_quantization"),
    **dict.fromkeys(
        (f"backend.{auto}calibration{part}" for auto in ("", "auto_") for part in ("", "_config")),
        _idle("a static scheme is calibrated on the case's inputs"),
    ),
    "backend.half": _when("`--dtype float16`", lambda v, c: {"dtype": "float16"}),
    "backend.reshape": _idle("shapes are always static"),
    "backend.ov_config": _refused("OpenVINO takes --threads and --dtype here"),
    "scenario.name": Key("`inference`; `training` is `--train`", _scenario),
    "scenario.duration": Key("`--time`", _timed_by("time")),
    "scenario.iterations": Key("`--iterations`, if `duration` is 0", _timed_by("iterations")),
    "scenario.warmup_runs": _option("warmup"),
    **dict.fromkeys(
        ("scenario.input_shapes", "scenario.dataset_shapes"),
        Key("`--batch`, `--seq` or `--prompt-tokens`, `--choices`, `--image-size`, `--audio-seconds`", _shapes),
    ),
    **dict.fromkeys(("scenario.latency", "scenario.memory"), _idle(_ALWAYS)),
    "scenario.can_generate": Key("Runs `generate`, if true and there is no `task`"),
    "scenario.can_diffuse": _idle("the task or the library says so"),
    "scenario.energy": _option("energy", more=", from counters and not from CodeCarbon"),
    "scenario.forward_kwargs": _option("call_arg", lambda config: not config.generates and not config.is_pipeline),
    "scenario.call_kwargs": _option("call_arg", lambda config: config.is_pipeline),
    **dict.fromkeys(
        ("scenario.generate_kwargs", "scenario.new_tokens"),
        Key("`--new-tokens` and the sampling options; with any other argument, `run --generate-arg`", generation),
    ),
    "scenario.max_steps": _option("iterations"),
    "scenario.warmup_steps": _option("warmup"),
    "scenario.training_arguments": Key("`--batch`, `--autocast`", _training),
    "launcher.name": Key("Each case has processes of its own. `torchrun` is `--ranks`", _launcher),
    "launcher.nproc_per_node": _read_with("launcher.name"),
    "launcher.device_isolation": _read_with("device_isolation_action"),
    "launcher.device_isolation_action": Key("`--gpu-sharing`; `kill` is refused", _sharing),
    "launcher.numactl": _read_with("numactl_kwargs"),
    "launcher.numactl_kwargs": Key("`--numa-node`, `--cpus`", _numa),
    **{
        f"launcher.{name}": _idle("workers are started in our own way")
        for name in (
            "start_method",
            "rdzv_id",
            "rdzv_backend",
            "rdzv_endpoint",
            "rdzv_configs",
            "rdzv_timeout",
            "role",
            "monitor_interval",
            "max_restarts",
            "local_addr",
            "socket_ifname",
        )
    },
    **dict.fromkeys(
        ("launcher.min_nodes", "launcher.max_nodes"), Key("Refused above 1: ranks are on one machine", _one_machine)
    ),
    "hydra.job.env_set": Key(
        "`--env`", lambda v, c: {"env": {k: str(x) for k, x in as_object(v).items() if k != "OVERRIDE_BENCHMARKS"}}
    ),
    **dict.fromkeys(("hydra.mode", "hydra.sweeper"), Key("A case for each point")),
    **dict.fromkeys(
        ("hydra.run", "hydra.sweep", "hydra.job.chdir", "hydra.launcher"),
        _idle("results go to `.infermeter/`, or to `-o`"),
    ),
    "hydra.*": _idle("the rest sets up Hydra's own logging and plugins"),
}
