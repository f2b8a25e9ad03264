"""Speech recognition. The answer is the transcript of the whole clip, and it is judged by word error rate."""

from __future__ import annotations

import json
import re
from functools import cached_property
from typing import Any

import numpy

from infermeter.tasks.common.decoders import Decoder, decoder_ids
from infermeter.tasks.common.media import read_sound
from infermeter.tasks.common.search import DEFAULT_NEW_TOKENS, Search, start_tokens, token_list
from infermeter.tasks.common.types import DECODER_INPUT, Padding
from infermeter.tasks.interface import LABEL_COLUMNS, Model, Piece, Prepared, Reply, Score, Task

#: A clip that is longer than the model's window is cut at the quietest moment in this last share of each window.
_CUT_SEARCH_SHARE = 0.25
_PAUSE_SECONDS = 0.3
#: Chinese and Japanese are written without spaces, and are scored by character.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


def split_at_pauses(samples: Any, window: int, pause: int) -> list[Any]:
    """Cut a clip into parts of at most `window` samples, each ending in the quietest `pause` samples near its end."""
    parts = []
    while len(samples) > window:
        search_start = window - max(int(window * _CUT_SEARCH_SHARE), pause + 1)
        energy = numpy.cumsum(numpy.square(samples[search_start:window], dtype="float64"))
        cut = search_start + int((energy[pause:] - energy[:-pause]).argmin()) + pause // 2
        parts.append(samples[:cut])
        samples = samples[cut:]
    return [*parts, samples]


class Speech(Task):
    """Answers a clip with its transcript, from a CTC model or from one with a decoder, such as Whisper."""

    name = "speech"
    writes_text = True
    label_columns = ("transcript", "transcription", "text", "sentence", "normalized_text", *LABEL_COLUMNS)

    @property
    def _has_decoder(self) -> bool:
        """Whether the model writes token by token."""
        return DECODER_INPUT in self.settings.inputs

    def scoring_modules(self, is_labelled: bool) -> list[str]:
        """Return the module that counts word errors."""
        return ["jiwer"]

    def packages(self) -> list[str]:
        """Return the distributions that read sound and decode tokens."""
        return super().packages() + self.texts.packages()

    def padding(self) -> Padding:
        """Return how clips are padded, and the decoder's tokens."""
        padding = super().padding()
        if self._has_decoder:
            padding.values[DECODER_INPUT] = (token_list(self.settings.generation.get("eos_token_id")) or [0])[-1]
        return padding

    def read_label(self, label: Any, given: Any) -> str:
        """Return the true transcript."""
        return str(label)

    def prepare(self, given: Any) -> Prepared:
        """Prepare a clip, in as many windows as it needs."""
        rate = self.sounds.rate
        parts = [read_sound(given, rate)]
        if self.settings.window_seconds:
            window = round(self.settings.window_seconds * rate)
            parts = split_at_pauses(parts[0], window, min(round(_PAUSE_SECONDS * rate), window // 8))
        pieces = list(map(self.sounds.piece_of, parts))
        if self._has_decoder:
            for piece in pieces:
                piece.arrays[DECODER_INPUT] = decoder_ids(self._prompt(None))
        return Prepared(pieces, is_decoded=self._has_decoder)

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Prepare the timed pass, in which a decoder is fed the true transcript. Each window gets its share of that."""
        prepared = self.prepare(given)
        if not self._has_decoder or not label:
            return prepared
        tokens = self.texts.tokens(f" {label}")
        total_length = sum(piece.length for piece in prepared.pieces)
        ends = numpy.cumsum([piece.length for piece in prepared.pieces]) * len(tokens) // total_length
        for piece, start, end in zip(prepared.pieces, [0, *ends], ends):
            fed = self._prompt(None) + tokens[start:end]
            piece.arrays[DECODER_INPUT] = decoder_ids(fed[: self.settings.max_positions])
        return prepared

    def _prompt(self, decoder: Decoder | None) -> list[int]:
        """Return the decoder's first tokens. Whisper's name the language, which a `decoder` detects, and the task."""
        config = self.settings.generation
        prompt = start_tokens(config)
        forced = dict(config.get("forced_decoder_ids") or ())
        if config.get("is_multilingual") and config.get("lang_to_id"):
            languages = sorted(config["lang_to_id"].values())
            language: Any = self._set_language() or forced.get(1)
            if language not in languages:
                language = languages[decoder.next_logits([prompt])[0, languages].argmax() if decoder else 0]
            tasks = config["task_to_id"]
            task: Any = tasks.get(config.get("task")) or forced.get(2)
            prompt = [*prompt, language, task if task in tasks.values() else tasks["transcribe"]]
        return prompt + token_list(config.get("no_timestamps_token_id"))

    def _set_language(self) -> int | None:
        """Return the token of the language that the generation config sets by its name or its code, if it sets one."""
        language = str(self.settings.generation.get("language") or "").lower()
        if not language:
            return None
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        code = TO_LANGUAGE_CODE.get(language, language.strip("<|>"))
        token: int | None = self.settings.generation["lang_to_id"].get(f"<|{code}|>")
        return token

    def _decode(self, piece: Piece, model: Model, guess: list[int]) -> tuple[list[int], str]:
        """Return all the decoder's tokens for one window, and their text."""
        decoder = model.decoder(piece, guess or piece.arrays[DECODER_INPUT][0].tolist())
        prompt = self._prompt(decoder)
        config = {"max_new_tokens": DEFAULT_NEW_TOKENS, **self.settings.generation}
        tokens = Search(config, decoder, prompt, self.settings.max_positions).run()
        last_word_token = config.get("no_timestamps_token_id", numpy.inf)  # Timestamps come after it.
        return prompt + tokens[:-1], self.texts.decode([token for token in tokens if token < last_word_token])

    def _transcribe(self, prepared: Prepared, model: Model, guesses: list[list[int]]) -> tuple[list[list[int]], str]:
        """Return each window's tokens, and the transcript of the whole clip."""
        all_tokens = []
        texts = []
        for number, piece in enumerate(prepared.pieces):
            if self._has_decoder:
                tokens, text = self._decode(piece, model, guesses[number] if number < len(guesses) else [])
                all_tokens.append(tokens)
            else:  # The tokenizer of a CTC model merges repeated letters, and drops the blanks.
                text = self.texts.from_transformers.decode(model.outputs(piece).get("logits").argmax(-1))
            texts.append(text.strip())
        return all_tokens, " ".join(filter(None, texts))

    def answer(self, prepared: Prepared, model: Model) -> str:
        """Return the transcript."""
        return self._transcribe(prepared, model, [])[1]

    def collect(self, answers: list[Any]) -> Any:
        """Return the transcripts as an array."""
        return numpy.array(answers)

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Return the transcript with its tokens, which are a good guess for a candidate with the same vocabulary."""
        vocabulary_size, guesses = baseline.evidence if baseline else (None, [])
        if vocabulary_size != self.settings.vocabulary_size:
            guesses = []
        tokens, text = self._transcribe(prepared, model, guesses)
        return Reply(text, label, (self.settings.vocabulary_size, tokens))

    @cached_property
    def _normalisers(self) -> tuple[Any, Any]:
        """Whisper's normalisers: one for English, with the model's table of spellings, and one for the rest."""
        from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

        spellings_file = self.folder / "normalizer.json"
        spellings = json.loads(spellings_file.read_bytes()) if spellings_file.is_file() else {}
        return EnglishTextNormalizer(spellings), BasicTextNormalizer()

    def _word_errors(self, truth: str, transcripts: list[str]) -> tuple[list[int], int]:
        """Return each transcript's substitutions, deletions and insertions, and the number of true words."""
        import jiwer

        english, other = self._normalisers
        is_english = all(letter.isascii() for letter in truth if letter.isalpha())
        normalise = english if is_english else other
        true_words, *sides = (_WORD.findall(normalise(text.replace("\u2019", "'"))) for text in (truth, *transcripts))
        errors = []
        for words in sides:
            edits = jiwer.process_words(" ".join(true_words), " ".join(words))
            errors.append(edits.substitutions + edits.deletions + edits.insertions)
        return errors, max(1, len(true_words))

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Count both transcripts' word errors against the label, and the candidate's against the baseline's."""
        score = Score()
        (changes,), word_count = self._word_errors(baseline.answer, [candidate.answer])
        score.add_agreement(changes == 0)
        score.add("wer_to_baseline", 0, changes, word_count)
        if baseline.label is not None:
            (ours, theirs), word_count = self._word_errors(baseline.label, [baseline.answer, candidate.answer])
            score.add("wer", ours, theirs, word_count)
        return score
