"""A model's time, layer by layer, beside the time of the untouched model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.errors import Unsupported
from infermeter.models import Inputs, is_module, layer_names
from infermeter.runtimes import Runner, Setup
from infermeter.runtimes.loading import is_native, runtime_of
from infermeter.spec import registry
from infermeter.spec.case import Case
from infermeter.spec.messages import Conversion, Export, Layers
from infermeter.spec.rows import LAYER_METHOD, LAYERS
from infermeter.workloads import Job, Prepared, call
from infermeter.workloads.building import Built, build, on_host, quantization
from infermeter.workloads.ceilings import ceilings
from infermeter.workloads.layers import alone
from infermeter.workloads.layers.passes import Take, beside


def check(source: str, case: Case, free: int) -> str | None:
    shortage = call.check(source, case, free)
    if case.only and source == "hub":
        from infermeter.models.hub.architecture import architecture_of

        known = layer_names.modules_in(architecture_of(case).skeleton)
        if not any(layer_names.matches(case.only, *names) for names in known):
            raise layer_names.no_match("--only", case.only, [name for names in known for name in names])
    return shortage


def _survey(built: Built, keep_inputs: bool) -> tuple[Any, Runner]:
    """On the device for torch itself, and on the host before an export."""
    from infermeter.runtimes import torch as eager
    from infermeter.workloads.layers import survey

    in_place = is_native(built.case)
    program = built.program if in_place else on_host(built.program)
    runner = eager.start(built.case if in_place else replace(built.case, device=None), program)
    with runner.context():
        return survey.take(program.function, runner.call, built.case, keep_inputs), runner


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
    method = registry.runtime(case.runtime).layer_timing
    if method == "alone" and len(built.program.shapes) > 1:
        raise Unsupported(
            f"On {case.runtime} each layer is compiled for one shape, and these inputs have several. "
            "Give --seq N with --pad-to N, or use torch, onnxruntime or openvino."
        )
    job.announce("survey")
    facts: dict[str, Any] = {LAYER_METHOD: method}
    used = {"device": case.device or "cpu", "dtype": built.program.facts.get("dtype") or "float32"}
    if not is_file:
        found, runner = _survey(built, keep_inputs=method == "alone" and not native)
        facts.update({LAYERS: found.layers, "order": found.order})
        used.update({name: runner.setup.facts[name] or used[name] for name in (used if native else ["dtype"])})
    whole, layers = call.export(job, built, inputs) if not native else None, None
    if whole and method != "alone":
        layers = _map_nodes(job, built, whole, facts)
    elif is_file:
        raise Unsupported(f"{case.runtime} has no layers of an .onnx file to show. Use onnxruntime or openvino.")
    elif whole:
        layers = Layers(alone=alone.convert(job, built, found, inputs))
    job.announce("ceilings")
    if native or used["device"] == "cpu" or _torch_sees_a_gpu():
        arithmetic = "int8" if case.quantize == "dynamic-int8" and native else case.autocast or used["dtype"]
        facts["ceilings"] = ceilings(used["device"], arithmetic, case.threads, case.matmul_precision, inputs.parent)
    shared = method != "in place" or case.backward
    reasons = {"peak_memory": "the instruments share the process; use infermeter run"} if shared else {}
    return Conversion(quantized.merged(Setup(facts, reasons=reasons)), whole, layers=layers)


def _torch_sees_a_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _map_nodes(job: Job, built: Built, whole: Export, facts: dict[str, Any]) -> Layers:
    from infermeter.workloads.layers import onnxruntime, openvino, scopes

    case, is_file = built.case, isinstance(built.program.function, Path)
    graph = scopes.float_graph(job, built)
    facts.update({LAYERS: scopes.layers_of(graph, case)} if is_file else {})
    origins = scopes.Origins(graph, facts[LAYERS], wrapped=not is_file)
    if facts[LAYER_METHOD] == "profiler":
        return Layers(onnxruntime.rows(job, onnxruntime.considerate(case), whole.artifact.data, origins))
    counted = replace(
        whole, artifact=runtime_of(case).convert(case, on_host(built.program), job.open_cache(), counted=True)
    )
    return Layers(openvino.rows(job, counted, origins), counted)


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    assert conversion
    method, export, layers = conversion.setup.facts[LAYER_METHOD], conversion.export, conversion.layers
    if not (export and layers):
        built = build(job, fingerprint)
        job.announce("setup")
        runner = _in_this_process(job, built, conversion.setup.facts[LAYERS])
        return Prepared(runner, call.setup_of(built, runner, conversion), sequence=built.program.sequence)
    from infermeter.workloads.layers import onnxruntime, openvino

    job = replace(job, case=onnxruntime.considerate(job.case)) if method == "profiler" else job
    whole = call.start_exported(job, export)
    if method == "alone":
        runner = beside(whole.runner, alone.exported(job, layers.alone), whole.sequence)
    elif layers.counted:
        runner = openvino.start(job, whole, layers.counted, layers.rows)
    else:
        runner = onnxruntime.start(job, whole, export, layers.rows)
    return replace(whole, runner=runner, setup=whole.setup.merged(conversion.setup))


def _in_this_process(job: Job, built: Built, layers: list[dict[str, Any]]) -> Runner:
    import torch

    from infermeter.runtimes import torch as eager
    from infermeter.workloads.layers.in_place import Timer

    def whole() -> Runner:
        return call.fed(job, Prepared(call.start(job, built), Setup()), built.feed).runner

    program = built.program
    if registry.runtime(str(built.case.runtime)).layer_timing == "alone":
        found, plain = _survey(built, keep_inputs=True)
        take = alone.started(job, built.case, found, plain.context)
        return beside(whole(), take, program.sequence)
    runner = whole()
    device = torch.device(runner.setup.facts["device"])
    timer = Timer(program.function, layers, device, bool(built.case.backward))

    def take_on(inputs: Inputs) -> Take:
        return partial(timer, program.bound(eager.move(inputs, device) if built.case.device else inputs))

    return beside(runner, take_on((program.args, program.kwargs)), program.sequence, take_on)
