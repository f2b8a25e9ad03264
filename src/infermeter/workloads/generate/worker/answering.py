"""Has a local model answer prompts greedily with its log-probabilities, as a server would, to be compared with one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy

from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Decoder, Engine
from infermeter.workloads.generate.worker.judged_decoder import prefill
from infermeter.workloads.generate.worker.real_inputs import restart_decoder
from infermeter.workloads.generate.worker.starting import Started, decoder_module
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.answers.messages import TOP_TOKENS, Answer, AskPrompts, Position, Prompt


def local_answerer(job: Job, started: Started) -> LocalAnswerer:
    """Return what answers prompts with a model that has been started, or raise `Unsupported` if it cannot."""
    decoder = started.generator
    if isinstance(decoder, Engine) or not (decoder.on_prompt or started.built):
        raise Unsupported(f"the {job.case.runtime} runtime cannot answer other prompts here. Use torch")

    def decoder_of(prompt: dict[str, Any], new_tokens: int) -> Decoder:
        if decoder.on_prompt:
            return decoder.on_prompt(prompt)
        assert started.built
        return restart_decoder(decoder_module(job), started.built, prompt, new_tokens)

    # A static cache has the size of the timed batch, which copies of the one prompt must fill.
    copies = started.batch if decoder.runner.setup.facts.get("kv_cache") == "static" else 1
    revision = None if job.case.tokenizer else job.case.revision
    return LocalAnswerer(job.case.tokenizer or job.case.model, revision, decoder_of, copies)


class LocalAnswerer:
    """Answers the requests of the pass that compares answers, one prompt at a time."""

    def __init__(
        self,
        tokenizer_name: str,
        revision: str | None,
        decoder_of: Callable[[dict[str, Any], int], Decoder],
        copies: int,
    ) -> None:
        """`decoder_of` gives the decoder of a prompt and a number of new tokens. It needs `copies` rows."""
        self._tokenizer_name = tokenizer_name
        self._revision = revision
        self._decoder_of = decoder_of
        self._copies = copies

    @cached_property
    def _tokenizer(self) -> Any:
        """The model's tokenizer from transformers, which has its chat template."""
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._tokenizer_name, revision=self._revision)
        except (OSError, ValueError):
            raise Unsupported(f"no tokenizer was found for {self._tokenizer_name}. Give --tokenizer") from None

    @cached_property
    def _special_ids(self) -> set[int]:
        """The tokens that have no text. Any of them ends an answer, unless the answer begins with it."""
        added = self._tokenizer.added_tokens_decoder
        return {*self._tokenizer.all_special_ids, *(token_id for token_id, token in added.items() if token.special)}

    def __call__(self, request: AskPrompts) -> list[Answer]:
        """Return the answer to each prompt, in their order."""
        return [self._answer(prompt) for prompt in request.prompts]

    def _answer(self, prompt: Prompt) -> Answer:
        """Write the answer to one prompt, token by token."""
        if prompt.messages and not self._tokenizer.chat_template:
            return Answer(fault="the model has no chat template", may_pass=True)
        prompt_ids = self._prompt_ids(prompt)
        decoder = self._decoder_of({"input_ids": numpy.array([prompt_ids] * self._copies, "int64")}, prompt.new_tokens)
        written: list[int] = []
        positions = []
        with decoder.runner.context():
            logits, step = prefill(decoder, self._copies)
            while True:
                token = int(logits.argmax())
                positions.append(self._position(logits, token))
                has_ended = token == self._tokenizer.eos_token_id or (bool(written) and token in self._special_ids)
                written.append(token)
                if has_ended or len(written) == prompt.new_tokens:
                    break
                logits = step(token)
        text = self._tokenizer.decode(written, skip_special_tokens=True)
        return Answer(text, positions, len(prompt_ids), is_cut=not has_ended)

    def _prompt_ids(self, prompt: Prompt) -> list[int]:
        """Return the tokens of a prompt, in the chat template if it is a conversation, and with any prefix."""
        text = prompt.text
        if prompt.messages:
            text = self._tokenizer.apply_chat_template(
                prompt.messages, tools=prompt.tools, add_generation_prompt=True, tokenize=False
            )
        return list(self._tokenizer.encode(text + prompt.prefix, add_special_tokens=not prompt.messages))

    def _position(self, logits: Any, token: int) -> Position:
        """Return a written token with the likeliest tokens at its place."""
        log_probabilities = logits - numpy.logaddexp.reduce(logits.astype("float64"))
        likeliest = numpy.argsort(-log_probabilities)[:TOP_TOKENS].tolist()
        return Position.of(
            self._spelling(token), [(self._spelling(rival), float(log_probabilities[rival])) for rival in likeliest]
        )

    def _spelling(self, token: int) -> str:
        """Return a token's text. It is decoded after a letter, as some tokenizers drop the space that begins a text."""
        letter = self._tokenizer.encode("a", add_special_tokens=False)
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        start = len(self._tokenizer.decode(letter, **options))
        return str(self._tokenizer.decode([*letter, token], **options)[start:])
