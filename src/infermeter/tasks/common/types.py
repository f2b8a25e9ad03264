"""The plain data that tasks pass around, and the errors that they raise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

#: The input that holds the decoder's tokens, in a model with an encoder.
DECODER_INPUT = "decoder_input_ids"
#: The usual names of a column of labels.
LABEL_COLUMNS = ("label", "labels", "gold_label", "target", "class", "category", "sentiment", "ner_tags", "tags", "y")


class BadInput(ValueError):
    """An input or a label is of no use to the model. The message names the fault and the remedy."""


class CannotAnswer(Exception):
    """The model's answers cannot be made or compared, whatever the input. The message says why."""


@dataclass
class Settings:
    """What a task must know of a model, beside the tokenizer or processor in its folder. It is plain JSON data."""

    #: What the model takes: `text`, `image`, `audio` or `arrays`.
    reads: str = "text"
    #: The names of the arrays that the model takes.
    inputs: list[str] = field(default_factory=list)
    #: The names of its outputs, where its runtime gives them without names.
    outputs: list[str] = field(default_factory=list)
    #: The names of its classes, in the order of their numbers.
    labels: list[str] = field(default_factory=list)

    #: Texts are cut to this many tokens.
    max_tokens: int | None = None
    pad_token: int = 0
    mask_token: int | None = None
    pads_left: bool = False
    cuts_left: bool = False
    vocabulary_size: int | None = None
    #: It is false for an export that lacks the input which tells two texts apart.
    takes_pairs: bool = True
    #: Whether the tokenizer exists only as code in transformers, and has no `tokenizer.json`.
    has_slow_tokenizer: bool = False
    #: Whether transformers removes spaces before punctuation from the texts that this tokenizer decodes.
    tidies_spaces: bool = False
    trust_remote_code: bool = False

    #: The name of the transformers class that prepares images or sound.
    processor: str = ""
    #: Images are resized to a square of this side, in place of the processor's own size.
    image_size: int | None = None
    #: The length of the window of sound that the model takes, if that is fixed.
    window_seconds: float | None = None

    #: The model's generation config, with the keys of `generation_config.json`.
    generation: dict[str, Any] = field(default_factory=dict)
    #: The most tokens that the decoder has positions for.
    max_positions: int | None = None
    #: Settings that only one task reads.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Piece:
    """One row of a batch. Most inputs are one piece, but a long text or clip, or a list of passages, is several."""

    #: NumPy arrays by the names of the model's inputs. Each has a batch axis of size 1.
    arrays: dict[str, Any]
    #: The number of its tokens or audio samples.
    length: int = 0
    #: The duration of a piece of sound.
    seconds: float = 0.0
    #: Whether the arrays are a whole batch already, and so are not stacked with others.
    is_whole_call: bool = False


@dataclass
class Prepared:
    """One input, ready for the model."""

    pieces: list[Piece]
    #: What the task needs to turn outputs into an answer, such as where each token lies in the text.
    context: Any = None
    #: Whether a part of the input was left out to fit the model.
    was_cut: bool = False
    #: Whether its answer takes a pass of the model for each token.
    is_decoded: bool = False


@dataclass
class Padding:
    """How pieces of different lengths are put into one batch."""

    #: Maps each input that may be padded to the value that pads it.
    values: dict[str, float] = field(default_factory=dict)
    is_left: bool = False
    #: What a piece's length counts: `tokens`, `samples`, or nothing.
    unit: str = ""
    #: One piece's output is taken to have an entry for each token only if it has at least this many axes.
    token_axes: int = 2


@dataclass
class Outputs:
    """What a model gave for one piece or for one batch."""

    #: NumPy arrays by name, in the model's order. They may share the runtime's memory.
    arrays: dict[str, Any]
    #: Python's own numbers and texts, which only a user's callable returns.
    values: list[Any] = field(default_factory=list)

    def get(self, name: str, position: int = 0) -> Any:
        """Return the array with this name, or else the one at this position, as some exports have other names."""
        if name in self.arrays:
            return self.arrays[name]
        if position >= len(self.arrays):
            raise CannotAnswer(f"the model has no output {name}")
        return list(self.arrays.values())[position]

    def row(self) -> Any:
        """Return a copy of the only array, or a mapping of copies by name if there are several."""
        copies = {name: array.copy() for name, array in self.arrays.items()}
        return next(iter(copies.values())) if len(copies) == 1 else copies
