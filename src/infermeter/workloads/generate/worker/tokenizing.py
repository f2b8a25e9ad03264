"""Tokenises the texts of `--prompts`, and measures what tokenising a prompt costs."""

from __future__ import annotations

import time
from itertools import cycle, islice
from statistics import median
from typing import Any

from infermeter.core.spec.case import DEFAULT_BATCH, Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import UsageError
from infermeter.sources.prompt_file import read_prompts
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of

_TIMED_REPEATS = 9


def tokenize_prompt_file(case: Case, model_name: str) -> tuple[list[list[int]], Setup]:
    """Return a row of tokens from `--prompts` for each sequence, and a finding if any had to be resized.

    Padding would be timed as if it were a prompt, so all rows are cut or repeated to one length.
    """
    assert case.prompts
    texts = list(islice(cycle(read_prompts(case.prompts, case.prompt_tokens)), case.batch or DEFAULT_BATCH))
    try:
        tokenizer = tokenizer_of(case, model_name, download=True)
    except NoTokenizer as reason:
        raise UsageError(f"--prompts needs a tokenizer, and {reason}.") from None
    rows = [tokenizer.encode(text).ids for text in texts]
    shortest = min(map(len, rows))
    longest = max(map(len, rows))
    if not shortest:
        raise UsageError(f"A prompt in {case.prompts} has no token. Remove it.")
    length = case.prompt_tokens or shortest
    findings = {}
    if shortest != length or longest != length:
        lengths = str(shortest) if shortest == longest else f"{shortest} to {longest}"
        findings["prompts_resized"] = (
            f"The prompts have {lengths} tokens, and were cut or repeated to {length}. Give --prompt-tokens to choose."
        )
    return [list(islice(cycle(row), length)) for row in rows], Setup(findings=findings)


def time_tokenizing(case: Case, model_name: str, input_ids: Any, download: bool) -> Setup:
    """Return the time to tokenise the text that a prompt stands for, or why there is none.

    That time is the same on every runtime.
    """
    if input_ids is None:
        return Setup(reasons={"tokenize": "this model's input is not text"})
    try:
        tokenizer = tokenizer_of(case, model_name, download and not case.random_weights)
    except NoTokenizer as reason:
        if case.tokenizer:
            raise
        return Setup(reasons={"tokenize": str(reason)})
    texts = [tokenizer.decode(row) for row in input_ids.tolist()]
    seconds = []
    for _ in range(_TIMED_REPEATS):
        # It remembers the words that it has seen, and a new prompt's are not all among them.
        if hasattr(tokenizer.model, "_clear_cache"):
            tokenizer.model._clear_cache()
        start = time.perf_counter()
        for text in texts:
            tokenizer.encode(text)
        seconds.append(time.perf_counter() - start)
    return Setup(readings={"tokenize": median(seconds)})
