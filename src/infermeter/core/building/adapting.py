"""Applies the options that change a torch module before it runs.

Each adapter reads back what it did, and refuses the option where it did nothing.
"""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.errors import Unsupported, UsageError, import_optional, suggestion
from infermeter.runtimes.interface import is_native
from infermeter.sources.methods import entry_point
from infermeter.sources.program import Program

#: Every transformers model takes these, though its signature may not say so.
_TRANSFORMERS_ARGUMENTS = ("output_attentions", "output_hidden_states", "return_dict", "use_cache")


def _with_facts(program: Program, **facts: Any) -> Program:
    """Return the program with these facts added. They enter its identity too, so that cached exports differ."""
    identity = program.identity
    if identity:
        identity = f"{identity} {facts}"
    return replace(program, facts={**program.facts, **facts}, identity=identity)


def _set_attention(case: Case, program: Program) -> Program:
    """Switch a transformers model to the implementation that `--attention` names."""
    model = program.function
    if not hasattr(model, "set_attn_implementation"):
        raise Unsupported("--attention is for transformers models. Choose it in the factory, with --set.")
    try:
        model.set_attn_implementation(case.attention)
    except (ValueError, ImportError) as error:
        raise Unsupported(f"{type(model).__name__} cannot use {case.attention}: {error}") from None
    implementation = model.config._attn_implementation
    if implementation != case.attention:
        raise Unsupported(f"{type(model).__name__} has only {implementation} attention. Leave --attention out.")
    return _with_facts(program, attention=implementation)


def _use_channels_last(case: Case, program: Program) -> Program:
    """Convert a model's weights to channels-last. Its convolutions then convert any input, and keep outputs so."""
    import torch

    if not any(weight.ndim == 4 for weight in program.function.parameters()):
        raise Unsupported("This model has no 2D convolution, so channels-last changes nothing. Leave it out.")
    model = program.function.to(memory_format=torch.channels_last)
    return _with_facts(replace(program, function=model), memory_format=case.memory_format)


def _add_peft_adapter(case: Case, program: Program) -> Program:
    """Add a new PEFT adapter of the kind that `--peft` names to a model, and record how many parameters it has."""
    peft = import_optional("peft")
    peft_type = str(case.peft).upper().replace("-", "_")
    peft_types = [member.name for member in peft.PeftType]
    if peft_type not in peft_types:
        raise UsageError(f"PEFT has no {case.peft}. {suggestion(peft_type, peft_types)}")
    base_parameters = sum(weight.numel() for weight in program.function.parameters())
    try:
        config = peft.get_peft_config({**case.peft_option, "peft_type": peft_type})
        if config.is_prompt_learning and not (config.task_type and config.num_virtual_tokens):
            raise ValueError("It needs task_type and num_virtual_tokens.")
        peft_model = peft.get_peft_model(program.function, config)
    except (TypeError, ValueError) as error:
        raise Unsupported(f"PEFT refuses this adapter: {error} Check --peft-option.") from None
    added_parameters = sum(weight.numel() for weight in peft_model.parameters()) - base_parameters
    if added_parameters <= 0 or (config.is_prompt_learning and case.workload == "generate"):
        raise Unsupported(f"A {case.peft} adapter would change nothing here. Check --peft-option.")
    # Adapter layers are put into the model itself, which then keeps its own signature.
    model = peft_model if config.is_prompt_learning else peft_model.get_base_model()
    model = model.train(program.function.training)
    return _with_facts(replace(program, function=model, identity=None), adapter_parameters=added_parameters)


def _quantize(case: Case, program: Program) -> Program:
    """Quantise a module in place if it runs on torch. Any other runtime quantises its own export."""
    if is_native(case):
        from infermeter.runtimes.torch.quantization import quantize

        quantize(case, program.function)
    return program


def _add_call_arguments(case: Case, program: Program) -> Program:
    """Add the keyword arguments of `--call-arg` to a program's call."""
    is_pipeline = program.marks is not None
    if not is_pipeline:  # A pipeline's source has checked them already.
        _check_call_arguments(case, program)
    program = replace(program, kwargs={**program.kwargs, **case.call_arg})
    return _with_facts(program, call_arg=case.call_arg)


def _check_call_arguments(case: Case, program: Program) -> None:
    """Raise `UsageError` for a `--call-arg` that a program's model has no parameter for."""
    parameters = inspect.signature(entry_point(program)).parameters
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    # A Hub model, which has an identity, would silently ignore what its `**kwargs` catches.
    if takes_any_keyword and not program.identity:
        return
    accepted = list(parameters)
    if hasattr(program.function, "config"):
        accepted += _TRANSFORMERS_ARGUMENTS
    for name in case.call_arg:
        if name not in accepted:
            raise UsageError(f"{type(program.function).__name__} takes no {name}. {suggestion(name, accepted)}")


def _call_generate(case: Case, program: Program) -> Program:
    """Make the model's own `generate` the timed call, with `--generate-arg` and a fixed number of new tokens.

    `generate` itself refuses an argument that it does not use.
    """
    import torch

    model = program.function
    new_tokens = case.generate_arg.get("max_new_tokens", DEFAULT_NEW_TOKENS)
    _check_generate_arguments(case, model, new_tokens)
    arguments = {"do_sample": False, **case.generate_arg, "max_new_tokens": new_tokens, "min_new_tokens": new_tokens}

    class Generating(torch.nn.Module):  # type: ignore[misc]
        """A module whose forward pass is a whole generation. Reports and messages show this class's name."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Generate from this prompt, and return the tokens."""
            return self.model.generate(*args, **kwargs, **arguments)

    prompt = {name: value for name, value in program.kwargs.items() if name not in ("use_cache", "decoder_input_ids")}
    return _with_facts(replace(program, function=Generating(), kwargs=prompt, method=None), new_tokens=new_tokens)


def _check_generate_arguments(case: Case, model: Any, new_tokens: int) -> None:
    """Refuse `--generate-arg` for a model that does not generate, or if it could end a generation early."""
    refusal = f"{type(model).__name__} does not generate. Leave --generate-arg out."
    if not hasattr(model, "can_generate"):
        raise Unsupported(f"{refusal} For a method of its own, give --method and --call-arg.")
    if not model.can_generate():
        raise Unsupported(refusal)
    if case.generate_arg.get("min_new_tokens", new_tokens) != new_tokens:
        raise UsageError("min_new_tokens must equal max_new_tokens, or no two calls do the same work. Leave it out.")
    for name in ("max_time", "stop_strings"):
        if name in case.generate_arg:
            raise UsageError(f"{name} can end a generation before its {new_tokens} tokens. Leave it out.")


def _dispatch_to_devices(case: Case, program: Program) -> Program:
    """Spread a model over devices as `--device-map` says, and move its inputs to the first of them."""
    import torch

    from infermeter.runtimes.torch.running import move

    accelerate = import_optional("accelerate")
    device_map = _resolve_device_map(accelerate, program.function, str(case.device_map))
    if "disk" in device_map.values():
        raise Unsupported("The model does not fit on this machine's devices, and would be timed from disk.")
    model = accelerate.dispatch_model(program.function, device_map)
    weight_devices = (str(weight.device) for weight in model.parameters())
    first_device = next((device for device in weight_devices if device != "meta"), "cpu")
    args, kwargs = move((program.args, program.kwargs), torch.device(first_device))
    placed = {str(module): str(device) for module, device in device_map.items()}
    return _with_facts(replace(program, function=model, args=args, kwargs=kwargs), placed=placed)


def _resolve_device_map(accelerate: Any, model: Any, option: str) -> Any:
    """Return the mapping from modules to devices that `--device-map` stands for: a strategy's name, or JSON."""
    import json

    if option not in ("auto", "balanced", "sequential"):
        try:
            return dict(json.loads(option))
        except (TypeError, ValueError):
            raise UsageError("--device-map is auto, balanced, sequential, or JSON from modules to devices.") from None
    unsplittable = list(getattr(model, "_no_split_modules", None) or ())
    max_memory = None
    if option != "sequential":
        max_memory = accelerate.utils.get_balanced_memory(model, no_split_module_classes=unsplittable)
    return accelerate.infer_auto_device_map(model, max_memory, no_split_module_classes=unsplittable)


def _split_over_ranks(case: Case, program: Program) -> Program:
    """Apply `--parallel` on one rank. If it splits the weights, record the share of them that this rank holds."""
    import torch

    model = program.function
    if not torch.distributed.is_initialized():  # This process only prepares for the ranks.
        return program
    if case.parallel == "deepspeed":
        options = {"dtype": next(model.parameters()).dtype, "tensor_parallel": {"tp_size": case.ranks}}
        total_elements = _local_elements(model)
        model = (
            import_optional("deepspeed", "").init_inference(model, config={**options, **case.deepspeed_option}).module
        )
    elif case.parallel == "tensor":  # The source has split the weights while loading them.
        total_elements = program.facts.get("elements", 0)
    else:
        return _with_facts(program, parallel="data")
    local_elements = _local_elements(model)
    if local_elements >= total_elements:
        raise Unsupported(f"No weight of {type(model).__name__} was split over the ranks. Use --parallel data.")
    return _with_facts(replace(program, function=model), share_on_a_rank=round(local_elements / total_elements, 4))


def _local_elements(model: Any) -> int:
    """Return how many of a model's weight elements this rank holds."""
    return sum(getattr(weight, "_local_tensor", weight).numel() for weight in model.parameters())


#: Maps each case field to the function that applies it, in the order in which they are applied.
ADAPTERS = {
    "attention": _set_attention,
    "memory_format": _use_channels_last,
    "quantize": _quantize,
    "peft": _add_peft_adapter,
    "call_arg": _add_call_arguments,
    "device_map": _dispatch_to_devices,
    "ranks": _split_over_ranks,
    "generate_arg": _call_generate,
}


def apply_adapters(case: Case, program: Program) -> Program:
    """Return the program of a torch module, changed by each of the case's options that has an adapter."""
    for field, adapt in ADAPTERS.items():
        if getattr(case, field):
            program = adapt(case, program)
    return program
