"""`tune`: the fastest configuration that is still right. It only makes plans and reads their results."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from infermeter.core.planning.request import applied, parse_request, parse_settings
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.processes.workspace import Workspace
from infermeter.core.running.execution import Delivery, Execution, execution_for
from infermeter.core.running.journal import Journal
from infermeter.core.running.save_pass import why_unfit_to_ship
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import declared
from infermeter.core.spec.record import Finding, Record, Tuning
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import NOT_FOR_TUNE, Aim, SamplingSettings
from infermeter.errors import UsageError
from infermeter.formats.destinations import Input, check_destinations, inputs_of_case
from infermeter.search.tuning.handing_over import hand_over
from infermeter.search.tuning.racing import Search
from infermeter.search.tuning.report import sentence
from infermeter.search.tuning.situation import situation_of
from infermeter.search.tuning.space import Entry, Space
from infermeter.search.tuning.steps import Steps
from infermeter.search.tuning.trials import Trial
from infermeter.sources.program import Program

_MOST_LISTED = 256


@contextmanager
def _opened(
    model: str, options: Mapping[str, Any], delivery: Delivery, live: Mapping[str, Program]
) -> Iterator[tuple[Space, Pool | LivePool]]:
    given = {name: value for name, value in options.items() if value is not None and name not in declared(Aim)}
    for name in given.keys() & {*NOT_FOR_TUNE, "vs"}:
        raise UsageError(f"tune takes no {flag(name)}. Use infermeter run for that.")
    goal, of_run = (
        parse_settings(Aim, options).goal,
        {each.name or name for name, each in registry.options_of("run").items()},
    )
    if goal == "memory" and live:
        raise UsageError("A live object shares its process, so its memory cannot be measured. Pass file.py:factory.")
    lengths = {name for name in given if name in registry.options() and name not in of_run}
    first = parse_request({name: given[name] for name in given.keys() - lengths}, [], "run")
    with ExitStack() as stack:
        pool: Pool | LivePool
        if live:
            pool = LivePool(stack.enter_context(closing(Workspace())), live)
        else:
            pool = stack.enter_context(open_pool(parse_settings(SamplingSettings, given).timeout, delivery.verbose))
        case = applied(Case(model), first.points[0])
        situation, weight_bytes, packages = situation_of(pool, case, goal)
        situation = replace(situation, generates=bool(lengths) or (situation.generates and "seq" not in given))
        request = parse_request(given, [], "generate" if situation.generates else "run")
        if len(request.points) > _MOST_LISTED:
            raise UsageError(f"These lists give {len(request.points):,} candidates, and tune takes {_MOST_LISTED}.")
        base = applied(Case(model, request.workload.name), request.points[0])
        if goal == "throughput" and not (live or situation.generates):
            base = replace(base, instances=base.instances or 1)
        yield Space(request, base, situation, weight_bytes, packages, live.keys(), bool(delivery.save)), pool


def candidates(
    model: str, options: Mapping[str, Any], delivery: Delivery, live: Mapping[str, Program]
) -> tuple[list[Entry], list[Entry]]:
    """What would be tried first; and the settings that the best of those would get."""
    with _opened(model, options, delivery, live) as (space, _):
        space.plan({})
        start = space.batched({})
        forms = [*space.listed(), *[Entry(start)] * bool(start), *space.forms(start)]
        settings = {
            str(own): replace(entry, point=own)
            for form in (Entry(start), *(each for each in forms if not each.obstacle))
            for changes in space.settings()
            for entry in space.varied(form.point, changes)
            if (own := dict(entry.point.items() - form.point.items()))
        }
        return forms, list(settings.values())


def search(
    model: str,
    options: Mapping[str, Any],
    delivery: Delivery,
    live: Mapping[str, Program],
    tell: Callable[[str], None] = lambda line: None,
) -> Execution:
    """`tell` gets a line for each candidate, as it is measured or judged."""
    budget = parse_settings(Aim, options).budget
    deadline = time.monotonic() + budget
    with _opened(model, options, delivery, live) as (space, pool):
        first = space.plan({})
        space.listed()  # which refuses a list before anything is measured
        for name in (
            name for name in ("max_drop", "min_agreement") if getattr(first.rules, name) and not space.base.data
        ):
            raise UsageError(f"{flag(name)} needs real inputs to judge. Add --data.")
        checked = replace(first, effort=replace(first.effort, cluster=None), stage="baseline")
        check_destinations(_inputs_of_lists(space), delivery.output, delivery.save)
        done = execution_for(checked, delivery, live)
        each_step = replace(delivery, output=done.journal, format="jsonl", save=None)
        steps = Steps(space, each_step, done, pool if isinstance(pool, Pool) else None, live, deadline)
        racing = Search(space, steps, budget, tell)
        unfit = None
        try:
            if (baseline := steps.baseline()).error:
                return done
            winner = racing.run(baseline)
            if delivery.save and space.situation.has_data and not winner.point:
                unfit = why_unfit_to_ship(done.record, steps.run_every_input())
        except KeyboardInterrupt as interrupt:
            done.interrupt, winner = interrupt, racing.leader()
        if not racing.baseline.result:
            return done
        tuning = replace(
            _tuning(space, racing, winner, bool(done.interrupt)), runs=[run.id for run in done.record.runs]
        )
        done.record.tunings.append(tuning)
        with closing(Journal(done.journal)) as journal:
            journal.open()
            journal.append(Record(tunings=[tuning]))
        if unfit:
            done.record.findings.append(Finding("model_not_saved", f"What you have was not saved. {unfit}"))
        elif delivery.save and not done.interrupt and winner.may_win:
            try:
                hand_over(pool, space, winner.point, done.record, delivery.save)
            except KeyboardInterrupt as interrupt:
                done.interrupt = interrupt
    return done


def _inputs_of_lists(space: Space) -> Iterator[Input]:
    """Yield the files that the other points of the user's lists read."""
    for entry in space.listed():
        yield from inputs_of_case({**space.case(entry.point).given(), "model": None})


def _tuning(space: Space, racing: Search, winner: Trial, is_stopped: bool) -> Tuning:
    assert winner.result and racing.baseline.result
    ratio, goal = winner.ratio, space.situation.goal
    is_confirmed = not is_stopped and bool(winner.point)
    measure = racing.confirmation.measure(goal) if racing.confirmation and is_confirmed else None
    trials = sorted(racing.trials, key=lambda each: (each.state in ("failed", "skipped"), each.ratio.value))
    found = Tuning(
        winner.result.id,
        winner.change,
        [each.result.id for each in racing.ties if each.result and not is_stopped],
        None if is_stopped else ratio.value,
        None if is_stopped else ratio.low,
        None if is_stopped else ratio.high,
        sentence="",
        goal=goal,
        baseline=racing.baseline.result.id,
        metric=measure.metric if measure else None,
        stopped=is_stopped or None,
        untried=racing.untried(winner) or None,
        candidates=[each.row() for each in trials],
    )
    return replace(found, sentence=sentence(found, winner.result))
