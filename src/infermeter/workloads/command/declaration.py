"""Declares the workload of `--command`, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import declared, option
from infermeter.core.spec.parts import SamplingDefaults, Workload, default_sampling

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The word that stands for MODEL where `--command` is given.
ANY_COMMAND = "command"


@dataclass(frozen=True)
class CommandOptions:
    """The case options for timing a whole command."""

    command: str | None = option(
        "line",
        "Time this whole command in place of a MODEL. {NAME} stands for a value of --set.",
        "COMMAND",
        changes=("work",),
    )
    prepare: str | None = option("line", "Run this before each run of --command, untimed.", "COMMAND", needs="command")


def _command_error(case: Case) -> str | None:
    """Return what is wrong with a case that has `--command`, with the remedy; or None."""
    if case.model != ANY_COMMAND:
        return f"--command takes the place of a model. Leave {case.model} out, or put it into the command."
    for name in case.params:
        placeholder = "{" + name + "}"
        if placeholder not in f"{case.command} {case.prepare}":
            return f"--set {name} would do nothing. Write {placeholder} in the command."
    return None


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for a command. Each run is a fresh process, so one run is enough of a warm-up."""
    return replace(default_sampling(case, compared), warm_after=0.0)


WORKLOAD = Workload(
    "program",
    "infermeter.workloads.command.worker",
    options=declared(CommandOptions),
    chosen_by="command",
    objection=_command_error,
    refusal="{flag} does not go with --command.",
    remedy="Put it into the command.",
    sampling_defaults=_sampling_defaults,
    unchecked="what a command prints is not compared",
    without_findings=("memory_grows",),
)
