"""Wraps a torch program as exporters want it, with only tensors in and out, and identifies it for the cache."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from infermeter.core.exchange.tensors import digest, leaves, map_tensors
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, is_module, module_weights

_BUILT_IN_NAMESPACES = ("aten", "higher_order")


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """A module that takes a program's `tensor_inputs` by position, and returns its output's tensors in order."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        if not is_module(program.function):
            raise Unsupported(
                "only a torch.nn.Module can be converted, and the factory returned a plain callable. "
                "Return (module, inputs), or leave --runtime out."
            )
        self.model = program.function
        self._example_inputs = (program.args, program.kwargs)
        self.eval()

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        """Call the model with these tensors in place of the example's, and return its output's tensors as a tuple."""
        remaining_tensors = iter(tensors)
        args, kwargs = map_tensors(self._example_inputs, lambda _: next(remaining_tensors))
        output = self.model(*args, **kwargs)
        return tuple(leaf for _, leaf in leaves(output) if torch.is_tensor(leaf))


def program_key(program: Program) -> dict[str, Any]:
    """Return what identifies a program's computation, for a cache key. The caller adds shapes where they matter."""
    flat_module = FlatModule(program)
    inputs = tensor_inputs(program)
    return {
        "code": program.identity or _trace_digest(flat_module, tuple(inputs.values())),
        "weights": digest(module_weights(flat_module)),
        "inputs": {name: str(tensor.dtype) for name, tensor in inputs.items()},
        "torch": torch.__version__,
    }


def _trace_digest(flat_module: FlatModule, inputs: tuple[Any, ...]) -> str:
    """Trace the module, and return a hash of its graph, its constants and its input shapes.

    A factory may depend on any file or variable, so only what it really computes can identify it.
    """
    try:
        with torch.no_grad():
            exported = torch.export.export(flat_module, inputs, strict=False)
            namespaces = (getattr(node.target, "namespace", "aten") for node in exported.graph.nodes)
            if any(namespace not in _BUILT_IN_NAMESPACES for namespace in namespaces):
                exported = exported.run_decompositions()  # a user's operator may be made of others, by any code
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"torch.export cannot trace this module: {cause} Use --runtime torch.") from error
    graph_code = [module.code for module in exported.graph_module.modules() if hasattr(module, "code")]
    constants_digest = digest(constant for constant in exported.constants.values() if torch.is_tensor(constant))
    shapes = [tuple(tensor.shape) for tensor in inputs]
    return hashlib.sha256(repr((graph_code, constants_digest, shapes)).encode()).hexdigest()
