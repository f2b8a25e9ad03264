"""Lets the shapes of a sweep take turns round by round, so that they meet the same noise, and can share a process."""

from __future__ import annotations

import json
import math
from collections.abc import Generator, Iterator, Sequence
from functools import partial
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
_MAX_SHAPES_IN_TURNS = 8
#: In its first rounds a shape has a process to itself, which is where its memory and its first call are read.
_ROUNDS_ALONE = 2


def split_into_turn_takers(plan: Plan, groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Yield the groups in order, in lists whose members take turns.

    Those are neighbours that have one side each and differ only in their sizes. Any other group is a list of its own.
    """
    for _, neighbours in groupby(groups, partial(_key_without_sizes, plan)):
        shapes = list(neighbours)
        # The fewest lists that keep to the limit, of about equal length.
        list_count = math.ceil(len(shapes) / _MAX_SHAPES_IN_TURNS)
        length = math.ceil(len(shapes) / list_count)
        for start in range(0, len(shapes), length):
            yield shapes[start : start + length]


def _key_without_sizes(plan: Plan, group: Group) -> object:
    """Return a value that is equal for groups that may take turns with each other."""
    if not _can_take_turns(group):
        return id(group)
    options = {name: value for name, value in group.cases[0].given().items() if name not in SIZES}
    return json.dumps(options, sort_keys=True), plan.settings(group)


def _can_take_turns(group: Group) -> bool:
    """Return whether a group has one side, of a known size, whose workload allows turns."""
    case = group.cases[0]
    if len(group.cases) > 1 or case.batch == MAX_BATCH:
        return False
    return control_of(case.workload).takes_turns_with_other_shapes(case)


def _can_share_worker(case: Case) -> bool:
    """Return whether a case's runtime, options, source and workload all allow other shapes in the same worker."""
    if case.runtime not in (None, USUAL_RUNTIME):
        return False
    given = case.given()
    if not all(option.shareable for name, option in registry.options().items() if name in given):
        return False
    return registry.source_of(case).shares_load and control_of(case.workload).shares_worker_with_other_shapes()


def take_turns(loops: list[Loop], pool: Pool) -> Generator[tuple[int, Outcome], None, None]:
    """Run loops a round at a time in turn, and yield each one's index and outcome as it ends.

    On Ctrl-C, those that have had enough rounds for an interval end at once.
    """
    running = dict(enumerate(loops))
    round_count = 0
    try:
        while running:
            # A larger shape leaves a larger heap behind, on which a smaller one would run faster than alone.
            for index in sorted(running, key=lambda index: loops[index].sides[0].call):
                loop = loops[index]
                shares_worker = round_count >= _ROUNDS_ALONE and _can_share_worker(loop.sides[0].case)
                with pool.sharing(shares_worker):
                    is_last_round = loop.take_round()
                if is_last_round:
                    del running[index]
                    yield index, loop.end()
            pool.end_shared()
            round_count += 1
    except KeyboardInterrupt:
        if round_count >= FIRST_LOOK:
            for index, loop in running.items():
                yield index, loop.outcome()
        raise
    finally:
        for loop in loops:
            loop.close()
        pool.end_shared()
