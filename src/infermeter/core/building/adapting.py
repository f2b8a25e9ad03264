"""Options that change a module before it runs. Each reads back what it did, and refuses where it did nothing."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.errors import Unsupported, UsageError, needed, suggestion
from infermeter.runtimes.interface import is_native
from infermeter.sources.methods import called
from infermeter.sources.program import Program

# What every transformers model takes, though its signature may not say so.
_COMMON_ARGUMENTS = ("output_attentions", "output_hidden_states", "return_dict", "use_cache")


def _with_facts(program: Program, function: Any = None, **facts: Any) -> Program:
    identity = program.identity and f"{program.identity} {facts}"
    return replace(program, function=function or program.function, facts={**program.facts, **facts}, identity=identity)


def _attention(case: Case, program: Program) -> Program:
    model = program.function
    if not hasattr(model, "set_attn_implementation"):
        raise Unsupported("--attention is for transformers models. Choose it in the factory, with --set.")
    try:
        model.set_attn_implementation(case.attention)
    except (ValueError, ImportError) as error:
        raise Unsupported(f"{type(model).__name__} cannot use {case.attention}: {error}") from None
    if (used := model.config._attn_implementation) != case.attention:
        raise Unsupported(f"{type(model).__name__} has only {used} attention. Leave --attention out.")
    return _with_facts(program, attention=used)


def _memory_format(case: Case, program: Program) -> Program:
    """Of the weights alone. torch's convolutions then turn any input, and keep their outputs so."""
    import torch

    if not any(each.ndim == 4 for each in program.function.parameters()):
        raise Unsupported("This model has no 2D convolution, so channels-last changes nothing. Leave it out.")
    return _with_facts(
        program, program.function.to(memory_format=torch.channels_last), memory_format=case.memory_format
    )


def _peft(case: Case, program: Program) -> Program:
    peft, kind = needed("peft"), str(case.peft).upper().replace("-", "_")
    if kind not in (kinds := [each.name for each in peft.PeftType]):
        raise UsageError(f"PEFT has no {case.peft}. {suggestion(kind, kinds)}")
    before = sum(each.numel() for each in program.function.parameters())
    try:
        config = peft.get_peft_config({**case.peft_option, "peft_type": kind})
        if config.is_prompt_learning and not (config.task_type and config.num_virtual_tokens):
            raise ValueError("It needs task_type and num_virtual_tokens.")
        wrapped = peft.get_peft_model(program.function, config)
    except (TypeError, ValueError) as error:
        raise Unsupported(f"PEFT refuses this adapter: {error} Check --peft-option.") from None
    added = sum(each.numel() for each in wrapped.parameters()) - before
    if added <= 0 or (config.is_prompt_learning and case.workload == "generate"):
        raise Unsupported(f"A {case.peft} adapter would change nothing here. Check --peft-option.")
    # Layers are put into the model itself, which then keeps its own signature.
    model = wrapped if config.is_prompt_learning else wrapped.get_base_model()
    return replace(
        _with_facts(program, model.train(program.function.training), adapter_parameters=added), identity=None
    )


def _quantize(case: Case, program: Program) -> Program:
    if is_native(case):  # any other runtime quantises its export
        from infermeter.runtimes.torch.quantization import quantize

        quantize(case, program.function)
    return program


def _call_arguments(case: Case, program: Program) -> Program:
    if program.marks is None:  # a pipeline has checked its own
        parameters = inspect.signature(called(program)).parameters
        known = [*parameters, *(_COMMON_ARGUMENTS if hasattr(program.function, "config") else ())]
        open_ended = not program.identity and any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in () if open_ended else case.call_arg.keys() - known:
            raise UsageError(f"{type(program.function).__name__} takes no {name}. {suggestion(name, known)}")
    return replace(_with_facts(program, call_arg=case.call_arg), kwargs={**program.kwargs, **case.call_arg})


def _generate_arguments(case: Case, program: Program) -> Program:
    """The model's own `generate` is then the call. It refuses an argument that it does not use."""
    import torch

    count = case.generate_arg.get("max_new_tokens", DEFAULT_NEW_TOKENS)
    arguments = {"do_sample": False, **case.generate_arg, "max_new_tokens": count, "min_new_tokens": count}
    if not getattr(program.function, "can_generate", bool)():
        remedy = (
            ""
            if hasattr(program.function, "can_generate")
            else " For a method of its own, give --method and --call-arg."
        )
        raise Unsupported(f"{type(program.function).__name__} does not generate. Leave --generate-arg out.{remedy}")
    if case.generate_arg.get("min_new_tokens", count) != count:
        raise UsageError("min_new_tokens must equal max_new_tokens, or no two calls do the same work. Leave it out.")
    for name in case.generate_arg.keys() & {"max_time", "stop_strings"}:
        raise UsageError(f"{name} can end a generation before its {count} tokens. Leave it out.")

    class Generating(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = program.function

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return self.model.generate(*args, **kwargs, **arguments)

    prompt = {name: each for name, each in program.kwargs.items() if name not in ("use_cache", "decoder_input_ids")}
    return replace(_with_facts(program, Generating(), new_tokens=count), kwargs=prompt, method=None)


def _device_map(case: Case, program: Program) -> Program:
    import json

    import torch

    from infermeter.runtimes.torch.running import move

    accelerate, model, text = needed("accelerate"), program.function, str(case.device_map)
    whole = list(getattr(model, "_no_split_modules", None) or ())
    if text in ("auto", "balanced", "sequential"):
        room = (
            None if text == "sequential" else accelerate.utils.get_balanced_memory(model, no_split_module_classes=whole)
        )
        places = accelerate.infer_auto_device_map(model, room, no_split_module_classes=whole)
    else:
        try:
            places = dict(json.loads(text))
        except (TypeError, ValueError):
            raise UsageError("--device-map is auto, balanced, sequential, or JSON from modules to devices.") from None
    if "disk" in places.values():
        raise Unsupported("The model does not fit on this machine's devices, and would be timed from disk.")
    model = accelerate.dispatch_model(model, places)
    devices = Counter(str(each.device) for each in model.parameters())
    first = torch.device(next((name for name in devices if name != "meta"), "cpu"))
    args, kwargs = move((program.args, program.kwargs), first)
    return replace(
        _with_facts(program, model, placed={str(k): str(v) for k, v in places.items()}), args=args, kwargs=kwargs
    )


def _parallel(case: Case, program: Program) -> Program:
    import torch

    model = program.function
    if not torch.distributed.is_initialized():  # this process only prepares for the ranks
        return program
    if case.parallel == "deepspeed":
        options = {"dtype": next(model.parameters()).dtype, "tensor_parallel": {"tp_size": case.ranks}}
        before = _local_elements(model)
        model = needed("deepspeed", "").init_inference(model, config={**options, **case.deepspeed_option}).module
    elif case.parallel == "tensor":
        before = program.facts.get("elements", 0)
    else:
        return _with_facts(program, parallel="data")
    share = _local_elements(model) / (before or 1)
    if not before or share >= 1:
        raise Unsupported(f"No weight of {type(model).__name__} was split over the ranks. Use --parallel data.")
    return _with_facts(program, model, share_on_a_rank=round(share, 4))


def _local_elements(model: Any) -> int:
    return sum(getattr(each, "_local_tensor", each).numel() for each in model.parameters())


#: In the order in which they are applied.
ADAPTERS = {
    "attention": _attention,
    "memory_format": _memory_format,
    "quantize": _quantize,
    "peft": _peft,
    "call_arg": _call_arguments,
    "device_map": _device_map,
    "ranks": _parallel,
    "generate_arg": _generate_arguments,
}


def adapted(case: Case, program: Program) -> Program:
    for name, adapt in ADAPTERS.items():
        program = adapt(case, program) if getattr(case, name) else program
    return program
