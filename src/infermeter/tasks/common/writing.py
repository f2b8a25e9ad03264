"""What the tasks of models that write a text share: the search for it, and chrF against references."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy

from infermeter.tasks.common.class_names import whole_number
from infermeter.tasks.common.predictions import Predictions, score_predictions
from infermeter.tasks.common.search import KNOWN, Search
from infermeter.tasks.interface import BadInput, CannotAnswer, Model, Piece, Prepared, Reply, Score, Task

REFERENCE_COLUMNS = (
    "reference", "references", "target", "summary", "highlights", "translation", "completion", "response", "output",
    "answer", "tgt",
)  # fmt: skip


class Writing(Task):
    """A task whose answer is a text that the model writes after a prompt.

    With references, each side's own answer is scored by chrF. Without, the baseline answers, and both sides are fed
    that answer, because two texts that part at one near tie differ from there on. The option `always_writes` has the
    candidate write its own answer too.
    """

    writes_text = True
    label_columns: ClassVar[tuple[str, ...]] = REFERENCE_COLUMNS

    def decoder_prompt(self, piece: Piece) -> list[int]:
        """Return the tokens that the decoder has before it writes."""
        raise NotImplementedError

    def reference_tokens(self, reference: str) -> list[int]:
        """Return the tokens that the model would write for this text, with the one that ends it."""
        raise NotImplementedError

    def scoring_modules(self, is_labelled: bool) -> list[str]:
        """Return the module that computes chrF, which only references need."""
        return ["sacrebleu"] if is_labelled else []

    def study_labels(self, labels: Iterator[Any]) -> None:
        """Ignore labels that are all numbers, as those are another task's classes. One reference may be a year."""
        self.settings.options["ignores_labels"] = all(
            label == "" or whole_number(label) is not None for label in labels
        )

    def read_label(self, label: Any, given: Any) -> list[str] | None:
        """Return the references."""
        if self.settings.options.get("ignores_labels"):
            return None
        references = list(label) if isinstance(label, (list, tuple)) else [label]
        references = [str(reference) if isinstance(reference, (int, float)) else reference for reference in references]
        if not all(isinstance(reference, str) and reference.strip() for reference in references):
            raise BadInput("its reference is no text. Give a text or a list of texts, or --column label=none.")
        return references

    def _search(self, piece: Piece, model: Model, guess: list[int]) -> list[int]:
        """Return the tokens that the model writes for a piece. `guess` may hold those of another side."""
        prompt = self.decoder_prompt(piece)
        decoder = model.decoder(piece, prompt + guess[:-1])
        return Search(self.settings.generation, decoder, prompt, self.settings.max_positions).run()

    def text_of(self, tokens: list[int]) -> str:
        """Return the text of an answer's tokens."""
        return self.texts.decode(tokens).strip()

    def answer(self, prepared: Prepared, model: Model) -> str:
        """Return the text that the model writes."""
        return self.text_of(self._search(prepared.pieces[0], model, []))

    def collect(self, answers: list[Any]) -> Any:
        """Return the texts as an array."""
        return numpy.array(answers)

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Return the answer, with the model's predictions along the reference or else along the baseline's answer."""
        piece = prepared.pieces[0]
        request = self._request(piece)
        is_same_request = baseline is not None and baseline.evidence["request"] == request
        baseline_tokens = baseline.evidence["tokens"] if baseline and is_same_request else []
        if label is None and baseline is not None and not self.settings.options.get("always_writes"):
            if not is_same_request:
                raise CannotAnswer(
                    "the sides differ in their tokenizers, chat templates or generation configs. "
                    "Give references, or a --metric of their answers"
                )
            predictions = self._predict(piece, model, baseline_tokens, is_true_text=False)
            return Reply(None, None, {"predictions": predictions})
        tokens = self._search(piece, model, baseline_tokens)
        if label is None:
            predictions = self._predict(piece, model, baseline_tokens or tokens, is_true_text=False)
        else:
            predictions = self._predict(piece, model, self.reference_tokens(label[0]), is_true_text=True)
        return Reply(self.text_of(tokens), label, {"request": request, "tokens": tokens, "predictions": predictions})

    def _request(self, piece: Piece) -> tuple[Any, ...]:
        """Return what must be equal for one side's tokens to mean the same to another."""
        search = {name: self.settings.generation.get(name) for name in KNOWN}
        return piece.arrays["input_ids"].tolist(), search, self.settings.vocabulary_size

    def _predict(self, piece: Piece, model: Model, answer: list[int], is_true_text: bool) -> Predictions:
        """Feed the model an answer's tokens after the prompt, and return what it expected at each of them."""
        prompt = self.decoder_prompt(piece)
        tokens = (prompt + answer)[: self.settings.max_positions]
        fed = tokens[: max(len(prompt), len(tokens) - 1)]
        first, logits = model.logits_along(piece, fed, len(prompt) - 1)
        return Predictions.of(fed, first, logits, tokens[1:] if is_true_text else None)

    @cached_property
    def _chrf(self) -> Any:
        """sacreBLEU's chrF, with its usual settings."""
        from sacrebleu.metrics import CHRF

        return CHRF()

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Compare the sides' predictions, and score their texts against the references."""
        score = score_predictions(baseline.evidence["predictions"], candidate.evidence["predictions"])
        if baseline.label is not None:
            self.add_chrf(score, baseline.answer, candidate.answer, baseline.label)
        return score

    def add_chrf(self, score: Score, baseline_text: str, candidate_text: str, references: list[str]) -> None:
        """Add to a score how near each side's text is to the references, and how alike their lengths are."""
        for_both = [[reference, reference] for reference in references]
        # These are the two halves of `corpus_score`, which sacreBLEU's own resampling uses too.
        ours, theirs = self._chrf._extract_corpus_statistics([baseline_text, candidate_text], for_both)
        our_chrf, their_chrf = (self._chrf._compute_score_from_stats(side).score / 100 for side in (ours, theirs))
        score.add_statistics("chrf", ours, theirs, loss=our_chrf - their_chrf)
        shorter, longer = sorted([len(baseline_text), len(candidate_text)])
        score.add("length_kept", 1, shorter / longer if longer else 1)

    def show(self, answer: str | None) -> str:
        """Return the text, if this side wrote one."""
        return answer or ""

    def show_label(self, label: list[str]) -> str:
        """Return the first reference."""
        return label[0]
