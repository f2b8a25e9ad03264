"""Chat and other text from a decoder alone. A prompt is answered by the model's own template and generation config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from infermeter.tasks.common.predictions import Predictions
from infermeter.tasks.common.search import token_list
from infermeter.tasks.common.texts import texts_of
from infermeter.tasks.common.writing import Writing
from infermeter.tasks.interface import BadInput, Model, Piece, Prepared, Reply

#: A prompt of `--data` is cut to this share of the allowed length, which leaves room for its answer.
_MAX_PROMPT_SHARE = 0.75
_PROMPT_COLUMNS = ("messages", "prompt", "instruction", "question", "query", "input", "inputs")


def is_conversation(given: Any) -> bool:
    """Return whether an input is a list of messages, each with its `role` and its `content`."""
    if not isinstance(given, list) or not given:
        return False
    return all(isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in given)


class TextGeneration(Writing):
    """Answers a text or a list of messages with a text.

    With the option `chats`, a text is a user's message. `{"text": ...}` is then continued without the template.
    """

    name = "text-generation"

    def packages(self) -> list[str]:
        """Return the distributions of the tokenizer, and those that fill in a chat template."""
        chat_packages = ["transformers", "jinja2"] if self.settings.options.get("chats") else []
        return super().packages() + chat_packages

    def input_column(self, row: Mapping[str, Any]) -> str | None:
        """Return the column of a conversation, for a model that chats."""
        return "messages" if self.settings.options.get("chats") and is_conversation(row.get("messages")) else None

    def expects_label_beside(self, input_column: str) -> bool:
        """Return whether a column holds prompts. A summary beside a document is not what the model would write next."""
        return input_column.lower() in _PROMPT_COLUMNS

    def decoder_prompt(self, piece: Piece) -> list[int]:
        """Return the prompt's tokens."""
        return list(piece.arrays["input_ids"][0].tolist())

    def reference_tokens(self, reference: str) -> list[int]:
        """Return the tokens of a reference. A chat model ends it, and any other puts a space before it."""
        if self.settings.options.get("chats"):
            return self.texts.tokens(reference) + token_list(self.settings.generation.get("eos_token_id"))[-1:]
        return self.texts.tokens(" " + reference.lstrip())

    def text_of(self, tokens: list[int]) -> str:
        """Return the text of an answer's tokens. A continuation keeps the space that parts it from its prompt."""
        ends = token_list(self.settings.generation.get("eos_token_id"))
        return self.texts.decode(tokens[:-1] if tokens and tokens[-1] in ends else tokens)

    def _prompt_tokens(self, given: Any) -> list[int]:
        """Return the tokens of a text or a conversation, in the model's chat template if it has one."""
        chats = self.settings.options.get("chats")
        if isinstance(given, Mapping) and "text" in given:
            return self.texts.tokens(given["text"], with_special_tokens=True)
        if not is_conversation(given):
            text = "\n".join(texts_of(given))
            if not chats:
                return self.texts.tokens(text, with_special_tokens=True)
            given = [{"role": "user", "content": text}]
        if not chats:
            raise BadInput("it is a conversation, and the model has no chat template. Give plain texts.")
        tokenizer = self.texts.from_transformers
        try:
            return self.texts.tokens(tokenizer.apply_chat_template(given, add_generation_prompt=True, tokenize=False))
        except Exception as error:  # A template may raise anything, as for roles in the wrong order.
            raise BadInput(f"the model's chat template refuses it: {error}. Correct its messages.") from None

    def prepare(self, given: Any) -> Prepared:
        """Tokenise a prompt. It is refused if it leaves no room for an answer."""
        tokens = self._prompt_tokens(given)
        if self.settings.max_positions and len(tokens) >= self.settings.max_positions:
            raise BadInput(f"it has {len(tokens)} tokens, and the model takes {self.settings.max_positions}. Cut it.")
        return Prepared([self.texts.piece_of_tokens(tokens)], is_decoded=True)

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Prepare a prompt. A plain text without a reference is a document instead, whose own tokens are predicted."""
        if label is None and not is_conversation(given) and not self.settings.options.get("always_writes"):
            return self.texts.encode(given)
        tokens = self._prompt_tokens(given)
        kept = tokens[-max(1, int((self.settings.max_tokens or 2 * len(tokens)) * _MAX_PROMPT_SHARE)) :]
        return Prepared([self.texts.piece_of_tokens(kept)], was_cut=len(kept) < len(tokens), is_decoded=True)

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Answer a prompt, or return the model's predictions along a document."""
        if prepared.is_decoded:
            return super().reply(prepared, model, label, baseline)
        piece = prepared.pieces[0]
        tokens = self.decoder_prompt(piece)
        first, logits = model.logits_along(piece, tokens, 0)
        return Reply(None, None, {"predictions": Predictions.of(tokens, first, logits, tokens[1:], prepared.context)})
