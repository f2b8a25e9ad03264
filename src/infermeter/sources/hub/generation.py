"""Makes the synthetic prompt from which a transformers model starts a generation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError
from infermeter.sources.hub import inputs, quantized, sizes
from infermeter.sources.hub.architecture import Architecture, last_id


def sizes_of(case: Case, architecture: Architecture) -> inputs.Sizes:
    """Return the sizes of a generation's prompt. Refuse a model that cannot generate, or lengths over its limits."""
    assert case.new_tokens
    _check_can_generate(case, architecture)
    reads_text = "input_ids" in architecture.inputs
    has_encoder = "decoder_input_ids" in architecture.inputs
    limits = sizes.limits_of(architecture)

    max_prompt_tokens = limits.seq
    if max_prompt_tokens and not has_encoder:
        max_prompt_tokens -= case.new_tokens  # The prompt and the new tokens share the same positions.
    default_length = max(1, min(DEFAULT_PROMPT_TOKENS, max_prompt_tokens or DEFAULT_PROMPT_TOKENS))
    length = case.prompt_tokens or default_length
    if reads_text and max_prompt_tokens is not None and length > max_prompt_tokens:
        requested = f"{length} prompt tokens"
        if not has_encoder:
            requested += f" and {case.new_tokens} new ones"
        raise UsageError(f"{requested} are over the {limits.seq} positions of {case.model}. Ask for fewer.")
    if has_encoder and limits.decoder_seq and case.new_tokens > limits.decoder_seq:
        raise UsageError(
            f"--new-tokens {case.new_tokens} is over the limit of {case.model}. Give {limits.decoder_seq} or less."
        )
    prompt_case = replace(case, seq=length if reads_text else None, decoder_seq=1 if has_encoder else None)
    return sizes.resolve(prompt_case, architecture)


def _check_can_generate(case: Case, architecture: Architecture) -> None:
    """Raise `UsageError` if a model does not generate, or if the case gives it a kind of prompt that it cannot take."""
    if not architecture.skeleton.can_generate():
        raise UsageError(
            f"{case.model} is a {type(architecture.skeleton).__name__} ({architecture.task}), which does not "
            "generate. Use infermeter run, or give --task text-generation."
        )
    if "input_ids" not in architecture.inputs:
        for name in ("prompt_tokens", "prompts"):
            if name in case.given():
                raise UsageError(f"{flag(name)} does not apply to {case.model}, whose input is not text. Leave it out.")
    if case.prompts and "pixel_values" in architecture.inputs:
        raise UsageError(
            f"The prompt of {case.model} is made by its processor. Give --prompt-tokens, and no --prompts."
        )


def prompt(case: Case, architecture: Architecture, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the tensors of a synthetic prompt for a model, and the values that the case's fields took."""
    prompt_sizes = sizes_of(case, architecture)
    model_dtype = str(model.dtype).removeprefix("torch.")
    tensors = inputs.synthetic_inputs(replace(case, dtype=model_dtype), architecture, prompt_sizes)
    tensors.pop("attention_mask", None)  # No row is padded.
    generation_config = getattr(model, "generation_config", None)
    start_token = last_id(getattr(generation_config, "decoder_start_token_id", None))
    if "decoder_input_ids" in tensors and start_token is not None:
        tensors["decoder_input_ids"].fill_(start_token)

    facts = {"task": architecture.task, **replace(prompt_sizes, seq=None, decoder_seq=None).facts()}
    if prompt_sizes.seq:
        facts["prompt_tokens"] = tensors["input_ids"].shape[1]
    if case.ranks:
        facts["elements"] = architecture.parameter_count
    facts.update(quantized.facts(architecture.config, model))
    return tensors, facts
