"""The prompts and the answers that pass between the controller and the workers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.spec.messages import Answered, WorkloadMessage, WorkloadRequest

#: How many of the likeliest tokens are asked for at each position.
TOP_TOKENS = 10
#: Stands for a token without a text of its own: a special one, or a part of a character. Servers spell those apart.
NO_SPELLING = ""
_SPECIAL_TOKEN = re.compile(r"<\S{2,}>|bytes:\S+")
_PHASE = "answers"


@dataclass(frozen=True)
class Prompt(WorkloadMessage):
    """One prompt to answer."""

    #: Where it stands in its file.
    place: str
    #: The plain prompt. For a conversation, this is its last message.
    text: str
    #: The conversation, where the chat template is to be used, and the tools that the model may call.
    messages: list[dict[str, Any]] | None = None
    tools: Any = None
    #: Its reference answer, or whatever else the user's metric is given.
    label: Any = None
    #: The most tokens to write.
    new_tokens: int = 0
    #: The beginning of an answer, which the model is to continue.
    prefix: str = ""


@dataclass(frozen=True)
class Position(WorkloadMessage):
    """One token of an answer, with the likeliest tokens at its place and their probabilities."""

    token: str
    rivals: list[str]
    probabilities: list[float]

    @classmethod
    def of(cls, token: str, log_probabilities: Iterable[tuple[str, Any]]) -> Position:
        """Make a position from what a model tells. Tokens that are spelt alike count as one, and NaN is left out."""
        by_token: dict[str, float] = {}
        for rival, log_probability in log_probabilities:
            if isinstance(log_probability, (int, float)) and (probability := math.exp(min(log_probability, 0.0))) > 0:
                spelling = _spelling(rival)
                by_token[spelling] = by_token.get(spelling, 0.0) + probability
        return cls(_spelling(token), list(by_token), list(by_token.values()))

    def by_token(self) -> dict[str, float]:
        """Return the probability of each of the likeliest tokens."""
        return dict(zip(self.rivals, self.probabilities))


def _spelling(token: str) -> str:
    """Return a token's text in the form that all servers share."""
    return NO_SPELLING if "\ufffd" in token or _SPECIAL_TOKEN.fullmatch(token) else token


@dataclass(frozen=True)
class Answer(WorkloadMessage):
    """What a side wrote for one prompt, or why it wrote nothing."""

    text: str = ""
    #: This is empty if the side tells no log-probabilities.
    positions: list[Position] = field(default_factory=list)
    prompt_tokens: int | None = None
    #: Whether it has reached the asked length.
    is_cut: bool = False
    fault: str = ""
    #: Whether the fault says nothing of the model, as when a server is busy.
    may_pass: bool = False
    #: Whether the server aborted a request for it, even if another try then worked.
    was_aborted: bool = False

    @property
    def tokens(self) -> list[str]:
        """The tokens that were written."""
        return [position.token for position in self.positions]

    @property
    def has_rivals(self) -> bool:
        """Whether any position lists more than one likely token."""
        return any(len(position.rivals) > 1 for position in self.positions)

    @property
    def is_spelt_by_tokens(self) -> bool:
        """Whether its tokens add up to its text."""
        return self.text.strip() in "".join(self.tokens)


@dataclass(frozen=True)
class ListPrompts(WorkloadRequest[list[Prompt]]):
    """Return the distinct prompts of the case's `--data` or `--prompts`."""

    phase = _PHASE


@dataclass(frozen=True)
class AskPrompts(WorkloadRequest[list[Answer]]):
    """Have a prepared worker answer these prompts greedily, with this many in flight at once."""

    phase = _PHASE
    prompts: list[Prompt]
    streams: int = 1


@dataclass(frozen=True)
class ScoreTexts(WorkloadRequest[Answered]):
    """Score both sides' text for each prompt, by the case's `--metric` or else against the labels as references."""

    phase = _PHASE
    baseline: list[str]
    candidate: list[str]
    labels: list[Any]
    places: list[str]
