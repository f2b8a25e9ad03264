"""The ONNX file that OpenVINO was given, and its settings. What it compiles suits one processor only."""

from __future__ import annotations

from pathlib import Path

from infermeter.runtimes import openvino as runtime
from infermeter.shipping import graph
from infermeter.shipping.script import Piece
from infermeter.workloads import Job
from infermeter.workloads.building import Built, on_host

_SOURCE = """
def load_model():
    model = openvino.Core().compile_model(HERE / "model.onnx", "CPU", CONFIG)
    taken = {{name for port in model.inputs for name in port.get_names()}}

    def run(arrays):{check}
        results = model({{name: array for name, array in arrays.items() if name in taken}})
        return dict(zip(OUTPUTS, results.to_tuple()))

    return run
"""


def write(job: Job, built: Built, folder: Path, outputs: list[str]) -> list[Piece]:
    export = graph.exported(job, built)
    sizes = graph.write(export.model.path, folder, export, outputs)
    config = runtime.convert(built.case, on_host(built.program), job.open_cache()).data["config"]
    source = _SOURCE.format(check="\n        check_sizes(arrays)" * bool(sizes.source))
    constants = {"CONFIG": config, "OUTPUTS": outputs, "QUIET": ["OPENVINO_TELEMETRY_OPTOUT"]}
    return [sizes, Piece(source, ("import os", "import openvino"), constants, ("openvino",))]
