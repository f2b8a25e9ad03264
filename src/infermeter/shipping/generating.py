"""Saves a language model that `generate` has measured, as a folder whose `predict.py` writes with a cache."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

from infermeter.core.building.program import Built, build, threads_of
from infermeter.core.spec.findings import WEIGHTS_DRAWN
from infermeter.core.spec.messages import Export
from infermeter.core.spec.saved import Saved
from infermeter.data.choosing import make_task, write_model_files
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import is_native
from infermeter.shipping import checking, script
from infermeter.shipping.script import Snippet
from infermeter.sources.program import Program
from infermeter.tasks.common.predictor import Batching
from infermeter.tasks.common.search import DEFAULT_NEW_TOKENS
from infermeter.tasks.text_generation import TextGeneration
from infermeter.workloads.generate import worker as generate
from infermeter.workloads.generate.worker import prompts
from infermeter.workloads.interface import Job

_PROMPT = "The quick train left Paris at 9:15, and nobody thought that"
_BACKEND = "Backend(step=load_model())"
_ON_TORCH = """
def load_model():
    torch.set_num_threads(THREADS)
{steps}

    def step(tokens, cache):
        with torch.inference_mode(){autocast}:
            output = model(torch.tensor([tokens], device=DEVICE), **{{CACHE: cache}}, use_cache=True, **LAST_ONLY)
        return output.logits[0, -1].float().cpu().numpy(), getattr(output, CACHE)

    return step
"""
_ON_ONNXRUNTIME = """
def load_model():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
{settings}
    session = onnxruntime.InferenceSession(HERE / "model.onnx", options, list(PROVIDERS.items()))
    empty = [np.zeros((1, heads, 0, width), TYPES[name]) for name, (heads, width) in HEADS.items()]

    def step(tokens, cache):
        cache = cache or empty
        seen, count = cache[0].shape[2], len(tokens)
        feed = {{"input_ids": np.array([tokens], "int64"), "attention_mask": np.ones((1, seen + count), "int64")}}
        feed.update(zip(HEADS, cache), position_ids=np.arange(seen, seen + count)[None])
        logits, *cache = session.run(OUTPUTS, {{name: feed[name] for name in TYPES}})
        return logits.reshape(-1, logits.shape[-1])[-1], cache

    return step
"""


def _on_torch(job: Job, built: Built, folder: Path) -> list[Snippet]:
    """Write the model's checkpoint, and return the snippets that step through it on torch."""
    from infermeter.runtimes.torch.decoding import cache_name, last_logits_only
    from infermeter.shipping.torch import as_checkpoint, with_global_settings

    case = built.case
    model = built.program.function
    steps, _, stored = as_checkpoint(job, built, folder)
    steps = with_global_settings(steps, case, (case.device or "cpu").partition(":")[0])
    autocast = f", torch.autocast(DEVICE.partition(':')[0], torch.{case.autocast})" if case.autocast else ""
    source = _ON_TORCH.format(steps="\n".join(f"    {step}" for step in steps), autocast=autocast)
    constants = {"DEVICE": case.device or "cpu", "CACHE": cache_name(model), "LAST_ONLY": last_logits_only(model)}
    return [stored, Snippet(source, ("import torch",), constants, ("torch",))]


def _on_onnxruntime(built: Built, export: Export, folder: Path) -> list[Snippet]:
    """Copy the measured decoder graph, and return the snippets that step through it on ONNX Runtime."""
    from infermeter.shipping.onnxruntime import session_snippet

    data = export.artifact.data
    for file in Path(data["path"]).parent.glob("model.onnx*"):
        shutil.copyfile(file, folder / file.name)
    graph = data["graph"]
    constants = {
        "TYPES": graph["types"],
        "HEADS": graph["heads"],
        "OUTPUTS": [graph["logits"], *graph["presents"].values()],
    }
    return [Snippet(constants=constants), session_snippet(built, data["dtype"], _ON_ONNXRUNTIME)]


def _measured_answer(job: Job, scratch: Path) -> tuple[str, Export | None]:
    """Return what the measured decoder answers to the trial's prompt, and the export that it runs, if any."""
    # A text with a reference is answered as a prompt. The reference itself is not used.
    data = scratch / "prompt.jsonl"
    data.write_text(json.dumps({"prompt": _PROMPT, "reference": "it would"}))
    case = replace(job.case, data=str(data), column={}, new_tokens=checking.CHECKED_TOKENS)
    job = replace(job, case=case)
    conversion = generate.convert(job, scratch / "inputs")
    prepared = generate.prepare(job, conversion, False)
    assert prepared.judge
    return prepared.judge().answer(0), conversion.export


def save(job: Job, folder: Path, scratch: Path, is_timed: bool) -> Saved:
    """Write a decoder of text into an empty folder, and check that it answers as the measured one does."""
    new_tokens = job.case.new_tokens
    unset = dict.fromkeys(("data", "max_inputs", "prompts", "prompt_tokens", "new_tokens"))
    # Quantising changes a model, so each build loads its own.
    job = replace(job, case=job.case.changed({**unset, "column": {}, "batch": 1}), loaded=None)
    files = write_model_files(job.source, job.case, _no_program, scratch / "task")
    if not files or files.head != "text-generation":
        raise Unsupported("Only a decoder of text can be saved for generating. Save it with infermeter run.")
    expected, export = _measured_answer(job, scratch)
    job = replace(job, case=replace(job.case, new_tokens=checking.CHECKED_TOKENS))
    built = build(job, False, prompts.PromptMaker(job))
    if WEIGHTS_DRAWN in built.setup.findings:
        raise Unsupported(built.setup.findings[WEIGHTS_DRAWN])

    job.announce("save")
    generation = files.settings.generation
    generation["max_new_tokens"] = new_tokens or generation.get("max_new_tokens") or DEFAULT_NEW_TOKENS
    snippets = (
        _on_torch(job, built, folder) if is_native(job.case) or not export else _on_onnxruntime(built, export, folder)
    )
    snippets.append(Snippet(constants={"THREADS": threads_of(job)}, backend=_BACKEND))
    script.write(folder, make_task(TextGeneration, job.case, files), "texts", Batching({}), 1, snippets)
    job.announce("trial")
    folder_results = checking.run(folder, [[_PROMPT]], [_PROMPT] if is_timed else [], wants_outputs=False)
    error = checking.largest_error(checking.Results([[expected]], []), folder_results, tolerance=0.0)
    how = (
        "answers each text in the model's chat template"
        if files.settings.options.get("chats")
        else "continues each text"
    )
    note = f"It {how}, greedily and for up to {generation['max_new_tokens']} tokens."
    return Saved("texts", 1, error, [note], folder_results.seconds)


def _no_program() -> Program:
    """Stand for the program, which the files of a Hub model do not need."""
    raise AssertionError("only a Hub model is saved for generating")
