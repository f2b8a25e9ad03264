"""What the layers of a torch module take and give, and a way to give them other inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import leaves, map_tensors
from infermeter.runtimes.torch.wrapping import Forward, modules_of, replaced
from infermeter.sources.program import Inputs
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.worker.errors import Seen, Tap


def _is_float(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_floating_point())


def _copies(value: Any) -> list[Any]:
    """A later layer may write into them."""
    found = (each.detach().to_dense() for _, each in leaves(value) if _is_float(each))
    return [each.to("cpu", torch.promote_types(each.dtype, torch.float32), copy=True).numpy() for each in found]


def _swapped(value: Any, arrays: Iterator[Any]) -> Any:
    def swap(own: Any) -> Any:
        array = next(arrays, None) if _is_float(own) else None
        return own if array is None or array.shape != own.shape else torch.tensor(array).to(own.device, own.dtype)

    return map_tensors(value, swap)


def tap(job: Job, built: Built, layers: list[dict[str, Any]]) -> Tap:
    runner, modules = call.start(job, built), modules_of(built.program.function)

    def run(inputs: Inputs, fed: Mapping[str, list[Any]]) -> dict[str, Seen]:
        seen: dict[str, Seen] = {}
        waiting, inside = {path: iter(arrays) for path, arrays in fed.items()}, False

        def watching(path: str, forward: Forward) -> Forward:
            def watch(*args: Any, **kwargs: Any) -> Any:
                nonlocal inside
                if inside:  # a shared module is part of the layer that calls it
                    return forward(*args, **kwargs)
                if path in waiting:
                    args, kwargs = _swapped((args, kwargs), waiting[path])
                seen.setdefault(path, Seen()).inputs.extend(_copies((args, kwargs)))
                inside = True
                try:
                    output = forward(*args, **kwargs)
                finally:
                    inside = False
                seen[path].outputs.extend(_copies(output))
                return output

            watch.__wrapped__ = forward  # type: ignore[attr-defined]
            return watch

        entries = [(each["path"], modules[path]) for each in layers for path in each["entries"] if path in modules]
        assert runner.call_on
        with runner.context(), replaced([(module, watching(path, module.forward)) for path, module in entries]):
            # The model may write into its inputs, and they are used again.
            runner.call_on(map_tensors(inputs, lambda each: each.clone() if torch.is_tensor(each) else each))()
        return seen

    return run
