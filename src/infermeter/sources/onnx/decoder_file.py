"""Reads what a decoder's ONNX graph takes: tokens, a mask, positions, and the keys and values so far."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.declarations import GENAI_CONFIG
from infermeter.sources.onnx import graph as onnx_graph

#: The inputs, beside the past keys and values, that infermeter knows how to make.
_SUPPORTED_INPUTS = ("input_ids", "attention_mask", "position_ids", "use_cache_branch")
#: A past tensor's axes are batch, heads, tokens and width.
_CACHE_AXIS_COUNT = 4


def config_beside(path: Path) -> dict[str, Any]:
    """Return the model config that lies near an ONNX file, in transformers' terms, or {} if there is none."""
    for folder in list(path.absolute().parents)[:2]:
        with suppress(OSError, ValueError, TypeError, RecursionError):
            return dict(json.loads((folder / "config.json").read_bytes()))
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        model = json.loads(path.with_name(GENAI_CONFIG).read_bytes())["model"]
        return {**model["decoder"], "head_dim": model["decoder"]["head_size"], "n_positions": model["context_length"]}
    return {}


def describe(path: Path, after_encoder: bool = False) -> dict[str, Any]:
    """Return, as plain data, what a generation loop must know about a decoder's ONNX file.

    That is each input's type, each past tensor's output and heads, and the name and size of the logits. Set
    `after_encoder` for infermeter's own export of a seq2seq step, which takes one token and the encoder's output.
    """
    graph = onnx_graph.read_graph(path)
    inputs = {value.name: value for value in onnx_graph.fed_inputs(graph)}
    output_names = [value.name for value in graph.output]
    pasts = [name for name in inputs if name.startswith("past")]
    presents = [name for name in output_names if name.startswith("present")] or output_names[1:]
    if "input_ids" not in inputs or not pasts or len(presents) != len(pasts):
        raise UsageError(
            f"{path.name} is no decoder with a cache: it needs input_ids, and past tensors that come back as "
            "present ones. Export it with its cache, or give the transformers model with --runtime onnxruntime."
        )
    if not after_encoder:
        _check_takes_a_prompt(path, inputs, pasts)

    logits = next((value for value in graph.output if value.name == "logits"), graph.output[0])
    config = config_beside(path)
    vocabulary_sizes = [*onnx_graph.declared_shape(logits)[-1:], config.get("vocab_size")]
    operators = {node.op_type for subgraph in onnx_graph.graphs(graph) for node in subgraph.node}
    return {
        "types": {
            name: onnx_graph.numpy_dtype(value.type.tensor_type.elem_type).name for name, value in inputs.items()
        },
        "presents": _pair_cache_tensors(pasts, presents),
        "heads": {name: _head_count_and_width(path, inputs[name], config) for name in pasts},
        "logits": logits.name,
        "vocabulary": next((size for size in vocabulary_sizes if isinstance(size, int)), None),
        # This operator can write the present into the past's own memory.
        "in_place": "GroupQueryAttention" in operators,
    }


def _check_takes_a_prompt(path: Path, inputs: dict[str, Any], pasts: list[str]) -> None:
    """Raise `UsageError` if a decoder has an input that cannot be made, or takes only a fixed number of tokens."""
    for name in inputs:
        if name not in _SUPPORTED_INPUTS and name not in pasts:
            raise UsageError(f"{path.name} takes {name}, which infermeter cannot make. Give the transformers model.")
    if any(isinstance(size, int) for size in onnx_graph.declared_shape(inputs["input_ids"])[1:]):
        raise UsageError(
            f"{path.name} takes a fixed number of tokens, so it cannot run a prompt. Give the merged export."
        )


def _pair_cache_tensors(pasts: list[str], presents: list[str]) -> dict[str, str]:
    """Map each past input of a decoder to the output that updates it: by name if all match, or else by position."""
    matching_names = [name.replace("past_key_values", "present").replace("past", "present") for name in pasts]
    if set(matching_names) == set(presents):
        return dict(zip(pasts, matching_names))
    return dict(zip(pasts, presents))


def _head_count_and_width(path: Path, past: Any, config: dict[str, Any]) -> list[int]:
    """Return how many heads a past tensor has and how wide each is, from its shape or else from the model's config."""
    shape = onnx_graph.declared_shape(past)
    if len(shape) == _CACHE_AXIS_COUNT:
        _, heads, tokens, width = shape
        attention_heads = config.get("num_attention_heads")
        if not isinstance(heads, int):
            heads = config.get("num_key_value_heads") or attention_heads
        if not isinstance(width, int):
            width = config.get("head_dim")
            if not width and attention_heads:
                width = config.get("hidden_size", 0) // attention_heads
        if not isinstance(tokens, int) and isinstance(heads, int) and isinstance(width, int) and heads and width:
            return [heads, width]
    raise UsageError(
        f"{past.name} of {path.name} has shape {shape}, and not [batch, heads, tokens, width] with known heads "
        "and width. Put the model's config.json beside it, or give the transformers model."
    )
