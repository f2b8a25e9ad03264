"""A Hub repository or a folder of ONNX files. The controller turns it into one local `.onnx` file."""

from __future__ import annotations

import importlib
import os
import re
import sys
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, install_line, suggestion

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_TORCH_WEIGHTS = re.compile(r"(model.*\.safetensors|pytorch_model.*\.bin)(\.index\.json)?|model_index\.json")
_USUAL = ("onnx/model.onnx", "model.onnx")
#: What `--data` and `generate` read beside a model.
_BESIDE = ("config.json", "tokenizer.json", "tokenizer_config.json", "1_Pooling/config.json")
_MOST_NAMED = 8
_LISTING_SECONDS = 10


def _hub() -> Any:
    try:
        return importlib.import_module("huggingface_hub")
    except ModuleNotFoundError:
        raise UsageError(f"A Hub repository needs huggingface_hub: {install_line('onnx')}") from None


def _cached(model: str, revision: str | None) -> Path | None:
    """Its snapshot in the Hub's cache, found without the time that importing the client takes."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    root = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub"), f"models--{model.replace('/', '--')}").expanduser()
    ref = root / "refs" / (revision or "main")
    snapshot = root / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision or "main")
    return snapshot if snapshot.is_dir() else None


def _files_in(folder: Path | None) -> list[str]:
    found = (each for each in folder.rglob("*") if each.is_file()) if folder else ()
    return sorted(each.relative_to(folder or "").as_posix() for each in found)


@cache
def _listed(model: str, revision: str | None) -> list[str]:
    hub = _hub()
    try:
        siblings = hub.model_info(model, revision=revision, timeout=_LISTING_SECONDS).siblings
    except Exception as error:  # the client's, or its transport's
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"answers HTTP {status}" if status else f"cannot be reached ({type(error).__name__})"
        raise UsageError(
            f"{model} is no folder, and the Hub {cause}. Check the id{' and --revision' * bool(revision)}; "
            "for a private model, log in with: hf auth login"
        ) from None
    return sorted(each.rfilename for each in siblings or ())


def _choices(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return f"{', '.join(names[:_MOST_NAMED])}{more}"


def _is_graph(name: str) -> bool:
    return name.lower().endswith(".onnx")


def usual_file(case: Case) -> dict[str, str]:
    """The option that makes a model without torch's weights run as one of its ONNX files; or none."""
    folder = Path(case.model).expanduser()
    is_local = folder.is_dir()
    # With --env, only the worker knows which Hub it may ask.
    is_remote = _HUB_ID.fullmatch(case.model) and not folder.exists() and not any("HF_" in name for name in case.env)
    if case.random_weights or case.file or not (is_local or is_remote):
        return {}
    held = folder if is_local else _cached(case.model, case.revision)
    if held and any(_TORCH_WEIGHTS.fullmatch(each.name) for each in held.iterdir()):
        return {}
    try:
        names = _files_in(folder) if is_local else _listed(case.model, case.revision)
    except UsageError:  # its own source tells why, unless the cache has enough
        names = _files_in(held)
    graphs = list(filter(_is_graph, names))
    if not graphs or any(map(_TORCH_WEIGHTS.fullmatch, names)):
        return {}
    if not (usual := [name for name in _USUAL if name in graphs]) and graphs[1:]:
        raise UsageError(f"{case.model} holds {len(graphs)} ONNX files. Choose one with --file: {_choices(graphs)}.")
    return {"file": (usual or graphs)[0]}


def _chosen(model: str, wanted: str, names: list[str]) -> str:
    """By its path, or by an end of that which only it has."""
    if not (graphs := list(filter(_is_graph, names))):
        raise UsageError(f"{model} holds no ONNX file. Leave --file out, or give it the value none.")
    whole = wanted if _is_graph(wanted) else f"{wanted}.onnx"
    found = [whole] if whole in graphs else [name for name in graphs if name.endswith(f"/{whole}")]
    if found[1:]:
        raise UsageError(f"{model} has several files {whole}. Give --file one of: {_choices(found)}.")
    if not found:
        near = suggestion(whole, graphs if "/" in whole else (PurePosixPath(name).name for name in graphs))
        raise UsageError(
            f"{model} has no file {whole}. {near if near.endswith('?') else f'It has {_choices(graphs)}.'}"
        )
    return found[0]


@cache
def _fetched(model: str, revision: str | None, wanted: str) -> Path:
    """The graph is fetched last, so that a cache which has it has all."""
    if (held := _cached(model, revision)) and _is_graph(wanted) and (held / wanted).is_file():
        return held / wanted
    try:
        names = _listed(model, revision)
    except UsageError:
        if not held or not any(map(_is_graph, _files_in(held))):
            raise
        return held / _chosen(model, wanted, _files_in(held))
    graph = PurePosixPath(_chosen(model, wanted, names))
    if held and (held / graph).is_file():
        return held / graph
    beside = {str(folder / name) for folder in graph.parents for name in _BESIDE}
    weights = (str(graph), f"{graph.with_suffix('')}.data", f"{graph.with_suffix('')}_data")
    print(f"Downloading {graph} of {model}", file=sys.stderr, flush=True)
    for name in [
        *(each for each in names if each != str(graph) and (each in beside or each.startswith(weights))),
        graph,
    ]:
        try:
            path = _hub().hf_hub_download(model, str(name), revision=revision)
        except Exception as error:  # the client's, its transport's, or a full disk
            raise UsageError(
                f"Cannot download {name} of {model} ({type(error).__name__}). Check the connection and the disk."
            ) from None
    return Path(path)


def as_local(case: Case) -> Case:
    """The same case, of the file itself."""
    folder, wanted = Path(case.model).expanduser(), str(case.file)
    if folder.is_dir():
        if case.revision:
            raise UsageError(f"--revision is for Hub models, and {case.model} is a folder. Leave it out.")
        path = folder.absolute() / _chosen(case.model, wanted, _files_in(folder))
    elif not _HUB_ID.fullmatch(case.model):
        raise UsageError(f"There is no folder {case.model}. Check the path.")
    elif any("HF_" in name for name in case.env):
        raise UsageError("--env does not reach the download of an ONNX file. Set its HF_ variables in the shell.")
    else:
        path = _fetched(case.model, case.revision, wanted)
    return case.changed({"model": str(path), "file": None, "revision": None})
