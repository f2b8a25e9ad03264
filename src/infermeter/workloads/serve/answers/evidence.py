"""What the pass gathers for one verdict, and the verdict itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from infermeter.core.spec.messages import Answered
from infermeter.core.spec.record import Correct, Finding, Quality
from infermeter.core.text.digits import count_of
from infermeter.workloads.serve.answers.difference import Difference, compare
from infermeter.workloads.serve.answers.messages import Answer, Prompt

#: The keys under which a side's trace holds its verdicts: against the baseline, and under load against itself alone.
AGAINST_BASELINE = "answers"
UNDER_LOAD = "answers_under_load"
_MAX_SHOWN_CHARACTERS = 400
#: A server has a trait, such as telling log-probabilities, if more than this share of its answers show it.
_MIN_TELLING_SHARE = 0.25


@dataclass
class Pair:
    """The reference's answer to a prompt, and the answer that is judged against it."""

    prompt: Prompt
    reference: Answer
    other: Answer
    #: It includes any positions that were gained by continuing from the reference's prefix.
    difference: Difference = field(init=False)

    def __post_init__(self) -> None:
        """Compare the answers."""
        self.difference = Difference() if self.other.fault else compare(self.reference, self.other)

    def shown(self) -> dict[str, str]:
        """Return the prompt, both answers and where they part, as a person reads them."""
        texts = {
            "place": self.prompt.place,
            "input": self.prompt.text,
            "baseline": self.reference.text,
            "candidate": self.other.fault or self.other.text,
        }
        if self.difference.parted_at is not None:
            texts["parts_at"] = f"token {self.difference.parted_at + 1}"
        return {key: text[:_MAX_SHOWN_CHARACTERS] for key, text in texts.items()}


@dataclass(frozen=True)
class Evidence:
    """The answers that one verdict rests on."""

    pairs: list[Pair]
    #: The reference's answers beside those that it gave when it was asked again.
    repeats: list[Pair]
    #: What the prompts are called in a sentence, and what the reference is called.
    noun: str = "prompt"
    reference_name: str = "the baseline"
    #: The scores of the answered pairs' texts, and the name of the user's function if that gave them.
    text_scores: Answered | None = None
    metric_name: str = ""

    @property
    def answered(self) -> list[Pair]:
        """The pairs in which the judged side gave an answer."""
        return [pair for pair in self.pairs if not pair.other.fault]

    def describe_prompts(self, count: int) -> str:
        """Return the words for this many prompts, with how much of each answer was compared."""
        tokens = max(pair.prompt.new_tokens for pair in self.pairs)
        return f"{count_of(count, self.noun)}, for up to {count_of(tokens, 'token')} each"

    @property
    def has_probabilities(self) -> bool:
        """Whether both sides tell log-probabilities, and spell their tokens in the same way."""
        ours = [pair.reference for pair in self.answered]
        theirs = [pair.other for pair in self.answered]
        return _tell_probabilities(ours) and _tell_probabilities(theirs) and are_spelt(ours) == are_spelt(theirs)


def _tell_probabilities(answers: Sequence[Answer]) -> bool:
    """Return whether many answers come with rivals to their tokens. Some servers give only the chosen token."""
    with_rivals_count = sum(answer.has_rivals for answer in answers)
    with_text_count = sum(bool(answer.text) for answer in answers)
    return with_rivals_count > _MIN_TELLING_SHARE * with_text_count


def are_spelt(answers: Sequence[Answer]) -> bool:
    """Return whether a side's tokens usually add up to its texts. Some servers drop their spaces, or give numbers."""
    spelt_count = sum(answer.is_spelt_by_tokens for answer in answers)
    return spelt_count > _MIN_TELLING_SHARE * len(answers)


@dataclass(frozen=True)
class Verdict:
    """Whether a side's answers are the reference's, with one sentence that says why."""

    correct: Correct
    reason: str
    quality: Quality | None = None
    findings: Sequence[Finding] = ()
    #: It is False where the side was given other prompts or weights, so that nobody expects the same answers.
    is_same_question: bool = True
