"""An ONNX file, and the session that it was measured in."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built
from infermeter.errors import Unsupported
from infermeter.runtimes.onnxruntime import options, session
from infermeter.runtimes.onnxruntime import running as runtime
from infermeter.runtimes.onnxruntime.declaration import graph_capture_clash, graph_capture_option
from infermeter.runtimes.onnxruntime.quantization import saturates
from infermeter.shipping import graph
from infermeter.shipping.script import Snippet, literal
from infermeter.workloads.interface import Job

_EXACT_INT8 = "session.x64quantprecision"
#: ONNX Runtime obeys this entry on processors with VNNI too, where it made DistilBERT 1.6 times as slow.
_OVERFLOW_GUARD = f"""\
    # Products of 8 bits overflow on an x86 processor without VNNI, so it gets slower ones that are exact.
    processor_file = Path("/proc/cpuinfo")
    if not (processor_file.exists() and "vnni" in processor_file.read_text()):
        options.add_session_config_entry("{_EXACT_INT8}", "1")"""
_SOURCE = """
def load_model():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
{settings}
    session = onnxruntime.InferenceSession(HERE / "model.onnx", options, list(PROVIDERS.items()))
    names = [output.name for output in session.get_outputs()]

    def run(arrays):{check}
        return dict(zip(names, map(np.asarray, session.run(names, arrays))))

    return run
"""


def _settings(built: Built) -> list[str]:
    """Return the lines that set a session's options. They are read back from those that a timed worker makes."""
    import onnxruntime

    case, lines = built.case, []
    made, usual = options.session_options(case, {}), onnxruntime.SessionOptions()
    for name in dict.fromkeys(
        ("inter_op_num_threads", "execution_mode", "graph_optimization_level", *case.session_option)
    ):
        if "." in name:
            lines.append(f"add_session_config_entry({literal(name)}, {literal(made.get_session_config_entry(name))})")
        elif (value := getattr(made, name)) != getattr(usual, name):
            member = getattr(value, "name", None)
            lines.append(f"{name} = {f'onnxruntime.{type(value).__name__}.{member}' if member else literal(value)}")
    lines = [f"    options.{line}" for line in lines]
    # Where products overflow here, our weights have only 7 bits, and a user's file is saved as it was measured.
    has_integer_weights = case.quantize or "stored_dtype" in built.setup.facts
    if has_integer_weights and not saturates() and _EXACT_INT8 not in case.session_option:
        lines.append(_OVERFLOW_GUARD)
    return lines


def write(job: Job, built: Built, folder: Path, outputs: list[str]) -> list[Snippet]:
    """Write the measured graph, and return the snippets that run it in a session like the measured one."""
    case = built.case
    if graph_capture_option(case):
        raise Unsupported(graph_capture_clash(case, "the predict.py of --save takes new arrays for each call"))
    export = graph.exported(job, built)
    if export.model.dtype == "bfloat16":
        raise Unsupported("ONNX Runtime does not exchange bfloat16 with NumPy. Use float16 or float32.")
    data = runtime.convert(case, export.program, job.open_cache(), any_size=export.any_size).data
    sizes = graph.write(Path(data["path"]), folder, export, outputs)
    check = "\n        check_sizes(arrays)" if sizes.source else ""
    return [sizes, session_snippet(built, data["dtype"], _SOURCE, check=check)]


def session_snippet(built: Built, dtype: str | None, template: str, **more: str) -> Snippet:
    """Return a template for `load_model`, filled in with the settings and providers of the measured session."""
    case = built.case
    providers: list[tuple[str, dict[str, Any]]] = options.providers(case)
    settings, (wanted, given) = _settings(built), providers[0]
    if wanted == options.TENSORRT:  # engines suit one GPU only, so they are built where the model is loaded
        providers[0] = wanted, {**session._tensorrt_defaults(case, {"dtype": dtype}), **given}
        settings += [f'    os.environ["{session._TF32_SWITCH}"] = "0"'] * (case.matmul_precision != "high")
    settings += ["    onnxruntime.preload_dlls()"] * (wanted in options.NVIDIA)
    source = template.format(settings="\n".join(settings), **more)
    constants = {"THREADS": case.threads, "PROVIDERS": dict(providers), "QUIET": ["ORT_DISABLE_TELEMETRY"]}
    imports = ("import os", "from pathlib import Path", "import numpy as np", "import onnxruntime")
    return Snippet(source, imports, constants, ("onnxruntime", "onnxruntime-gpu"))
