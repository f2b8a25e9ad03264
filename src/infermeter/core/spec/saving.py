"""Which cases `--save` can write, as far as their options tell."""

from __future__ import annotations

from infermeter.core.spec import applicability, registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import Source
from infermeter.core.spec.registry import flag
from infermeter.core.text.secrets import redact

#: The file in a saved folder that runs the model.
SCRIPT = "predict.py"
_SAVABLE_SOURCES = ("hub", "factory", "onnx_file", "torch_file", "live")
#: Maps each option that leaves no model to save to the reason.
_UNSAVABLE_OPTIONS = {
    "train": "changes the weights with each step",
    "train_mode": "gives other outputs with each call",
    "peft": "adds an adapter that has not been trained",
    "ranks": "needs a launcher",
    "device_map": "places the model for this machine's devices",
    "generate_arg": "generates a fixed number of tokens, whatever the input",
}
#: The values of these options are written into the saved folder, so they must hold no secret.
_OPTIONS_WRITTEN_TO_FOLDER = (
    "call_arg",
    "model_arg",
    "processor_arg",
    "session_option",
    "provider_option",
    "compile_option",
)


def objection(case: Case, source: Source) -> str | None:
    """Return why `--save` cannot write a case's model, with the remedy; or None if its options allow it."""
    active = applicability.in_effect(case)
    for name, reason in _UNSAVABLE_OPTIONS.items():
        if name in active:
            return f"{flag(name)} {reason}, so there is no model to save. Leave it or --save out."
    is_language_model = case.workload == "generate" and source.name == "hub"
    if is_language_model and (case.runtime not in (None, USUAL_RUNTIME, "onnxruntime") or case.kv_cache == "static"):
        return "--save writes a language model for torch or onnxruntime, with a dynamic cache. Use one of those."
    is_savable_source = (source.like or source.name) in _SAVABLE_SOURCES
    is_savable_workload = is_language_model or case.workload in ("call", "queue")
    if not (is_savable_source and is_savable_workload):
        return (
            f"--save cannot write {case.model}. It takes a transformers model, an .onnx file or a torch.nn.Module. "
            "Leave --save out."
        )
    if not registry.runtime(case.runtime or USUAL_RUNTIME).saver:
        names = ", ".join(name for name, runtime in registry.runtimes().items() if runtime.saver)
        return f"--save cannot write a model for the {case.runtime} runtime. Leave it out, or use one of: {names}."
    if case.compile_target == "blocks" and source.name != "hub":
        return "A saved module is one graph, without blocks to compile. Leave --compile-target or --save out."
    for name in _OPTIONS_WRITTEN_TO_FOLDER:
        if name in active and redact(active[name]) != active[name]:
            return f"{flag(name)} seems to hold a secret, which --save would write down. Leave one of them out."
    return None
