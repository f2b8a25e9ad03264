"""One untimed call, to learn what an operator runs on, what it writes, and how much work it does."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, leaves
from infermeter.core.spec.messages import Probe
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import is_module, module_weights
from infermeter.workloads.op.worker import backward
from infermeter.workloads.op.worker.inputs import copy_of, is_same, restore, writable

_ZEROS = "An input is all zeros, on which hardware and libraries can run at another speed. Fill it with random values."


def _library(arrays: list[Any]) -> str | None:
    if any(map(is_torch_tensor, arrays)):
        return "torch"
    jax = sys.modules.get("jax")
    return "jax" if jax and any(isinstance(each, jax.Array) for each in arrays) else None


def _device(arrays: list[Any], told: str | None) -> str:
    torch = sys.modules.get("torch")
    placed = [str(each.device) for each in arrays if is_torch_tensor(each) and each.device.type != "cpu"]
    if not arrays and torch:
        from infermeter.devices.torch_devices import place_in_use

        placed += [str(each) for each in [place_in_use()] if each.type != "cpu"]
    jax = sys.modules.get("jax")
    on_jax = (device for each in arrays if jax and isinstance(each, jax.Array) for device in each.devices())
    placed += [f"cuda:{device.id}" for device in on_jax if device.platform != "cpu"]
    return placed[0] if placed else "cpu" if arrays else told or "cpu"


def _dtype(arrays: list[Any]) -> str | None:
    """That of the largest floating array, or else of the largest."""
    ranked = sorted(arrays, key=lambda each: ("float" in str(each.dtype), _bytes(each)))
    return str(ranked[-1].dtype).removeprefix("torch.") if ranked else None


def _bytes(array: Any) -> int:
    if is_torch_tensor(array):
        from infermeter.runtimes.torch.counting import bytes_of

        return bytes_of([array])
    return int(array.nbytes)


def _is_zeros(array: Any, largest: int) -> bool:
    """A vector beside something larger may well be a bias."""
    matters = len(array.shape) > 1 or (len(array.shape) == 1 and _bytes(array) >= largest)
    return "float" in str(array.dtype) and matters and _bytes(array) > 0 and not array.any()


def take(built: Built) -> tuple[Probe, dict[str, Any], dict[str, str]]:
    """With the work that was counted, and findings."""
    program, inputs = built.program, list(tensor_inputs(built.program).values())
    weights = list(module_weights(program.function)) if is_module(program.function) else []
    held = writable(program)
    before = [copy_of(each) for each in held]
    counter: Any = None
    if any(map(is_torch_tensor, (*inputs, *weights, *held))):
        from infermeter.runtimes.torch.counting import Counter

        counter = Counter()
    with counter or nullcontext():
        outputs = [leaf for _, leaf in leaves(program.bound()()) if is_tensor(leaf)]
    written = [index for index, pair in enumerate(zip(held, before)) if not is_same(*pair)]
    for index in written:  # a live object's inputs are the user's
        restore(held[index], before[index])
    arrays = [*inputs, *weights, *filter(is_tensor, held), *outputs]
    device, library = _device(arrays, program.facts.get("device")), _library(arrays)
    library = library or ("torch" if device != "cpu" and "torch" in sys.modules else None)
    work: dict[str, Any] = {}
    if backward.is_ours(built):
        call = backward.of(program, library, bool(written)).bound()
        call()
        counter = counter and type(counter)()
        with counter or nullcontext():
            call()
    elif inputs and outputs and (not counter or counter.kernels):
        captured = [each for each in held if counter and id(each) in counter.taken]
        read = {id(each): each for each in (*inputs, *weights, *captured)}.values()
        sizes = (counter.bytes_read([each]) if is_torch_tensor(each) else _bytes(each) for each in read)
        work["bytes"] = sum(sizes) + sum(map(_bytes, outputs))
    if counter and (counter.uncounted or counter.flops):
        work.update({"uncounted": counter.uncounted[0]} if counter.uncounted else {"flops": counter.flops})
    unwritten = (each for index, each in enumerate(held) if index not in written and is_tensor(each))
    largest = max(map(_bytes, arrays), default=0)
    findings = {"zero_inputs": _ZEROS} if any(_is_zeros(each, largest) for each in unwritten) else {}
    dtype, made = program.facts.get("dtype"), _dtype([*inputs, *weights] or arrays)
    # A factory's word holds unless its floating arrays show that it did not honour it.
    dtype = made if made and ("float" in made or not dtype) and (inputs or not dtype) else dtype
    return Probe(library, device, dtype, written), work, findings
