"""The table of what each key of an optimum-benchmark config becomes. `_target_` is never imported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from infermeter.formats.config import optimum_options as translators
from infermeter.formats.config.optimum_options import (
    NO_GRAPH_REWRITES,
    FlatConfig,
    NoEffect,
    Options,
    Refused,
    unswept_pairs,
)


@dataclass(frozen=True)
class Key:
    """How one key of a config is treated."""

    #: This describes it in the manual.
    meaning: str
    #: Given the key's value and the whole config, this returns options. A key that is read elsewhere gives none.
    translate: Callable[[Any, FlatConfig], Options] = lambda value, config: {}


def _option(name: str, when: Callable[[FlatConfig], Any] = lambda config: True, note: str = "") -> Key:
    """Return a key whose value is that of one option. It has no effect in a config for which `when` is false."""

    def translate(value: Any, config: FlatConfig) -> Options:
        if not when(config):
            raise NoEffect
        if isinstance(value, dict):
            return {name: unswept_pairs(value)}
        if isinstance(value, str):
            return {name: [value]}  # in a list of one, its commas do not make a sweep
        return {name: value}

    return Key(f"`--{name.replace('_', '-')}`{note}", translate)


def _switch(meaning: str, **options: Any) -> Key:
    """Return a key that gives these options if it is true."""
    return Key(meaning, lambda value, config: options if value else {})


def _bitsandbytes_switch(name: str) -> Key:
    """Return a key such as `load_in_8bit`, which turns on that setting of bitsandbytes."""
    settings = unswept_pairs({"quant_method": "bitsandbytes", name: True})
    return _switch(f"`--quantization-config {name}=true`, with bitsandbytes", quantization_config=settings)


def _no_effect(reason: str) -> Key:
    """Return a key that is accepted, and reported as having no effect."""

    def translate(value: Any, config: FlatConfig) -> Options:
        raise NoEffect

    return Key(f"No effect: {reason}", translate)


def _refused_if_set(reason: str) -> Key:
    """Return a key that is refused unless it is false or empty."""

    def translate(value: Any, config: FlatConfig) -> Options:
        if value:
            raise Refused(reason)
        return {}

    return Key(f"Refused if set: {reason}", translate)


def _read_with(other_key: str) -> Key:
    """Return a key that the translation of another key reads."""
    return Key(f"With `{other_key}`")


_DESCRIBES_PAST_RUN = "it describes the run that wrote the file"
_ISOLATION_CHECKS = (
    "initial_isolation_check", "continous_isolation_check", "continuous_isolation", "isolation_check_interval",
)  # fmt: skip
_WORKER_STARTUP_KEYS = (
    "start_method", "rdzv_id", "rdzv_backend", "rdzv_endpoint", "rdzv_configs", "rdzv_timeout", "role",
    "monitor_interval", "max_restarts", "local_addr", "socket_ifname",
)  # fmt: skip

#: The order matters: where two keys set one option, the later one wins.
KEYS: dict[str, Key] = {
    "name": Key("The case's name, for `--name`"),
    **dict.fromkeys(("print_report", "log_report"), _no_effect("the table is always printed")),
    "environment": _no_effect(_DESCRIBES_PAST_RUN),
    **{f"{group}._target_": _no_effect("it is never imported") for group in ("backend", "scenario", "launcher")},
    "backend.name": Key(
        "`--runtime`. Servers are refused: measure them with `generate --url`", translators.runtime_options
    ),
    **dict.fromkeys(("backend.version", "backend.model_type"), _no_effect(_DESCRIBES_PAST_RUN)),
    "backend.model": Key("MODEL"),
    "backend.processor": _option(
        "tokenizer",
        lambda config: config.command == "generate" and config["backend.processor"] != config["backend.model"],
        ", if it is not the model's",
    ),
    "backend.task": _option(
        "task", lambda config: not config.is_diffusion_pipeline, ". A task that generates runs `generate`"
    ),
    "backend.library": Key("`--library`; timm runs through transformers", translators.library_options),
    "backend.device": _option("device"),
    "backend.device_ids": Key("`--env CUDA_VISIBLE_DEVICES`", translators.device_id_options),
    "backend.seed": _option("seed"),
    "backend.intra_op_num_threads": _option(
        "threads", lambda config: config["backend.intra_op_num_threads"] != -1, ". That tool swaps it with the next"
    ),
    "backend.inter_op_num_threads": _option(
        "inter_op_threads", lambda config: config["backend.inter_op_num_threads"] != -1
    ),
    **{
        f"backend.{name}": _no_effect("`--gpu-sharing` says what is done about other processes")
        for name in _ISOLATION_CHECKS
    },
    "backend.delete_cache": _no_effect("downloads are never deleted"),
    "backend.disable_grad": Key("No effect if true. False is refused, except in training", translators.check_gradients),
    **dict.fromkeys(
        ("backend.model_kwargs", "backend.hub_kwargs"),
        Key("`--model-arg`, `--revision`, `--trust-remote-code`", translators.loader_options),
    ),
    "backend.processor_kwargs": _option(
        "processor_arg",
        lambda config: config["backend.task"] == "image-text-to-text",
        "; other tasks' inputs are made without a processor",
    ),
    "backend.no_weights": _option("random_weights"),
    "backend.device_map": Key("`--device-map`", translators.device_map_options),
    "backend.torch_dtype": Key("`--dtype`; `auto` is refused", translators.dtype_options),
    "backend.eval_mode": Key("`--train-mode`, if false", translators.eval_mode_options),
    "backend.to_bettertransformer": _switch("`--attention sdpa`, which took its place", attention="sdpa"),
    "backend.low_cpu_mem_usage": _no_effect("transformers always loads that way now"),
    "backend.attn_implementation": _option("attention"),
    "backend.use_flash_attention_2": _switch("`--attention flash_attention_2`", attention="flash_attention_2"),
    "backend.cache_implementation": _option("kv_cache", lambda config: config.command == "generate"),
    "backend.allow_tf32": _switch("`--matmul-precision high`", matmul_precision="high"),
    "backend.autocast_enabled": Key("`--autocast`, on the CPU too", translators.autocast_options),
    "backend.autocast_dtype": _read_with("autocast_enabled"),
    "backend.torch_compile": Key("`--runtime torch-compile`"),
    "backend.torch_compile_target": Key("`--compile-target`", translators.compile_target_options),
    "backend.torch_compile_config": Key(
        "`--compile-mode`, `--compile-backend`, `--compile-option`", translators.compile_options
    ),
    "backend.quantization_scheme": Key("`--quantization-config quant_method=`", translators.quantization_options),
    "backend.quantization_config": _read_with("quantization_scheme"),
    **{f"backend.{name}": _bitsandbytes_switch(name) for name in ("load_in_8bit", "load_in_4bit")},
    "backend.use_ddp": _refused_if_set("use --ranks, or launcher: torchrun"),
    "backend.ddp_config": _read_with("use_ddp"),
    "backend.deepspeed_inference": Key("`--parallel deepspeed`", translators.check_torchrun),
    "backend.deepspeed_inference_config": _option(
        "deepspeed_option", lambda config: config["backend.deepspeed_inference"]
    ),
    "backend.tp_plan": Key("`--parallel tensor`", translators.check_torchrun),
    "backend.peft_type": _option("peft"),
    "backend.peft_config": _option("peft_option", lambda config: config["backend.peft_type"]),
    **dict.fromkeys(
        ("backend.export", "backend.use_cache", "backend.use_merged", "backend.compile"),
        _no_effect("the export is ours"),
    ),
    "backend.provider": _option("provider"),
    "backend.provider_options": _option("provider_option"),
    "backend.session_options": _option("session_option"),
    "backend.use_io_binding": Key("`--io-binding`", translators.io_binding_options),
    "backend.auto_optimization": Key("`--optimization`, for O1 and O2", translators.optimization_options),
    "backend.optimization": _refused_if_set(NO_GRAPH_REWRITES),
    **dict.fromkeys(
        ("backend.optimization_config", "backend.auto_optimization_config"),
        Key("Refused if `optimization` or `auto_optimization` is set", translators.check_graph_rewrites),
    ),
    "backend.enable_profiling": _refused_if_set("use infermeter layers"),
    "backend.device_id": _refused_if_set("use --device cuda:INDEX"),
    **dict.fromkeys(
        ("backend.quantization", "backend.auto_quantization"), Key("`--quantize`", translators.quantization_options)
    ),
    "backend.auto_quantization_config": _read_with("auto_quantization"),
    **dict.fromkeys(
        (f"backend.{auto}calibration{part}" for auto in ("", "auto_") for part in ("", "_config")),
        _no_effect("a static scheme is calibrated on the case's inputs"),
    ),
    "backend.half": _switch("`--dtype float16`", dtype="float16"),
    "backend.reshape": _no_effect("shapes are always static"),
    "backend.ov_config": _refused_if_set("OpenVINO takes --threads and --dtype here"),
    "scenario.name": Key("`inference`; `training` is `--train`", translators.scenario_options),
    "scenario.duration": Key("`--time`", translators.duration_options),
    "scenario.iterations": Key("`--iterations`, if `duration` is 0", translators.iteration_options),
    "scenario.warmup_runs": _option("warmup"),
    **dict.fromkeys(
        ("scenario.input_shapes", "scenario.dataset_shapes"),
        Key(
            "`--batch`, `--seq` or `--prompt-tokens`, `--choices`, `--image-size`, `--audio-seconds`",
            translators.shape_options,
        ),
    ),
    **dict.fromkeys(("scenario.latency", "scenario.memory"), _no_effect("it is always measured")),
    "scenario.can_generate": Key("Runs `generate`, if true and there is no `task`"),
    "scenario.can_diffuse": _no_effect("the task or the library says so"),
    "scenario.energy": _option("energy", note=", from counters and not from CodeCarbon"),
    "scenario.forward_kwargs": _option(
        "call_arg", lambda config: not config.generates and not config.is_diffusion_pipeline
    ),
    "scenario.call_kwargs": _option("call_arg", lambda config: config.is_diffusion_pipeline),
    **dict.fromkeys(
        ("scenario.generate_kwargs", "scenario.new_tokens"),
        Key(
            "`--new-tokens` and the sampling options; with any other argument, `run --generate-arg`",
            translators.generation_options,
        ),
    ),
    "scenario.max_steps": _option("iterations"),
    "scenario.warmup_steps": _option("warmup"),
    "scenario.training_arguments": Key("`--batch`, `--autocast`", translators.training_options),
    "launcher.name": Key("Each case has processes of its own. `torchrun` is `--ranks`", translators.launcher_options),
    "launcher.nproc_per_node": _read_with("launcher.name"),
    "launcher.device_isolation": _read_with("device_isolation_action"),
    "launcher.device_isolation_action": Key("`--gpu-sharing`; `kill` is refused", translators.gpu_sharing_options),
    "launcher.numactl": _read_with("numactl_kwargs"),
    "launcher.numactl_kwargs": Key("`--numa-node`, `--cpus`", translators.numa_options),
    **{f"launcher.{name}": _no_effect("workers are started in our own way") for name in _WORKER_STARTUP_KEYS},
    **dict.fromkeys(
        ("launcher.min_nodes", "launcher.max_nodes"),
        Key("Refused above 1: ranks are on one machine", translators.check_single_node),
    ),
    "hydra.job.env_set": Key("`--env`", translators.environment_options),
    **dict.fromkeys(("hydra.mode", "hydra.sweeper"), Key("A case for each point")),
    **dict.fromkeys(
        ("hydra.run", "hydra.sweep", "hydra.job.chdir", "hydra.launcher"),
        _no_effect("results go to `.infermeter/`, or to `-o`"),
    ),
    "hydra.*": _no_effect("the rest sets up Hydra's own logging and plugins"),
}
