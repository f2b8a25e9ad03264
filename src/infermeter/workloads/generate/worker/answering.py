"""Has a local model answer prompts greedily with its log-probabilities, as a server would, to be compared with one."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy

from infermeter.core.spec import registry
from infermeter.errors import Unsupported
from infermeter.workloads.generate.worker.other_prompts import PromptDecoders
from infermeter.workloads.generate.worker.starting import Started
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.answers.messages import TOP_TOKENS, Answer, AskPrompts, Position, Prompt


class LocalAnswerer:
    """Answers the requests of the pass that compares answers, one prompt at a time."""

    def __init__(self, job: Job, started: Started) -> None:
        """Raise `Unsupported` if the model that has been started cannot answer other prompts."""
        runtime = job.case.runtime
        if runtime and registry.runtime(runtime).shapes != "any" and not job.case.data:
            raise Unsupported(f"the {runtime} runtime has compiled for the timed prompt alone. Give --data")
        self._decoders = PromptDecoders(job, started)
        self._tokenizer_name = job.case.tokenizer or job.case.model
        self._revision = None if job.case.tokenizer else job.case.revision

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
        arrays = {"input_ids": numpy.array([prompt_ids], "int64")}
        self._decoders.make_room(arrays, prompt.new_tokens)
        written: list[int] = []
        positions = []
        with self._decoders.started.runner.context():
            logits, step = self._decoders.prefill(arrays, prompt.new_tokens)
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
