"""Reads the rows of chat files: OpenAI's messages and batch requests, ShareGPT's conversations, and Alpaca's tasks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from infermeter.errors import UsageError
from infermeter.tasks.common.types import LABEL_COLUMNS
from infermeter.tasks.common.writing import REFERENCE_COLUMNS

#: One message in OpenAI's form, with its `role` and its `content`.
Message = dict[str, Any]

_CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")
#: The columns that hold what an instruction is about: Alpaca's and Dolly's.
_SUBJECT_COLUMNS = ("input", "context")
#: These hold that too, unless they repeat the instruction: they are then the whole row, in some model's template.
_RENDERED_COLUMNS = ("text", "prompt")
_ANSWER_COLUMNS = (*REFERENCE_COLUMNS, *LABEL_COLUMNS)
_SHAREGPT_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool"), "tool"),
    "system": "system",
}
#: OpenAI's older role for a tool's result, and Llama's.
_OTHER_TOOL_ROLES = ("function", "ipython")
#: These roles are sent as they are.
_OTHER_ROLES = ("developer", *_OTHER_TOOL_ROLES)
#: The roles whose message a model answers.
_ASKING_ROLES = ("user", "tool", *_OTHER_TOOL_ROLES)
#: Any other field of a message, such as a weight for training, is not for the model.
_MESSAGE_FIELDS = ("name", "tool_calls", "tool_call_id")
_MAX_QUOTED_CHARACTERS = 30


def as_plain_row(item: Any, text_column: str | None, has_template: bool, wants_answer: bool = False) -> Any:
    """Return a chat file's row with its input under `messages`. Any other row is returned as it is.

    The messages end with the last one that asks for an answer. `text_column` is the column that the user has named,
    if any. For a model without a chat template, an instruction becomes a `prompt`. With `wants_answer`, the answer
    that ends a conversation becomes its `reference`.
    """
    if _is_message_list(item):
        return _up_to_last_question(_read_messages(item))
    if not isinstance(item, Mapping):
        return item
    row = _without_batch_envelope(item)
    column = _conversation_column(row, text_column)
    if column:
        whole = _with_system_prompt(_read_messages(row[column]), row)
        messages = _up_to_last_question(whole)
        plain = {**_without(row, "text", column), text_column or "messages": messages}
        if wants_answer and len(whole) > len(messages) and not any(name in row for name in _ANSWER_COLUMNS):
            plain["reference"] = whole[len(messages)]["content"]
        return plain
    if text_column or not _is_text(row.get("instruction")):
        return row
    others = _without(row, "instruction", *_SUBJECT_COLUMNS, *_RENDERED_COLUMNS)
    subjects = [
        *_SUBJECT_COLUMNS,
        *(name for name in _RENDERED_COLUMNS if row["instruction"] not in str(row.get(name))),
    ]
    prompt = "\n\n".join(row[name] for name in ("instruction", *subjects) if _is_text(row.get(name)))
    if not has_template:
        return {**others, "prompt": prompt}
    messages = [*_earlier_exchanges(row), {"role": "user", "content": prompt}]
    return {**others, "messages": _with_system_prompt(messages, row)}


def has_no_question(item: Any) -> bool:
    """Return whether a row is a ShareGPT conversation in which nobody asks anything. Its dumps hold many of those."""
    messages = item.get("conversations") if isinstance(item, Mapping) else None
    if not isinstance(messages, list) or not all(isinstance(message, Mapping) for message in messages):
        return False
    return all(_SHAREGPT_ROLES.get(_speaker_of(message)) in ("assistant", "system") for message in messages)


def turns_of(messages: list[Message]) -> list[list[Message]]:
    """Return the history that is sent at each turn: the messages before each recorded answer, and then all of them."""
    ends = [
        index
        for index in range(1, len(messages))
        if messages[index]["role"] == "assistant" and messages[index - 1]["role"] in _ASKING_ROLES
    ]
    return [messages[:end] for end in (*ends, len(messages))]


def _is_text(value: Any) -> bool:
    """Return whether a cell holds some text."""
    return isinstance(value, str) and bool(value.strip())


def _without(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Return a row without these columns."""
    return {name: value for name, value in row.items() if name not in names}


def _without_batch_envelope(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the fields of the request that a line of an OpenAI batch file holds, or any other row as it is."""
    body = row.get("body")
    if isinstance(body, Mapping) and ("custom_id" in row or "url" in row):
        return {**_without(row, "body", "method", "url"), **body}
    return row


def _is_message_list(value: Any) -> bool:
    """Return whether a value is a list of messages, in OpenAI's form or in ShareGPT's."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(message, Mapping) for message in value) and ("role" in value[0] or "from" in value[0])


def _conversation_column(row: Mapping[str, Any], text_column: str | None) -> str | None:
    """Return the column that holds a row's conversation, or None if it has none."""
    names = (text_column,) if text_column else _CONVERSATION_COLUMNS
    return next((name for name in names if _is_message_list(row.get(name))), None)


def _read_messages(messages: list[Mapping[str, Any]]) -> list[Message]:
    """Return messages in OpenAI's form. A ShareGPT conversation that was split begins with its first question."""
    if "role" in messages[0]:
        return [_from_openai(message) for message in messages]
    converted = [_from_sharegpt(message) for message in messages]
    while converted and converted[0]["role"] == "assistant":
        del converted[0]
    return converted


def _from_openai(message: Mapping[str, Any]) -> Message:
    """Return one of OpenAI's messages with its content as one text."""
    if not _is_text(message.get("role")):
        raise UsageError("a message has no role. Give it user, assistant or system.")
    extras = {name: message[name] for name in _MESSAGE_FIELDS if message.get(name)}
    content = message.get("content")
    if content is None and "tool_calls" in extras:
        content = ""
    role = message["role"].strip().lower()
    if role not in (*_SHAREGPT_ROLES, *_OTHER_ROLES):
        raise UsageError(f"a message's role is {role[:_MAX_QUOTED_CHARACTERS]!r}. Use user, assistant, system or tool.")
    return {"role": _SHAREGPT_ROLES.get(role, role), "content": _as_text(content), **extras}


def _speaker_of(message: Mapping[str, Any]) -> str:
    """Return who one of ShareGPT's messages is from, in lower case."""
    return str(message.get("from")).lower()


def _from_sharegpt(message: Mapping[str, Any]) -> Message:
    """Return one of ShareGPT's messages in OpenAI's form."""
    speaker = _speaker_of(message)
    if speaker not in _SHAREGPT_ROLES:
        raise UsageError(f"a message is from {speaker[:_MAX_QUOTED_CHARACTERS]!r}. Use human, gpt or system.")
    return {"role": _SHAREGPT_ROLES[speaker], "content": _as_text(message.get("value"))}


def _as_text(content: Any) -> str:
    """Return a message's content as one text, or raise `UsageError` if it holds anything else, such as an image."""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise UsageError("a message holds an image, sound or a file, and only text is sent. Remove the row.")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise UsageError("a message has no text. Give it some, or remove the row.")
    return content.encode(errors="replace").decode()


def _earlier_exchanges(row: Mapping[str, Any]) -> list[Message]:
    """Return the messages of an instruction's `history`, which is a list of pairs of a question and its answer."""
    history = row.get("history")
    messages = []
    for pair in history if isinstance(history, list) else ():
        if not isinstance(pair, list) or len(pair) != 2:
            raise UsageError("its history is no list of pairs. Give each as [question, answer].")
        messages += [{"role": role, "content": _as_text(text)} for role, text in zip(("user", "assistant"), pair)]
    return messages


def _with_system_prompt(messages: list[Message], row: Mapping[str, Any]) -> list[Message]:
    """Return the messages after the text of the row's column `system`, unless they have such a message already."""
    if not _is_text(row.get("system")) or any(message["role"] == "system" for message in messages):
        return messages
    return [{"role": "system", "content": _as_text(row["system"])}, *messages]


def _up_to_last_question(messages: list[Message]) -> list[Message]:
    """Return a conversation without the answers at its end, or raise `UsageError` if it asks nothing."""
    questions = [index for index, message in enumerate(messages) if message["role"] in _ASKING_ROLES]
    if not questions:
        raise UsageError("its conversation has no message from the user. Add one, or remove the row.")
    return messages[: questions[-1] + 1]
