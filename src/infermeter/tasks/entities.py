"""Token classification. The answer is a text's entities, and it is judged by F1 over whole entities."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy

from infermeter.tasks.common.class_names import ClassNames, class_key
from infermeter.tasks.common.scores import softmax
from infermeter.tasks.interface import LABEL_COLUMNS, BadInput, Model, Prepared, Reply, Score, Task

_OUTSIDE = "O"
#: A tag's prefix says whether its word begins, is inside, ends or is all of an entity.
_PREFIXED_TAG = re.compile(r"([BIELSU])[-_](.+)")
#: The windows of a long text share this part of their tokens, so that each word is seen with its surroundings.
_OVERLAP_SHARE = 0.25


class _Word(NamedTuple):
    """Where a word lies in the text, and which token of which window gives its tag."""

    start: int
    end: int
    window: int
    token: int


@dataclass(frozen=True)
class _Sentence:
    """A text with its words."""

    text: str
    words: list[_Word]


def entity_spans(tags: Sequence[str], groups_words: bool = True) -> Iterator[tuple[str, int, int]]:
    """Yield the type, the first word and the last word of each entity, for tags in IO, IOB, BIOES or BILOU.

    Without `groups_words` each word is an entity of its own, as parts of speech are.
    """
    entity_type = ""
    first = 0
    for position, tag in enumerate([*tags, _OUTSIDE]):
        match = _PREFIXED_TAG.fullmatch(tag)
        prefix, word_type = match.groups() if match else ("I" if groups_words else "S", tag)
        if entity_type and (word_type != entity_type or prefix in "BSU"):
            yield entity_type, first, position - 1
            entity_type = ""
        if not entity_type and tag != _OUTSIDE:
            entity_type = word_type
            first = position
        if entity_type and prefix in "ELSU":
            yield entity_type, first, position
            entity_type = ""


def _word_spans(words: Sequence[str]) -> list[tuple[int, int]]:
    """Return where each word begins and ends once the words are joined by spaces."""
    spans = []
    start = 0
    for word in words:
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans


def _keys(entities: list[dict[str, Any]]) -> set[tuple[int, int, str]]:
    """Return what must be equal for two entities to match: their place and their type."""
    return {(entity["start"], entity["end"], class_key(entity["entity_group"])) for entity in entities}


class Entities(Task):
    """Answers with a list of `{"entity_group": "PER", "word": "Ada", "start": 0, "end": 3, "score": 0.99}`.

    An input is a text, or a list of its words. A word gets the tag of its first token.
    """

    name = "entities"
    has_classes = True
    takes_lists = True
    label_columns = ("ner_tags", "ner", "tags", *LABEL_COLUMNS)

    @cached_property
    def classes(self) -> ClassNames:
        """The model's tags."""
        return ClassNames(self.settings.labels)

    @cached_property
    def _groups_words(self) -> bool:
        """Whether the tags mark entities, which may span words, and not parts of speech."""
        return any(tag == _OUTSIDE or _PREFIXED_TAG.fullmatch(tag) for tag in self.settings.labels)

    @cached_property
    def _needs_spaces(self) -> bool:
        """Whether the tokenizer keeps a word's space in its first token, as RoBERTa's does."""
        pre_tokenizer = self.texts.fast.pre_tokenizer
        return pre_tokenizer is not None and b"ByteLevel" in pre_tokenizer.__getstate__()

    def input_column(self, row: Mapping[str, Any]) -> str | None:
        """Return the column of words, which the tags belong to, where a row has the whole text too."""
        return next((name for name in ("tokens", "words") if isinstance(row.get(name), list)), None)

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Prepare an input. A text that has a tag for each word is split at its spaces."""
        return self.prepare(given.split() if label is not None and isinstance(given, str) else given)

    def prepare(self, given: Any) -> Prepared:
        """Tokenise a text or its words, in as many windows as it needs."""
        is_words = isinstance(given, list) and all(isinstance(word, str) for word in given)
        if not is_words and not isinstance(given, str):
            raise BadInput("it is neither a text nor a list of words. Give one of those.")
        fed = [f" {word}" for word in given] if is_words and self._needs_spaces else given
        overlap = int((self.settings.max_tokens or 0) * _OVERLAP_SHARE)
        windows = self.texts.windows(fed, overlap=overlap, is_words=is_words)
        text = " ".join(given) if is_words else given
        word_numbers = [encoding.word_ids for encoding in windows] if is_words else _word_numbers(text, windows)
        spans = dict(enumerate(_word_spans(given))) if is_words else _spans_in_text(text, windows, word_numbers)
        words = [
            _Word(*spans[number], *place) for number, place in sorted(_first_tokens(windows, word_numbers).items())
        ]
        return Prepared(list(map(self.texts.piece_of, windows)), _Sentence(text, words))

    def read_label(self, label: Any, given: Any) -> list[dict[str, Any]]:
        """Return the entities of a label, which has a tag for each word."""
        words = given.split() if isinstance(given, str) else given
        tags = label.split() if isinstance(label, str) else label
        if not isinstance(tags, list) or len(tags) != len(words):
            raise BadInput(f"its {len(words)} words need a label each. Give those, or --column label=none.")
        names = [self._tag_name(tag) for tag in tags]
        return [entity for entity, _ in self._entities(" ".join(words), _word_spans(words), names)]

    def _tag_name(self, tag: Any) -> str:
        """Return a tag in the model's spelling. Data may mark an entity's ends in another scheme than the model."""
        match = _PREFIXED_TAG.fullmatch(str(tag))
        if match and not self.classes.has(tag):
            for known in (f"I-{match[2]}", f"B-{match[2]}", match[2]):
                if self.classes.has(known):
                    return str(tag)
        return self.settings.labels[self.classes.number(tag)]

    def _entities(
        self, text: str, spans: Sequence[tuple[int, int]], tags: Sequence[str]
    ) -> Iterator[tuple[dict[str, Any], slice]]:
        """Yield the entities that these tags mark in a text, each with the range of its words."""
        for entity_type, first, last in entity_spans(tags, self._groups_words):
            start, end = spans[first][0], spans[last][1]
            entity = {"entity_group": entity_type, "word": text[start:end], "start": start, "end": end}
            yield entity, slice(first, last + 1)

    def answer(self, prepared: Prepared, model: Model) -> list[dict[str, Any]]:
        """Return the entities. The score of each is the mean probability of its words' tags."""
        sentence: _Sentence = prepared.context
        if not sentence.words:
            return []
        windows = [softmax(model.outputs(piece).get("logits")) for piece in prepared.pieces]
        probabilities = numpy.array([windows[word.window][word.token] for word in sentence.words])
        tags = [self.settings.labels[number] for number in probabilities.argmax(-1)]
        confidences = probabilities.max(-1)
        spans = [(word.start, word.end) for word in sentence.words]
        entities = self._entities(sentence.text, spans, tags)
        return [{**entity, "score": float(confidences[words].mean())} for entity, words in entities]

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Count the entities that each side finds, and those of them that have the right place and type."""
        ours, theirs = _keys(baseline.answer), _keys(candidate.answer)
        score = Score()
        score.add_agreement(ours == theirs)
        shared = len(ours & theirs)
        score.add_matches("entity_f1_to_baseline", len(ours), (len(ours), len(ours)), (len(theirs), shared))
        true_entities = baseline.answer if baseline.label is None else baseline.label
        for entity_type in {entity["entity_group"] for entity in true_entities}:
            wanted = _keys([entity for entity in true_entities if entity["entity_group"] == entity_type])
            score.classes[entity_type] = [wanted <= ours, wanted <= theirs]
        if baseline.label is None:
            return score
        truth = _keys(baseline.label)
        score.add_matches("entity_f1", len(truth), (len(ours), len(ours & truth)), (len(theirs), len(theirs & truth)))
        types_by_start = [
            {entity["start"]: entity["entity_group"].upper() for entity in entities}
            for entities in (baseline.label, baseline.answer, candidate.answer)
        ]
        score.picks = [[types.get(start, "") for types in types_by_start] for start in types_by_start[0]]
        return score

    def show(self, answer: list[dict[str, Any]]) -> str:
        """Return the entities with their types, as in `Ada (PER), Oslo (LOC)`."""
        return ", ".join(f"{entity['word']} ({entity['entity_group']})" for entity in answer) or "none"


def _word_numbers(text: str, windows: list[Any]) -> list[list[int | None]]:
    """Return the number of the word that each token of each window belongs to, or None for a special token.

    Some tokenizers take a whole text for one word, so a space begins a new word too.
    """
    tokens = {
        token for encoding in windows for token in zip(encoding.word_ids, encoding.offsets) if token[0] is not None
    }
    numbers = {}
    number, last_word, last_end = -1, None, 0
    for word, (start, end) in sorted(tokens):
        follows_space = any(letter.isspace() for letter in text[last_end : start + 1])
        if word != last_word or follows_space:
            number += 1
        numbers[word, (start, end)] = number
        last_word, last_end = word, end
    return [list(map(numbers.get, zip(encoding.word_ids, encoding.offsets))) for encoding in windows]


def _first_tokens(windows: list[Any], word_numbers: list[list[int | None]]) -> dict[int, tuple[int, int]]:
    """Map each word's number to the window and the position of its first token, where that is furthest from an edge."""
    ranks: dict[int, tuple[int, int]] = {}
    places = {}
    for window, (encoding, word_ids) in enumerate(zip(windows, word_numbers)):
        offsets = encoding.offsets
        for token, word in enumerate(word_ids):
            if word is None or (token and word_ids[token - 1] == word):
                continue
            # A window may begin in the middle of a word. The earlier token is the word's first.
            rank = (-offsets[token][0], min(token, len(word_ids) - 1 - token))
            if word not in ranks or rank > ranks[word]:
                ranks[word] = rank
                places[word] = (window, token)
    return places


def _spans_in_text(text: str, windows: list[Any], word_numbers: list[list[int | None]]) -> dict[int, tuple[int, int]]:
    """Map the number of each word that the tokenizer found in a text to where it begins and ends, without spaces."""
    spans: dict[int, tuple[int, int]] = {}
    for encoding, word_ids in zip(windows, word_numbers):
        for word, (start, end) in zip(word_ids, encoding.offsets):
            if word is not None:
                known_start, known_end = spans.get(word, (start, end))
                spans[word] = (min(start, known_start), max(end, known_end))
    return {word: (end - len(text[start:end].lstrip()), end) for word, (start, end) in spans.items()}
