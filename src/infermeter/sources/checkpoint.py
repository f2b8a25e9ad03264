"""Weights from a file, into a module. Nothing in the file is run."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, needed
from infermeter.sources.program import is_module

#: Where training scripts keep the weights, the likeliest first.
_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net", "module")
_DEEPEST = 2
# What torch.compile and data-parallel wrappers add to each name.
_WRAPPERS = re.compile(r"^(module\.)+|_orig_mod\.")


def check(path: str) -> None:
    if not Path(path).is_file():
        raise UsageError(f"--checkpoint: there is no file {path}. Check the path.")


def _read(path: Path) -> Any:
    import torch

    try:
        if path.suffix == ".safetensors":
            return needed("safetensors.torch", "torch").load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (held := re.search(r"GLOBAL (\S+)", str(error))):
            raise UsageError(
                f"{path.name} holds a {held[1]}, and reading that could run code. "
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


def _states(stored: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Each mapping in the file that may be the weights."""
    if isinstance(stored, Mapping) and depth <= _DEEPEST:
        if any(hasattr(each, "shape") for each in stored.values()):
            yield {name: each for name, each in stored.items() if isinstance(name, str)}
        for key in dict.fromkeys((*_USUAL_KEYS, *stored)):
            yield from _states(stored.get(key), depth + 1)


def _spellings(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """As it is, without wrappers, and each part of it: a trainer keeps the model as one of its attributes."""
    yield state
    yield (bare := {_WRAPPERS.sub("", name): each for name, each in state.items()})
    for part in dict.fromkeys(name.partition(".")[0] for name in bare if "." in name):
        yield {name[len(part) + 1 :]: each for name, each in bare.items() if name.startswith(f"{part}.")}


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")


def load_into(model: Any, file: str) -> None:
    """Every weight must be there and fit, and no other: else the result would be of some other model."""
    path = Path(file)
    if not is_module(model) or not (own := model.state_dict(keep_vars=True)):
        raise UsageError("--checkpoint needs a torch.nn.Module with weights, and this is none. Leave it out.")
    import torch

    found = [each for state in _states(_read(path)) for each in _spellings(state)]
    if not found:
        raise UsageError(f"{path.name} holds no tensors by name. Save them with torch.save(model.state_dict(), FILE).")
    state = max(found, key=lambda each: len(own.keys() & each.keys()))
    state = {name: each for name, each in state.items() if name in own or hasattr(each, "shape")}
    loaded = {id(own[name]) for name in state if name in own}  # a tied weight is stored once
    missing = [name for name in own if id(own[name]) not in loaded and not name.endswith("num_batches_tracked")]
    faults = [f"it lacks {_some(missing)}"] if missing else []
    if extra := [name for name in state if name not in own and name not in dict(model.named_buffers())]:
        faults.append(f"the model lacks {_some(extra)}")
    for name in (
        name for name in state if torch.is_tensor(own.get(name)) and not torch.nn.parameter.is_lazy(own[name])
    ):
        if (theirs := list(getattr(state[name], "shape", ()))) != list(own[name].shape):
            faults.append(f"its {name} is {theirs}, and the model's {list(own[name].shape)}")
            break
    if faults:
        raise UsageError(f"{path.name} does not fit {type(model).__name__}: {'; '.join(faults)}. Check --set.")
    model.load_state_dict(state, strict=False)
