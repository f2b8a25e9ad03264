"""Reads the user's own prompts for a server, from `--prompts` or `--data`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources.prompt_file import read_prompts

#: The columns that may give the length of a row's answer, in order of preference.
_LENGTH_COLUMNS = ("new_tokens", "max_tokens", "output_tokens", "output_length", "output_len")
_MAX_QUOTED_CHARACTERS = 40


class Text(NamedTuple):
    """One of the user's prompts."""

    prompt: str
    #: The length of its answer, where its row gives one.
    new_tokens: int | None = None


def texts_of(case: Case) -> list[Text]:
    """Return the prompts of `--prompts` or `--data`. The list is empty if the case has neither."""
    if case.prompts:
        length = case.prompt_tokens if isinstance(case.prompt_tokens, int) else None
        return [Text(prompt) for prompt in read_prompts(case.prompts, length)]
    return _read_data(case, case.data) if case.data else []


def _read_data(case: Case, data: str) -> list[Text]:
    """Return each row's prompt, with its answer's length unless `--new-tokens` sets one for all."""
    from infermeter.data.rows import RowReader
    from infermeter.sources.data import read_sample
    from infermeter.tasks.common.class_names import whole_number
    from infermeter.tasks.interface import Settings
    from infermeter.tasks.text_generation import TextGeneration

    texts = []
    with closing(read_sample(data, case.column, case.max_inputs, case.seed or 0, Path(gettempdir()))) as sample:
        reader = RowReader(TextGeneration(Path(), Settings()), case.column, sample.folder)
        for row in sample:
            try:
                text, _ = reader.split(row.item)
                if isinstance(text, list):
                    raise UsageError("it is a conversation, and a server is sent plain prompts. Give those.")
            except UsageError as fault:
                raise sample.refusal(row, fault) from None
            length = None if case.new_tokens else _length_cell(row.item)
            if length is not None and (whole_number(length) or 0) < 1:
                quoted = str(length)[:_MAX_QUOTED_CHARACTERS]
                raise sample.refusal(row, f"the answer's length is {quoted!r}. Give a whole number above 0.")
            texts.append(Text(_as_prompt(text), whole_number(length)))
    return texts


def _length_cell(item: Any) -> Any:
    """Return the first filled cell of a row that gives its answer's length, or None."""
    if not isinstance(item, Mapping):
        return None
    return next((item[name] for name in _LENGTH_COLUMNS if item.get(name) not in (None, "")), None)


def _as_prompt(text: Any) -> str:
    """Return a row's text as one string. A pair of texts becomes two lines."""
    return "\n".join(text) if isinstance(text, tuple) else str(text)
