"""The worker's side of one call of a whole model."""

from __future__ import annotations

import json
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from infermeter.core.building.program import Built, build, survey_quantization
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.runtimes.interface import Exports, is_native, runtime_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.interface import load_source
from infermeter.workloads.call.worker import exporting, runners
from infermeter.workloads.call.worker.exporting import export as export
from infermeter.workloads.call.worker.exporting import start_exported as start_exported
from infermeter.workloads.call.worker.exporting import unpack as unpack
from infermeter.workloads.call.worker.memory_check import memory_shortage
from infermeter.workloads.call.worker.pipeline_steps import PipelineSampler
from infermeter.workloads.call.worker.runners import setup_of as setup_of
from infermeter.workloads.call.worker.runners import start as start
from infermeter.workloads.call.worker.used_up_state import StateWatch
from infermeter.workloads.interface import Job, Prepared

_USED_UP_REMEDY = "Return that state as an input, which is then copied for each call, or make it inside the call."


def check(source: str, case: Case, free: int) -> str | None:
    """Raise `UsageError` if the source refuses the case. If it surely needs over `free` bytes, return why."""
    load_source(source).check(case)
    return memory_shortage(source, case, free)


def convert(job: Job, inputs: Path) -> Conversion:
    """Export the model if its runtime needs that. Otherwise only find out what quantising does to it, if asked."""
    if is_native(job.case) or not isinstance(runtime_of(job.case), Exports):
        return Conversion(survey_quantization(job, for_later=_float_output_file(job)))
    return Conversion(export=exporting.export(job, build(job, fingerprint=True), inputs))


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Load the case's export, or else build its model and start its runtime, ready for the first call."""
    if conversion and conversion.export:
        return exporting.start_exported(job, conversion.export)
    built = build(job, fingerprint)
    program = built.program
    job.announce("setup")
    runner = runners.start(job, built)
    float_output = _float_output_file(job)
    if float_output and float_output.exists():
        from infermeter.runtimes.torch.quantization import with_own_error

        runner = with_own_error(runner, float_output)
    restart = None
    if built.case.runtime == "python":
        # A plain callable may bring in a framework only with its first call, whose device must be waited for.
        watch = StateWatch(program, _USED_UP_REMEDY)
        runner = watch.for_first_call(runner)
        restart = partial(_restart_watched, job, built, watch)

    example = (program.args, program.kwargs)
    is_users_callable = not (program.identity or program.sequence or built.feed or program.marks is not None)
    has_users_inputs = is_users_callable and any(example)
    prepared = Prepared(
        runner,
        runners.setup_of(built, runner, conversion),
        restart=restart,
        sequence=program.sequence,
        inputs=example if is_users_callable else None,
        may_be_factory=job.live and not has_users_inputs and _has_name(program.function),
        example=example,
        runner_on=partial(runners.start_on_inputs, job, built),
    )
    if program.marks is not None:
        prepared = replace(prepared, sampler=PipelineSampler(program.marks))
    return runners.with_real_inputs(job, prepared, built.feed)


def _float_output_file(job: Job) -> Path | None:
    """Return the file for a model's output from before quantising, if the case's calls can be compared with that."""
    if not job.case.is_quantized or job.case.train or job.case.train_mode:
        return None
    key = json.dumps(job.case.given(), sort_keys=True, default=str).encode()
    return Path(job.staging, f"float-output-{zlib.crc32(key):08x}")


def _restart_watched(job: Job, built: Built, watch: StateWatch) -> Runner:
    """Start a plain callable anew after its first call, with the audit that refuses used-up state."""
    return watch.for_later_calls(runners.start(job, built))


def _has_name(function: object) -> bool:
    """Return whether a callable has a name of its own, which a lambda or a callable object has not."""
    name: str = getattr(function, "__name__", "")
    return name.isidentifier()
