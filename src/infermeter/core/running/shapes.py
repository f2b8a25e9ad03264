"""The shapes of a sweep take turns round by round, so that they meet the same noise, and can share a process."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Sequence
from itertools import groupby

from infermeter.core.measuring.loop import Loop
from infermeter.core.planning.control import control_of
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.pool import Pool
from infermeter.core.spec import registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import MAX_BATCH, SIZES, Case
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.sequential import FIRST_LOOK

#: Results are kept as each shape ends, so this bounds what a crash of the machine can cost.
_MOST_TOGETHER = 8
#: In its first rounds a shape has a process to itself, which is where its memory and its first call are read.
_ROUNDS_ALONE = 2


def in_turns(plan: Plan, groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Neighbours that have one side each and differ only in their sizes. Any other group comes alone."""

    def but_for_sizes(group: Group) -> object:
        case = group.cases[0]
        if (
            group.cases[1:]
            or case.batch == MAX_BATCH
            or not control_of(case.workload).takes_turns_with_other_shapes(case)
        ):
            return id(group)
        rest = {name: value for name, value in case.given().items() if name not in SIZES}
        return json.dumps(rest, sort_keys=True), plan.settings(group)

    for _, found in groupby(groups, but_for_sizes):
        alike = list(found)
        size = -(-len(alike) // -(-len(alike) // _MOST_TOGETHER))
        yield from (alike[at : at + size] for at in range(0, len(alike), size))


def _can_share(case: Case) -> bool:
    given = (option for name, option in registry.options().items() if name in case.given())
    is_plain = case.runtime in (None, USUAL_RUNTIME) and all(option.shareable for option in given)
    return (
        is_plain
        and registry.source_of(case).shares_load
        and control_of(case.workload).shares_worker_with_other_shapes()
    )


def take_turns(loops: list[Loop], pool: Pool) -> Generator[tuple[int, Outcome], None, None]:
    """Each loop's place and outcome, as it ends. On Ctrl-C, those that have an interval end at once."""
    running, rounds = dict(enumerate(loops)), 0
    try:
        while running:
            # A larger shape leaves a larger heap behind, on which a smaller one would run faster than alone.
            for place, loop in sorted(running.items(), key=lambda each: each[1].sides[0].call):
                with pool.sharing(rounds >= _ROUNDS_ALONE and _can_share(loop.sides[0].case)):
                    is_last = loop.take_round()
                if is_last:
                    yield place, running.pop(place).end()
            pool.end_shared()
            rounds += 1
    except KeyboardInterrupt:
        if rounds >= FIRST_LOOK:
            yield from ((place, loop.outcome()) for place, loop in running.items())
        raise
    finally:
        for loop in loops:
            loop.close()
        pool.end_shared()
