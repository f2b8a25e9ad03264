"""A model's time, layer by layer, beside the time of the untouched model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.building.program import build, quantization
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.setup import Setup
from infermeter.devices.ceilings import ceilings
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import is_native
from infermeter.sources import layer_names
from infermeter.sources.program import is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import LAYER_METHOD, LAYERS
from infermeter.workloads.layers.worker import alone
from infermeter.workloads.layers.worker.timing import ExportedModel, TimesExports, TimesInProcess, layer_timing_of


def check(source: str, case: Case, free: int) -> str | None:
    shortage = call.check(source, case, free)
    if case.only and source == "hub":
        from infermeter.sources.hub.architecture import architecture_of

        known = layer_names.modules_in(architecture_of(case).skeleton)
        if not any(layer_names.matches(case.only, *names) for names in known):
            raise layer_names.no_match("--only", case.only, [name for names in known for name in names])
    return shortage


def convert(job: Job, inputs: Path) -> Conversion:
    if job.case.backward and job.case.is_quantized:
        raise Unsupported("A quantised model has no backward pass. Leave --backward out.")
    quantized, native = quantization(job), is_native(job.case)
    # Quantising changes the loaded model, which must not happen twice.
    built = build(replace(job, loaded=None) if quantized.readings and not job.live else job, fingerprint=not native)
    case, is_file = built.case, isinstance(built.program.function, Path)
    if not is_file and (case.runtime == "python" or not is_module(built.program.function)):
        raise Unsupported("Only a torch.nn.Module or an .onnx file has layers. Return (module, inputs).")
    assert case.runtime and case.threads
    timing = layer_timing_of(case.runtime)
    method = timing.METHOD
    if method == alone.METHOD and len(built.program.shapes) > 1:
        raise Unsupported(
            f"On {case.runtime} each layer is compiled for one shape, and these inputs have several. "
            "Give --seq N with --pad-to N, or use torch, onnxruntime or openvino."
        )
    job.announce("survey")
    facts: dict[str, Any] = {LAYER_METHOD: method}
    used = {"device": case.device or "cpu", "dtype": built.program.facts.get("dtype") or "float32"}
    found = None
    if not is_file:
        from infermeter.workloads.layers.worker.survey import survey_of

        found, runner = survey_of(built, keep_inputs=method == alone.METHOD and not native)
        facts.update({LAYERS: found.layers, "order": found.order})
        used.update({name: runner.setup.facts[name] or used[name] for name in (used if native else ["dtype"])})
    whole, layers = call.export(job, built, inputs) if not native else None, None
    if is_file and (not whole or method == alone.METHOD):
        raise Unsupported(f"{case.runtime} has no layers of an .onnx file to show. Use onnxruntime or openvino.")
    if whole:
        assert isinstance(timing, TimesExports)
        layers = timing.map_layers(job, ExportedModel(built, whole, found, facts, inputs))
    job.announce("ceilings")
    if native or used["device"] == "cpu" or _torch_sees_a_gpu():
        arithmetic = "int8" if case.quantize == "dynamic-int8" and native else case.autocast or used["dtype"]
        facts["ceilings"] = ceilings(used["device"], arithmetic, case.threads, case.matmul_precision, inputs.parent)
    shared = method != "in place" or case.backward
    reasons = {"peak_memory": "the instruments share the process; use infermeter run"} if shared else {}
    return Conversion(quantized.merged(Setup(facts, reasons=reasons)), whole, layers=layers)


def _torch_sees_a_gpu() -> bool:
    from infermeter.devices.cuda import gpu

    return gpu.is_available()


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Return the untouched model, with the sampler that its runtime has for layers."""
    assert conversion
    if conversion.export and conversion.layers:
        timing = layer_timing_of(str(job.case.runtime))
        assert isinstance(timing, TimesExports)
        prepared = timing.prepare_export(job, conversion.export, conversion.layers)
        return replace(prepared, setup=prepared.setup.merged(conversion.setup))
    built = build(job, fingerprint)
    job.announce("setup")
    timing = layer_timing_of(str(built.case.runtime))
    assert isinstance(timing, TimesInProcess)
    prepared = timing.prepare_module(job, built, conversion.setup.facts[LAYERS])
    return replace(prepared, setup=call.setup_of(built, prepared.runner, conversion))
