"""The user's own prompts for a server, from `--prompts` or `--data`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources.prompt_file import read_prompts

_LENGTH_COLUMNS = ("new_tokens", "max_tokens", "output_tokens", "output_length", "output_len")


class Text(NamedTuple):
    prompt: str
    #: The length of its answer, where its row gives one.
    new_tokens: int | None = None


def texts_of(case: Case) -> list[Text]:
    if case.prompts:
        length = case.prompt_tokens if isinstance(case.prompt_tokens, int) else None
        return list(map(Text, read_prompts(case.prompts, length)))
    return _from_data(case, case.data) if case.data else []


def _from_data(case: Case, data: str) -> list[Text]:
    from infermeter.data.encoding.fields import Fields, whole_number
    from infermeter.sources.data import read_sample

    texts = []
    with closing(read_sample(data, case.column, case.max_inputs, case.seed or 0, Path(gettempdir()))) as sample:
        fields = Fields("text", case.column, sample.folder, writes=True)
        for row in sample:
            try:
                text = fields(row.item)[0]
            except UsageError as fault:
                raise sample.refusal(row, fault) from None
            columns = row.item if isinstance(row.item, Mapping) and not case.new_tokens else {}
            given = next((columns[name] for name in _LENGTH_COLUMNS if columns.get(name) not in (None, "")), None)
            if given is not None and (whole_number(given) or 0) < 1:
                raise sample.refusal(row, f"the answer's length is {str(given)[:40]!r}. Give a whole number above 0.")
            pair = text if isinstance(text, tuple) else (text,)
            parts = (" ".join(each) if isinstance(each, list) else each for each in pair)
            texts.append(Text("\n".join(parts), whole_number(given)))
    return texts
