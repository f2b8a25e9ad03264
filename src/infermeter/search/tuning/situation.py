"""What `tune` must know of a model and of this machine, to say what is worth trying."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.planning.sides import settle
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.completing import completed
from infermeter.core.spec import registry
from infermeter.core.spec.candidates import Situation
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Describe, FindTraits
from infermeter.core.spec.settings import Rules, SamplingSettings, View
from infermeter.devices.cpu import host
from infermeter.errors import UsageError

_BFLOAT16 = re.compile(r"\b(avx512_bf16|amx_bf16|bf16)\b")


def _has_bfloat16() -> bool:
    with suppress(OSError):
        return bool(_BFLOAT16.search(Path("/proc/cpuinfo").read_text()))
    return False


def situation_of(pool: Pool | LivePool, case: Case, goal: str) -> tuple[Situation, int, set[str]]:
    """With the bytes of the weights, and the packages that are installed."""
    has_data = bool(case.data)
    live = [] if isinstance(pool, Pool) else [case.model]
    case = replace(case, data=None, column={}, max_inputs=None, metric=None, calibration=None, sort_by_length=False)
    case = settle([[replace(case, pad_to=None, limit={}, instances=None, batch_wait=None)]], [], live)[0][0][0]
    case = completed(Plan([Group((case,), ("",), ([],))], SamplingSettings(), Rules(), View()), live).groups[0].cases[0]
    if not (live or registry.source_of(case).module):
        raise UsageError(f"tune cannot change how {case.model} runs. Compare its settings with --vs.")
    try:
        if isinstance(pool, Pool):
            recipe = pool.recipe(case)
            pool.forks.start_servers([recipe])
            traits = pool.forks.ask_once(recipe.environment, recipe.imports(), FindTraits(recipe.task))
            packages = pool.forks.ask_once(recipe.environment, recipe.imports(), Describe())["packages"]
        else:
            traits, packages = pool.ask_untimed(case, FindTraits), pool.environment(case)["packages"]
    except Failure as failure:
        where = f" (at {failure.error.where[-1]})" if failure.error.where else ""
        raise UsageError(f"{case.model} cannot be loaded: {failure.error.message}{where}. Fix that first.") from None
    on_gpu = case.device not in (None, "cpu")
    known = Situation(goal, on_gpu, on_gpu or _has_bfloat16(), host.default_threads(), has_data)
    return replace(known, **traits.facts), traits.weight_bytes, set(packages)  # type: ignore[arg-type]
