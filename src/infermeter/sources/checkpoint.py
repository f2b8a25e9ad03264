"""Loads the weights of `--checkpoint` into a module. No code in the file is run."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, import_optional
from infermeter.sources.program import is_module

#: The keys under which training scripts keep the weights, the likeliest first.
_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net", "module")
_MAX_NESTING_DEPTH = 2
#: Matches what torch.compile and data-parallel wrappers add to each weight's name.
_WRAPPER_PREFIXES = re.compile(r"^(module\.)+|_orig_mod\.")


def check(path: str) -> None:
    """Raise `UsageError` if the checkpoint file does not exist."""
    if not Path(path).is_file():
        raise UsageError(f"--checkpoint: there is no file {path}. Check the path.")


def load_into(model: Any, file: str) -> None:
    """Load a checkpoint file's weights into a torch module.

    The file must hold every weight in the right shape, and no other. Otherwise some other model would be measured.
    """
    path = Path(file)
    model_state = model.state_dict(keep_vars=True) if is_module(model) else {}
    if not model_state:
        raise UsageError("--checkpoint needs a torch.nn.Module with weights, and this is none. Leave it out.")
    file_state = _best_matching_state(path, model_state)
    mismatches = _mismatches(model, model_state, file_state)
    if mismatches:
        raise UsageError(f"{path.name} does not fit {type(model).__name__}: {'; '.join(mismatches)}. Check --set.")
    model.load_state_dict(file_state, strict=False)


def _best_matching_state(path: Path, model_state: dict[str, Any]) -> dict[str, Any]:
    """Return the state dict in a checkpoint file that shares the most names with the model's."""
    candidates = [variant for state in _state_dicts(_read_file(path)) for variant in _naming_variants(state)]
    if not candidates:
        raise UsageError(f"{path.name} holds no tensors by name. Save them with torch.save(model.state_dict(), FILE).")
    best = max(candidates, key=lambda state: len(model_state.keys() & state.keys()))
    return {name: value for name, value in best.items() if name in model_state or hasattr(value, "shape")}


def _read_file(path: Path) -> Any:
    """Return the contents of a safetensors or `torch.save` file. Anything but weights is refused."""
    import torch

    try:
        if path.suffix == ".safetensors":
            return import_optional("safetensors.torch", "torch").load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:
        pickled_class = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and pickled_class:
            raise UsageError(
                f"{path.name} holds a {pickled_class[1]}, and reading that could run code. "
                "Save only the weights: torch.save(model.state_dict(), FILE)."
            ) from None
        if "TorchScript" in str(error):
            raise UsageError(
                f"{path.name} is a TorchScript model. Give it as the MODEL, without --checkpoint."
            ) from None
        if "can't allocate memory" in str(error):
            raise
        raise UsageError(
            f"{path.name} cannot be read as weights ({type(error).__name__}). "
            "Give a whole file that torch.save or safetensors wrote."
        ) from None


def _state_dicts(contents: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield each mapping in a checkpoint's contents that holds tensors, and so may be the weights."""
    if not isinstance(contents, Mapping) or depth > _MAX_NESTING_DEPTH:
        return
    if any(hasattr(value, "shape") for value in contents.values()):
        yield {name: value for name, value in contents.items() if isinstance(name, str)}
    for key in dict.fromkeys((*_USUAL_KEYS, *contents)):
        yield from _state_dicts(contents.get(key), depth + 1)


def _naming_variants(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a state dict as it is, then without wrappers' prefixes, then the part under each top-level name.

    The parts matter because a trainer keeps the model as one of its attributes.
    """
    yield state
    unwrapped = {_WRAPPER_PREFIXES.sub("", name): tensor for name, tensor in state.items()}
    yield unwrapped
    prefixes = dict.fromkeys(name.partition(".")[0] + "." for name in unwrapped if "." in name)
    for prefix in prefixes:
        yield {name.removeprefix(prefix): tensor for name, tensor in unwrapped.items() if name.startswith(prefix)}


def _mismatches(model: Any, model_state: dict[str, Any], file_state: dict[str, Any]) -> list[str]:
    """Return a phrase for each way in which a file's weights do not fit the model: missing, extra or misshapen."""
    mismatches = []
    # A tied weight is stored once, so weights are compared by identity and not by name.
    loaded_ids = {id(model_state[name]) for name in file_state if name in model_state}
    missing = [
        name
        for name, weight in model_state.items()
        if id(weight) not in loaded_ids and not name.endswith("num_batches_tracked")
    ]
    if missing:
        mismatches.append(f"it lacks {_first_and_count(missing)}")
    buffers = dict(model.named_buffers())
    extra = [name for name in file_state if name not in model_state and name not in buffers]
    if extra:
        mismatches.append(f"the model lacks {_first_and_count(extra)}")
    shape_mismatch = _first_shape_mismatch(model_state, file_state)
    if shape_mismatch:
        mismatches.append(shape_mismatch)
    return mismatches


def _first_shape_mismatch(model_state: dict[str, Any], file_state: dict[str, Any]) -> str | None:
    """Describe the first weight whose shape in the file differs from the model's, or return None."""
    import torch

    for name, stored in file_state.items():
        weight = model_state.get(name)
        if not torch.is_tensor(weight) or torch.nn.parameter.is_lazy(weight):
            continue
        file_shape = list(getattr(stored, "shape", ()))
        model_shape = list(model_state[name].shape)
        if file_shape != model_shape:
            return f"its {name} is {file_shape}, and the model's {model_shape}"
    return None


def _first_and_count(names: list[str]) -> str:
    """Abbreviate a list of names for a message, as in `fc.weight and 3 more`."""
    if len(names) == 1:
        return names[0]
    return f"{names[0]} and {len(names) - 1} more"
