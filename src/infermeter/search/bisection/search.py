"""The entry point of `bisect`: it checks the options, runs the search over commits, and stores what it found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.checkout import commit_of, commits_between, repository_root
from infermeter.core.processes.environments import model_folder
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import Delivery, Execution, execution_for
from infermeter.core.spec.record import Record
from infermeter.errors import UsageError
from infermeter.search.bisection.bisector import ENDS_ERROR_SHARE, Bisector
from infermeter.search.bisection.steps import Steps

_DEFAULT_FAIL_IF_SLOWER = "5%"


def search(model: str, options: Mapping[str, Any], good: str, bad: str, delivery: Delivery) -> Execution:
    """Find the commit after `good`, up to `bad`, that made a case worse, and return all that was measured."""
    options = _options_for_steps(options)
    plan = make_plan(model, {**options, "git": [good]}, [{"git": [bad]}])
    if len(plan.groups) > 1:
        raise UsageError("bisect follows one case, and a list makes several. Give each option one value.")
    tree = repository_root([model_folder(plan.groups[0].cases[0])])
    good_commit, bad_commit = commit_of(tree, good), commit_of(tree, bad)
    subjects = commits_between(tree, good_commit, bad_commit)
    if not subjects:
        raise UsageError(f"--good {good} is not an ancestor of --bad {bad}. Give the older revision as --good.")

    # This is the plan of the first step, by which `--resume` recognises the journal.
    ends_plan = make_plan(model, {**options, "git": good_commit}, [{"git": bad_commit}])
    execution = execution_for(replace(ends_plan, error_share=ENDS_ERROR_SHARE), delivery)
    step_delivery = replace(delivery, output=execution.journal, format="jsonl")
    with open_pool(ends_plan.sampling_settings.timeout, delivery.verbose) as pool:
        steps = Steps(model, options, step_delivery, pool, execution)
        try:
            bisection = Bisector(steps, good_commit, subjects, ends_plan.rules).run()
        except KeyboardInterrupt as interrupt:
            execution.interrupt = interrupt
            return execution
    bisection = replace(bisection, runs=[run.id for run in execution.record.runs])
    execution.store_answer(Record(bisections=[bisection]))
    return execution


def _options_for_steps(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's options with a default gate, and allowing outputs to change from commit to commit."""
    if options.get("git") or options.get("vs"):
        raise UsageError(
            "bisect picks the revisions to compare by itself. Give --good and --bad, and no --git or --vs."
        )
    step_options = {**options, "allow_different_outputs": True}
    if options.get("fail_if_slower") is None and not options.get("fail_if_worse"):
        step_options["fail_if_slower"] = _DEFAULT_FAIL_IF_SLOWER
    return step_options
