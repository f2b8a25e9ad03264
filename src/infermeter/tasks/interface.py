"""The interface of a task. A new task is a subclass of `Task`, and needs only the names that this module exports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

from infermeter.tasks.common.decoders import Decoder
from infermeter.tasks.common.media import ImageEncoder, SoundEncoder
from infermeter.tasks.common.texts import TextEncoder
from infermeter.tasks.common.types import (
    LABEL_COLUMNS,
    BadInput,
    CannotAnswer,
    Outputs,
    Padding,
    Piece,
    Prepared,
    Settings,
)

__all__ = [
    "LABEL_COLUMNS",
    "BadInput",
    "CannotAnswer",
    "Model",
    "Outputs",
    "Piece",
    "Prepared",
    "Reply",
    "Score",
    "Settings",
    "Task",
]


class Model(Protocol):
    """A model on any runtime, as a task uses it. Pieces are batched and padded behind it."""

    def outputs(self, piece: Piece) -> Outputs:
        """Return the outputs of one forward pass on this piece, without the batch axis and without padding."""

    def decoder(self, piece: Piece, guess: Sequence[int] = ()) -> Decoder:
        """Return what continues this piece token by token. A right `guess` of the tokens can make that quicker."""

    def logits_along(self, piece: Piece, tokens: list[int], first: int) -> tuple[int, Any]:
        """Feed these tokens to the decoder, and return a position with the logits from there on.

        The position is `first`, unless the model is measured on fewer tokens than these.
        """


@dataclass
class Reply:
    """All that is needed to score one side on one input."""

    answer: Any
    #: The label as `Task.read_label` gave it, or None.
    label: Any = None
    #: Anything else that scoring needs, such as the probabilities behind the answer.
    evidence: Any = None


@dataclass
class Score:
    """How the baseline and a candidate did on one input."""

    #: Maps a measure's name to the baseline's sum, the candidate's sum, and the count of what is summed.
    measures: dict[str, list[float]] = field(default_factory=dict)
    #: A measure of the whole set, such as F1, also has here what each side adds to it, such as its matches.
    statistics: dict[str, list[list[float]]] = field(default_factory=dict)
    #: Maps each class of the input to whether the baseline got it right, and whether the candidate did.
    classes: dict[str, list[bool]] = field(default_factory=dict)
    #: Each entry holds a label's class, the baseline's choice and the candidate's. No class at all is an empty name.
    picks: list[list[str]] = field(default_factory=list)

    def add(self, measure: str, baseline: float, candidate: float, count: float = 1) -> None:
        """Add a measure that is a mean. With a `count`, the two scores are sums over that many tokens or words."""
        if count:
            self.measures[measure] = [float(baseline), float(candidate), float(count)]

    def add_agreement(self, is_same: bool) -> None:
        """Note whether the two sides gave the same answer."""
        self.add("agreement", 1, is_same)

    def add_statistics(self, measure: str, baseline: Sequence[float], candidate: Sequence[float], loss: float) -> None:
        """Add this input's part in a measure of the whole set. `loss` ranks it among the worst inputs."""
        self.add(measure, loss, 0)
        self.statistics[measure] = [list(map(float, baseline)), list(map(float, candidate))]

    def add_matches(self, measure: str, truth: int, baseline: tuple[int, int], candidate: tuple[int, int]) -> None:
        """Add this input's part in an F1. Each side gives how many things it found, and how many of those are right."""
        counts = [[2 * right, found + truth] for found, right in (baseline, candidate)]
        baseline_f1, candidate_f1 = (doubled / total if total else 1.0 for doubled, total in counts)
        self.add_statistics(measure, counts[0], counts[1], loss=baseline_f1 - candidate_f1)


class Task:
    """What a kind of model is for. A subclass overrides `answer` and `score`, and any other step that differs."""

    name: ClassVar[str]
    #: A plug-in's task names the transformers task whose head it needs, such as `text-classification`.
    head: ClassVar[str] = ""
    #: The name of a measure of its own that `score` adds. It is a mean, higher is better, and the verdict rests on it.
    metric: ClassVar[str] = ""
    #: The names of the columns in which its labels are looked for. The earlier name wins.
    label_columns: ClassVar[tuple[str, ...]] = LABEL_COLUMNS
    #: Whether an empty label has a meaning, such as that nothing is to be found.
    allows_empty_label: ClassVar[bool] = False
    #: Whether its labels name classes, so that the name of a file's folder is one.
    has_classes: ClassVar[bool] = False
    #: Whether a list of texts in the data stays a list. Otherwise it is taken for words, which are joined.
    takes_lists: ClassVar[bool] = False
    #: Whether each input has two parts, so that the second of a row's two cells is never its label.
    takes_pairs_only: ClassVar[bool] = False
    #: Whether a row may hold a query with several passages.
    ranks: ClassVar[bool] = False
    #: Inputs of two parts in words, for a saved folder's README.
    pair_in_words: ClassVar[str] = "pairs of texts"
    #: Whether it has measures that compare an input with others, so that `add_set_measures` needs the answers.
    compares_inputs: ClassVar[bool] = False
    #: Whether the model writes its answer, so that its label is a text too.
    writes_text: ClassVar[bool] = False

    def __init__(self, folder: Path, settings: Settings) -> None:
        """`folder` holds the model's tokenizer or processor, and its other small files."""
        self.folder = folder
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a task without the tokenizer or processor that it has loaded."""
        return type(self), (self.folder, self.settings)

    @cached_property
    def texts(self) -> TextEncoder:
        """The model's tokenizer."""
        return TextEncoder(self.folder, self.settings)

    @cached_property
    def images(self) -> ImageEncoder:
        """The model's image processor."""
        return ImageEncoder(self.folder, self.settings)

    @cached_property
    def sounds(self) -> SoundEncoder:
        """The model's feature extractor for sound."""
        return SoundEncoder(self.folder, self.settings)

    def _encoder(self) -> TextEncoder | ImageEncoder | SoundEncoder:
        """Return the encoder for the kind of input that the model takes."""
        if self.settings.reads == "image":
            return self.images
        return self.sounds if self.settings.reads == "audio" else self.texts

    def padding(self) -> Padding:
        """Return how the pieces of different inputs are put into one batch."""
        return self._encoder().padding()

    def packages(self) -> list[str]:
        """Return the distributions that preparing and answering import, for a saved folder's `requirements.txt`."""
        return self._encoder().packages()

    def scoring_modules(self, is_labelled: bool) -> list[str]:
        """Return the modules that `score` imports, so that a missing one is reported before anything is measured."""
        return []

    def prepare(self, given: Any) -> Prepared:
        """Turn an input into the model's arrays, or raise `BadInput`."""
        return self._encoder().encode(given)

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Prepare an input for timing and judging, where that depends on its label. The label may be None."""
        return self.prepare(given)

    def input_column(self, row: Mapping[str, Any]) -> str | None:
        """Return the column of a row that this task reads in preference to the usual ones, if there is one."""
        return None

    def expects_label_beside(self, input_column: str) -> bool:
        """Return whether a label is looked for beside the inputs of the column with this name."""
        return True

    def study_labels(self, labels: Iterator[Any]) -> None:
        """Adapt the settings to all the data's labels, before any is read. A blank one is an empty text."""

    def label_in_columns(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the cells of a row that together are its label, for data that spreads a label over columns."""
        return {}

    def read_label(self, label: Any, given: Any) -> Any:
        """Return the label of the input `given` in the form that `score` needs, or raise `BadInput`."""
        return label

    def answer(self, prepared: Prepared, model: Model) -> Any:
        """Run the model on one prepared input, and return the answer that its users see."""
        raise NotImplementedError

    def predicts_answers(self) -> bool:
        """Return whether a saved folder's `predict` gives the answers, and not outputs such as logits."""
        return True

    def collect(self, answers: list[Any]) -> Any:
        """Return several answers as a saved folder's `predict` gives them."""
        return answers

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Answer an input that is to be scored. A candidate is also given the baseline's reply to it."""
        return Reply(self.answer(prepared, model), label)

    def check_label(self, reply: Reply, label: Any) -> None:
        """Raise `BadInput` if a label cannot score answers like this one. Only some tasks learn that so late."""

    def unscored(self, reply: Reply) -> tuple[list[Any], list[Any]]:
        """Return the arrays and the plain values of an output that `score` ignores, though its users may not."""
        return [], []

    def study(self, replies: Iterator[Reply]) -> None:
        """Adapt the settings to the baseline's first labelled replies. The model runs only for those that are read."""

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Compare two sides' replies to one input with its label. Without one, the baseline's answer stands in."""
        raise NotImplementedError

    def add_set_measures(self, scores: list[Score], answers: list[tuple[Any, Any]]) -> None:
        """Add measures that compare an input with others. `answers` holds both sides' answers for each score."""

    def show(self, answer: Any) -> str:
        """Return an answer as a person reads it."""
        return str(answer)

    def show_label(self, label: Any) -> str:
        """Return a label, as `read_label` gave it, as a person reads it."""
        return self.show(label)
