"""Fingerprints the files that turn a local model's outputs into answers. Equal outputs prove little if those differ."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path


def answering_digests(model: str) -> dict[str, str]:
    """Return hashes of the names of a model's classes, and of its steps after pooling, as far as it has those.

    `model` is a folder or a file in one. It is empty for any other model.
    """
    path = Path(model).expanduser()
    if not path.is_dir() and path.suffix != ".onnx":
        return {}
    folder = path if path.is_dir() else path.absolute().parent
    if not path.is_dir() and not (folder / "config.json").is_file():  # an export often lies one folder below
        folder = folder.parent
    parts: dict[str, list[bytes]] = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Reading the data reports a bad file.
        names = json.loads((folder / "config.json").read_bytes()).get("id2label") or {}
        if len(names) > 1 and not any(str(name).startswith("LABEL_") for name in names.values()):
            parts["classes"] = [str(names[number]).casefold().encode() for number in sorted(names, key=int)]
        steps = json.loads((folder / "modules.json").read_bytes())
        step_folders = [folder / Path(step["path"]).name for step in steps if step.get("path")]
        parts["steps"] = [step["type"].rpartition(".")[2].encode() for step in steps]
        parts["steps"] += [file.read_bytes() for step in step_folders for file in sorted(step.glob("*.*"))]
    return {name: hashlib.sha256(b"\0".join(contents)).hexdigest()[:16] for name, contents in parts.items()}
