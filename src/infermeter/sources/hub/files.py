"""Finds a model's files: in a folder, else in the Hub's cache, else on the Hub."""

from __future__ import annotations

import json
import os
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
from infermeter.sources.declarations import is_hub_id
from infermeter.sources.hub.quiet import quietly, short_message
from infermeter.sources.hub.retries import http_status, with_retries
from infermeter.sources.hub.similar_names import did_you_mean

_CONFIG_FILE = "config.json"
#: The files that hold or list a checkpoint's weights, in the order in which transformers prefers them.
_CHECKPOINT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Location:
    """Where a model's files are."""

    #: The Hub id or the path, as the user spelt it.
    name: str
    #: The folder that holds the config. For a Hub model it is a snapshot in the cache.
    folder: Path
    #: The commit of a Hub model's config, so that the weights come from the same one. A local folder has None.
    commit: str | None = None


def locate(model: str, revision: str | None) -> Location:
    """Return where a model's files are, given its folder or Hub id. Only its config is downloaded, if not cached."""
    path = Path(os.path.expanduser(model))
    if path.is_dir():
        if revision is not None:
            raise UsageError(f"--revision is for Hub models, and {model} is a folder. Leave it out.")
        if not (path / _CONFIG_FILE).is_file():
            subfolders = sorted(config.parent for config in path.glob(f"*/{_CONFIG_FILE}"))
            remedy = f"Did you mean {subfolders[0]}?" if subfolders else "Give a folder that save_pretrained wrote."
            raise UsageError(f"The folder {model} has no {_CONFIG_FILE}. {remedy}")
        return Location(model, path.resolve())
    if path.is_file():
        raise UsageError(f"{model} is a file. For a transformers model, give its folder: {path.parent}")
    if not is_hub_id(model):
        raise UsageError(f"There is no folder {model}. {did_you_mean(model) or 'Check the path.'}")
    config = _cached_file(model, _CONFIG_FILE, revision) or _download_if_exists(model, _CONFIG_FILE, revision)
    if config is None:
        raise UsageError(
            f"{model} has no {_CONFIG_FILE}, so it is not a transformers model. "
            "For a pipeline add --library diffusers; or load it in a factory (file.py:function)."
        )
    return Location(model, config.parent, commit=config.parent.name)


def read_config(location: Location) -> dict[str, Any]:
    """Return a model's `config.json` as plain data."""
    path = location.folder / _CONFIG_FILE
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {short_message(error)} Repair it or fetch it again.") from error
    if not isinstance(config, dict):
        raise UsageError(f"{path} is not a JSON object. Repair it or fetch it again.")
    return config


def optional_file(location: Location, name: str) -> Path | None:
    """Return the path of a small file that a model may have, which is downloaded if need be, or else None.

    A cached model must work without a network, so a Hub that cannot be reached counts as not having the file.
    """
    if location.commit is None or _local_file(location, name):
        return _local_file(location, name)
    # The Hub's client keeps such a marker for each file that it has found missing.
    marker = location.folder.parents[1] / ".no_exist" / location.commit / name
    if marker.exists():
        return None
    try:
        size = _size_on_hub(location.name, name, location.commit)
    except UsageError as error:
        if http_status(error) in (None, 401, 403):
            return None
        raise
    if size is not None:
        return _download(location.name, name, location.commit, allow_xet=False)
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return None


def optional_json(location: Location, name: str) -> Any:
    """Return what one of a model's optional JSON files holds, or None if it has no such file."""
    path = optional_file(location, name)
    try:
        return json.loads(path.read_bytes()) if path else None
    except ValueError as error:
        raise UsageError(f"Cannot read {path}: {short_message(error)} Repair it or fetch it again.") from error


def check_weights(location: Location) -> None:
    """Raise `UsageError` unless a model has weights on disk or on the Hub. Nothing is downloaded."""
    if _has_complete_checkpoint(location):
        return
    if location.commit is None or not any(_is_on_hub(location, name) for name in _CHECKPOINT_FILES):
        raise _no_weights_error(location)


def fetch_weights(location: Location, expect: Callable[[int], None] | None = None) -> Path:
    """Download the files that are missing of a model's checkpoint, and return the folder that holds it.

    `expect` is first called with their total size. With it Xet is used, so the process must not fork afterwards.
    """
    if _has_complete_checkpoint(location):
        return location.folder
    names = _weight_files_on_hub(location) if location.commit else []
    if not names:
        raise _no_weights_error(location)
    _download_weight_files(location, [name for name in names if not _local_file(location, name)], expect)
    return location.folder


def _weight_files_on_hub(location: Location) -> list[str]:
    """Return the names of the weight files of the first checkpoint format that a model has on the Hub, if any."""
    for name in _CHECKPOINT_FILES:
        if name.endswith(".json"):
            index = _local_file(location, name) or _download_if_exists(location.name, name, location.commit)
            shards = _shard_names(location, index) if index else []
            if shards:
                return shards
        elif _is_on_hub(location, name):
            return [name]
    return []


def _download_weight_files(location: Location, names: list[str], expect: Callable[[int], None] | None) -> None:
    """Download these files of a model, after checking that the Hub has them all and that the disk has room."""
    sizes = [_size_on_hub(location.name, name, location.commit) for name in names]
    if None in sizes:
        raise _no_weights_error(location)
    total_bytes = sum(size or 0 for size in sizes)
    free_bytes = shutil.disk_usage(location.folder).free
    partial_bytes = sum(file.stat().st_size for file in location.folder.parents[1].glob("blobs/*.incomplete"))
    if total_bytes - partial_bytes > free_bytes:
        raise UsageError(
            f"The weights of {location.name} take {quantity(total_bytes, 'B')}, and {constants.HF_HUB_CACHE} has "
            f"{quantity(free_bytes, 'B')} free. Set HF_HUB_CACHE to a larger disk, or add --random-weights."
        )
    if expect:
        expect(total_bytes)
    for name in names:
        _download(location.name, name, location.commit, allow_xet=expect is not None)


def _has_complete_checkpoint(location: Location) -> bool:
    """Return whether a model's folder holds every file of the first checkpoint format that is found in it."""
    for name in _CHECKPOINT_FILES:
        path = _local_file(location, name)
        if path is not None:
            return all(_local_file(location, shard) for shard in _shard_names(location, path))
    return False


def _shard_names(location: Location, checkpoint: Path) -> list[str]:
    """Return the names of the shards that a checkpoint's index file lists. A file of weights lists none."""
    if checkpoint.suffix != ".json":
        return []
    try:
        return sorted(set(json.loads(checkpoint.read_bytes())["weight_map"].values()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{checkpoint.name} of {location.name} is damaged. Fetch it again, or add --random-weights."
        ) from error


def _local_file(location: Location, name: str) -> Path | None:
    """Return the path of a file in a model's folder, or None if it is not there."""
    path = location.folder / name
    return path if path.is_file() else None


def _no_weights_error(location: Location) -> UsageError:
    """Return the error for a model that has a config but no complete checkpoint."""
    return UsageError(
        f"{location.name} has no complete weights (model.safetensors, pytorch_model.bin or their shards). "
        "Add --random-weights."
    )


def _cached_file(model: str, name: str, revision: str | None) -> Path | None:
    """Return the path of a Hub model's file in the cache, or None if it is not cached."""
    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
    except errors.HFValidationError as error:
        raise UsageError(f"{model} is neither a folder nor a valid Hub id. {did_you_mean(model)}".strip()) from error
    return Path(cached) if isinstance(cached, str) else None


def _download_if_exists(model: str, name: str, revision: str | None) -> Path | None:
    """Download one file of a Hub model and return its path, or return None if the model has no such file."""
    # Asking for the size fails at once without a network. A download would retry for long, and hide the cause.
    if _size_on_hub(model, name, revision) is None:
        return None
    return _download(model, name, revision, allow_xet=False)


def _download(model: str, name: str, revision: str | None, allow_xet: bool) -> Path:
    """Download one file of a Hub model into the cache, and return its path. If Xet fails, plain HTTP is tried."""
    download = partial(huggingface_hub.hf_hub_download, model, name, revision=revision)
    if allow_xet and not constants.HF_HUB_DISABLE_XET:
        with suppress(Exception), quietly(xet=True):  # Xet's hosts may be out of reach where the Hub is not.
            return Path(download())
    try:
        with quietly():
            return Path(with_retries(download, retry_connection_errors=True))
    except Exception as error:
        raise UsageError(
            f"Cannot download {name} of {model}: {short_message(error.__cause__ or error)} "
            f"Check the connection and the space in {constants.HF_HUB_CACHE}."
        ) from error


def _is_on_hub(location: Location, name: str) -> bool:
    """Return whether the Hub has a file with this name, at the model's commit."""
    return _size_on_hub(location.name, name, location.commit) is not None


def _size_on_hub(model: str, name: str, revision: str | None) -> int | None:
    """Ask the Hub for the size of a model's file in bytes. Return None if the model has no such file."""
    try:
        with quietly():
            url = huggingface_hub.hf_hub_url(model, name, revision=revision)
            metadata = with_retries(partial(huggingface_hub.get_hf_file_metadata, url))
            return int(metadata.size or 0)
    except Exception as error:
        status = http_status(error)
        if isinstance(error, errors.EntryNotFoundError) or (status == 404 and name != _CONFIG_FILE):
            return None
        raise UsageError(_hub_error_message(model, name, revision, error, status)) from error


def _hub_error_message(model: str, name: str, revision: str | None, error: Exception, status: int | None) -> str:
    """Explain why the Hub did not serve a model's file, and what the user can do about it."""
    if isinstance(error, errors.GatedRepoError):
        return f"{model} is gated. Accept its terms on its Hub page, then log in with: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError) or (status == 404 and revision is not None):
        return f"{model} has no revision {revision}. Give one of its branches, tags or commits."
    if name == _CONFIG_FILE:
        subject = f"{model} is" if revision is None else f"{model} at revision {revision} is"
        hint = did_you_mean(model)
        if status in (401, 403, 404):
            remedy = hint or "Check the spelling; for a private model, log in with: hf auth login"
            return f"{subject} neither a folder nor a model that the Hub will serve (HTTP {status}). {remedy}"
    else:
        subject = f"The weights of {model} are"
        hint = "Or add --random-weights."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{subject} not in the cache, and HF_HUB_OFFLINE is set. Unset it to download. {hint}".strip()
    if status == 429:
        return f"{subject} not in the cache, and the Hub limits our requests. Wait, or log in with: hf auth login"
    cause = f"answered HTTP {status}" if status else f"cannot be reached ({type(error).__name__})"
    return f"{subject} not in the cache, and the Hub {cause}. Run once with access to it. {hint}".strip()
