"""Reads the user's own prompts and conversations for a server, from `--prompts` or `--data`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources.prompt_file import read_prompts

#: A conversation is cut after this many turns, as a wave of requests lasts until its first conversations are over.
MAX_TURNS = 8
#: The columns that may give the length of a row's answer, in order of preference.
_LENGTH_COLUMNS = ("new_tokens", "max_completion_tokens", "max_tokens", "output_tokens", "output_length", "output_len")
_MAX_QUOTED_CHARACTERS = 40
_NUMBER = re.compile(r"\s*\d+(\.\d*)?\s*")

_Messages = list[dict[str, Any]]


class Text(NamedTuple):
    """One of the user's prompts or conversations."""

    #: The plain prompt. For a conversation, this is its last message.
    prompt: str
    #: The length of its answer, where its row gives one.
    new_tokens: int | None = None
    #: For a conversation, these are the messages that are sent at each turn, and the tools that the model may call.
    turns: Sequence[_Messages] = ()
    tools: Any = None
    was_cut: bool = False
    #: Where it stands in its file, and its reference answer or other label.
    place: str = ""
    label: Any = None

    @property
    def size(self) -> int:
        """The bytes of the longest prompt that is sent for it."""
        if not self.turns:
            return len(self.prompt.encode())
        return len(str([self.turns[-1], self.tools]).encode())


def texts_of(case: Case) -> list[Text]:
    """Return the prompts of `--prompts` or `--data`. The list is empty if the case has neither."""
    if case.prompts:
        length = case.prompt_tokens if isinstance(case.prompt_tokens, int) else None
        prompts = read_prompts(case.prompts, length)
        return [Text(prompt, place=f"prompt {number}") for number, prompt in enumerate(prompts, 1)]
    return _read_data(case, case.data) if case.data else []


def has_later_turns(texts: Sequence[Text]) -> bool:
    """Return whether any of the texts is a conversation of more than one turn."""
    return any(len(text.turns) > 1 for text in texts)


def _read_data(case: Case, data: str) -> list[Text]:
    """Return each row's prompt or conversation, with its answer's length unless `--new-tokens` sets one for all."""
    from infermeter.data.rows import RowReader
    from infermeter.sources.data import read_sample
    from infermeter.tasks.interface import Settings
    from infermeter.tasks.text_generation import TextGeneration

    task = TextGeneration(Path(), Settings(options={"chats": True}))
    texts = []
    with closing(read_sample(data, case.column, case.max_inputs, case.seed or 0, Path(gettempdir()))) as sample:
        reader = RowReader(task, case.column, sample.folder, bool(case.metric))
        for row in sample:
            try:
                item = reader.normalized(row.item)
                given, label = reader.split(item)
                cells = item if isinstance(item, Mapping) else {}
                text = _conversation(case, given, cells, label) if isinstance(given, list) else _plain(given, label)
                texts.append(text._replace(place=row.place, new_tokens=None if case.new_tokens else _length(cells)))
            except UsageError as fault:
                raise sample.refusal(row, fault) from None
        if all(not text.turns and _NUMBER.fullmatch(text.prompt) for text in texts):
            raise UsageError(
                f"Every prompt of {sample.name} is a number, as in a trace that has only lengths. "
                "Give real prompts, or leave --data out and give a range such as --prompt-tokens 32-256."
            )
    return texts


def _plain(given: Any, label: Any) -> Text:
    """Return a row's text as one prompt. A pair of texts becomes two lines."""
    return Text("\n".join(given) if isinstance(given, tuple) else str(given), label=label)


def _conversation(case: Case, messages: _Messages, cells: Mapping[str, Any], label: Any) -> Text:
    """Return a conversation with its turns, or raise `UsageError` if the case's options cannot send it."""
    from infermeter.sources.data.chats import turns_of

    takes_plain_text = case.api in ("completions", "embeddings")
    if len(messages) > 1 and takes_plain_text:
        raise UsageError(f"it is a conversation, which --api {case.api} cannot send. Leave that out.")
    if len(messages) > 1 and case.prompt_tokens:
        raise UsageError("it is a conversation, which keeps its own length. Leave --prompt-tokens out.")
    if takes_plain_text:
        return _plain(messages[0]["content"], label)
    turns = turns_of(messages)
    was_cut = len(turns) > MAX_TURNS
    turns = turns[:MAX_TURNS]
    tools = cells.get("tools") if isinstance(cells.get("tools"), list) else None
    return Text(turns[-1][-1]["content"], turns=turns, tools=tools, was_cut=was_cut, label=None if was_cut else label)


def _length(cells: Mapping[str, Any]) -> int | None:
    """Return the length that a row gives for its answer, if any. Raise `UsageError` if that is no count."""
    from infermeter.tasks.common.class_names import whole_number

    cell = next((cells[name] for name in _LENGTH_COLUMNS if cells.get(name) not in (None, "")), None)
    if cell is not None and (whole_number(cell) or 0) < 1:
        quoted = str(cell)[:_MAX_QUOTED_CHARACTERS]
        raise UsageError(f"the answer's length is {quoted!r}. Give a whole number above 0.")
    return whole_number(cell)
