"""The base of everything that watches the operators which torch dispatches."""

from __future__ import annotations

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class DispatchWatcher(TorchDispatchMode):  # type: ignore[misc]
    """A context in which `__torch_dispatch__` sees each operator that torch dispatches."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False. Otherwise the first use of a watcher imports the compiler, which takes seconds."""
        return False


def is_wrapper_subclass(tensor_or_type: Any) -> bool:
    """Return whether this is a tensor that is made of inner tensors, as a quantised weight is, or the type of one."""
    return hasattr(tensor_or_type, "__tensor_flatten__")  # torch has no base class for them.
