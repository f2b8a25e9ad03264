"""Makes prompts of an exact length, from seeded tokens, a file's texts or real inputs, and checks that they fit."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import UsageError
from infermeter.sources.interface import load_source
from infermeter.sources.program import Inputs, Loaded, Program, Shapes, is_module
from infermeter.sources.prompt_file import read_prompts
from infermeter.sources.tokenizer import tokenizer_of
from infermeter.workloads.generate.worker.tokenizing import time_tokenizing, tokenize_prompt_file
from infermeter.workloads.interface import Job

#: The facts that give a prompt's size. Real prompts that keep their own sizes have no single one.
_SIZE_FACTS = ("prompt_tokens", "audio_seconds")
_TRANSFORMERS_ATTRIBUTES = ("config", "can_generate", "main_input_name")

#: The tokens of each sequence of a prompt.
_Rows = list[list[int]]


class _ExportLimits(NamedTuple):
    """What an exported decoder can take."""

    vocabulary_size: int
    max_positions: int | None


def model_of(loaded: Loaded) -> Any:
    """Return the transformers model or the export's path that was loaded. Raise `UsageError` for anything else."""
    # A factory's or a live model comes as a program.
    model = loaded.model.function if isinstance(loaded.model, Program) else loaded.model
    if is_module(model) and not all(hasattr(model, name) for name in _TRANSFORMERS_ATTRIBUTES):
        method = "generate" if hasattr(model, "generate") else "NAME"
        raise UsageError(
            f"A {type(model).__name__} cannot generate token by token, as it is no transformers model. To time its own "
            f"loop whole, use infermeter run with --method {method} --input 1x16:int64, and --call-arg NAME=VALUE "
            "for its other arguments."
        )
    if not isinstance(model, Path) and not is_module(model):
        raise UsageError(f"A {type(model).__name__} cannot generate. Give a transformers model, or use infermeter run.")
    return model


def batch_size(prompt: dict[str, Any]) -> int:
    """Return how many sequences a prompt has, given its arrays by name."""
    return len(next(iter(prompt.values())))


def check(source: str, case: Case) -> int:
    """Raise `UsageError` if the prompt cannot be made, or does not fit the model.

    Return how many tokens the cache will hold, or 0 where that is not known without loading.
    """
    if case.tokenizer:
        tokenizer_of(case, case.tokenizer, download=True)
    if source == "factory":
        if case.prompts:
            read_prompts(case.prompts, case.prompt_tokens)
        return 0
    if case.prompts:
        rows, _ = tokenize_prompt_file(case, case.model)
        case = replace(case, prompt_tokens=len(rows[0]))
    if source == "hub":
        from infermeter.sources.hub import architecture, generation

        length = generation.sizes_of(case, architecture.architecture_of(case)).seq or 0
    else:
        length = case.prompt_tokens or DEFAULT_PROMPT_TOKENS
        path = load_source(source).load(case).model
        _refuse_too_many_positions(case, length, _export_limits(case, path).max_positions)
    return (case.batch or DEFAULT_BATCH) * (length + (case.new_tokens or 1) - 1)


def real_shapes(job: Job) -> dict[Shapes, Callable[[], Inputs]]:
    """Return each shape that the prompts of `--data` have, with a function that makes an example of it."""
    from infermeter.workloads.generate.worker import real_prompts  # it needs NumPy, and the readers of data

    return real_prompts.prompt_shapes(job)


class PromptMaker:
    """Gives a loaded model its prompt. `setup` then holds what else was learnt, such as the time to tokenise."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._is_from_hub = job.source == "hub"
        self.setup = Setup()

    def __call__(self, case: Case, loaded: Loaded) -> Program:
        """Return the model as a program on its prompt, which comes from `--prompts`, `--data` or the seed."""
        model = model_of(loaded)
        model_name = case.model
        factory_facts = {}
        if isinstance(loaded.model, Program):
            model_name = str(model.config.name_or_path)
            factory_facts = loaded.model.facts
        lengths_vary = bool(case.data) and not case.prompt_tokens

        rows = None
        real_prompt = {}
        if case.data:
            real_prompt = self._typical_real_prompt(model)
            if "input_ids" in real_prompt:
                rows = real_prompt["input_ids"].tolist()
            length = len(rows[0]) if rows else 0
            case = replace(case, prompt_tokens=length or None)
        if case.prompts:
            rows, self.setup = tokenize_prompt_file(case, model_name)
            case = replace(case, prompt_tokens=len(rows[0]))

        if isinstance(model, Path):
            program = _program_of_export(case, model, rows)
        else:
            program = self._program_of_module(case, model, rows)
        if not rows:  # a real prompt that is not text, such as a clip, replaces the synthetic one
            for name, array in real_prompt.items():
                program.kwargs[name] = program.kwargs[name].new_tensor(array)
        if lengths_vary:
            facts = {name: fact for name, fact in program.facts.items() if name not in _SIZE_FACTS}
            program = replace(program, facts=facts)
        shapes = real_shapes(self._job) if case.data else {}
        if lengths_vary or len(shapes) > 1:  # prompts that are timed at one length may still be judged whole
            program = replace(program, shapes=shapes)
        tokenizing = time_tokenizing(case, model_name, program.kwargs.get("input_ids"), download=self._is_from_hub)
        self.setup = self.setup.merged(tokenizing)
        return replace(program, facts={**factory_facts, **program.facts, "new_tokens": case.new_tokens})

    def _typical_real_prompt(self, model: Any) -> dict[str, Any]:
        """Return a batch of `--data` that has the median length, and describe the data in `setup`."""
        from infermeter.core.building import feeding
        from infermeter.workloads.generate.worker import real_prompts

        batches = feeding.batches_of(self._job, lambda: Program(model))
        self.setup = real_prompts.describe_prompts(self._job.case, batches)
        return real_prompts.prompt_of(self._job.case, batches, batches.typical())

    def _program_of_module(self, case: Case, model: Any, rows: _Rows | None) -> Program:
        """Return a transformers model as a program on these rows of tokens, or else on a synthetic prompt."""
        import torch

        from infermeter.sources import hub
        from infermeter.sources.hub import architecture, generation

        if self._is_from_hub:
            model_architecture = architecture.architecture_of(case)
        else:
            model_architecture = architecture.of_model(case.model, model)
        prompt, facts = generation.prompt(case, model_architecture, model)
        if rows:
            _refuse_unknown_tokens(case, rows, model.get_input_embeddings().num_embeddings)
            prompt["input_ids"] = torch.tensor(rows)
        identity = hub.identity(model_architecture, model, {}) if self._is_from_hub else None
        return Program(model, kwargs=prompt, facts=facts, identity=identity)


def _program_of_export(case: Case, path: Path, rows: _Rows | None) -> Program:
    """Return an exported decoder as a program on these rows of tokens, or else on seeded ones."""
    import numpy

    vocabulary_size = _export_limits(case, path).vocabulary_size
    batch = case.batch or DEFAULT_BATCH
    length = case.prompt_tokens or DEFAULT_PROMPT_TOKENS
    if not rows:
        generator = random.Random(case.seed or 0)
        # Special tokens lie at the ends of a vocabulary.
        ordinary_tokens = range(vocabulary_size // 4, vocabulary_size - vocabulary_size // 4)
        rows = [generator.choices(ordinary_tokens, k=length) for _ in range(batch)]
    _refuse_unknown_tokens(case, rows, vocabulary_size)
    prompt = {"input_ids": numpy.array(rows, "int64")}
    return Program(path, kwargs=prompt, facts={"batch": batch, "prompt_tokens": length})


def _export_limits(case: Case, path: Path) -> _ExportLimits:
    """Return the vocabulary size and the positions of an onnxruntime-genai folder, or of an ONNX file."""
    from infermeter.sources.onnx import decoder_file, genai_folder
    from infermeter.sources.onnx import file as onnx_file

    if path.is_dir():
        config = genai_folder.read_config(path)
        return _ExportLimits(config["vocab_size"], config["context_length"])
    onnx_file.check_file(case)
    vocabulary_size = decoder_file.describe(path)["vocabulary"]
    config = decoder_file.config_beside(path)
    if not vocabulary_size:
        raise UsageError(f"{path.name} does not tell the size of its vocabulary. Put its config.json beside it.")
    return _ExportLimits(vocabulary_size, config.get("max_position_embeddings") or config.get("n_positions"))


def _refuse_too_many_positions(case: Case, prompt_tokens: int, max_positions: int | None) -> None:
    """Raise `UsageError` if the prompt and the new tokens together need more positions than the model has."""
    assert case.new_tokens
    if max_positions is not None and prompt_tokens + case.new_tokens > max_positions:
        raise UsageError(
            f"{prompt_tokens} prompt and {case.new_tokens} new tokens are over the {max_positions} positions of "
            f"{case.model}. Give fewer --prompt-tokens or --new-tokens."
        )


def _refuse_unknown_tokens(case: Case, rows: _Rows, vocabulary_size: int) -> None:
    """Raise `UsageError` if the prompt has a token beyond the model's vocabulary."""
    if any(token >= vocabulary_size for row in rows for token in row):
        raise UsageError(
            f"The tokenizer gives tokens that {case.model} does not have. Give the model's own --tokenizer."
        )
