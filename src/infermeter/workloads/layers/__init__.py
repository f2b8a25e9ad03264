"""A model's time, layer by layer, beside the time of the untouched model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.errors import Unsupported, UsageError
from infermeter.models import is_module, onnx_graph
from infermeter.runtimes import Runner, Setup, registry
from infermeter.spec.case import Case
from infermeter.workloads import Job, Prepared, call
from infermeter.workloads.building import Built, build, on_host
from infermeter.workloads.ceilings import ceilings
from infermeter.workloads.layers import alone, selection
from infermeter.workloads.layers.passes import beside

_METHODS = {"torch": "in place", "onnxruntime": "profiler", "openvino": "counters"}
_ALONE = "alone"


def check(source: str, case: Case, free: int) -> str | None:
    if case.backward and case.runtime not in (None, "torch"):
        raise UsageError(f"{case.runtime} runs no backward pass. Leave --backward out, or use --runtime torch.")
    shortage = call.check(source, case, free)
    if case.only and source == "hub":
        from infermeter.models.hub.architecture import architecture_of

        known = [(path, type(each).__name__) for path, each in architecture_of(case).skeleton.named_modules()]
        if not any(selection.matches(case.only, *names) for names in known):
            raise selection.no_match(case.only, [name for names in known for name in names])
    return shortage


def _survey(built: Built, keep_inputs: bool) -> tuple[Any, Runner]:
    """On the device for torch itself, and on the host before an export."""
    from infermeter.runtimes import torch as eager
    from infermeter.workloads.layers import survey

    in_place = built.case.runtime in registry.IN_PLACE
    program = built.program if in_place else on_host(built.program)
    runner = eager.start(built.case if in_place else replace(built.case, device=None), program)
    with runner.context():
        return survey.take(program.function, runner.call, built.case, keep_inputs), runner


def convert(job: Job, inputs: Path) -> dict[str, Any]:
    if job.case.backward and (job.case.quantize or job.case.quantization_config):
        raise Unsupported("A quantised model has no backward pass. Leave --backward out.")
    built = build(job, fingerprint=job.case.runtime not in (None, *registry.IN_PLACE))
    case, is_file = built.case, isinstance(built.program.function, Path)
    if not is_file and (case.runtime == "python" or not is_module(built.program.function)):
        raise Unsupported("Only a torch.nn.Module or an .onnx file has layers. Return (module, inputs).")
    assert case.runtime and case.threads
    in_place, method = case.runtime in registry.IN_PLACE, _METHODS.get(case.runtime, _ALONE)
    job.announce("survey")
    facts: dict[str, Any] = {"layer_method": method}
    used = {"device": case.device or "cpu", "dtype": built.program.facts.get("dtype") or "float32"}
    if not is_file:
        found, runner = _survey(built, keep_inputs=method == _ALONE and not in_place)
        facts.update(layers=found.layers, order=found.order)
        used.update({name: runner.setup.facts[name] or used[name] for name in (used if in_place else ["dtype"])})
    conversion: dict[str, Any] = {"inputs": str(inputs), "in_place": in_place, "facts": facts}
    if not in_place:
        job.announce("export")
        conversion["whole"] = call.convert_built(job, built, inputs)
    if method in ("profiler", "counters"):
        conversion.update(_map_nodes(job, built, conversion["whole"], facts))
    elif is_file:
        raise Unsupported(f"{case.runtime} has no layers of an .onnx file to show. Use onnxruntime or openvino.")
    elif not in_place:
        conversion["alone"] = alone.convert(job, built, found, inputs)
    job.announce("ceilings")
    if in_place or used["device"] == "cpu" or _torch_sees_a_gpu():
        facts["ceilings"] = ceilings(used["device"], used["dtype"], case.threads, case.matmul_precision, inputs.parent)
    return conversion


def _torch_sees_a_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _map_nodes(job: Job, built: Built, whole: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    from infermeter.runtimes.onnx.export import onnx_model
    from infermeter.workloads.layers import onnxruntime, openvino, scopes

    case, is_file = built.case, isinstance(built.program.function, Path)
    # Of the graph before quantising, which keeps the names of the tensors and loses the modules.
    graph = onnx_graph.read_graph(onnx_model(case, on_host(built.program), job.cache(), "onnx").path)
    facts.update({"layers": scopes.layers_of(graph, case)} if is_file else {})
    origins = scopes.Origins(graph, facts["layers"], wrapped=not is_file)
    if case.runtime == "onnxruntime":
        return {"rows": onnxruntime.rows(job, onnxruntime.considerate(case), whole["data"], origins)}
    artifact = registry.runtime("openvino").convert(case, on_host(built.program), job.cache(), counted=True)
    counted = {**whole, "data": artifact.data}
    return {"counted": counted, "rows": openvino.rows(job, counted, origins)}


def prepare(job: Job, conversion: dict[str, Any] | None, fingerprint: bool) -> Prepared:
    assert conversion
    method = conversion["facts"]["layer_method"]
    shared = method != "in place" or job.case.backward
    reasons = {"peak_memory": "the instruments share the process; use infermeter run"} if shared else {}
    if conversion["in_place"]:
        built = build(job, fingerprint)
        job.announce("setup")
        runner = _in_this_process(job, built, conversion["facts"]["layers"])
        return Prepared(runner, built.setup.merged(runner.setup).merged(Setup(conversion["facts"], reasons=reasons)))
    from infermeter.workloads.layers import onnxruntime, openvino

    job.announce("compile")
    whole = call.start_converted(
        onnxruntime.considerate(job.case) if method == "profiler" else job.case, conversion["whole"]
    )
    if method == _ALONE:
        runner = beside(whole.runner, alone.converted(job, conversion["alone"]))
    else:
        runner = (onnxruntime if method == "profiler" else openvino).start(job, whole.runner, conversion)
    return Prepared(runner, whole.setup.merged(Setup(conversion["facts"], reasons=reasons)))


def _in_this_process(job: Job, built: Built, layers: list[dict[str, Any]]) -> Runner:
    import torch

    from infermeter.runtimes import torch as eager
    from infermeter.workloads.layers.in_place import Timer

    if built.case.runtime == "torch-compile":
        found, plain = _survey(built, keep_inputs=True)
        take = alone.compiled(job, built.case, found, plain.context, torch.device(plain.setup.facts["device"]))
        return beside(call.start(job, built), take)
    runner, program = call.start(job, built), built.program
    device = torch.device(runner.setup.facts["device"])
    args, kwargs = (
        eager.move((program.args, program.kwargs), device) if built.case.device else (program.args, program.kwargs)
    )
    run = replace(program, args=args, kwargs=kwargs).bound()
    return beside(runner, Timer(program.function, run, layers, device, bool(built.case.backward)))
