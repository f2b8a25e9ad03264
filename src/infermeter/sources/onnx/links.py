"""Copies an `.onnx` file whose weights are behind links, as the Hub's cache keeps them."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from infermeter.errors import UsageError
from infermeter.sources.onnx import graph as onnx_graph


def without_links(path: Path) -> Path:
    """Return an ONNX file's path, or that of a copy in the run's temporary folder if its data files are links.

    onnx and OpenVINO follow no link, hard or soft, out of a model's folder.
    """
    data_names = list(onnx_graph.external_data(onnx_graph.read_graph(path)))
    data_files = [path.parent / name for name in data_names]
    if not any(file.is_symlink() or file.stat().st_nlink > 1 for file in data_files):
        return path
    for name in data_names:
        _check_stays_with_model(path, name)
    folder = Path(tempfile.gettempdir(), f"onnx-{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    if not (folder / path.name).exists():
        # The graph is copied last, so that a folder which has it is complete.
        for name in (*data_names, path.name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            partial_copy = shutil.copyfile(path.parent / name, folder / f"{name}.part")
            os.replace(partial_copy, folder / name)
    return folder / path.name


def _check_stays_with_model(path: Path, data_name: str) -> None:
    """Refuse a data file of an ONNX model that leads outside both the model's folder and the Hub cache's blobs."""
    data_file = path.parent / data_name
    target = data_file.resolve()
    in_hub_cache = "blobs" in target.parts
    in_model_folder = target.is_relative_to(path.parent) or target.is_relative_to(path.resolve().parent)
    name_escapes = os.path.isabs(data_name) or os.pardir in Path(data_name).parts
    if name_escapes or not (in_hub_cache or in_model_folder):
        raise UsageError(f"{path} takes its weights from {target}, outside its folder. Copy that file to {data_file}.")
