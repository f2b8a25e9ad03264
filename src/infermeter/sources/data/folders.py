"""A folder of images, sound, texts or arrays. A subfolder's name is a class, and `clip.txt` is a clip's transcript."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from infermeter.errors import UsageError
from infermeter.sources.data.arrays import one_call
from infermeter.sources.data.sample import Row
from infermeter.sources.data.tables import lines_of

IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".heic")
SOUNDS = (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff", ".m4a")
MEDIA = (*IMAGES, *SOUNDS)
#: A folder is taken for the first of these that it has files of.
_KINDS = {"image": IMAGES, "audio": SOUNDS, "arrays": (".npz", ".npy"), "text": (".txt",)}


def listing(folder: Path) -> Path | None:
    """The table that names a folder's files and their labels, as the Hub's data sets have it."""
    names = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.parquet")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _files(folder: Path, endings: tuple[str, ...]) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__MACOSX")))
        for name in sorted(names) if is_new else ():
            if name.lower().endswith(endings) and not name.startswith("."):
                yield Path(parent, name)


def rows(folder: Path) -> Iterator[Row]:
    present = [kind for kind, endings in _KINDS.items() if next(_files(folder, endings), None)]
    if not present:
        raise UsageError(f"{folder} has no images, sound, .npz or .txt files. Give a folder that does, or one file.")
    if present[:2] == ["image", "audio"]:
        raise UsageError(f"{folder} has both images and sound. Give a folder of one kind.")
    kind = present[0]
    for file in _files(folder, _KINDS[kind]):
        place = file.relative_to(folder)
        if kind == "arrays":
            yield Row(str(place), one_call(file))
            continue
        item = {kind: "".join(lines_of(file)).strip() if kind == "text" else file}
        if kind == "audio" and file.with_suffix(".txt").is_file():
            item["transcript"] = " ".join("".join(lines_of(file.with_suffix(".txt"))).split())
        yield Row(str(place), {**item, "folder": place.parent.name})
