"""One step of training: forward with a loss, backward, and the optimiser."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from infermeter.core.building.program import build
from infermeter.core.exchange.tensors import is_torch_tensor, leaves
from infermeter.core.spec.messages import Conversion, Parts, Samples, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import (
    Sampler,
    has_room,
    samples_with_parts,
)
from infermeter.errors import Unsupported
from infermeter.sources.program import Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared

check, convert = call.check, call.convert

# The same batch comes again and again, and the weights must stay in their usual range.
_LEARNING_RATE = 1e-6
_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
_PHASES = ("forward_pass", "backward_pass", "optimizer_step")


def _labels(program: Program) -> dict[str, Any]:
    """For the tasks whose own loss takes a class for each token or sample."""
    import torch

    inputs, task = program.kwargs, program.facts.get("task")
    if not inputs or "labels" in inputs or "labels" not in inspect.signature(program.function.forward).parameters:
        return {}
    first = next(iter(inputs.values()))
    if task in ("text-classification", "image-classification", "audio-classification", "multiple-choice"):
        return {"labels": torch.zeros(len(first), dtype=torch.int64)} if program.function.config.num_labels > 1 else {}
    if task == "token-classification":
        return {"labels": torch.zeros_like(inputs["input_ids"])}
    tokens = inputs.get("decoder_input_ids", inputs.get("input_ids"))
    return (
        {"labels": tokens}
        if tokens is not None and ("generation" in str(task) or task == "fill-mask" or "decoder_input_ids" in inputs)
        else {}
    )


def _loss(output: Any) -> tuple[Any, str]:
    tracked = {path: each for path, each in leaves(output) if is_torch_tensor(each) and each.requires_grad}
    own = tracked.get("loss", tracked.get(""))
    if own is not None and not own.dim():
        return own, "the model's own"
    if not tracked:
        raise Unsupported("No output depends on a parameter, so there is nothing to train. Leave --train out.")
    return sum(each.float().square().mean() for each in tracked.values()), "the mean square of the outputs"


class _StepSampler(Sampler):
    """Times each training step, and its three phases."""

    def __init__(self, step: Callable[[], tuple[Any, list[float]]]) -> None:
        """`step` returns the loss, and the clock at its start and after each phase."""
        self._step = step

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take steps for as long as the block has room."""
        step_seconds: list[float] = []
        parts: Parts = {phase: [] for phase in _PHASES}
        while has_room(wanted, step_seconds):
            _, marks = self._step()
            step_seconds.append(marks[-1] - marks[0])
            for phase, start, end in zip(_PHASES, marks, marks[1:]):
                parts[phase].append([end - start])
        return samples_with_parts(step_seconds, parts)


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    import torch

    from infermeter.runtimes.torch import running as eager
    from infermeter.runtimes.torch_compile import running as torch_compile

    built = build(job, fingerprint)
    case, program = built.case, built.program
    if not is_module(program.function) or not (
        weights := [p for p in program.function.parameters() if p.requires_grad]
    ):
        raise Unsupported("Only a torch.nn.Module with parameters can be trained. Return (module, inputs).")
    job.announce("setup")
    program = replace(program, kwargs={**program.kwargs, **_labels(program)})
    # Only the forward pass runs under autocast, and its casts must not outlive a step.
    runner = eager.start(replace(case, autocast=None), program, inferring=False)
    device, model = torch.device(runner.setup.facts["device"]), program.function
    if case.ranks:
        model = torch.nn.parallel.DistributedDataParallel(model, static_graph=True)
    if case.runtime == "torch-compile":
        model, runner = torch_compile.targeted(case)(model), torch_compile.watched(case, runner)
    args, kwargs = eager.move((program.args, program.kwargs), device)
    forward, wait = Program(model, args, kwargs).bound(), runner.device.wait
    optimizer = getattr(torch.optim, _OPTIMIZERS[case.optimizer or "adamw"])(weights, lr=_LEARNING_RATE)
    facts: dict[str, Any] = {"trained_parameters": sum(each.numel() for each in weights)}

    def step() -> tuple[Any, list[float]]:
        marks = [perf_counter()]
        with eager.autocast(case.autocast, device):
            loss, facts["loss"] = _loss(forward())
        marks.append(_after(wait))
        loss.backward()
        marks.append(_after(wait))
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach(), [*marks, _after(wait)]

    review, audit = runner.review, eager.auditor(case, Program(program.function, args, kwargs).bound(), device)
    runner = replace(
        runner,
        call=lambda: step()[0],
        review=lambda phase: review(phase).merged(Setup(facts, used={"optimizer": case.optimizer or "adamw"})),
        audit=audit,
    )
    return Prepared(runner, call.setup_of(built, runner, conversion), sampler=_StepSampler(step))


def _after(wait: Callable[[], Any]) -> float:
    wait()
    return perf_counter()
