"""Gives an architecture its weights, from a checkpoint or from a seed."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import pickle
import re
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError
from infermeter.sources.hub import files, quantized
from infermeter.sources.hub.architecture import Architecture
from infermeter.sources.hub.draws import seeded_draws
from infermeter.sources.hub.quiet import quietly, short_message
from infermeter.sources.hub.tasks import FEATURES
from infermeter.sources.program import Loaded, module_weights

_BATCH_NORM_BIAS_STD = 0.02
_TRAINING_ONLY_WEIGHTS = ("masked_spec_embed", "mask_token")

_check_weights_once = functools.cache(files.check_weights)


def check(case: Case, architecture: Architecture) -> None:
    """Raise `UsageError` if a model's weights are missing, or cannot be loaded, quantised or split as the case asks."""
    if case.quantization_config:
        _parse_quantization_config(case.quantization_config)
    stored_quantization = quantized.stored_settings(architecture.config)
    if stored_quantization:
        if case.random_weights:
            raise UsageError(f"{case.model} is quantised, and random weights would not be. Leave --random-weights out.")
        quantized.check_loadable(case.model, stored_quantization)
    if case.parallel == "tensor":
        _check_heads_divide(case, architecture)
    if not case.random_weights:
        _check_weights_once(architecture.location)


def _check_heads_divide(case: Case, architecture: Architecture) -> None:
    """Raise `UsageError` if a model's attention heads cannot be shared evenly among the ranks.

    transformers splits the weights whatever the number of heads, and the first call then fails on a shape.
    """
    config = architecture.config.get_text_config()
    for name in ("num_attention_heads", "num_key_value_heads"):
        heads = getattr(config, name, None)
        if isinstance(heads, int) and heads % (case.ranks or 1):
            raise UsageError(f"{case.model} has {name}={heads}, which {case.ranks} ranks cannot share. Change --ranks.")


def random_model(case: Case, architecture: Architecture) -> Any:
    """Build a model with seeded random weights, in the case's dtype and in evaluation mode."""
    dtype = _torch_dtype(case)
    with quietly(), seeded_draws(_seed(case)):
        model = type(architecture.skeleton)._from_config(copy.deepcopy(architecture.config), dtype=dtype)
        _balance_convolutions(model)
    _keep_in_float32(model, dtype)
    return model.eval()


def load_pretrained(case: Case, architecture: Architecture, folder: Path) -> Loaded:
    """Load a model from the checkpoint in a folder, and time how long bringing it into memory takes."""
    model_class = type(architecture.skeleton)
    config = copy.deepcopy(architecture.config)
    has_other_head = bool(config.architectures) and model_class.__name__ not in config.architectures
    try:
        # The draws are for a head that the checkpoint lacks, or has in another task's shape.
        with quietly(), seeded_draws(_seed(case)):
            start = time.perf_counter()
            model, loading_info = model_class.from_pretrained(
                folder,
                config=config,
                dtype=_torch_dtype(case),
                weights_only=True,
                local_files_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **_loading_options(case),
            )
            quantized.finish_loading(architecture.config, model, _torch_dtype(case))
            _make_resident(model)
            seconds = time.perf_counter() - start
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"The checkpoint of {case.model} is a pickle that is damaged or holds more than tensors, "
            "so it is not loaded. Convert it to safetensors, or add --random-weights."
        ) from error
    except SafetensorError as error:
        raise UsageError(
            f"The checkpoint in {folder} is damaged: {short_message(error)} Fetch it again, or add --random-weights."
        ) from error
    drawn_weights = _check_checkpoint_fits(case, model, loading_info, has_other_head)
    if architecture.task == FEATURES:  # Many checkpoints have no pooler, and no embedding uses it.
        drawn_weights = [name for name in drawn_weights if not name.startswith("pooler.")]
    return Loaded(model.eval(), seconds, drawn_weights=tuple(drawn_weights))


def is_tensor_parallel(case: Case) -> bool:
    """Return whether this process is one of the ranks over which the case's weights are split."""
    return case.parallel == "tensor" and torch.distributed.is_initialized()


def _loading_options(case: Case) -> dict[str, Any]:
    """Return the arguments of `from_pretrained` that shard or quantise a model as it is loaded."""
    options: dict[str, Any] = {}
    if is_tensor_parallel(case):
        options["tp_plan"] = "auto"
    if case.quantization_config:
        options["quantization_config"] = _parse_quantization_config(case.quantization_config)
        options["device_map"] = case.device or "cpu"
    return options


def _parse_quantization_config(settings: dict[str, Any]) -> Any:
    """Turn the values of `--quantization-config` into transformers' config object, or raise `UsageError`."""
    from transformers.quantizers.auto import AutoQuantizationConfig

    try:
        if settings.get("quant_method") == "torchao":
            return _torchao_config(settings)
        return AutoQuantizationConfig.from_dict(dict(settings))
    except (TypeError, ValueError, ImportError) as error:
        raise UsageError(
            f"--quantization-config is refused: {short_message(error)} Check it, and its quant_method."
        ) from None


def _torchao_config(settings: dict[str, Any]) -> Any:
    """Return a `TorchAoConfig` for the torchao class that `quant_type` names. The other settings are its arguments."""
    schemes = importlib.import_module("torchao.quantization")
    name = str(settings.get("quant_type"))
    if not name.endswith("Config") or not hasattr(schemes, name):
        raise ValueError(f"quant_type={name} is no config of torchao, as Int8WeightOnlyConfig is.")
    arguments = {key: value for key, value in settings.items() if key not in ("quant_method", "quant_type")}
    scheme = getattr(schemes, name)
    if "set_inductor_config" in inspect.signature(scheme).parameters:
        # Otherwise torchao turns on Inductor's autotuning, which the other side would not have.
        arguments.setdefault("set_inductor_config", False)
    return transformers.TorchAoConfig(scheme(**arguments))


def _check_checkpoint_fits(case: Case, model: Any, loading_info: dict[str, Any], has_other_head: bool) -> list[str]:
    """Refuse a checkpoint that lacks most of a model's weights, or has wrong shapes that no other head explains.

    transformers fills in whatever does not fit, which would pass random weights off as a real load. Return the
    names of the few weights that it has filled in.
    """
    misshapen = {entry if isinstance(entry, str) else entry[0] for entry in loading_info["mismatched_keys"]}
    not_loaded = misshapen | set(loading_info["missing_keys"])
    names = [name for name, _ in model.named_parameters()]
    is_mostly_random = sum(name in not_loaded for name in names) > len(names) / 2
    if (misshapen and not has_other_head) or is_mostly_random:
        raise UsageError(
            f"The checkpoint of {case.model} does not fit {type(model).__name__}, "
            f"for one at {min(misshapen or not_loaded)}. Check --task and its config.json, or add --random-weights."
        )
    # A few models have weights that only training uses, which their checkpoints leave out.
    return [name for name in names if name in not_loaded and not name.endswith(_TRAINING_ONLY_WEIGHTS)]


def _make_resident(model: Any) -> None:
    """Copy a model's memory-mapped weights into memory.

    Otherwise they would be read by the first call instead of the load, and again by each forked worker.
    """
    for weight in module_weights(model):
        # A storage that cannot grow does not own its memory: it is a view of the file.
        if not hasattr(weight, "__tensor_flatten__") and not weight.untyped_storage().resizable():
            weight.data = weight.data.clone()


def _balance_convolutions(model: Any) -> None:
    """Redraw the random filters and batch norms of a convolutional net, so that its activations keep their size.

    Untrained batch norms normalise nothing, so a net that relies on them fades or blows up. MobileViT's own
    initialisation ends in denormal numbers, which many CPUs compute far more slowly. Filters scaled to their fan-in
    and norms of scale 1 keep the signal's size, and the biases give it a floor.
    """
    norms = [module for module in model.modules() if "BatchNorm2d" in type(module).__name__]
    if not norms:
        return
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            # Mobile nets have no shortcut around most activations, and each takes half of the signal.
            is_depthwise = module.groups == module.in_channels > 1
            gain = 2 if is_depthwise else 1
            fan_in = module.weight[0].numel()
            module.weight.detach().normal_(std=gain * fan_in**-0.5)
    for norm in norms:
        if getattr(norm, "bias", None) is not None:
            norm.weight.detach().fill_(1)
            norm.bias.detach().normal_(std=_BATCH_NORM_BIAS_STD)


def _keep_in_float32(model: Any, dtype: Any) -> None:
    """Cast back to float32 the layers that a model marks as overflowing in 16 bits, such as some of T5's.

    `from_pretrained` does this too, so random and real weights run the same kernels.
    """
    patterns: list[str] = []
    if dtype == torch.float16:
        patterns += getattr(model, "_keep_in_fp32_modules", None) or []
    if dtype in (torch.float16, torch.bfloat16):
        patterns += getattr(model, "_keep_in_fp32_modules_strict", None) or []
    if not patterns:
        return
    for path, weight in model.state_dict(keep_vars=True).items():
        if weight.is_floating_point() and any(re.search(pattern.replace("*", ".*"), path) for pattern in patterns):
            weight.data = weight.data.float()


def _torch_dtype(case: Case) -> Any:
    """Return the torch dtype that a case asks for, which is float32 by default."""
    return getattr(torch, case.dtype or "float32")


def _seed(case: Case) -> int:
    """Return a case's seed, or the default one."""
    return DEFAULT_SEED if case.seed is None else case.seed
