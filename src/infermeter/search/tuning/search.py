"""The entry points of `tune`: they check the options, run the tuner, and store and save what it found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from infermeter.core.planning.request import case_at_point, parse_request, parse_settings
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.processes.workspace import Workspace
from infermeter.core.running.execution import Delivery, Execution, execution_for
from infermeter.core.running.save_pass import why_unfit_to_ship
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import declared
from infermeter.core.spec.record import Finding, Record, Tuning
from infermeter.core.spec.settings import NOT_FOR_TUNE, QUALITY_RULES, SamplingSettings, TuneSettings
from infermeter.errors import UsageError
from infermeter.formats.destinations import Input, check_destinations, inputs_of_case
from infermeter.search.tuning.budget import Budget
from infermeter.search.tuning.report import sentence
from infermeter.search.tuning.situation import inspect_model
from infermeter.search.tuning.space import Proposal, Space
from infermeter.search.tuning.steps import Steps
from infermeter.search.tuning.trials import Trial
from infermeter.search.tuning.tuner import Tuner
from infermeter.search.tuning.winner_folder import save_winner
from infermeter.sources.program import Program

_MAX_LISTED_CANDIDATES = 256


def search(
    model: str,
    options: Mapping[str, Any],
    delivery: Delivery,
    live: Mapping[str, Program],
    log: Callable[[str], None] = lambda line: None,
) -> Execution:
    """Find the fastest configuration of a model that is still right, and return all that was measured.

    `log` gets a line for each candidate as it is measured or judged. Ctrl-C gives the best candidate so far.
    """
    budget = Budget(parse_settings(TuneSettings, options).budget, is_given=options.get("budget") is not None)
    with _open_space(model, options, delivery, live) as (space, pool):
        execution = _checked_execution(space, delivery, live)
        step_delivery = replace(delivery, output=execution.journal, format="jsonl", save=None)
        process_pool = pool if isinstance(pool, Pool) else None
        if process_pool:
            process_pool.keep_across_plans()
        steps = Steps(space, step_delivery, execution, process_pool, live)
        tuner = Tuner(space, steps, budget, log)
        unfit_reason = None
        try:
            baseline_result = steps.try_baseline()
            if baseline_result.error:
                return execution
            winner = tuner.run(baseline_result)
            if delivery.save and space.situation.has_data and winner is tuner.baseline:
                unfit_reason = why_unfit_to_ship(execution.record, steps.run_baseline_on_every_input())
        except KeyboardInterrupt as interrupt:
            execution.interrupt = interrupt
            winner = tuner.leader()
        if not tuner.baseline.result:  # it was interrupted before anything was measured
            return execution

        tuning = _summarize(tuner, winner, space.situation.goal, execution)
        execution.store_answer(Record(tunings=[tuning]))
        if unfit_reason:
            finding = Finding("model_not_saved", f"What you have was not saved. {unfit_reason}")
            execution.record.findings.append(finding)
        elif delivery.save and not execution.interrupt and winner.may_win:
            try:
                save_winner(pool, space, winner.point, execution.record, delivery.save)
            except KeyboardInterrupt as interrupt:
                execution.interrupt = interrupt
    return execution


def list_proposals(
    model: str, options: Mapping[str, Any], delivery: Delivery, live: Mapping[str, Program]
) -> tuple[list[Proposal], list[Proposal]]:
    """Return the candidates that a search would try first, and the settings that the best of those would get."""
    with _open_space(model, options, delivery, live) as (space, _):
        space.plan({})  # this refuses a baseline that is not valid
        start = space.with_batching({})
        candidates = space.listed_proposals()
        if start:
            candidates.append(Proposal(start))
        candidates += space.runtime_proposals(start)
        feasible = [candidate for candidate in candidates if not candidate.obstacle]
        return candidates, _distinct_settings(space, [Proposal(start), *feasible])


def _distinct_settings(space: Space, candidates: list[Proposal]) -> list[Proposal]:
    """Return each setting that any of the candidates would get, once, without the candidate's own changes."""
    settings = {}
    for candidate in candidates:
        for propose_values in space.settings():
            for variant in propose_values(candidate.point):
                adjustment = dict(variant.point.items() - candidate.point.items())
                if adjustment:
                    settings[str(adjustment)] = replace(variant, point=adjustment)
    return list(settings.values())


@contextmanager
def _open_space(
    model: str, options: Mapping[str, Any], delivery: Delivery, live: Mapping[str, Program]
) -> Iterator[tuple[Space, Pool | LivePool]]:
    """Check the options, start a pool of workers, load the model once, and yield the search space with that pool."""
    given = _measuring_options(options)
    goal = parse_settings(TuneSettings, options).goal
    if goal == "memory" and live:
        raise UsageError("A live object shares its process, so its memory cannot be measured. Pass file.py:factory.")
    generation_options = _generation_options(given)
    run_options = {name: value for name, value in given.items() if name not in generation_options}
    first_point = parse_request(run_options, [], "run").points[0]
    with ExitStack() as stack:
        pool: Pool | LivePool
        if live:
            pool = LivePool(stack.enter_context(closing(Workspace())), live)
        else:
            pool = stack.enter_context(open_pool(parse_settings(SamplingSettings, given).timeout, delivery.verbose))
        inspection = inspect_model(pool, case_at_point(Case(model), first_point), goal)

        # A language model is tuned on generating, unless `--seq` asks for its forward pass.
        generates = bool(generation_options) or (inspection.situation.generates and "seq" not in given)
        request = parse_request(given, [], "generate" if generates else "run")
        point_count = len(request.points)
        if point_count > _MAX_LISTED_CANDIDATES:
            raise UsageError(f"These lists give {point_count:,} candidates, and tune takes {_MAX_LISTED_CANDIDATES}.")
        baseline_case = case_at_point(Case(model, request.workload.name), request.points[0])
        if goal == "throughput" and not live and not generates:  # throughput is measured behind a queue
            baseline_case = replace(baseline_case, instances=baseline_case.instances or 1)
        space = Space(
            request=request,
            baseline_case=baseline_case,
            situation=replace(inspection.situation, generates=generates),
            weight_bytes=inspection.weight_bytes,
            installed_packages=inspection.installed_packages,
            live_names=live.keys(),
            saves_winner=bool(delivery.save),
        )
        yield space, pool


def _measuring_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given, without the goal and the budget. Refuse any that `tune` does not take."""
    given = {name: value for name, value in options.items() if value is not None and name not in declared(TuneSettings)}
    for name in given:
        if name in NOT_FOR_TUNE or name == "vs":
            raise UsageError(f"tune takes no {registry.flag(name)}. Use infermeter run for that.")
    return given


def _generation_options(given: Mapping[str, Any]) -> set[str]:
    """Return the names of the given case options that `run` does not take, such as `new_tokens`."""
    run_names = {option.name or name for name, option in registry.options_of("run").items()}
    return {name for name in given if name in registry.options() and name not in run_names}


def _checked_execution(space: Space, delivery: Delivery, live: Mapping[str, Program]) -> Execution:
    """Refuse bad lists, rules and destinations before anything is measured, and return an empty execution."""
    plan = space.plan({})
    listed = space.listed_proposals()
    for name in QUALITY_RULES:
        if getattr(plan.rules, name) and not space.baseline_case.data:
            raise UsageError(f"{registry.flag(name)} needs real inputs to judge. Add --data.")
    check_destinations(_files_read_by(space, listed), delivery.output, delivery.save)
    local_plan = replace(plan, sampling_settings=replace(plan.sampling_settings, cluster=None), stage="baseline")
    return execution_for(local_plan, delivery, live)


def _files_read_by(space: Space, proposals: list[Proposal]) -> Iterator[Input]:
    """Yield the files that the options of these proposals name, apart from the model."""
    for proposal in proposals:
        yield from inputs_of_case({**space.case(proposal.point).given(), "model": None})


def _summarize(tuner: Tuner, winner: Trial, goal: str, execution: Execution) -> Tuning:
    """Return what the search found, as the record stores it. An interrupted search has no ratio and no ties."""
    assert winner.result and tuner.baseline.result
    ranked = sorted(tuner.trials, key=lambda trial: (trial.failed_or_skipped, trial.ratio.value))
    tuning = Tuning(
        winner=winner.result.id,
        change=winner.change,
        ties=[],
        ratio=None,
        low=None,
        high=None,
        sentence="",
        goal=goal,
        baseline=tuner.baseline.result.id,
        untried=tuner.untried_changes(winner) or None,
        candidates=[trial.to_stored() for trial in ranked],
        runs=[run.id for run in execution.record.runs],
    )
    if execution.interrupt:
        tuning = replace(tuning, stopped=True)
    else:
        comparison = tuner.confirmation.goal_comparison(goal) if tuner.confirmation and winner.point else None
        tuning = replace(
            tuning,
            ties=[trial.result.id for trial in tuner.ties if trial.result],
            ratio=winner.ratio.value,
            low=winner.ratio.low,
            high=winner.ratio.high,
            metric=comparison.metric if comparison else None,
        )
    return replace(tuning, sentence=sentence(tuning, winner.result))
