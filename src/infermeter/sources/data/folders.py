"""Reads rows from a folder of images, sound, texts or arrays.

A subfolder's name is a class, and `clip.txt` is the transcript of the clip beside it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.data.arrays import read_as_one_input
from infermeter.sources.data.lines import read_lines
from infermeter.sources.data.sample import Row

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".heic")
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff", ".m4a")
MEDIA_SUFFIXES = (*_IMAGE_SUFFIXES, *_AUDIO_SUFFIXES)
#: A folder is read as the first of these kinds that it has files of.
_SUFFIXES_BY_KIND = {"image": _IMAGE_SUFFIXES, "audio": _AUDIO_SUFFIXES, "arrays": (".npz", ".npy"), "text": (".txt",)}


def metadata_file(folder: Path) -> Path | None:
    """Return the table that lists a folder's files and their labels, as the Hub's data sets have, or None."""
    names = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.parquet")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def folder_rows(folder: Path) -> Iterator[Row]:
    """Yield a row for each image, clip, NumPy file or text in a folder and its subfolders, all of one kind."""
    kinds = [kind for kind, suffixes in _SUFFIXES_BY_KIND.items() if next(_find_files(folder, suffixes), None)]
    if not kinds:
        raise UsageError(f"{folder} has no images, sound, .npz or .txt files. Give a folder that does, or one file.")
    if "image" in kinds and "audio" in kinds:
        raise UsageError(f"{folder} has both images and sound. Give a folder of one kind.")
    kind = kinds[0]
    for file in _find_files(folder, _SUFFIXES_BY_KIND[kind]):
        relative_path = file.relative_to(folder)
        if kind == "arrays":
            yield Row(str(relative_path), read_as_one_input(file))
        else:
            yield Row(str(relative_path), {**_columns_of_file(file, kind), "folder": relative_path.parent.name})


def _columns_of_file(file: Path, kind: str) -> dict[str, Any]:
    """Return the columns for one file: a text's contents, or else the path, with a clip's transcript if it has one."""
    if kind == "text":
        return {"text": "".join(read_lines(file)).strip()}
    columns: dict[str, Any] = {kind: file}
    transcript_file = file.with_suffix(".txt")
    if kind == "audio" and transcript_file.is_file():
        words = "".join(read_lines(transcript_file)).split()
        columns["transcript"] = " ".join(words)
    return columns


def _find_files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files under a folder that have these suffixes, in sorted order and without hidden ones."""
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:  # Links may lead to a folder twice, or in a circle.
            subfolders.clear()
            continue
        visited.add(real_path)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield Path(parent, name)
