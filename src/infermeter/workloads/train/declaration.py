"""Declares the workload of `--train`, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.options import CHANGES_QUESTION, TORCH, choice, declared, option
from infermeter.core.spec.parts import Workload

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case


@dataclass(frozen=True)
class TrainOptions:
    """The case options for timing a training step."""

    train: bool = option(
        "flag",
        "Time a training step: forward, backward and optimiser.",
        sources=("hub", "factory", "live"),
        changes=CHANGES_QUESTION,
    )
    optimizer: str | None = choice("With --train: adamw (default), adam or sgd.", "NAME", "adamw adam sgd")


def _training_error(case: Case) -> str | None:
    """Return why a case cannot be trained with its options, with the remedy; or None."""
    if case.runtime not in (None, *TORCH):
        return "--train runs on torch or torch-compile. Change one of them."
    if case.is_quantized and not case.peft:
        return "--train cannot train quantised weights, so it needs --peft. Change one of them."
    if case.parallel not in (None, "data"):
        return "--train takes data-parallel ranks only. Change one of them."
    return None


WORKLOAD = Workload(
    "train",
    "infermeter.workloads.train.worker",
    analysis="infermeter.workloads.train.analysis:TrainAnalysis",
    options=declared(TrainOptions),
    objection=_training_error,
    chosen_by="train",
    refusal="{flag} does not go with --train.",
    remedy="Leave one of them out.",
    timed="training step",
    unchecked="each step changes the weights",
)
