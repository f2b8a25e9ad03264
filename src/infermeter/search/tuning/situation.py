"""Finds out what `tune` must know of a model and of this machine, to decide what is worth trying."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.planning.sides import assign_parts
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.file_options import with_options_from_files
from infermeter.core.spec import registry
from infermeter.core.spec.candidates import Situation
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Describe, FindTraits
from infermeter.core.spec.settings import Rules, SamplingSettings, View
from infermeter.devices.cpu import host
from infermeter.errors import UsageError

_BFLOAT16_CPU_FLAGS = re.compile(r"\b(avx512_bf16|amx_bf16|bf16)\b")


@dataclass(frozen=True)
class ModelInspection:
    """What loading the model once showed of it, and of the interpreter that runs it."""

    situation: Situation
    weight_bytes: int
    installed_packages: set[str]


def inspect_model(pool: Pool | LivePool, case: Case, goal: str) -> ModelInspection:
    """Load the model without timing it, and return what decides the candidates. Raise `UsageError` if that fails."""
    has_data = bool(case.data)
    live_names = [] if isinstance(pool, Pool) else [case.model]
    case = _case_for_loading(case, live_names)
    if not live_names and not registry.source_of(case).module:
        raise UsageError(f"tune cannot change how {case.model} runs. Compare its settings with --vs.")
    try:
        if isinstance(pool, Pool):
            recipe = pool.recipe(case)
            pool.forks.start_servers([recipe])
            traits = pool.forks.ask_once(recipe.environment, recipe.imports(), FindTraits(recipe.task))
            interpreter = pool.forks.ask_once(recipe.environment, recipe.imports(), Describe())
        else:
            traits = pool.ask_untimed(case, FindTraits)
            interpreter = pool.environment(case)
    except Failure as failure:
        location = f" (at {failure.error.where[-1]})" if failure.error.where else ""
        raise UsageError(f"{case.model} cannot be loaded: {failure.error.message}{location}. Fix that first.") from None

    on_gpu = case.device not in (None, "cpu")
    situation = Situation(
        goal=goal,
        on_gpu=on_gpu,
        has_bfloat16=on_gpu or _cpu_has_bfloat16(),
        cores=host.default_threads(),
        has_data=has_data,
    )
    situation = replace(situation, **traits.facts)  # type: ignore[arg-type]
    return ModelInspection(situation, traits.weight_bytes, set(interpreter["packages"]))


def _case_for_loading(case: Case, live_names: list[str]) -> Case:
    """Return the case without its options for real inputs and queues, and with those that its files decide."""
    case = replace(
        case,
        data=None,
        column={},
        max_inputs=None,
        metric=None,
        calibration=None,
        sort_by_length=False,
        pad_to=None,
        limit={},
        instances=None,
        batch_wait=None,
    )
    settled_groups, _ = assign_parts([[case]], [], live_names)
    group = Group(cases=(settled_groups[0][0],), changes=("",), also_changed=([],))
    plan = with_options_from_files(Plan([group], SamplingSettings(), Rules(), View()), live_names)
    return plan.groups[0].cases[0]


def _cpu_has_bfloat16() -> bool:
    """Return whether the processor has instructions for bfloat16."""
    try:
        cpu_info = Path("/proc/cpuinfo").read_text()
    except OSError:
        return False
    return bool(_BFLOAT16_CPU_FLAGS.search(cpu_info))
