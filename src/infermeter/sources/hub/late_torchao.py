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

_IMPORTER = "transformers.quantizers.quantizer_torchao"
_IMPORTED = "torchao.prototype.safetensors.safetensors_support"


def _flatten(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module(_IMPORTED).flatten_tensor_state_dict(*args, **kwargs)


def put_off_torchao() -> None:
    if _IMPORTED in sys.modules:
        return
    sys.modules[_IMPORTED] = ModuleType(_IMPORTED)
    vars(sys.modules[_IMPORTED])["flatten_tensor_state_dict"] = _flatten
    try:
        with suppress(ImportError):  # another version wants more, and imports it in the usual way later
            importlib.import_module(_IMPORTER)
    finally:
        del sys.modules[_IMPORTED]
