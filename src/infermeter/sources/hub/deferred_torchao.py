"""Keeps transformers from importing torchao before it needs it.

That import opens the GPU, after which a process cannot fork. Each worker would then import everything, and read the
weights from disk, for itself. transformers wants one function of it, and only for saving.
"""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

_TRANSFORMERS_MODULE = "transformers.quantizers.quantizer_torchao"
_TORCHAO_MODULE = "torchao.prototype.safetensors.safetensors_support"


def _flatten_lazily(*args: Any, **kwargs: Any) -> Any:
    """Import torchao now, and call its real `flatten_tensor_state_dict`."""
    return importlib.import_module(_TORCHAO_MODULE).flatten_tensor_state_dict(*args, **kwargs)


def defer_torchao_import() -> None:
    """Import transformers' torchao quantiser against a stub, so that torchao itself is imported only on first use."""
    if _TORCHAO_MODULE in sys.modules:
        return
    stub = ModuleType(_TORCHAO_MODULE)
    vars(stub)["flatten_tensor_state_dict"] = _flatten_lazily
    sys.modules[_TORCHAO_MODULE] = stub
    try:
        with suppress(ImportError):  # Another version wants more of torchao, and imports it in the usual way later.
            importlib.import_module(_TRANSFORMERS_MODULE)
    finally:
        del sys.modules[_TORCHAO_MODULE]
