"""Which cases `--save` can write, as far as their options tell."""

from __future__ import annotations

from infermeter.core.spec import applicability, registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import Source
from infermeter.core.spec.registry import flag
from infermeter.core.text.secrets import redact

SCRIPT = "predict.py"
_SOURCES = ("hub", "factory", "onnx_file", "torch_file", "live")
_UNSAVED = {
    "train": "changes the weights with each step",
    "train_mode": "gives other outputs with each call",
    "peft": "adds an adapter that has not been trained",
    "ranks": "needs a launcher",
    "device_map": "places the model for this machine's devices",
    "generate_arg": "generates a fixed number of tokens, whatever the input",
}
#: Their values are written into the folder.
_WRITTEN = ("call_arg", "model_arg", "processor_arg", "session_option", "provider_option", "compile_option")


def objection(case: Case, source: Source) -> str | None:
    given = applicability.in_effect(case)
    for name in (name for name in _UNSAVED if name in given):
        return f"{flag(name)} {_UNSAVED[name]}, so there is no model to save. Leave it or --save out."
    generates = case.workload == "generate" and source.name == "hub"
    if generates and (case.runtime not in (None, USUAL_RUNTIME, "onnxruntime") or case.kv_cache == "static"):
        return "--save writes a language model for torch or onnxruntime, with a dynamic cache. Use one of those."
    if (source.like or source.name) not in _SOURCES or not (generates or case.workload in ("call", "queue")):
        return (
            f"--save cannot write {case.model}. It takes a transformers model, an .onnx file or a torch.nn.Module. "
            "Leave --save out."
        )
    if not registry.runtime(case.runtime or USUAL_RUNTIME).saver:
        able = ", ".join(name for name, runtime in registry.runtimes().items() if runtime.saver)
        return f"--save cannot write a model for the {case.runtime} runtime. Leave it out, or use one of: {able}."
    if case.compile_target == "blocks" and source.name != "hub":
        return "A saved module is one graph, without blocks to compile. Leave --compile-target or --save out."
    for name in (name for name in _WRITTEN if name in given and redact(given[name]) != given[name]):
        return f"{flag(name)} seems to hold a secret, which --save would write down. Leave one of them out."
    return None
