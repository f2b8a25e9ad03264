"""Declares the workload of `--train`, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.options import (
    QUESTION,
    TORCH,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import Workload

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case


@dataclass(frozen=True)
class TrainOptions:
    train: bool = option(
        "flag", "Time a training step: forward, backward and optimiser.",
        sources=("hub", "factory", "live"), changes=QUESTION,
    )  # fmt: skip
    optimizer: str | None = choice("With --train: adamw (default), adam or sgd.", "NAME", "adamw adam sgd")


def _against_training(case: Case) -> str | None:
    if case.runtime not in (None, *TORCH):
        return "--train runs on torch or torch-compile. Change one of them."
    if case.is_quantized and not case.peft:
        return "--train cannot train quantised weights, so it needs --peft. Change one of them."
    return None if case.parallel in (None, "data") else "--train takes data-parallel ranks only. Change one of them."


WORKLOAD = Workload(
    "train",
    "infermeter.workloads.train.worker",
    analysis="infermeter.workloads.train.analysis:TrainAnalysis",
    options=declared(TrainOptions),
    objection=_against_training,
    chosen_by="train",
    refusal="{flag} does not go with --train.",
    remedy="Leave one of them out.",
    timed="training step",
    unchecked="each step changes the weights",
)
