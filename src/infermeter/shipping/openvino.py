"""The model that OpenVINO was given, and its settings. What it compiles suits one processor only."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built
from infermeter.runtimes.openvino import running as runtime
from infermeter.shipping import graph
from infermeter.shipping.script import Snippet
from infermeter.shipping.signature import input_names
from infermeter.workloads.interface import Job

_SOURCE = """
def load_model():
    model = openvino.Core().compile_model(HERE / MODEL, "CPU", CONFIG)
    taken = {{name for port in model.inputs for name in port.get_names()}}{requests}

    def run(arrays):{check}
        feed = {{name: array for name, array in zip(NAMES, map(arrays.get, ORDER)) if name in taken}}
{call}

    return run
"""
_WHOLE = "        return dict(zip(OUTPUTS, model(feed).to_tuple()))"
_IN_STREAMS = """\
        batch = len(next(iter(feed.values())))
        size = -(-batch // len(requests))
        used = [(request, start) for request, start in zip(requests, range(0, batch, size))]
        for request, start in used:
            request.start_async({name: array[start : start + size] for name, array in feed.items()})
        for request, _ in used:
            request.wait()
        parts = ([tensor.data for tensor in request.output_tensors] for request, _ in used)
        return dict(zip(OUTPUTS, map(np.concatenate, zip(*parts))))"""
_REQUESTS = '\n    requests = [model.create_infer_request() for _ in range(int(CONFIG["NUM_STREAMS"]))]'


def write(job: Job, built: Built, folder: Path, outputs: list[str]) -> list[Snippet]:
    """Write the model that OpenVINO was given, and return the snippets that compile and run it."""
    export = graph.exported(job, built)
    sizes = graph.write(export.model.path, folder, export, outputs)
    data = runtime.convert(built.case, export.program, job.open_cache(), any_size=export.any_size).data
    order = names = input_names(export.program)
    if built.case.quantize:  # NNCF's model is in OpenVINO's own form, with the export's names
        for stale in folder.glob("model.onnx*"):
            stale.unlink()
        for file in (Path(data["source"]), Path(data["source"]).with_suffix(".bin")):
            shutil.copyfile(file, folder / file.name)
        names = data["inputs"]
    call, requests = (_IN_STREAMS, _REQUESTS) if built.case.streams else (_WHOLE, "")
    check = "\n        check_sizes(arrays)" if sizes.source else ""
    source = _SOURCE.format(check=check, call=call, requests=requests)
    constants: dict[str, Any] = {
        "MODEL": "model.xml" if built.case.quantize else "model.onnx",
        "NAMES": names,
        "ORDER": order,
    }
    constants.update(CONFIG=data["config"], OUTPUTS=outputs, QUIET=["OPENVINO_TELEMETRY_OPTOUT"])
    imports = ["import os", "import openvino"]
    if built.case.streams:
        imports.append("import numpy as np")
    return [sizes, Snippet(source, tuple(imports), constants, ("openvino",))]
