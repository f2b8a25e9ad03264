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
from infermeter.sources.hub.quiet import gist, quietly
from infermeter.sources.program import module_weights

_NORM_BIAS = 0.02

_check_once = functools.cache(files.check_weights)


def check(case: Case, architecture: Architecture) -> None:
    if case.quantization_config:
        _quantization(case.quantization_config)
    if stored := quantized.stored_settings(architecture.config):
        if case.random_weights:
            raise UsageError(f"{case.model} is quantised, and random weights would not be. Leave --random-weights out.")
        quantized.check_loadable(case.model, stored)
    if case.parallel == "tensor":
        _check_heads_divide(case, architecture)
    if not case.random_weights:
        _check_once(architecture.location)


def _check_heads_divide(case: Case, architecture: Architecture) -> None:
    """transformers splits the weights whatever the number of heads, and the first call then fails on a shape."""
    config = architecture.config.get_text_config()
    for name in ("num_attention_heads", "num_key_value_heads"):
        heads = getattr(config, name, None)
        if isinstance(heads, int) and heads % (case.ranks or 1):
            raise UsageError(f"{case.model} has {name}={heads}, which {case.ranks} ranks cannot share. Change --ranks.")


def random(case: Case, architecture: Architecture) -> Any:
    dtype = _dtype(case)
    with quietly(), seeded_draws(_seed(case)):
        model = type(architecture.skeleton)._from_config(copy.deepcopy(architecture.config), dtype=dtype)
        _balance_convolutions(model)
    _keep_in_float32(model, dtype)
    return model.eval()


def pretrained(case: Case, architecture: Architecture, folder: Path) -> tuple[Any, float]:
    """The model, and the seconds that it took to bring it from the folder into memory."""
    model_class, config = type(architecture.skeleton), copy.deepcopy(architecture.config)
    # The draws are for a head that the checkpoint lacks, or has in another task's shape.
    other_head = model_class.__name__ not in (config.architectures or [model_class.__name__])
    try:
        with quietly(), seeded_draws(_seed(case)):
            start = time.perf_counter()
            model, report = model_class.from_pretrained(
                folder,
                config=config,
                dtype=_dtype(case),
                weights_only=True,
                local_files_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **_at_loading(case),
            )
            quantized.finish_loading(architecture.config, model, _dtype(case))
            _make_resident(model)
            seconds = time.perf_counter() - start
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"The checkpoint of {case.model} is a pickle that is damaged or holds more than tensors, "
            "so it is not loaded. Convert it to safetensors, or add --random-weights."
        ) from error
    except SafetensorError as error:
        raise UsageError(
            f"The checkpoint in {folder} is damaged: {gist(error)} Fetch it again, or add --random-weights."
        ) from error
    _check_fit(case, model, report, other_head)
    return model.eval(), seconds


def is_split(case: Case) -> bool:
    return case.parallel == "tensor" and torch.distributed.is_initialized()


def _at_loading(case: Case) -> dict[str, Any]:
    options: dict[str, Any] = {"tp_plan": "auto"} if is_split(case) else {}
    if case.quantization_config:
        options.update(quantization_config=_quantization(case.quantization_config), device_map=case.device or "cpu")
    return options


def _quantization(told: dict[str, Any]) -> Any:
    from transformers.quantizers.auto import AutoQuantizationConfig

    try:
        if told.get("quant_method") != "torchao":
            return AutoQuantizationConfig.from_dict(dict(told))
        # torchao's schemes are classes, of which this names one.
        schemes = importlib.import_module("torchao.quantization")
        name = str(told.get("quant_type"))
        if not name.endswith("Config") or not hasattr(schemes, name):
            raise ValueError(f"quant_type={name} is no config of torchao, as Int8WeightOnlyConfig is.")
        rest = {key: value for key, value in told.items() if key not in ("quant_method", "quant_type")}
        scheme = getattr(schemes, name)
        if "set_inductor_config" in inspect.signature(scheme).parameters:
            # Otherwise torchao turns on Inductor's autotuning, which the other side would not have.
            rest.setdefault("set_inductor_config", False)
        return transformers.TorchAoConfig(scheme(**rest))
    except (TypeError, ValueError, ImportError) as error:
        raise UsageError(f"--quantization-config is refused: {gist(error)} Check it, and its quant_method.") from None


def _check_fit(case: Case, model: Any, report: dict[str, Any], other_head: bool) -> None:
    """transformers fills in whatever does not fit, which would pass random weights off as a real load."""
    misshapen = {entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"]}
    made = misshapen | set(report["missing_keys"])
    names = [name for name, _ in model.named_parameters()]
    if (misshapen and not other_head) or 2 * sum(name in made for name in names) > len(names):
        raise UsageError(
            f"The checkpoint of {case.model} does not fit {type(model).__name__}, "
            f"for one at {min(misshapen or made)}. Check --task and its config.json, or add --random-weights."
        )


def _make_resident(model: Any) -> None:
    """Mapped weights are read by the first call instead of the load, and again by each forked worker."""
    for weight in module_weights(model):
        # A storage that cannot grow does not own its memory: it is a view of the file.
        if not hasattr(weight, "__tensor_flatten__") and not weight.untyped_storage().resizable():
            weight.data = weight.data.clone()


def _balance_convolutions(model: Any) -> None:
    """Untrained batch norms normalise nothing, so a net that relies on them fades or blows up.

    MobileViT's own initialisation ends in denormal numbers, which many CPUs compute far more slowly.
    Filters scaled to their fan-in and norms of scale 1 keep the signal's size; the biases give it a floor.
    """
    norms = [each for each in model.modules() if "BatchNorm2d" in type(each).__name__]
    if not norms:
        return
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            # Mobile nets have no shortcut around most activations, and each takes half of the signal.
            gain = 2 if module.groups == module.in_channels > 1 else 1
            module.weight.detach().normal_(std=gain * module.weight[0].numel() ** -0.5)
    for norm in norms:
        if getattr(norm, "bias", None) is not None:
            norm.weight.detach().fill_(1)
            norm.bias.detach().normal_(std=_NORM_BIAS)


def _keep_in_float32(model: Any, dtype: Any) -> None:
    """As `from_pretrained` does for layers that overflow, such as T5's, so that the same kernels run."""
    names: list[str] = []
    if dtype == torch.float16:
        names += getattr(model, "_keep_in_fp32_modules", None) or []
    if dtype in (torch.float16, torch.bfloat16):
        names += getattr(model, "_keep_in_fp32_modules_strict", None) or []
    for path, weight in model.state_dict(keep_vars=True).items() if names else ():
        if weight.is_floating_point() and any(re.search(name.replace("*", ".*"), path) for name in names):
            weight.data = weight.data.float()


def _dtype(case: Case) -> Any:
    return getattr(torch, case.dtype or "float32")


def _seed(case: Case) -> int:
    return DEFAULT_SEED if case.seed is None else case.seed
