"""Extractive question answering. The answer is a span of the context, and it is judged by SQuAD's F1."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy

from infermeter.tasks.common.scores import softmax
from infermeter.tasks.common.texts import texts_of
from infermeter.tasks.common.types import Padding
from infermeter.tasks.interface import BadInput, Model, Prepared, Reply, Score, Task

# These are the settings of transformers' pipeline for this task.
WINDOW_TOKENS = 384
_OVERLAP_TOKENS = 128
_MAX_ANSWER_TOKENS = 15
_SPANS_PER_WINDOW = 12

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class _Window:
    """The part of a context that one piece holds."""

    #: The positions of the context's tokens in the piece.
    tokens: list[int]
    #: For each of them, this holds where its whole word begins and ends in the context.
    words: list[tuple[int, int]]


def _normalised_words(text: str) -> list[str]:
    """Return a text's words as SQuAD compares them: without case, punctuation and articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _word_f1(truth: list[str], answer: list[str]) -> float:
    """Return the F1 of an answer's words. Where either is empty, it is 1 if both are."""
    if not truth or not answer:
        return float(truth == answer)
    shared = sum((Counter(truth) & Counter(answer)).values())
    return 2 * shared / (len(truth) + len(answer))


class QuestionAnswering(Task):
    """Takes a question with its context, and answers with `{"answer": "six", "start": 20, "end": 23, "score": 0.9}`.

    With the option `may_abstain`, the answer is an empty text where the model finds none.
    """

    name = "question-answering"
    takes_pairs_only = True
    pair_in_words = "pairs of a question and its context"
    label_columns = ("answers", "answer", "answer_text")
    allows_empty_label = True

    def padding(self) -> Padding:
        """Return the padding of texts. This model's outputs have one number for each token."""
        return replace(super().padding(), token_axes=1)

    def prepare(self, given: Any) -> Prepared:
        """Tokenise a question with as many overlapping windows of its context as that needs."""
        if isinstance(given, Mapping):
            given = (given.get("question"), given.get("context"))
        texts = texts_of(given)
        if len(texts) != 2:
            raise BadInput("it has a question and no context. Give both, and name them with --column text= and pair=.")
        question, context = texts
        limit = self.settings.max_tokens or WINDOW_TOKENS
        room = limit - len(self.texts.tokens(question)) - self.texts.fast.num_special_tokens_to_add(True)
        if room < 2:
            raise BadInput(f"its question leaves no room for the context in {limit} tokens. Shorten it.")
        overlap = min(_OVERLAP_TOKENS, limit // 2)
        if overlap >= room:
            overlap = room // 2
        encodings = self.texts.windows(question, context, overlap=overlap, cuts_second=True)
        return Prepared(list(map(self.texts.piece_of, encodings)), (context, list(map(_window_of, encodings))))

    def study_labels(self, labels: Iterator[Any]) -> None:
        """Let the model abstain if some questions have an answer and others have none, as in SQuAD 2.0."""
        with suppress(BadInput):  # Reading that label reports it.
            self.settings.options["may_abstain"] = len({any(_answer_texts(label)) for label in labels}) == 2

    def read_label(self, label: Any, given: Any) -> list[str]:
        """Return the right answers. A question that has none gets one empty text."""
        return list(_answer_texts(label)) or [""]

    def answer(self, prepared: Prepared, model: Model) -> dict[str, Any]:
        """Return the likeliest answer. Spans that have the same text add up their probabilities."""
        context, windows = prepared.context
        answers: dict[str, dict[str, Any]] = {}
        chances_of_none = []
        for piece, window in zip(prepared.pieces, windows):
            outputs = model.outputs(piece)
            # The first token stands for no answer.
            starts = softmax(outputs.get("start_logits", 0)[[0, *window.tokens]])
            ends = softmax(outputs.get("end_logits", 1)[[0, *window.tokens]])
            chances_of_none.append(float(starts[0] * ends[0]))
            for first, last, probability in _likeliest_spans(starts[1:], ends[1:]):
                start, end = window.words[first][0], window.words[last][1]
                text = context[start:end]
                answer = answers.setdefault(text.lower(), {"answer": text, "start": start, "end": end, "score": 0.0})
                answer["score"] += probability
        choices = list(answers.values())
        if self.settings.options.get("may_abstain") or not choices:
            choices.append({"answer": "", "start": 0, "end": 0, "score": min(chances_of_none)})
        return max(choices, key=lambda choice: choice["score"])

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Score each side's words against the best-fitting right answer."""
        ours, theirs = (_normalised_words(side.answer["answer"]) for side in (baseline, candidate))
        score = Score()
        score.add_agreement(ours == theirs)
        score.add("answer_f1_to_baseline", 1, _word_f1(ours, theirs))
        if baseline.label is not None:
            truths = list(map(_normalised_words, baseline.label))
            our_f1, their_f1 = (max(_word_f1(truth, words) for truth in truths) for words in (ours, theirs))
            score.add("answer_f1", our_f1, their_f1)
            score.add("exact_match", ours in truths, theirs in truths)
        return score

    def show(self, answer: dict[str, Any]) -> str:
        """Return the answer's text."""
        return str(answer["answer"]) or "no answer"

    def show_label(self, label: list[str]) -> str:
        """Return the distinct right answers."""
        return " | ".join(dict.fromkeys(label)) or "no answer"


def _window_of(encoding: Any) -> _Window:
    """Return where the context lies in one encoding of a question and a context."""
    word_ids, offsets = encoding.word_ids, encoding.offsets
    tokens = [position for position, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
    spans: dict[int, tuple[int, int]] = {}
    for position in tokens:
        start, _ = spans.get(word_ids[position], offsets[position])
        spans[word_ids[position]] = (start, offsets[position][1])
    return _Window(tokens, [spans[word_ids[position]] for position in tokens])


def _likeliest_spans(starts: Any, ends: Any) -> Iterator[tuple[int, int, float]]:
    """Yield the first token, the last token and the probability of the likeliest spans that are short enough."""
    if not len(starts):
        return
    padded_ends = numpy.pad(ends, (0, _MAX_ANSWER_TOKENS - 1))
    # Each row is a first token, and each column a length.
    probabilities = starts[:, None] * numpy.lib.stride_tricks.sliding_window_view(padded_ends, _MAX_ANSWER_TOKENS)
    for position in numpy.argsort(-probabilities, axis=None, kind="stable")[:_SPANS_PER_WINDOW]:
        first, extra_tokens = divmod(int(position), _MAX_ANSWER_TOKENS)
        if first + extra_tokens < len(ends):
            yield first, first + extra_tokens, float(probabilities[first, extra_tokens])


def _answer_texts(label: Any) -> Iterator[str]:
    """Yield the texts of a label: one text, a list of them, or SQuAD's mappings with `text`."""
    if isinstance(label, Mapping):
        if "text" not in label:
            raise BadInput("its answer has no text. Give the answers as texts.")
        yield from _answer_texts(label["text"])
    elif isinstance(label, (list, tuple)):
        for part in label:
            yield from _answer_texts(part)
    elif str(label).strip():
        if str(label).startswith(("{'", '{"', "['", '["', "[{")):
            raise BadInput("its answers are a list that was saved as text. Save the data as JSON Lines or Parquet.")
        yield str(label)
