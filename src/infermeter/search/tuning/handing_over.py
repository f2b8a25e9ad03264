"""The winner as a folder, with what was measured and the command that gates it."""

from __future__ import annotations

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.request import Point, spelt
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.bench import secrets_of
from infermeter.core.running.save_pass import save_side
from infermeter.core.spec import registry
from infermeter.core.spec.record import Finding, Record
from infermeter.core.text.digits import percent, setting
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.report.saving import readme
from infermeter.search.tuning.space import Space


def gate_command(space: Space, point: Point) -> str:
    """It fails if a change to the code or the packages makes the winner slower, or costs it its quality."""
    words = ["infermeter", space.request.workload.command, "bench.py:model" if space.live else space.base.model]
    for name, value in redact(space.base.given()).items():
        if name in registry.options():
            pairs = [f"{key}={setting(each)}" for key, each in value.items()] if isinstance(value, dict) else [value]
            words += [word for each in pairs for word in (registry.flag(name), *[setting(each)] * (each is not True))]
    rules = space.request.rules
    for name, share in (("--max-drop", rules.max_drop), ("--min-agreement", rules.min_agreement)):
        words += [name, percent(share)] if share else []
    words += ["--allow-different-outputs"] * space.request.effort.allow_different_outputs
    if not point:
        return shlex.join([*words, "--git", "main", "--vs", "git=.", "--fail-if-slower", "5%"])
    change = " ".join(
        f'"{word}"' if " " in word else word for word in map(spelt, (dict([each]) for each in point.items()))
    )
    gate = (
        ["--fail-if-slower", "0%"]
        if space.situation.goal == "latency"
        else ["--fail-if-worse", _GATED[space.situation.goal]]
    )
    return shlex.join([*words, "--vs", change, *gate, "--fail-if-undecided"])


_GATED = {"throughput": "time_per_request=0%", "memory": "peak_memory=0%"}


def hand_over(pool: Pool | LivePool, space: Space, point: Point, record: Record, folder: Path) -> None:
    """The record is told what became of it."""
    assert record.tuning
    plan = space.plan({}, *[point] * bool(point))
    place, result = next(pair for pair in enumerate(record.results) if pair[1].id == record.tuning.winner)
    secrets = secrets_of(plan)
    describe = partial(readme, record, result, gate=redact_text(gate_command(space, point), secrets))
    try:
        saved = save_side(pool, plan.groups[0].cases[-1], folder, describe, {}, is_timed=True)
    except (Failure, UsageError, OSError) as error:
        message = f"The winner was measured, but not saved in {folder}: {error}"
        record.findings.append(Finding("model_not_saved", redact_text(message, secrets)))
    else:
        told = redact({"folder": str(folder), **vars(saved)}, secrets)
        record.results[place] = replace(result, setup={**(result.setup or {}), "saved": told})
