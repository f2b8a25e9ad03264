"""An `.onnx` file whose weights are behind links, as the Hub's cache keeps them."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from infermeter.errors import UsageError
from infermeter.sources.onnx import graph as onnx_graph


def without_links(path: Path) -> Path:
    """A copy in the run's temporary folder. onnx and OpenVINO follow no link, hard or soft, out of a model's folder."""
    names = list(onnx_graph.external_data(onnx_graph.read_graph(path)))
    parts = [path.parent / name for name in names]
    if not any(part.is_symlink() or part.stat().st_nlink > 1 for part in parts):
        return path
    for name, part in zip(names, parts):
        target = part.resolve()
        beside = "blobs" in target.parts or any(target.is_relative_to(each.parent) for each in (path, path.resolve()))
        if not beside or os.path.isabs(name) or os.pardir in Path(name).parts:
            raise UsageError(f"{path} takes its weights from {target}, outside its folder. Copy that file to {part}.")
    folder = Path(tempfile.gettempdir(), f"onnx-{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    if not (folder / path.name).exists():
        for name in (*names, path.name):  # the model last, so that a folder which has it is whole
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(shutil.copyfile(path.parent / name, folder / f"{name}.part"), folder / name)
    return folder / path.name
