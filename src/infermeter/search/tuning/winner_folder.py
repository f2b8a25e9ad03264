"""Saves the winner of `tune` as a folder, whose README gives what was measured and a command that gates it."""

from __future__ import annotations

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.request import Point, point_text
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.group_runner import secrets_of
from infermeter.core.running.save_pass import save_side
from infermeter.core.spec import registry
from infermeter.core.spec.record import Finding, Record
from infermeter.core.text.digits import option_value_text, percent
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.report.saving import readme
from infermeter.search.tuning.space import Space


def save_winner(pool: Pool | LivePool, space: Space, winner: Point, record: Record, folder: Path) -> None:
    """Write the winner to a folder. Note that in the winner's result, or add a finding to the record if it fails."""
    assert record.tuning
    plan = space.plan({}, winner) if winner else space.plan({})
    index = [result.id for result in record.results].index(record.tuning.winner)
    result = record.results[index]
    secrets = secrets_of(plan)
    gate = gate_command(space, winner, record.tuning.metric)
    write_readme = partial(readme, record, result, gate=redact_text(gate, secrets))
    try:
        saved = save_side(pool, plan.groups[0].cases[-1], folder, write_readme, {}, is_timed=True)
    except (Failure, UsageError, OSError) as error:
        message = f"The winner was measured, but not saved in {folder}: {error}"
        record.findings.append(Finding("model_not_saved", redact_text(message, secrets)))
        return
    details = redact({"folder": str(folder), **vars(saved)}, secrets)
    record.results[index] = replace(result, setup={**(result.setup or {}), "saved": details})


def gate_command(space: Space, winner: Point, metric: str | None) -> str:
    """Return a shell command that fails once a change to code or packages costs the winner its lead or its quality.

    `metric` is the one by which the winner won.
    """
    model = "bench.py:model" if space.live_names else space.baseline_case.model
    words = ["infermeter", space.request.workload.command, model]
    for name, value in redact(space.baseline_case.given()).items():
        if name in registry.options():
            words += _option_words(name, value)
    words += _correctness_words(space)
    if winner:
        words += ["--vs", _vs_argument(winner), *_gate_words(space, metric), "--fail-if-undecided"]
    else:  # the baseline won, so it can only be compared with its own past
        words += ["--git", "main", "--vs", "git=.", "--fail-if-slower", "5%"]
    return shlex.join(words)


def _gate_words(space: Space, metric: str | None) -> list[str]:
    """Return the command-line words of the gate that trips once the winner is worse than the baseline."""
    situation = space.situation
    if situation.goal == "throughput" and space.live_names and not situation.generates:
        # The command measures a factory, which can go behind a queue, where unlike batches can be compared.
        return ["--instances", "1", "--fail-if-worse", "time_per_request=0%"]
    if metric in (None, "latency"):
        return ["--fail-if-slower", "0%"]
    return ["--fail-if-worse", f"{metric}=0%"]


def _option_words(name: str, value: Any) -> list[str]:
    """Return the command-line words that give a case option this value."""
    flag = registry.flag(name)
    if value is True:
        return [flag]
    if not isinstance(value, dict):
        return [flag, option_value_text(value)]
    words = []
    for key, item in value.items():
        words += [flag, f"{key}={option_value_text(item)}"]
    return words


def _correctness_words(space: Space) -> list[str]:
    """Return the command-line words that repeat what the user allowed the outputs to lose."""
    rules = space.request.rules
    words = []
    if rules.max_drop:
        words += ["--max-drop", percent(rules.max_drop)]
    if rules.min_agreement:
        words += ["--min-agreement", percent(rules.min_agreement)]
    if space.request.sampling_settings.allow_different_outputs:
        words.append("--allow-different-outputs")
    return words


def _vs_argument(point: Point) -> str:
    """Return a point as one argument of `--vs`, with quotes around any change that holds a space."""
    changes = [point_text({axis: value}) for axis, value in point.items()]
    return " ".join(f'"{change}"' if " " in change else change for change in changes)
