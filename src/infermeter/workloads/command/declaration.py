"""Declares the workload of `--command`, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import (
    declared,
    option,
)
from infermeter.core.spec.parts import Workload, usual_sampling

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: Stands for MODEL where `--command` is given.
ANY_COMMAND = "command"


@dataclass(frozen=True)
class CommandOptions:
    command: str | None = option(
        "line", "Time this whole command in place of a MODEL. {NAME} stands for a value of --set.", "COMMAND",
        changes=("work",),
    )  # fmt: skip
    prepare: str | None = option("line", "Run this before each run of --command, untimed.", "COMMAND", needs="command")


def _against_a_command(case: Case) -> str | None:
    if case.model != ANY_COMMAND:
        return f"--command takes the place of a model. Leave {case.model} out, or put it into the command."
    for name in (name for name in case.params if f"{{{name}}}" not in f"{case.command} {case.prepare}"):
        return f"--set {name} would do nothing. Write {{{name}}} in the command."
    return None


WORKLOAD = Workload(
    "program",
    "infermeter.workloads.command.worker",
    options=declared(CommandOptions),
    chosen_by="command",
    objection=_against_a_command,
    refusal="{flag} does not go with --command.",
    remedy="Put it into the command.",
    pace=lambda case, compared: replace(usual_sampling(case, compared), warm_after=0.0),
    unchecked="what a command prints is not compared",
    without_findings=("memory_grows",),
)
