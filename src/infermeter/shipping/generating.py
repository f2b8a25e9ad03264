"""A language model as a folder whose `predict.py` continues texts, greedily and with a cache."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from infermeter.core.building.program import Built, build, threads_of
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS
from infermeter.core.spec.messages import Export
from infermeter.core.spec.saved import Saved
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import is_native
from infermeter.shipping import checking, script
from infermeter.shipping.script import Piece
from infermeter.sources.tokenizer import tokenizer_of
from infermeter.workloads.generate import worker as generate
from infermeter.workloads.generate.worker import prompts
from infermeter.workloads.interface import Job

_PROMPT = "The quick train left Paris at 9:15, and nobody thought that"
_TAIL = '''
def load():
    """Gives a function from a list of texts to an array of their continuations."""
    tokenizer, step = Tokenizer.from_file(str(HERE / "tokenizer.json")), load_model()

    def continued(text):
        tokens, cache, made = tokenizer.encode(text).ids, None, []
        while len(made) < NEW_TOKENS and not set(made[-1:]) & set(ENDS):
            logits, cache = step(np.array([tokens], "int64"), cache)
            tokens = [int(logits.argmax())]
            made += tokens
        return tokenizer.decode(made)

    def predict(texts):
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts. Put this one in a list.")
        return np.array([continued(text) for text in texts])

    return predict
'''
_ON_TORCH = """
def load_model():
    torch.set_num_threads(THREADS)
{steps}

    def step(tokens, cache):
        with torch.inference_mode(){autocast}:
            output = model(torch.tensor(tokens, device=DEVICE), **{{CACHE: cache}}, use_cache=True, **LAST_ONLY)
        return output.logits[0, -1], getattr(output, CACHE)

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
        seen, count = cache[0].shape[2], tokens.shape[1]
        feed = {{"input_ids": tokens, "attention_mask": np.ones((1, seen + count), "int64")}}
        feed.update(zip(HEADS, cache), position_ids=np.arange(seen, seen + count)[None])
        logits, *cache = session.run(OUTPUTS, {{name: feed[name] for name in TYPES}})
        return logits.reshape(-1, logits.shape[-1])[-1], cache

    return step
"""


def _on_torch(job: Job, built: Built, folder: Path) -> list[Piece]:
    from infermeter.runtimes.torch.decoding import cache_name, last_logits_only
    from infermeter.shipping.torch import as_checkpoint

    case, model = built.case, built.program.function
    steps, _, stored = as_checkpoint(replace(job, case=replace(job.case, prompts=None)), built, folder)
    autocast = f", torch.autocast(DEVICE.partition(':')[0], torch.{case.autocast})" if case.autocast else ""
    source = _ON_TORCH.format(steps="\n".join(f"    {each}" for each in steps), autocast=autocast)
    constants = {"DEVICE": case.device or "cpu", "CACHE": cache_name(model), "LAST_ONLY": last_logits_only(model)}
    return [stored, Piece(source, ("import torch",), constants, ("torch",))]


def _on_onnxruntime(built: Built, export: Export, folder: Path) -> list[Piece]:
    from infermeter.shipping.onnxruntime import session_piece

    data = export.artifact.data
    for file in Path(data["path"]).parent.glob("model.onnx*"):
        shutil.copyfile(file, folder / file.name)
    graph = data["graph"]
    constants = {
        "TYPES": graph["types"],
        "HEADS": graph["heads"],
        "OUTPUTS": [graph["logits"], *graph["presents"].values()],
    }
    return [Piece(constants=constants), session_piece(built, data["dtype"], _ON_ONNXRUNTIME)]


def save(job: Job, folder: Path, is_timed: bool) -> Saved:
    with tempfile.TemporaryDirectory() as scratch:
        (prompt := Path(scratch, "prompt.txt")).write_text(_PROMPT)
        count = job.case.new_tokens or DEFAULT_NEW_TOKENS
        case = replace(job.case, data=None, column={}, max_inputs=None, prompts=str(prompt), prompt_tokens=None)
        job = replace(job, case=replace(case, batch=1, new_tokens=count), loaded=None)  # quantising changes a model
        conversion = generate.convert(job, Path(scratch, "inputs"))
        prepared = generate.prepare(job, conversion, False)
        assert prepared.evidence
        with prepared.runner.context():
            tokens = prepared.evidence()["tokens"][:, 0, 0].tolist()
        built = build(job, False, prompts.PromptMaker(job))
    if "decoder_input_ids" in built.program.kwargs or "pixel_values" in built.program.kwargs:
        raise Unsupported("Only a decoder of text can be saved for generating. Save it with infermeter run.")
    job.announce("save")
    tokenizer, ends = (
        tokenizer_of(job.case, job.case.model, download=True),
        built.program.function.generation_config.eos_token_id,
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    ends = ends if isinstance(ends, list) else [ends]
    own = Piece(
        "",
        ("from tokenizers import Tokenizer",),
        {"NEW_TOKENS": count, "ENDS": ends, "THREADS": threads_of(job)},
        ("tokenizers",),
    )
    pieces = (
        _on_torch(job, built, folder)
        if is_native(job.case) or not conversion.export
        else _on_onnxruntime(built, conversion.export, folder)
    )
    script.write(folder, "texts", [own, *pieces], _TAIL)
    job.announce("trial")
    kept = next((place + 1 for place, token in enumerate(tokens) if token in ends), count)
    ((made,),), seconds = checking.run(folder, [[_PROMPT]], [_PROMPT] * is_timed)
    if made != tokenizer.decode(tokens[:kept]):
        raise Unsupported("Its predict.py continues a text otherwise than the measured model does.")
    return Saved("texts", 1, 0.0, [f"It continues each text greedily, for up to {count} tokens."], seconds)
