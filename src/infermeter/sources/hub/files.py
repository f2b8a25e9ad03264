"""Finds a model's files: in a folder, else in the Hub cache, else on the Hub."""

from __future__ import annotations

import difflib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from infermeter.core.text.digits import quantity
from infermeter.errors import UsageError
from infermeter.sources.hub.quiet import gist, quietly
from infermeter.sources.hub.retries import patiently, status_of

_CONFIG = "config.json"
#: In the order in which transformers prefers them.
_CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WELL_KNOWN = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilgpt2",
    "facebook/bart-large-cnn",
    "facebook/detr-resnet-50",
    "facebook/wav2vec2-base-960h",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-uncased",
    "google-t5/t5-base",
    "google-t5/t5-large",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
)


@dataclass(frozen=True)
class Location:
    #: As the user spelt it.
    name: str
    #: Holds the config. For a Hub model it is a snapshot in the cache.
    folder: Path
    #: For a Hub model, the config's commit, so that the weights come from the same one.
    commit: str | None = None


def locate(model: str, revision: str | None) -> Location:
    path = Path(os.path.expanduser(model))
    if path.is_dir():
        if revision is not None:
            raise UsageError(f"--revision is for Hub models, and {model} is a folder. Leave it out.")
        if not (path / _CONFIG).is_file():
            inside = sorted(found.parent for found in path.glob(f"*/{_CONFIG}"))
            remedy = f"Did you mean {inside[0]}?" if inside else "Give a folder that save_pretrained wrote."
            raise UsageError(f"The folder {model} has no {_CONFIG}. {remedy}")
        return Location(model, path.resolve())
    if path.is_file():
        raise UsageError(f"{model} is a file. For a transformers model, give its folder: {path.parent}")
    if not _HUB_ID.fullmatch(model):
        raise UsageError(f"There is no folder {model}. {_nearest(model) or 'Check the path.'}")
    config = _cached(model, _CONFIG, revision) or _download(model, _CONFIG, revision)
    if config is None:
        raise UsageError(
            f"{model} has no {_CONFIG}, so it is not a transformers model. "
            "For a pipeline add --library diffusers; or load it in a factory (file.py:function)."
        )
    return Location(model, config.parent, config.parent.name)


def read_config(location: Location) -> dict[str, Any]:
    path = location.folder / _CONFIG
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {gist(error)} Repair it or fetch it again.") from error
    if not isinstance(config, dict):
        raise UsageError(f"{path} is not a JSON object. Repair it or fetch it again.")
    return config


def check_weights(location: Location) -> None:
    """Make sure that there are weights to be had, without downloading them."""
    if _checkpoint(location, lambda name: _present(location, name)):
        return
    if location.commit is None or not any(_on_hub(location, name) for name in _CHECKPOINTS):
        raise _no_weights(location)


def fetch_weights(location: Location, expect: Callable[[int], None] | None = None) -> Path:
    """Download what is missing of one checkpoint, and give the folder that holds it.

    `expect` is told each file's size beforehand. With it Xet is used, so the process must not fork afterwards.
    """
    if _checkpoint(location, lambda name: _present(location, name)):
        return location.folder
    for name in _CHECKPOINTS if location.commit else ():
        if name.endswith(".json"):
            index = _present(location, name) or _download(location.name, name, location.commit)
            names = _shards(location, index) if index else []
        else:
            names = [name] if _on_hub(location, name) else []
        if names:
            _fetch_all(location, [each for each in names if not _present(location, each)], expect)
            return location.folder
    raise _no_weights(location)


def _fetch_all(location: Location, names: list[str], expect: Callable[[int], None] | None) -> None:
    sizes = [_size(location.name, name, location.commit) for name in names]
    if None in sizes:
        raise _no_weights(location)
    total, free = sum(filter(None, sizes)), shutil.disk_usage(location.folder).free
    begun = sum(each.stat().st_size for each in location.folder.parents[1].glob("blobs/*.incomplete"))
    if total - begun > free:
        raise UsageError(
            f"The weights of {location.name} take {quantity(total, 'B')}, and {constants.HF_HUB_CACHE} has "
            f"{quantity(free, 'B')} free. Set HF_HUB_CACHE to a larger disk, or add --random-weights."
        )
    if expect:
        expect(total)
    for name in names:
        _fetch(location.name, name, location.commit, xet=expect is not None)


def _checkpoint(location: Location, get: Callable[[str], Path | None]) -> bool:
    """Whether `get` yields every file of the first checkpoint that it has."""
    for name in _CHECKPOINTS:
        path = get(name)
        if path is not None:
            return all(get(shard) for shard in _shards(location, path))
    return False


def _shards(location: Location, path: Path) -> list[str]:
    if path.suffix != ".json":
        return []
    try:
        return sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path.name} of {location.name} is damaged. Fetch it again, or add --random-weights."
        ) from error


def _present(location: Location, name: str) -> Path | None:
    path = location.folder / name
    return path if path.is_file() else None


def _no_weights(location: Location) -> UsageError:
    return UsageError(
        f"{location.name} has no complete weights (model.safetensors, pytorch_model.bin or their shards). "
        "Add --random-weights."
    )


def _cached(model: str, name: str, revision: str | None) -> Path | None:
    try:
        found = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
    except errors.HFValidationError as error:
        raise UsageError(f"{model} is neither a folder nor a valid Hub id. {_nearest(model)}".strip()) from error
    return Path(found) if isinstance(found, str) else None


def _download(model: str, name: str, revision: str | None) -> Path | None:
    """None where the model exists and lacks this file."""
    return None if _size(model, name, revision) is None else _fetch(model, name, revision, xet=False)


def _fetch(model: str, name: str, revision: str | None, xet: bool) -> Path:
    get = partial(huggingface_hub.hf_hub_download, model, name, revision=revision)
    if xet and not constants.HF_HUB_DISABLE_XET:
        with suppress(Exception), quietly(xet=True):  # its hosts may be out of reach where the Hub is not
            return Path(get())
    try:
        with quietly():
            return Path(patiently(get, midway=True))
    except Exception as error:
        raise UsageError(
            f"Cannot download {name} of {model}: {gist(error.__cause__ or error)} "
            f"Check the connection and the space in {constants.HF_HUB_CACHE}."
        ) from error


def _on_hub(location: Location, name: str) -> bool:
    return _size(location.name, name, location.commit) is not None


def _size(model: str, name: str, revision: str | None) -> int | None:
    """None where the model lacks the file. A download would retry for long without a network, and hide the answer."""
    try:
        with quietly():
            address = huggingface_hub.hf_hub_url(model, name, revision=revision)
            return int(patiently(partial(huggingface_hub.get_hf_file_metadata, address)).size or 0)
    except Exception as error:
        status = status_of(error)
        if isinstance(error, errors.EntryNotFoundError) or (status == 404 and name != _CONFIG):
            return None
        raise UsageError(_refusal(model, name, revision, error, status)) from error


def _refusal(model: str, name: str, revision: str | None, error: Exception, status: int | None) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"{model} is gated. Accept its terms on its Hub page, then log in with: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError) or (status == 404 and revision is not None):
        return f"{model} has no revision {revision}. Give one of its branches, tags or commits."
    hint = _nearest(model)
    if name != _CONFIG:
        subject, hint = f"The weights of {model} are", "Or add --random-weights."
    else:
        subject = f"{model} is" if revision is None else f"{model} at revision {revision} is"
    if status in (401, 403, 404) and name == _CONFIG:
        remedy = hint or "Check the spelling; for a private model, log in with: hf auth login"
        return f"{subject} neither a folder nor a model that the Hub will serve (HTTP {status}). {remedy}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{subject} not in the cache, and HF_HUB_OFFLINE is set. Unset it to download. {hint}".strip()
    if status == 429:
        return f"{subject} not in the cache, and the Hub limits our requests. Wait, or log in with: hf auth login"
    cause = f"answered HTTP {status}" if status else f"cannot be reached ({type(error).__name__})"
    return f"{subject} not in the cache, and the Hub {cause}. Run once with access to it. {hint}".strip()


def _nearest(model: str) -> str:
    """Offers the most alike of the folders beside it, the cached models and the well-known ones."""
    parent = os.path.dirname(model.rstrip("/"))
    beside = Path(os.path.expanduser(parent)).glob(f"*/{_CONFIG}")
    cached = Path(constants.HF_HUB_CACHE).glob(f"models--*/snapshots/*/{_CONFIG}")
    known = {os.path.join(parent, path.parent.name) for path in beside}
    known |= {path.parents[2].name.removeprefix("models--").replace("--", "/") for path in cached}
    known |= set(_WELL_KNOWN)

    # A shared owner or parent folder says little, so the last part decides and the rest breaks ties.
    def likeness(other: str) -> tuple[float, float]:
        last = [os.path.basename(name.rstrip("/")).lower() for name in (model, other)]
        return difflib.SequenceMatcher(None, last[0], last[1]).ratio(), difflib.SequenceMatcher(
            None, model, other
        ).ratio()

    best = max(sorted(known), key=likeness)
    return f"Did you mean {best}?" if best != model and likeness(best)[0] >= 0.7 else ""
