"""The worker's side of one training step: forward with a loss, backward, and the optimiser."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from infermeter.core.building.program import build
from infermeter.core.exchange.tensors import is_torch_tensor, leaves
from infermeter.core.spec.messages import Conversion, Parts, Samples, Wanted
from infermeter.core.spec.metrics import TRAINING
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler, has_room, samples_with_parts
from infermeter.errors import Unsupported
from infermeter.sources.program import Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.call.worker import runners
from infermeter.workloads.interface import Job, Prepared

# A model is checked and converted for training as it is for a plain call.
check = call.check
convert = call.convert

#: It is tiny because the same batch comes again and again, and the weights must stay in their usual range.
_LEARNING_RATE = 1e-6
_DEFAULT_OPTIMIZER = "adamw"
#: The class in `torch.optim` for each value of `--optimizer`.
_OPTIMIZER_CLASSES = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
_TASKS_WITH_ONE_CLASS = ("text-classification", "image-classification", "audio-classification", "multiple-choice")


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Build the model and its optimiser, and return a case whose call is one training step."""
    import torch

    from infermeter.runtimes.torch import running as eager
    from infermeter.runtimes.torch_compile import running as torch_compile

    built = build(job, fingerprint)
    case = built.case
    parameters = _trainable_parameters(built.program.function)
    job.announce("setup")
    program = replace(built.program, kwargs={**built.program.kwargs, **_synthetic_labels(built.program)})
    # Only the forward pass runs under autocast, and its casts must not outlive a step.
    runner = eager.start(replace(case, autocast=None), program, inferring=False)
    device = torch.device(runner.setup.facts["device"])
    model = program.function
    if case.ranks:
        model = torch.nn.parallel.DistributedDataParallel(model, static_graph=True)
    if case.runtime == "torch-compile":
        model = torch_compile.target_compiler(case)(model)
        runner = torch_compile.with_compile_review(case, runner)
    args, kwargs = eager.move((program.args, program.kwargs), device)
    forward = Program(model, args, kwargs).bound()
    wait = runner.device.wait
    optimizer_name = case.optimizer or _DEFAULT_OPTIMIZER
    optimizer = getattr(torch.optim, _OPTIMIZER_CLASSES[optimizer_name])(parameters, lr=_LEARNING_RATE)
    facts: dict[str, Any] = {"trained_parameters": sum(parameter.numel() for parameter in parameters)}

    def step() -> tuple[Any, list[float]]:
        """Train for one step. Return the loss, and the clock at the start and after each phase."""
        marks = [perf_counter()]
        with eager.autocast(case.autocast, device):
            loss, facts["loss"] = _loss_of(forward())
        marks.append(_clock_after(wait))
        loss.backward()
        marks.append(_clock_after(wait))
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach(), [*marks, _clock_after(wait)]

    runtime_review = runner.review
    runner = replace(
        runner,
        call=lambda: step()[0],
        review=lambda phase: runtime_review(phase).merged(Setup(facts, used={"optimizer": optimizer_name})),
        audit=eager.auditor(case, Program(program.function, args, kwargs).bound(), device),
    )
    return Prepared(runner, runners.setup_of(built, runner, conversion), sampler=_StepSampler(step))


class _StepSampler(Sampler):
    """Times each training step, and its three phases."""

    def __init__(self, step: Callable[[], tuple[Any, list[float]]]) -> None:
        """`step` returns the loss, and the clock at its start and after each phase."""
        self._step = step

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take steps for as long as the block has room."""
        step_seconds: list[float] = []
        parts: Parts = {phase: [] for phase in TRAINING}
        while has_room(wanted, step_seconds):
            _, marks = self._step()
            step_seconds.append(marks[-1] - marks[0])
            for phase, start, end in zip(TRAINING, marks, marks[1:]):
                parts[phase].append([end - start])
        return samples_with_parts(step_seconds, parts)


def _trainable_parameters(model: Any) -> list[Any]:
    """Return the model's parameters that need gradients, or raise `Unsupported` if it has none."""
    parameters = []
    if is_module(model):
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise Unsupported("Only a torch.nn.Module with parameters can be trained. Return (module, inputs).")
    return parameters


def _synthetic_labels(program: Program) -> dict[str, Any]:
    """Return a `labels` input for a task whose own loss takes a class for each token or sample, and else nothing."""
    import torch

    inputs = program.kwargs
    task = program.facts.get("task")
    if not inputs or "labels" in inputs or "labels" not in inspect.signature(program.function.forward).parameters:
        return {}
    if task in _TASKS_WITH_ONE_CLASS:
        if program.function.config.num_labels <= 1:  # it is a regression
            return {}
        batch = len(next(iter(inputs.values())))
        return {"labels": torch.zeros(batch, dtype=torch.int64)}
    if task == "token-classification":
        return {"labels": torch.zeros_like(inputs["input_ids"])}
    tokens = inputs.get("decoder_input_ids", inputs.get("input_ids"))
    predicts_tokens = "generation" in str(task) or task == "fill-mask" or "decoder_input_ids" in inputs
    if tokens is not None and predicts_tokens:
        return {"labels": tokens}
    return {}


def _loss_of(output: Any) -> tuple[Any, str]:
    """Return the loss of a model's output, and which loss that is: its own, or else the outputs' mean square."""
    differentiable = {path: value for path, value in leaves(output) if is_torch_tensor(value) and value.requires_grad}
    # The empty path is that of an output which is a bare tensor.
    model_loss = differentiable.get("loss", differentiable.get(""))
    if model_loss is not None and not model_loss.dim():
        return model_loss, "the model's own"
    if not differentiable:
        raise Unsupported("No output depends on a parameter, so there is nothing to train. Leave --train out.")
    return sum(tensor.float().square().mean() for tensor in differentiable.values()), "the mean square of the outputs"


def _clock_after(wait: Callable[[], Any]) -> float:
    """Wait for the device to finish, and return the clock."""
    wait()
    return perf_counter()
