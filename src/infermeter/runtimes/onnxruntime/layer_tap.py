"""Records the inputs and outputs of an ONNX graph's layers, and can feed the layers other inputs.

The graph is cut at each tensor that passes from one layer to another. The float graph shows where those are, and a
quantised one keeps their names.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from infermeter.core.building.program import Built, on_host
from infermeter.runtimes.interface import runtime_of
from infermeter.runtimes.onnxruntime import session
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.worker.node_origins import LayerBoundary, NodeOrigins, float_graph
from infermeter.workloads.layers.worker.tap import LayerTensors, Tap, input_arrays

_PRODUCTS = ("MatMul", "Gemm", "Conv")
_FLOAT_TYPES = ("float", "float16", "double")
_WEIGHTS_FOLDER_OPTION = "session.model_external_initializers_file_folder_path"


def open_tap(job: Job, built: Built, layers: list[dict[str, Any]]) -> Tap:
    """Export a model, and return the tap on these layers of its graph."""
    return _GraphTap(job, built, layers)


class _GraphTap:
    """Holds two sessions that output every tensor between layers: of the whole graph, and of the graph cut there."""

    def __init__(self, job: Job, built: Built, layers: list[dict[str, Any]]) -> None:
        program = on_host(built.program)
        self._artifact_data = runtime_of(built.case).convert(built.case, program, job.open_cache()).data
        model_file = Path(self._artifact_data["path"])
        # The sessions are made from memory, so they must be told where the weights are.
        session_options = {**built.case.session_option, _WEIGHTS_FOLDER_OPTION: str(model_file.parent)}
        self._case = replace(built.case, session_option=session_options)

        original_graph = float_graph(job, built)
        origins = NodeOrigins(original_graph, layers, is_exported_module=not isinstance(program.function, Path))
        boundaries = origins.boundaries([output.name for output in original_graph.output])
        model = onnx.load(self._artifact_data["path"], load_external_data=False)
        handed_on = _names_when_handed_on(model.graph, original_graph, boundaries.values())
        _add_outputs(model.graph, set(handed_on.values()))
        self._whole_session = self._open_session(model)

        element_types = _output_types(self._whole_session)
        #: Maps each floating tensor between layers from its name in the float graph to that in the running graph.
        self._running_names = {
            name: running_name
            for name, running_name in handed_on.items()
            if element_types[running_name] in _FLOAT_TYPES
        }
        #: Each layer's floating inputs and outputs, under their names in the running graph.
        self._boundaries = {path: self._in_running_graph(boundary) for path, boundary in boundaries.items()}
        self._output_names = sorted(set(self._running_names.values()))
        #: Maps each floating tensor that a layer takes from its name in the running graph to that in the float graph.
        self._cut_tensors: dict[str, str] = {}
        for boundary in boundaries.values():
            for name in boundary.inputs:
                if name in self._running_names:
                    self._cut_tensors[self._running_names[name]] = name
        _cut(model.graph, self._cut_tensors, element_types, origins)
        self._cut_session = self._open_session(model)

    def run(self, inputs: Inputs, substitutes: Mapping[str, list[Any]]) -> dict[str, LayerTensors]:
        """Run the graph, and return each layer's tensors. The layers in `substitutes` get those inputs."""
        feed = dict(zip(self._artifact_data["inputs"], input_arrays(inputs)))
        arrays = self._run_session(self._whole_session, feed)
        if substitutes:
            arrays = self._run_session(self._cut_session, {**feed, **self._feed_at_cuts(arrays, substitutes)})
        tensors = {}
        for path, boundary in self._boundaries.items():
            layer_inputs = [arrays[name] for name in boundary.inputs]
            layer_outputs = [arrays[name] for name in boundary.outputs]
            tensors[path] = LayerTensors(layer_inputs, layer_outputs)
        return tensors

    def _feed_at_cuts(self, arrays: dict[str, Any], substitutes: Mapping[str, list[Any]]) -> dict[str, Any]:
        """Return the array to feed at each cut: a layer's substitute, or else what the whole graph computed there."""
        substitutes_by_name: dict[str, Any] = {}
        for path, layer_inputs in substitutes.items():
            substitutes_by_name.update(zip(self._boundaries[path].inputs, layer_inputs))
        feed = {}
        for name in self._cut_tensors:
            array = substitutes_by_name.get(name, arrays[name])
            feed[_fed_name(name)] = array.astype(arrays[name].dtype)
        return feed

    def _in_running_graph(self, boundary: LayerBoundary) -> LayerBoundary:
        """Return the floating tensors of a layer's boundary, under their names in the running graph."""
        names = self._running_names
        return LayerBoundary(
            inputs=[names[name] for name in boundary.inputs if name in names],
            outputs=[names[name] for name in boundary.outputs if name in names],
        )

    def _open_session(self, model: Any) -> Any:
        """Return a session of a model that is in memory."""
        return session.create(self._case, {**self._artifact_data, "path": model.SerializeToString()})

    def _run_session(self, inference_session: Any, feed: dict[str, Any]) -> dict[str, Any]:
        """Run a session, and return the floating tensors between the layers by name."""
        if not self._output_names:
            return {}
        return dict(zip(self._output_names, inference_session.run(self._output_names, feed)))


def _producers(graph: Any) -> dict[str, Any]:
    """Return the node that makes each tensor of a graph, by the tensor's name."""
    return {name: node for node in graph.node for name in node.output}


def _names_when_handed_on(graph: Any, original_graph: Any, boundaries: Iterable[LayerBoundary]) -> dict[str, str]:
    """Map each tensor between layers to the name that it has in `graph` when its layer hands it on.

    Rounding the result of an integer product is that layer's own work, so such a tensor is taken after the rounding.
    """
    producers = _producers(graph)
    original_producers = _producers(original_graph)
    # This covers both QuantizeLinear and DequantizeLinear.
    converted = {node.input[0]: node.output[0] for node in graph.node if node.op_type.endswith("uantizeLinear")}
    names = {}
    for boundary in boundaries:
        for name in (*boundary.inputs, *boundary.outputs):
            if name not in producers:
                continue
            producer = producers[name]
            # The quantiser drops a Relu, and lets the range of the integers do its work.
            lost_activation = producer.op_type != original_producers[name].op_type
            if lost_activation or _is_integer_product(producer, producers):
                quantized_name = converted.get(name)
                names[name] = converted.get(quantized_name, name)
            else:
                names[name] = name
    return names


def _is_integer_product(node: Any, producers: dict[str, Any]) -> bool:
    """Return whether a node is a product or a convolution whose weight is stored as integers."""
    if node.op_type not in _PRODUCTS or len(node.input) < 2:
        return False
    weight_producer = producers.get(node.input[1])
    return weight_producer is not None and weight_producer.op_type == "DequantizeLinear"


def _add_outputs(graph: Any, names: set[str]) -> None:
    """Make these tensors outputs of the graph, if they are not already."""
    missing_names = names - {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(missing_names))


def _output_types(inference_session: Any) -> dict[str, str]:
    """Return the element type of each of a session's outputs, such as `float` for `tensor(float)`."""
    outputs = inference_session.get_outputs()
    return {output.name: output.type.removeprefix("tensor(").rstrip(")") for output in outputs}


def _fed_name(name: str) -> str:
    """Return the name of the graph input that stands in for a tensor where the graph is cut."""
    return f"{name} (fed)"


def _cut(graph: Any, tensors: dict[str, str], element_types: dict[str, str], origins: NodeOrigins) -> None:
    """Make the nodes outside each tensor's own layer read a new input of the graph in place of that tensor.

    `tensors` maps their names in this graph to those in the float graph.
    """
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in tensors and not origins.is_in_layer_of(node.name, tensors[name]):
                node.input[position] = _fed_name(name)
    for name in tensors:
        element_type = onnx.TensorProto.DataType.Value(element_types[name].upper())
        graph.input.append(onnx.helper.make_tensor_value_info(_fed_name(name), element_type, None))
