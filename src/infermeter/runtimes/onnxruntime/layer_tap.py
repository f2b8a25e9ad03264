"""What the layers of an ONNX graph take and give, and a way to give them other inputs.

The graph is cut at each tensor that passes from one layer to another. The float graph tells where those are, and a
quantised one keeps their names.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from infermeter.core.building.program import Built, on_host
from infermeter.core.exchange.tensors import as_tensor
from infermeter.runtimes.interface import runtime_of
from infermeter.runtimes.onnxruntime import session
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Inputs, Program
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.worker.errors import Seen, Tap
from infermeter.workloads.layers.worker.scopes import Origins, float_graph

_PRODUCTS = ("MatMul", "Gemm", "Conv")
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def _as_given(graph: Any, original: Any, names: list[str]) -> dict[str, str]:
    """Each tensor's name where its layer hands it on. Rounding an integer product's result is that layer's work."""
    makers, before = ({name: node for node in each.node for name in node.output} for each in (graph, original))
    after = {node.input[0]: node.output[0] for node in graph.node if node.op_type.endswith("uantizeLinear")}

    def as_given(name: str) -> str:
        maker = makers[name]
        on_integers = any(makers[each].op_type == "DequantizeLinear" for each in maker.input[1:2] if each in makers)
        # The quantiser drops a Relu, and lets the range of the integers do its work.
        rounds = maker.op_type != before[name].op_type or (maker.op_type in _PRODUCTS and on_integers)
        return str(after.get(after.get(name), name) if rounds else name)

    return {name: as_given(name) for name in names if name in makers}


def tap(job: Job, built: Built, layers: list[dict[str, Any]]) -> Tap:
    case, program = built.case, on_host(built.program)
    data, original = runtime_of(case).convert(case, program, job.open_cache()).data, float_graph(job, built)
    origins = Origins(original, layers, wrapped=not isinstance(program.function, Path))
    edges = origins.edges([each.name for each in original.output])
    model = onnx.load(data["path"], load_external_data=False)
    given = _as_given(model.graph, original, [name for both in edges.values() for names in both for name in names])
    shown = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted({*given.values()} - shown))
    case = replace(case, session_option={**case.session_option, _WEIGHTS_FOLDER: str(Path(data["path"]).parent)})

    def opened() -> Any:
        return session.create(case, {**data, "path": model.SerializeToString()})

    whole = opened()
    types = {each.name: each.type.removeprefix("tensor(").rstrip(")") for each in whole.get_outputs()}
    given = {name: own for name, own in given.items() if types[own] in ("float", "float16", "double")}
    edges = {
        path: ([n for n in ins if n in given], [n for n in outs if n in given]) for path, (ins, outs) in edges.items()
    }
    taken = {given[name]: name for ins, _ in edges.values() for name in ins}
    for node in model.graph.node:
        for place, name in enumerate(node.input):
            if name in taken and not origins.is_inside(node.name, taken[name]):
                node.input[place] = f"{name} (fed)"
    for name in taken:
        kind = getattr(onnx.TensorProto, types[name].upper())
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"{name} (fed)", kind, None))
    cut, wanted = opened(), sorted(set(given.values()))

    def run(inputs: Inputs, fed: Mapping[str, list[Any]]) -> dict[str, Seen]:
        arrays = (as_tensor(each).numpy() for each in tensor_inputs(Program(None, *inputs)).values())
        feed = dict(zip(data["inputs"], arrays))
        values = dict(zip(wanted, whole.run(wanted, feed))) if wanted else {}
        if fed:
            swapped = {given[name]: array for path in fed for name, array in zip(edges[path][0], fed[path])}
            feed.update({f"{name} (fed)": swapped.get(name, values[name]).astype(values[name].dtype) for name in taken})
            values = dict(zip(wanted, cut.run(wanted, feed)))
        return {
            path: Seen(*([values[given[name]] for name in names] for names in both)) for path, both in edges.items()
        }

    return run
