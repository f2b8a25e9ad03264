"""Takes the product of queries, keys and values out of a fused Attention node, so that it can be quantised.

ONNX Runtime's quantisers leave that node in float, with a quarter of a transformer's weights.
"""

from __future__ import annotations

from typing import Any

import numpy
from onnx import TensorProto, helper, numpy_helper

from infermeter.runtimes.onnxruntime.options import CONTRIB_DOMAIN

_SIZES = "qkv_hidden_sizes"
#: MultiHeadAttention has these attributes too, with the same meaning.
_SHARED_ATTRIBUTES = {"num_heads", "scale", "unidirectional", "mask_filter_value"}


def _inputs_of(node: Any) -> list[str]:
    """Return the names of an Attention node's seven inputs. One that is left out has an empty name."""
    return [*node.input, *[""] * 7][:7]


def _can_be_unpacked(node: Any) -> bool:
    """Return whether a node is an Attention that gives its three sizes, and has no cache or mask of indices."""
    if (node.domain, node.op_type) != (CONTRIB_DOMAIN, "Attention") or len(node.output) != 1:
        return False
    _, _, _, mask_index, past, _, past_length = _inputs_of(node)
    other_attributes = {attribute.name for attribute in node.attribute} - _SHARED_ATTRIBUTES
    return other_attributes == {_SIZES} and not (mask_index or past or past_length)


def _unpacked(node: Any, graph: Any) -> list[Any]:
    """Return the product, the split and the MultiHeadAttention that replace an Attention node."""
    source, weight, bias, _, _, attention_bias, _ = _inputs_of(node)
    (output,) = node.output
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    sizes = numpy.array(attributes.pop(_SIZES), "int64")
    graph.initializer.append(numpy_helper.from_array(sizes, f"{output}/sizes"))
    product = f"{output}/product"
    parts = [f"{output}/{part}" for part in ("query", "key", "value")]
    graph.value_info.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (product, *parts))
    inputs = [*parts, bias, "", attention_bias]
    return [
        # The product keeps the node's name, by which --keep-float finds it.
        helper.make_node("MatMul", [source, weight], [product], node.name),
        helper.make_node("Split", [product, f"{output}/sizes"], parts, f"{output}/split", axis=-1),
        helper.make_node(
            "MultiHeadAttention", inputs, [output], f"{output}/attention", domain=CONTRIB_DOMAIN, **attributes
        ),
    ]


def unpack_attention(graph: Any) -> None:
    """Replace each fused Attention node of a float32 graph, in place, by a product and a MultiHeadAttention."""
    nodes = []
    for node in graph.node:
        nodes += _unpacked(node, graph) if _can_be_unpacked(node) else [node]
    del graph.node[:]
    graph.node.extend(nodes)
