"""The functions that translate a key of optimum-benchmark's config into our options, where that takes some logic.

Each is given the key's value and the whole config. It returns options, or raises `Refused` or `NoEffect`.
`optimum_keys` says which function belongs to which key.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from infermeter.formats.reading.values import as_object

Options = dict[str, Any]

NO_GRAPH_REWRITES = "optimum's own graph rewrites are not run; use --optimization"
_GENERATION_TASKS = (
    "text-generation", "text2text-generation", "summarization", "translation", "conversational",
    "image-to-text", "image-text-to-text", "automatic-speech-recognition",
)  # fmt: skip
_TASK_WITHOUT_TEXT = re.compile(r"image-(?!text)|audio|object|semantic|automatic|depth")
_SAMPLING_ARGUMENTS = ("top_k", "top_p", "temperature")
#: Our own generation loop supports these arguments with any value, and the next ones only with the value given.
_SUPPORTED_ARGUMENTS = (
    "max_new_tokens",
    "min_new_tokens",
    "do_sample",
    "pad_token_id",
    "eos_token_id",
    *_SAMPLING_ARGUMENTS,
)
_IMPLIED_ARGUMENTS = {"num_beams": 1, "use_cache": True, "num_return_sequences": 1}
_DEFAULT_NEW_TOKENS = 100
#: When these arguments of the loader are false, they ask for nothing.
_LOADER_FLAGS = ("token", "force_download", "local_files_only", "low_cpu_mem_usage", "load_in_8bit", "load_in_4bit")
_HUB_CLIENT_ARGUMENTS = ("cache_dir", "token", "force_download", "local_files_only", "subfolder")
_OPTION_BY_LOADER_ARGUMENT = {
    "revision": "revision",
    "trust_remote_code": "trust_remote_code",
    "attn_implementation": "attention",
}
_RUNTIME_BY_BACKEND = {"pytorch": "torch", "onnxruntime": "onnxruntime", "openvino": "openvino"}
_SERVER_REMEDY = "start that server, and measure it with generate --url"
_REMEDY_BY_BACKEND = {
    **dict.fromkeys(("vllm", "py-txi", "tensorrt-llm", "text-generation-inference"), _SERVER_REMEDY),
    "llama_cpp": "give the .gguf file to generate",
    "ipex": "its kernels are in torch now: use --runtime torch-compile",
}
_IGNORED_SHAPES = ("width", "dataset_size", "audio_sequence_length", "feature_size", "nb_max_frames")
_AUDIO_SAMPLES_PER_SECOND = 16_000
#: These arguments of the Trainer do not change a step.
_TRAINER_BOOKKEEPING = re.compile(
    r"output_dir|report_to|\w+_strategy|do_train|max_steps|skip_memory_metrics|ddp_find_unused_parameters"
)


class Refused(Exception):
    """The key cannot be honoured. The message gives the reason, and what to use instead."""


class NoEffect(Exception):
    """The key changes nothing that is measured here."""


@dataclass(frozen=True)
class FlatConfig:
    """A config's values under dotted keys such as `backend.model`."""

    values: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        """Return a key's value, or None if it is not set."""
        return self.values.get(key)

    @property
    def generate_arguments(self) -> dict[str, Any]:
        """Return the arguments for the model's `generate`."""
        return as_object(self["scenario.generate_kwargs"])

    @property
    def generates(self) -> bool:
        """Return whether the config measures a generation. The task decides, if there is one."""
        if self["scenario.name"] == "training":
            return False
        if self["backend.task"]:
            return self["backend.task"] in _GENERATION_TASKS
        if self["scenario.can_generate"] is not None:
            return bool(self["scenario.can_generate"])
        return bool(self.generate_arguments or self["scenario.new_tokens"])

    @property
    def needs_model_generate(self) -> bool:
        """Return whether there is an argument that our own loop lacks, and only the model's `generate` has."""
        for name, value in self.generate_arguments.items():
            is_implied = name in _IMPLIED_ARGUMENTS and _IMPLIED_ARGUMENTS[name] == value
            if name not in _SUPPORTED_ARGUMENTS and not is_implied:
                return True
        return False

    @property
    def command(self) -> str:
        """Return our command that measures this config: `generate` or `run`."""
        return "generate" if self.generates and not self.needs_model_generate else "run"

    @property
    def is_diffusion_pipeline(self) -> bool:
        """Return whether the model is a pipeline of diffusers."""
        return self["backend.library"] == "diffusers" or "-to-image" in str(self["backend.task"])

    @property
    def reads_text(self) -> bool:
        """Return whether the model's input is a sequence of tokens."""
        if _TASK_WITHOUT_TEXT.match(str(self["backend.task"])):
            return False
        return not self.is_diffusion_pipeline and self["backend.library"] != "timm"


def unswept_pairs(mapping: Any) -> dict[str, Any]:
    """Return a dict with each value in a list of one, so that none is taken for a sweep."""
    return {key: [value] for key, value in as_object(mapping).items()}


def runtime_options(backend: Any, config: FlatConfig) -> Options:
    """Translate a backend's name into `--runtime`."""
    if not isinstance(backend, str) or backend not in _RUNTIME_BY_BACKEND:
        raise Refused(_REMEDY_BY_BACKEND.get(str(backend), f"the backends here are {', '.join(_RUNTIME_BY_BACKEND)}"))
    if not config["backend.torch_compile"]:
        return {"runtime": _RUNTIME_BY_BACKEND[backend]}
    if backend != "pytorch":
        raise Refused("torch_compile is for the pytorch backend; choose one of them")
    return {"runtime": "torch-compile"}


def library_options(library: Any, config: FlatConfig) -> Options:
    """Translate a library into `--library`. All but diffusers run through transformers."""
    return {"library": library} if library == "diffusers" else {}


def device_id_options(device_ids: Any, config: FlatConfig) -> Options:
    """Translate the GPUs' ids into the environment variables that select them."""
    return {"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(device_ids)}}


def device_map_options(device_map: Any, config: FlatConfig) -> Options:
    """Translate a device map into `--device-map`, which takes the place of `--device`."""
    text = device_map if isinstance(device_map, str) else json.dumps(device_map, default=str)
    return {"device_map": [text], "device": None}


def dtype_options(dtype: Any, config: FlatConfig) -> Options:
    """Translate a dtype into `--dtype`, and refuse `auto`."""
    if dtype == "auto":
        raise Refused("a row must say its dtype; name the one in the model's config")
    return {"dtype": dtype}


def autocast_options(is_enabled: Any, config: FlatConfig) -> Options:
    """Translate autocast into `--autocast`, with the config's dtype or else PyTorch's default for the device."""
    if not is_enabled:
        return {}
    default_dtype = "bfloat16" if config["backend.device"] == "cpu" else "float16"
    return {"autocast": config["backend.autocast_dtype"] or default_dtype}


def eval_mode_options(is_eval: Any, config: FlatConfig) -> Options:
    """Translate a false `eval_mode` into `--train-mode`."""
    return {} if is_eval else {"train_mode": True}


def io_binding_options(is_enabled: Any, config: FlatConfig) -> Options:
    """Translate `use_io_binding` into `--io-binding`."""
    return {"io_binding": "on" if is_enabled else "off"}


def loader_options(arguments: Any, config: FlatConfig) -> Options:
    """Translate the arguments of `from_pretrained` into our options for them, and the rest into `--model-arg`."""
    remaining = {}
    for name, value in as_object(arguments).items():
        if value is None or (value is False and name in _LOADER_FLAGS):
            continue
        if name in _HUB_CLIENT_ARGUMENTS:
            raise Refused(f"{name} is the Hub client's: set HF_HOME, HF_TOKEN or HF_HUB_OFFLINE, or give a folder")
        remaining[name] = value
    options = {}
    for name, option in _OPTION_BY_LOADER_ARGUMENT.items():
        value = remaining.pop(name, None)
        if value not in (None, "main"):  # that revision is the default
            options[option] = value
    if remaining:
        options["model_arg"] = unswept_pairs(remaining)
    return options


def compile_options(arguments: Any, config: FlatConfig) -> Options:
    """Translate the arguments of `torch.compile`, if it is turned on."""
    if not config["backend.torch_compile"]:
        return {}
    remaining = dict(as_object(arguments))
    options = {f"compile_{name}": remaining.pop(name) for name in ("mode", "backend") if name in remaining}
    remaining.update(as_object(remaining.pop("options", None)))
    if remaining:
        options["compile_option"] = unswept_pairs(remaining)
    return options


def compile_target_options(target: Any, config: FlatConfig) -> Options:
    """Translate what is compiled into `--compile-target`, which only `run` has."""
    if config["backend.torch_compile"] and config.command == "run":
        return {"compile_target": "blocks" if target == "regions" else target}
    if target != "forward":  # that is the tool's default, and what a generation compiles
        raise NoEffect
    return {}


def quantization_options(scheme: Any, config: FlatConfig) -> Options:
    """Translate a quantisation into `--quantization-config` for PyTorch, and into `--quantize` for other backends."""
    settings = as_object(config["backend.quantization_config"])
    if config["backend.name"] == "pytorch":
        method = "bitsandbytes" if scheme == "bnb" else scheme
        return {"quantization_config": unswept_pairs({"quant_method": method, **settings})}
    if not scheme:
        return {}
    settings = settings or as_object(config["backend.auto_quantization_config"])
    for name, value in settings.items():
        if value and name not in ("is_static", "per_channel"):
            raise Refused(f"--quantize has no setting {name}; quantise the model yourself, and give its .onnx file")
    is_static = bool(settings.get("is_static"))
    is_per_channel = settings.get("per_channel", not is_static)
    if is_per_channel == is_static:
        raise Refused("here a dynamic scheme has a scale for each channel, and a static one for each tensor")
    return {"quantize": "static-int8" if is_static else "dynamic-int8"}


def optimization_options(level: Any, config: FlatConfig) -> Options:
    """Translate the levels O1 and O2 into `--optimization`, and refuse the others."""
    if level not in ("O1", "O2"):
        raise Refused("O3 and O4 change the arithmetic; use --optimization all, and --dtype float16")
    return {"optimization": "basic" if level == "O1" else "extended"}


def check_graph_rewrites(settings: Any, config: FlatConfig) -> Options:
    """Refuse the settings of optimum's graph rewrites if those are on. A saved config has them even if they are off."""
    if config["backend.optimization"] or config["backend.auto_optimization"]:
        raise Refused(NO_GRAPH_REWRITES)
    raise NoEffect


def check_gradients(are_disabled: Any, config: FlatConfig) -> Options:
    """Refuse inference with gradients. In any other case, `disable_grad` has no effect."""
    if not are_disabled and config["scenario.name"] != "training":
        raise Refused("inference is timed without gradients here; --train times a training step")
    raise NoEffect


def scenario_options(scenario: Any, config: FlatConfig) -> Options:
    """Translate the training scenario into `--train`, and refuse any other but inference."""
    if scenario not in ("inference", "training"):
        raise Refused("energy_star reads a data set; use --energy, with a factory that loads it")
    return {"train": True} if scenario == "training" else {}


def duration_options(seconds: Any, config: FlatConfig) -> Options:
    """Translate a duration other than 0 into `--time`."""
    if not seconds:
        raise NoEffect
    return {"time": seconds}


def iteration_options(iterations: Any, config: FlatConfig) -> Options:
    """Translate a count into `--iterations` if there is no duration. The tool meets both limits, and we use one."""
    if config["scenario.duration"]:
        raise NoEffect
    return {"iterations": iterations}


def generation_options(value: Any, config: FlatConfig) -> Options:
    """Translate a generation's length and sampling into our options, or all its arguments into `--generate-arg`."""
    if not config.generates:
        raise NoEffect
    arguments = config.generate_arguments
    stated_length = arguments.get("max_new_tokens") or arguments.get("min_new_tokens") or config["scenario.new_tokens"]
    new_tokens = stated_length or _DEFAULT_NEW_TOKENS
    if arguments.get("min_new_tokens", new_tokens) != new_tokens:
        raise Refused("min_new_tokens and max_new_tokens must be equal, as they must there")
    if config.needs_model_generate:
        return {"generate_arg": unswept_pairs({**arguments, "max_new_tokens": new_tokens})}
    if not arguments.get("do_sample"):
        return {"new_tokens": new_tokens}
    sampling = {name: arguments[name] for name in _SAMPLING_ARGUMENTS if name in arguments}
    return {"new_tokens": new_tokens, **(sampling or {"temperature": 1.0})}


def shape_options(value: Any, config: FlatConfig) -> Options:
    """Translate the input shapes into our size options. A size that the task does not use is dropped."""
    shapes = as_object(value)
    task = str(config["backend.task"])
    options = {}
    for name, size in shapes.items():
        if name == "batch_size":
            options["batch"] = size
        elif name == "sequence_length":
            if config.reads_text:
                options["prompt_tokens" if config.command == "generate" else "seq"] = size
        elif name == "num_choices":
            if task == "multiple-choice":
                options["choices"] = size
        elif name == "height":
            options["image_size"] = size
        elif name == "width" and size != shapes.get("height"):
            raise Refused("images are square here: give height and width one value")
        elif name == "audio_sequence_length" and re.search("audio|speech", task) and isinstance(size, int):
            options["audio_seconds"] = size / _AUDIO_SAMPLES_PER_SECOND
        elif name not in _IGNORED_SHAPES:
            raise Refused(f"{name} is read from the model's config here; change that with --model-arg")
    return options


def training_options(arguments: Any, config: FlatConfig) -> Options:
    """Translate the Trainer's batch size and precision, and refuse any other argument that would change a step."""
    remaining = {name: value for name, value in as_object(arguments).items() if value not in (None, False)}
    if remaining.pop("gradient_accumulation_steps", 1) != 1:
        raise Refused("one step is one batch here; give that batch as per_device_train_batch_size")
    options = {"batch": remaining.pop("per_device_train_batch_size", 2)}
    if remaining.pop("fp16", None):
        options["autocast"] = "float16"
    if remaining.pop("bf16", None):
        options["autocast"] = "bfloat16"
    for name in remaining:
        if not _TRAINER_BOOKKEEPING.fullmatch(str(name)):
            raise Refused(f"{name} is the Trainer's, and the step here is a plain one; see --optimizer")
    return options


def launcher_options(launcher: Any, config: FlatConfig) -> Options:
    """Translate torchrun into `--ranks` and `--parallel`. The process launcher is what we do anyway."""
    if launcher == "process":
        return {}
    if launcher != "torchrun":
        raise NoEffect
    if config["backend.tp_plan"]:
        parallel = "tensor"
    elif config["backend.deepspeed_inference"]:
        parallel = "deepspeed"
    else:
        parallel = "data"
    return {"ranks": config["launcher.nproc_per_node"] or 2, "parallel": parallel}


def check_torchrun(is_enabled: Any, config: FlatConfig) -> Options:
    """Refuse a way of splitting the model unless the launcher is torchrun, which is where it takes effect."""
    if is_enabled and config["launcher.name"] != "torchrun":
        raise Refused("it needs launcher: torchrun, or --ranks")
    return {}


def check_single_node(nodes: Any, config: FlatConfig) -> Options:
    """Refuse any number of nodes but one."""
    if nodes != 1:
        raise Refused("ranks are on one machine; --cluster spreads cases")
    return {}


def gpu_sharing_options(action: Any, config: FlatConfig) -> Options:
    """Translate what is done about other processes on the GPU into `--gpu-sharing`, and refuse to kill them."""
    if action == "kill":
        raise Refused("other people's processes are never killed; use error, which is --gpu-sharing stop")
    return {"gpu_sharing": "stop" if action == "error" and config["launcher.device_isolation"] else "warn"}


def numa_options(arguments: Any, config: FlatConfig) -> Options:
    """Translate numactl's arguments, if it is turned on, into `--numa-node` and `--cpus`."""
    remaining = dict(as_object(arguments)) if config["launcher.numactl"] else {}
    cpus = remaining.pop("physcpubind", None)
    nodes = {str(remaining.pop(name)) for name in ("cpunodebind", "membind") if name in remaining}
    if remaining or len(nodes) > 1 or not all(node.isdigit() for node in nodes):
        raise Refused("--numa-node binds cores and memory to one node, and --cpus to cores")
    return {"numa_node": next(iter(nodes), None), "cpus": None if cpus is None else str(cpus).replace(",", "+")}


def environment_options(variables: Any, config: FlatConfig) -> Options:
    """Translate a job's environment variables into `--env`, without the one that only the tool itself reads."""
    return {"env": {name: str(value) for name, value in as_object(variables).items() if name != "OVERRIDE_BENCHMARKS"}}
