"""Turns a Hub repository or a folder of ONNX files into one local `.onnx` file. This runs in the controller."""

from __future__ import annotations

import importlib
import os
import re
import sys
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from infermeter.errors import UsageError, install_line, suggestion
from infermeter.sources.declarations import is_hub_id

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

_TORCH_WEIGHTS = re.compile(r"(model.*\.safetensors|pytorch_model.*\.bin)(\.index\.json)?|model_index\.json")
#: The files that are run if `--file` names none. The earlier one wins.
_DEFAULT_FILES = ("onnx/model.onnx", "model.onnx")
#: The files that `--data` and `generate` read beside a model.
COMPANION_FILES = (
    "chat_template.jinja",
    "config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
#: Matches the files of a sentence-transformers model's later steps, such as `2_Dense/model.safetensors`.
_STEP_FILE = re.compile(r"[1-9]\d*_\w+/(config\.json|model\.safetensors)")
_MAX_NAMES_IN_MESSAGE = 8
_LISTING_TIMEOUT_SECONDS = 10


def usual_file(case: Case) -> dict[str, str]:
    """Return the `file` option for a model that has ONNX files and no torch weights, or {} for any other model."""
    folder = Path(case.model).expanduser()
    is_local = folder.is_dir()
    # If `--env` changes the Hub's settings, only the worker knows which Hub it may ask.
    is_remote = is_hub_id(case.model) and not folder.exists() and not _changes_hub_settings(case)
    if case.random_weights or case.file or not (is_local or is_remote):
        return {}
    local_copy = folder if is_local else _cached_snapshot(case.model, case.revision)
    if local_copy and any(_TORCH_WEIGHTS.fullmatch(file.name) for file in local_copy.iterdir()):
        return {}
    try:
        names = _files_in(folder) if is_local else _files_on_hub(case.model, case.revision)
    except UsageError:  # The cache may have enough. If not, the Hub source reports the failure.
        names = _files_in(local_copy) if local_copy else []
    onnx_names = list(filter(_is_onnx, names))
    if not onnx_names or any(map(_TORCH_WEIGHTS.fullmatch, names)):
        return {}
    for name in _DEFAULT_FILES:
        if name in onnx_names:
            return {"file": name}
    if len(onnx_names) > 1:
        raise UsageError(
            f"{case.model} holds {len(onnx_names)} ONNX files. Choose one with --file: {_short_list(onnx_names)}."
        )
    return {"file": onnx_names[0]}


def as_local(case: Case) -> Case:
    """Return the case with the local path of its `--file` as the model. The file is downloaded if need be."""
    folder = Path(case.model).expanduser()
    requested = str(case.file)
    if folder.is_dir():
        if case.revision:
            raise UsageError(f"--revision is for Hub models, and {case.model} is a folder. Leave it out.")
        path = folder.absolute() / _choose_file(case.model, requested, _files_in(folder))
    elif not is_hub_id(case.model):
        raise UsageError(f"There is no folder {case.model}. Check the path.")
    elif _changes_hub_settings(case):
        raise UsageError("--env does not reach the download of an ONNX file. Set its HF_ variables in the shell.")
    else:
        path = _fetch_file(case.model, case.revision, requested)
    return case.changed({"model": str(path), "file": None, "revision": None})


def _changes_hub_settings(case: Case) -> bool:
    """Return whether a case's `--env` sets one of the Hub client's variables."""
    return any("HF_" in name for name in case.env)


def _hub_client() -> Any:
    """Import and return `huggingface_hub`, or raise `UsageError` if it is not installed."""
    try:
        return importlib.import_module("huggingface_hub")
    except ModuleNotFoundError:
        raise UsageError(f"A Hub repository needs huggingface_hub: {install_line('onnx')}") from None


def _cached_snapshot(model: str, revision: str | None) -> Path | None:
    """Return a model's folder in the Hub's cache, or None. The Hub client is not used, as it is slow to import."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache_folder = os.environ.get("HF_HUB_CACHE") or Path(home, "hub")
    repository = Path(cache_folder, f"models--{model.replace('/', '--')}").expanduser()
    revision = revision or "main"
    ref = repository / "refs" / revision
    commit = ref.read_text().strip() if ref.is_file() else revision
    snapshot = repository / "snapshots" / commit
    return snapshot if snapshot.is_dir() else None


def _files_in(folder: Path) -> list[str]:
    """Return the sorted relative paths of all the files under a folder."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@cache
def _files_on_hub(model: str, revision: str | None) -> list[str]:
    """Ask the Hub for the sorted paths of all the files in a model's repository."""
    hub = _hub_client()
    try:
        files = hub.model_info(model, revision=revision, timeout=_LISTING_TIMEOUT_SECONDS).siblings
    except Exception as error:  # It may be the client's, or its transport's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"answers HTTP {status}" if status else f"cannot be reached ({type(error).__name__})"
        to_check = "the id and --revision" if revision else "the id"
        raise UsageError(
            f"{model} is no folder, and the Hub {cause}. Check {to_check}; "
            "for a private model, log in with: hf auth login"
        ) from None
    return sorted(file.rfilename for file in files or ())


def _short_list(names: list[str]) -> str:
    """Join the first few names for a message, and say how many more there are."""
    text = ", ".join(names[:_MAX_NAMES_IN_MESSAGE])
    if len(names) > _MAX_NAMES_IN_MESSAGE:
        text += f", and {len(names) - _MAX_NAMES_IN_MESSAGE} more"
    return text


def _is_onnx(name: str) -> bool:
    """Return whether a file's name ends in `.onnx`."""
    return name.lower().endswith(".onnx")


def _choose_file(model: str, requested: str, names: list[str]) -> str:
    """Return the ONNX file among `names` that `--file` means: by its path, or by an end of it that no other has."""
    onnx_names = list(filter(_is_onnx, names))
    if not onnx_names:
        raise UsageError(f"{model} holds no ONNX file. Leave --file out, or give it the value none.")
    if not _is_onnx(requested):
        requested += ".onnx"
    if requested in onnx_names:
        return requested
    matches = [name for name in onnx_names if name.endswith(f"/{requested}")]
    if len(matches) > 1:
        raise UsageError(f"{model} has several files {requested}. Give --file one of: {_short_list(matches)}.")
    if not matches:
        candidates = onnx_names if "/" in requested else [PurePosixPath(name).name for name in onnx_names]
        hint = suggestion(requested, candidates)
        remedy = hint if hint.endswith("?") else f"It has {_short_list(onnx_names)}."
        raise UsageError(f"{model} has no file {requested}. {remedy}")
    return matches[0]


@cache
def _fetch_file(model: str, revision: str | None, requested: str) -> Path:
    """Return the cached path of a Hub model's ONNX file. If it is missing, download it and the files that it needs."""
    snapshot = _cached_snapshot(model, revision)
    if snapshot and _is_onnx(requested) and (snapshot / requested).is_file():
        return snapshot / requested
    try:
        names = _files_on_hub(model, revision)
    except UsageError:
        if snapshot is None or not any(map(_is_onnx, _files_in(snapshot))):
            raise
        return snapshot / _choose_file(model, requested, _files_in(snapshot))
    onnx_name = PurePosixPath(_choose_file(model, requested, names))
    if snapshot and (snapshot / onnx_name).is_file():
        return snapshot / onnx_name
    print(f"Downloading {onnx_name} of {model}", file=sys.stderr, flush=True)
    for name in _supporting_files(onnx_name, names):
        _download(model, name, revision)
    # The graph is fetched last, so that a cache which has it has everything.
    return _download(model, str(onnx_name), revision)


def _supporting_files(onnx_name: PurePosixPath, names: list[str]) -> list[str]:
    """Return those of a repository's files that go with one ONNX file: its external weights, config and tokenizer."""
    companions = {str(folder / name) for folder in onnx_name.parents for name in COMPANION_FILES}
    companions |= set(filter(_STEP_FILE.fullmatch, names))
    stem = onnx_name.with_suffix("")
    weight_prefixes = (str(onnx_name), f"{stem}.data", f"{stem}_data")
    return [
        name for name in names if name != str(onnx_name) and (name in companions or name.startswith(weight_prefixes))
    ]


def _download(model: str, name: str, revision: str | None) -> Path:
    """Download one file of a Hub model into the cache, and return its path."""
    try:
        return Path(_hub_client().hf_hub_download(model, name, revision=revision))
    except Exception as error:  # It may be the client's, its transport's, or a full disk.
        raise UsageError(
            f"Cannot download {name} of {model} ({type(error).__name__}). Check the connection and the disk."
        ) from None
