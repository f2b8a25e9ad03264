"""The worker's side of `layers`: a model's time, layer by layer, beside the time of the untouched model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.building.program import Built, build, survey_quantization
from infermeter.core.spec import registry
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
from infermeter.workloads.layers.rows import LAYERS_FACT, METHOD_FACT, TIMED_ALONE, TIMED_IN_PLACE
from infermeter.workloads.layers.worker.timing import ExportedModel, TimesExports, TimesInProcess, layer_timing_of

if TYPE_CHECKING:
    from infermeter.workloads.layers.worker.survey import Survey


def check(source: str, case: Case, free: int) -> str | None:
    """Check a case as for plain calls, and return any shortage of memory. Refuse an `--only` that matches nothing.

    Only a hub model's layers are known this early, as its architecture can be built without its weights.
    """
    shortage = call.check(source, case, free)
    if case.only and source == "hub":
        from infermeter.sources.hub.architecture import architecture_of

        modules = layer_names.modules_in(architecture_of(case).skeleton)
        if not any(layer_names.matches(case.only, path, type_name) for path, type_name in modules):
            raise layer_names.no_match("--only", case.only, [name for module in modules for name in module])
    return shortage


def convert(job: Job, inputs: Path) -> Conversion:
    """Find a model's layers, export it if its runtime needs that, and measure the device's ceilings."""
    if job.case.backward and job.case.is_quantized:
        raise Unsupported("A quantised model has no backward pass. Leave --backward out.")
    quantization_setup = survey_quantization(job)
    # Quantising changes the loaded model, which must not happen twice.
    must_reload = bool(quantization_setup.readings) and not job.live
    runs_natively = is_native(job.case)
    built = build(replace(job, loaded=None) if must_reload else job, fingerprint=not runs_natively)
    case = built.case
    is_onnx_file = isinstance(built.program.function, Path)
    if not is_onnx_file and not _runs_as_module(built):
        raise Unsupported("Only a torch.nn.Module or an .onnx file has layers. Return (module, inputs).")
    timing = layer_timing_of(str(case.runtime))
    method = timing.METHOD
    if method == TIMED_ALONE and len(built.program.shapes) > 1:
        raise Unsupported(
            f"On {case.runtime} each layer is compiled for one shape, and these inputs have several. "
            "Give --seq N with --pad-to N, or use torch, onnxruntime or openvino."
        )

    job.announce("survey")
    facts: dict[str, Any] = {METHOD_FACT: method}
    survey = None
    if not is_onnx_file:
        from infermeter.workloads.layers.worker.survey import survey_module

        survey = survey_module(built, keep_inputs=method == TIMED_ALONE and not runs_natively)
        facts[LAYERS_FACT] = survey.layers
        facts["order"] = survey.call_order

    export = None if runs_natively else call.export(job, built, inputs)
    if is_onnx_file and (not export or method == TIMED_ALONE):
        raise Unsupported(f"{case.runtime} has no layers of an .onnx file to show. Use onnxruntime or openvino.")
    layers = None
    if export:
        assert isinstance(timing, TimesExports)
        layers = timing.map_layers(job, ExportedModel(built, export, survey, facts, inputs))

    job.announce("ceilings")
    facts.update(_ceilings_fact(built, survey, runs_natively, inputs.parent))
    reasons = {}
    if method != TIMED_IN_PLACE or case.backward:
        reasons["peak_memory"] = "the instruments share the process; use infermeter run"
    return Conversion(quantization_setup.merged(Setup(facts, reasons=reasons)), export, layers=layers)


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
    prepared = timing.prepare_module(job, built, conversion.setup.facts[LAYERS_FACT])
    return replace(prepared, setup=call.setup_of(built, prepared.runner, conversion))


def _runs_as_module(built: Built) -> bool:
    """Return whether a model is a torch module, on a runtime that treats it as one."""
    return is_module(built.program.function) and registry.runtime(str(built.case.runtime)).runs_modules


def _ceilings_fact(built: Built, survey: Survey | None, runs_natively: bool, folder: Path) -> dict[str, Any]:
    """Measure the peak rates of a model's device in its dtype, and return them as the fact `ceilings`.

    Return no fact for an export on a GPU that torch cannot use, as it is torch that measures them.
    """
    case = built.case
    device = case.device or "cpu"
    dtype = built.program.facts.get("dtype") or "float32"
    if survey:
        dtype = survey.runner.setup.facts["dtype"] or dtype
        if runs_natively:  # A model that will be exported is surveyed on the host.
            device = survey.runner.setup.facts["device"] or device
    if not runs_natively and device != "cpu":
        from infermeter.devices.cuda import gpu

        if not gpu.is_available():
            return {}
    if runs_natively and case.quantize == "dynamic-int8":
        dtype = "int8"
    elif case.autocast:
        dtype = case.autocast
    assert case.threads
    return {"ceilings": ceilings(device, dtype, case.threads, case.matmul_precision, folder)}
