"""One call of a whole model."""

from __future__ import annotations

import json
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.building.program import Built, build, converted, on_host, quantization
from infermeter.core.exchange.tensors import read_tensors, write_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact, Conversion, Export
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import Exports, Starts, is_native, runtime_of
from infermeter.runtimes.runner import Runner, on_inputs, tensor_inputs
from infermeter.sources.interface import load_source
from infermeter.sources.program import Inputs
from infermeter.workloads.call.worker.pipeline_steps import PipelineSampler
from infermeter.workloads.call.worker.used_up_state import StateWatch
from infermeter.workloads.interface import Job, Prepared

if TYPE_CHECKING:
    from infermeter.core.building.feeding import Feed

_USED_UP_REMEDY = "Return that state as an input, which is then copied for each call, or make it inside the call."


def check(source: str, case: Case, free: int) -> str | None:
    load_source(source).check(case)
    if source != "hub":
        return None
    from infermeter.sources.hub import memory_estimate as room

    return room.shortage(case, free)


def convert(job: Job, inputs: Path) -> Conversion:
    if is_native(job.case) or not isinstance(runtime_of(job.case), Exports):
        return Conversion(quantization(job, for_later=_float_output(job)))
    return Conversion(export=export(job, build(job, fingerprint=True), inputs))


def _float_output(job: Job) -> Path | None:
    """Where a quantised case keeps what it gave before, if its own calls can be compared with that."""
    if not job.case.is_quantized or job.case.train or job.case.train_mode:
        return None
    key = json.dumps(job.case.given(), sort_keys=True, default=str).encode()
    return Path(job.staging, f"float-output-{zlib.crc32(key):08x}")


def export(job: Job, built: Built, inputs: Path) -> Export | None:
    """None for a program that its runtime starts as it is."""
    if not isinstance(runtime := runtime_of(built.case), Exports):
        return None
    job.announce("export")
    program = on_host(built.program)
    if (artifact := runtime.convert(built.case, program, job.open_cache())) is None:
        return None
    write_tensors(inputs, tensor_inputs(program))
    batching = built.feed.batches.batching if built.feed else None
    return Export(Artifact(artifact.data, converted(built, artifact.setup)), str(inputs), built.case.threads, batching)


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    if conversion and conversion.export:
        return start_exported(job, conversion.export)
    built = build(job, fingerprint)
    job.announce("setup")
    runner = start(job, built)
    if (kept := _float_output(job)) and kept.exists():
        from infermeter.runtimes.torch.quantization import with_own_error

        runner = with_own_error(runner, kept)
    restart = None
    if built.case.runtime == "python":
        # A plain callable may bring in a framework only with its first call, whose device must be waited for.
        watch = StateWatch(built.program, _USED_UP_REMEDY)
        runner = watch.for_first_call(runner)
        restart = partial(_restart, job, built, watch)
    program = built.program
    is_users = not (program.identity or program.sequence or built.feed or program.marks is not None)
    inputs = (program.args, program.kwargs) if is_users else None
    may_be_factory = job.live and not any(inputs or ()) and getattr(program.function, "__name__", "<").isidentifier()
    prepared = Prepared(runner, setup_of(built, runner, conversion), restart, program.sequence, inputs, may_be_factory)
    prepared = replace(prepared, example=(program.args, program.kwargs), runner_on=partial(_start_on, job, built))
    if program.marks is not None:
        prepared = replace(prepared, sampler=PipelineSampler(program.marks))
    return fed(job, prepared, built.feed)


def _restart(job: Job, built: Built, watch: StateWatch) -> Runner:
    return watch.for_later_calls(start(job, built))


def _start_on(job: Job, built: Built, inputs: Inputs) -> Runner:
    return start(job, replace(built, program=on_inputs(built.program, inputs)))


def fed(job: Job, prepared: Prepared, feed: Feed | None) -> Prepared:
    """Set up to go through real inputs, if there are any."""
    if not feed:
        return prepared
    from infermeter.core.building.feeding import warming_shapes

    def judge() -> Any:
        from infermeter.core.worker.judging import judge_calls  # it needs NumPy, which timing does not

        return judge_calls(job, prepared.runner, feed)

    varies = len(feed.batches.index.shapes) > 1 or prepared.runner.compilations
    runner = warming_shapes(prepared.runner) if varies and not job.case.instances else prepared.runner
    return replace(prepared, runner=runner, sequence=feed.calls(), judge=judge)


def setup_of(built: Built, runner: Runner, conversion: Conversion | None) -> Setup:
    """Of a program that runs in place, with what `convert` learnt of it."""
    return built.setup.merged(runner.setup).merged(conversion.setup if conversion else Setup())


def start(job: Job, built: Built) -> Runner:
    runtime = runtime_of(built.case)
    if not isinstance(runtime, Starts):
        raise Unsupported(f"The {built.case.runtime} runtime cannot run this model. Leave --runtime out.")
    more = [job.open_cache()] if isinstance(runtime, Exports) else []
    runner: Runner = runtime.start(built.case, built.program, *more)
    return runner


def unpack(case: Case, export: Export) -> tuple[Case, Artifact, dict[str, Any]]:
    """The arguments of a runtime's `load`."""
    inputs = {name: tensor.numpy().copy() for name, tensor in read_tensors(export.inputs).items()}
    return replace(case, threads=export.threads), export.artifact, inputs


def start_exported(job: Job, export: Export) -> Prepared:
    job.announce("compile")
    case, artifact, inputs = unpack(job.case, export)
    runner = runtime_of(case).load(case, artifact, inputs)

    def runner_on(other: Inputs) -> Runner:
        restarted: Runner = runtime_of(case).load(case, artifact, other[1])
        return restarted

    prepared = Prepared(runner, artifact.setup.merged(runner.setup), example=((), inputs), runner_on=runner_on)
    if not export.batching:
        return prepared
    from infermeter.core.building.feeding import exported_feed

    return fed(job, prepared, exported_feed(export.batching, inputs))
