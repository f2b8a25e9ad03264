"""What a decoder's ONNX graph takes: tokens, a mask, positions, and the keys and values so far."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.declarations import GENAI_CONFIG
from infermeter.sources.onnx import graph as onnx_graph

_KNOWN = ("input_ids", "attention_mask", "position_ids", "use_cache_branch")
_CACHE_AXES = 4


def config_beside(path: Path) -> dict[str, Any]:
    """The config that an export usually comes with, in transformers' terms."""
    for folder in path.absolute().parents[:2]:
        with suppress(OSError, ValueError, TypeError, RecursionError):
            return dict(json.loads((folder / "config.json").read_bytes()))
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        model = json.loads(path.with_name(GENAI_CONFIG).read_bytes())["model"]
        return {**model["decoder"], "head_dim": model["decoder"]["head_size"], "n_positions": model["context_length"]}
    return {}


def describe(path: Path, after_encoder: bool = False) -> dict[str, Any]:
    """Plain data: each input's type, each past tensor's output and shape, and the name and size of the logits.

    Our own export of a step `after_encoder` takes one token, and what the encoder gave.
    """
    graph = onnx_graph.read_graph(path)
    inputs = {value.name: value for value in onnx_graph.fed_inputs(graph)}
    outputs = [value.name for value in graph.output]
    pasts = [name for name in inputs if name.startswith("past")]
    presents = [name for name in outputs if name.startswith("present")] or outputs[1:]
    if "input_ids" not in inputs or not pasts or len(presents) != len(pasts):
        raise UsageError(
            f"{path.name} is no decoder with a cache: it needs input_ids, and past tensors that come back as "
            "present ones. Export it with its cache, or give the transformers model with --runtime onnxruntime."
        )
    if not after_encoder and (unknown := [name for name in inputs if name not in (*_KNOWN, *pasts)]):
        raise UsageError(f"{path.name} takes {unknown[0]}, which infermeter cannot make. Give the transformers model.")
    if not after_encoder and any(isinstance(size, int) for size in onnx_graph.declared_shape(inputs["input_ids"])[1:]):
        raise UsageError(
            f"{path.name} takes a fixed number of tokens, so it cannot run a prompt. Give the merged export."
        )
    by_name = [name.replace("past_key_values", "present").replace("past", "present") for name in pasts]
    logits = next((value for value in graph.output if value.name == "logits"), graph.output[0])
    config = config_beside(path)
    vocabulary = [*onnx_graph.declared_shape(logits)[-1:], config.get("vocab_size")]
    return {
        "types": {
            name: onnx_graph.numpy_dtype(value.type.tensor_type.elem_type).name for name, value in inputs.items()
        },
        "presents": dict(zip(pasts, by_name if set(by_name) == set(presents) else presents)),
        "heads": {name: _heads(path, inputs[name], config) for name in pasts},
        "logits": logits.name,
        "vocabulary": next((size for size in vocabulary if isinstance(size, int)), None),
        # This operator can write the present into the past's own memory.
        "in_place": any(
            node.op_type == "GroupQueryAttention" for part in onnx_graph.graphs(graph) for node in part.node
        ),
    }


def _heads(path: Path, value: Any, config: dict[str, Any]) -> list[int]:
    """How many heads a past tensor has, and how wide each is."""
    shape = onnx_graph.declared_shape(value)
    if len(shape) == _CACHE_AXES and not isinstance(shape[2], int):
        heads = config.get("num_attention_heads")
        width = config.get("head_dim") or (heads and config.get("hidden_size", 0) // heads)
        told = (config.get("num_key_value_heads") or heads, width)
        sizes: list[Any] = [size if isinstance(size, int) else other for size, other in zip(shape[1::2], told)]
        if all(isinstance(size, int) and size for size in sizes):
            return sizes
    raise UsageError(
        f"{value.name} of {path.name} has shape {shape}, and not [batch, heads, tokens, width] with known heads "
        "and width. Put the model's config.json beside it, or give the transformers model."
    )
