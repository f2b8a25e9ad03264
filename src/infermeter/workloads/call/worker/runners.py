"""Starts a runner on a program that was built in this process, and sets a runner up for real inputs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from infermeter.core.building.program import Built
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import Exports, Starts, runtime_of
from infermeter.runtimes.runner import Runner, on_inputs
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Job, Prepared

if TYPE_CHECKING:
    from infermeter.core.building.feeding import Feed
    from infermeter.core.worker.judging.judge import Judge


def start(job: Job, built: Built) -> Runner:
    """Start the case's runtime on a built program, or raise `Unsupported` if that runtime only runs exports."""
    runtime = runtime_of(built.case)
    if not isinstance(runtime, Starts):
        raise Unsupported(f"The {built.case.runtime} runtime cannot run this model. Leave --runtime out.")
    # A runtime that can also export takes the cache as a third argument.
    cache = [job.open_cache()] if isinstance(runtime, Exports) else []
    runner: Runner = runtime.start(built.case, built.program, *cache)
    return runner


def start_on_inputs(job: Job, built: Built, inputs: Inputs) -> Runner:
    """Start the case's runtime on a built program, with these inputs in place of its own."""
    return start(job, replace(built, program=on_inputs(built.program, inputs)))


def setup_of(built: Built, runner: Runner, conversion: Conversion | None) -> Setup:
    """Return all that building, starting and converting have reported about a program that runs in this process."""
    return built.setup.merged(runner.setup).merged(conversion.setup if conversion else Setup())


def with_real_inputs(job: Job, prepared: Prepared, feed: Feed | None) -> Prepared:
    """Return the prepared case set up to time and judge the real inputs of `feed`, or unchanged if there are none."""
    if not feed:
        return prepared
    from infermeter.core.building.shape_warmup import warming_shapes

    def judge() -> Judge:
        # Timing needs neither of these.
        from infermeter.core.worker.judging.judge import Judge
        from infermeter.core.worker.judging.models import CallModel

        return Judge(job, CallModel(job, prepared.runner, feed), prepared.runner.context)

    runner = prepared.runner
    may_meet_cold_shapes = len(feed.batches.index.shapes) > 1 or runner.compilations
    if may_meet_cold_shapes and not job.case.instances:
        runner = warming_shapes(runner)
    return replace(prepared, runner=runner, sequence=feed.calls(), judge=judge)
