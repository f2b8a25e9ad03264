"""A torch program as exporters want it: tensors in, tensors out."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from infermeter.core.exchange.tensors import digest, leaves, map_tensors
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, is_module, module_weights

_TORCHS_OWN = ("aten", "higher_order")


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes the program's `tensor_inputs` by position, and returns its output's tensors in order."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        if not is_module(program.function):
            raise Unsupported(
                "only a torch.nn.Module can be converted, and the factory returned a plain callable. "
                "Return (module, inputs), or leave --runtime out."
            )
        self.model = program.function
        self._template = (program.args, program.kwargs)
        self.eval()

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        given = iter(tensors)
        args, kwargs = map_tensors(self._template, lambda _: next(given))
        return tuple(value for _, value in leaves(self.model(*args, **kwargs)) if torch.is_tensor(value))


def program_key(program: Program) -> dict[str, Any]:
    """What identifies the computation, for a cache key. The caller adds input shapes where they matter."""
    flat = Flat(program)
    inputs = tensor_inputs(program)
    return {
        "code": program.identity or _trace_digest(flat, tuple(inputs.values())),
        "weights": digest(module_weights(flat)),
        "inputs": {name: str(value.dtype) for name, value in inputs.items()},
        "torch": torch.__version__,
    }


def _trace_digest(flat: Flat, inputs: tuple[Any, ...]) -> str:
    """A factory may depend on any file or variable, so only what it really computes can identify it."""
    try:
        with torch.no_grad():
            exported = torch.export.export(flat, inputs, strict=False)
            if any(getattr(node.target, "namespace", "aten") not in _TORCHS_OWN for node in exported.graph.nodes):
                exported = exported.run_decompositions()  # a user's operator may be made of others, by any code
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"torch.export cannot trace this module: {cause} Use --runtime torch.") from error
    graphs = [module.code for module in exported.graph_module.modules() if hasattr(module, "code")]
    constants = digest(value for value in exported.constants.values() if torch.is_tensor(value))
    shapes = [tuple(value.shape) for value in inputs]
    return hashlib.sha256(repr((graphs, constants, shapes)).encode()).hexdigest()
