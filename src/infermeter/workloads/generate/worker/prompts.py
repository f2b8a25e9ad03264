"""Prompts of an exact length: seeded tokens, or a file's texts. And what tokenising them costs."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import UsageError
from infermeter.sources.interface import load_source
from infermeter.sources.program import Inputs, Loaded, Program, Shapes, is_module
from infermeter.sources.prompt_file import read_prompts
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of
from infermeter.workloads.interface import Job

_TIMINGS = 9
_SIZES = ("prompt_tokens", "audio_seconds")


def model_of(loaded: Loaded) -> Any:
    """A factory's or a live model comes as a program."""
    model = loaded.model.function if isinstance(loaded.model, Program) else loaded.model
    if is_module(model) and not all(hasattr(model, name) for name in ("config", "can_generate", "main_input_name")):
        method = "generate" if hasattr(model, "generate") else "NAME"
        raise UsageError(
            f"A {type(model).__name__} cannot generate token by token, as it is no transformers model. To time its own "
            f"loop whole, use infermeter run with --method {method} --input 1x16:int64, and --call-arg NAME=VALUE "
            "for its other arguments."
        )
    if not isinstance(model, Path) and not is_module(model):
        raise UsageError(f"A {type(model).__name__} cannot generate. Give a transformers model, or use infermeter run.")
    return model


def _from_file(case: Case, name: str) -> tuple[list[list[int]], Setup]:
    """A row for each sequence. Padding would be timed as if it were a prompt, so all get one length."""
    assert case.prompts
    texts = list(islice(cycle(read_prompts(case.prompts, case.prompt_tokens)), case.batch or DEFAULT_BATCH))
    try:
        rows = [each.ids for each in map(tokenizer_of(case, name, download=True).encode, texts)]
    except NoTokenizer as reason:
        raise UsageError(f"--prompts needs a tokenizer, and {reason}.") from None
    lengths = sorted(map(len, rows))
    if not lengths[0]:
        raise UsageError(f"A prompt in {case.prompts} has no token. Remove it.")
    length = case.prompt_tokens or lengths[0]
    findings = {}
    if lengths[0] != length or lengths[-1] != length:
        had = lengths[0] if lengths[0] == lengths[-1] else f"{lengths[0]} to {lengths[-1]}"
        findings["prompts_resized"] = (
            f"The prompts have {had} tokens, and were cut or repeated to {length}. Give --prompt-tokens to choose."
        )
    return [list(islice(cycle(row), length)) for row in rows], Setup(findings=findings)


def _file_limits(case: Case, path: Path) -> tuple[int, int | None]:
    """The vocabulary of an export, and the positions that it has."""
    from infermeter.sources.onnx import decoder_file, genai_folder
    from infermeter.sources.onnx import file as onnx_file

    if path.is_dir():
        config = genai_folder.read_config(path)
        return config["vocab_size"], config["context_length"]
    onnx_file.check_file(case)
    vocabulary, config = decoder_file.describe(path)["vocabulary"], decoder_file.config_beside(path)
    if not vocabulary:
        raise UsageError(f"{path.name} does not tell the size of its vocabulary. Put its config.json beside it.")
    return vocabulary, config.get("max_position_embeddings") or config.get("n_positions")


def _refuse_long(case: Case, given: int, limit: int | None) -> None:
    assert case.new_tokens
    if limit is not None and given + case.new_tokens > limit:
        raise UsageError(
            f"{given} prompt and {case.new_tokens} new tokens are over the {limit} positions of {case.model}. "
            "Give fewer --prompt-tokens or --new-tokens."
        )


def _refuse_foreign(case: Case, rows: list[list[int]], vocabulary: int) -> None:
    if any(token >= vocabulary for row in rows for token in row):
        raise UsageError(
            f"The tokenizer gives tokens that {case.model} does not have. Give the model's own --tokenizer."
        )


def check(source: str, case: Case) -> int:
    """How many tokens the cache will hold, as far as that is known without loading."""
    if case.tokenizer:
        tokenizer_of(case, case.tokenizer, download=True)
    if source == "factory":
        if case.prompts:
            read_prompts(case.prompts, case.prompt_tokens)
        return 0
    if case.prompts:
        case = replace(case, prompt_tokens=len(_from_file(case, case.model)[0][0]))
    length = case.prompt_tokens or DEFAULT_PROMPT_TOKENS
    if source == "hub":
        from infermeter.sources.hub import architecture, generation

        length = generation.sizes_of(case, architecture.architecture_of(case)).seq or 0
    else:
        _refuse_long(case, length, _file_limits(case, load_source(source).load(case).model)[1])
    return (case.batch or DEFAULT_BATCH) * (length + (case.new_tokens or 1) - 1)


def real_shapes(job: Job) -> dict[Shapes, Callable[[], Inputs]]:
    from infermeter.workloads.generate.worker import real_inputs as real  # it needs NumPy, and the readers of data

    return real.shapes_of(job)


class Maker:
    """Gives a loaded model its prompt. `setup` then tells what else was learnt."""

    def __init__(self, job: Job) -> None:
        self._job, self._source = job, job.source
        self.setup = Setup()

    def __call__(self, case: Case, loaded: Loaded) -> Program:
        model = model_of(loaded)
        name = str(model.config.name_or_path) if isinstance(loaded.model, Program) else case.model
        rows, is_free = None, bool(case.data) and not case.prompt_tokens
        if case.data:
            real = self._real(model)
            rows = real["input_ids"].tolist() if "input_ids" in real else None
            case = replace(case, prompt_tokens=(rows and len(rows[0])) or None)
        if case.prompts:
            rows, self.setup = _from_file(case, name)
            case = replace(case, prompt_tokens=len(rows[0]))
        program = self._for_file(case, model, rows) if isinstance(model, Path) else self._for_module(case, model, rows)
        if case.data and not rows:
            program.kwargs.update({name: program.kwargs[name].new_tensor(each) for name, each in real.items()})
        if is_free:
            facts = {name: fact for name, fact in program.facts.items() if name not in _SIZES}
            program = replace(program, facts=facts, shapes=real_shapes(self._job))
        ids = program.kwargs.get("input_ids")
        self.setup = self.setup.merged(_tokenisation(case, name, ids, download=self._source == "hub"))
        made = loaded.model.facts if isinstance(loaded.model, Program) else {}
        return replace(program, facts={**made, **program.facts, "new_tokens": case.new_tokens})

    def _real(self, model: Any) -> dict[str, Any]:
        """A batch of median length."""
        from infermeter.core.building import feeding
        from infermeter.workloads.generate.worker import real_inputs as real

        batches = feeding.batches_of(self._job, lambda: Program(model))
        self.setup = real.described(self._job.case, batches)
        return real.prompt_of(self._job.case, batches, batches.typical())

    def _for_file(self, case: Case, path: Path, rows: list[list[int]] | None) -> Program:
        import numpy

        vocabulary, batch = _file_limits(case, path)[0], case.batch or DEFAULT_BATCH
        length, chance = case.prompt_tokens or DEFAULT_PROMPT_TOKENS, random.Random(case.seed or 0)
        # Special tokens lie at the ends of a vocabulary.
        rows = rows or [
            chance.choices(range(vocabulary // 4, vocabulary - vocabulary // 4), k=length) for _ in range(batch)
        ]
        _refuse_foreign(case, rows, vocabulary)
        return Program(
            path, kwargs={"input_ids": numpy.array(rows, "int64")}, facts={"batch": batch, "prompt_tokens": length}
        )

    def _for_module(self, case: Case, model: Any, rows: list[list[int]] | None) -> Program:
        import torch

        from infermeter.sources import hub
        from infermeter.sources.hub import architecture, generation

        from_hub = self._source == "hub"
        built = architecture.architecture_of(case) if from_hub else architecture.of_model(case.model, model)
        tensors, facts = generation.prompt(case, built, model)
        if rows:
            _refuse_foreign(case, rows, model.get_input_embeddings().num_embeddings)
            tensors["input_ids"] = torch.tensor(rows)
        return Program(
            model, kwargs=tensors, facts=facts, identity=hub.identity(built, model, {}) if from_hub else None
        )


def _tokenisation(case: Case, name: str, ids: Any, download: bool) -> Setup:
    """The time to tokenise the text that the prompts stand for. It is the same on every runtime."""
    if ids is None:
        return Setup(reasons={"tokenize": "this model's input is not text"})
    try:
        tokenizer = tokenizer_of(case, name, download and not case.random_weights)
    except NoTokenizer as reason:
        if case.tokenizer:
            raise
        return Setup(reasons={"tokenize": str(reason)})
    texts, spans = [tokenizer.decode(row) for row in ids.tolist()], []
    for _ in range(_TIMINGS):
        # It remembers the words that it has seen, and a new prompt's are not all among them.
        getattr(tokenizer.model, "_clear_cache", lambda: None)()
        start = time.perf_counter()
        for text in texts:
            tokenizer.encode(text)
        spans.append(time.perf_counter() - start)
    return Setup(readings={"tokenize": median(spans)})
