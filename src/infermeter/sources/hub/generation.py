"""What a transformers model starts a generation from."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError
from infermeter.sources.hub import inputs, quantized, sizes
from infermeter.sources.hub.architecture import Architecture, last_id


def sizes_of(case: Case, architecture: Architecture) -> inputs.Sizes:
    assert case.new_tokens
    if not architecture.skeleton.can_generate():
        raise UsageError(
            f"{case.model} is a {type(architecture.skeleton).__name__} ({architecture.task}), which does not "
            "generate. Use infermeter run, or give --task text-generation."
        )
    reads_text, has_encoder = "input_ids" in architecture.inputs, "decoder_input_ids" in architecture.inputs
    for name in () if reads_text else ("prompt_tokens", "prompts"):
        if name in case.given():
            raise UsageError(f"{flag(name)} does not apply to {case.model}, whose input is not text. Leave it out.")
    if case.prompts and "pixel_values" in architecture.inputs:
        raise UsageError(
            f"The prompt of {case.model} is made by its processor. Give --prompt-tokens, and no --prompts."
        )
    limits = sizes.limits_of(architecture)
    room = limits.seq and limits.seq - (0 if has_encoder else case.new_tokens)
    length = case.prompt_tokens or max(1, min(DEFAULT_PROMPT_TOKENS, room or DEFAULT_PROMPT_TOKENS))
    if reads_text and room is not None and length > room:
        asked = f"{length} prompt tokens" + ("" if has_encoder else f" and {case.new_tokens} new ones")
        raise UsageError(f"{asked} are over the {limits.seq} positions of {case.model}. Ask for fewer.")
    if has_encoder and limits.decoder_seq and case.new_tokens > limits.decoder_seq:
        raise UsageError(
            f"--new-tokens {case.new_tokens} is over the limit of {case.model}. Give {limits.decoder_seq} or less."
        )
    lengths = replace(case, seq=length if reads_text else None, decoder_seq=1 if has_encoder else None)
    return sizes.resolve(lengths, architecture)


def prompt(case: Case, architecture: Architecture, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tensors, and the case fields as used. No row is padded, so there is no mask."""
    used = sizes_of(case, architecture)
    tensors = inputs.make(replace(case, dtype=str(model.dtype).removeprefix("torch.")), architecture, used)
    tensors.pop("attention_mask", None)
    start = last_id(getattr(getattr(model, "generation_config", None), "decoder_start_token_id", None))
    if "decoder_input_ids" in tensors and start is not None:
        tensors["decoder_input_ids"].fill_(start)
    facts = replace(used, seq=None, decoder_seq=None).facts()
    facts.update({"prompt_tokens": tensors["input_ids"].shape[1]} if used.seq else {})
    facts.update({"elements": sum(each.numel() for each in architecture.skeleton.parameters())} if case.ranks else {})
    return tensors, {"task": architecture.task, **facts, **quantized.facts(architecture.config, model)}
