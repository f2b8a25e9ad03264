"""Reads rows from JSON documents in SQuAD's form and in COCO's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.data.sample import Row

_SHAPE_ERRORS = (LookupError, TypeError, AttributeError)


def is_squad(document: Any) -> bool:
    """Return whether a document holds articles with paragraphs, as SQuAD does."""
    articles = document.get("data") if isinstance(document, dict) else document
    return isinstance(articles, list) and any(
        isinstance(entry, dict) and "paragraphs" in entry for entry in articles[:1]
    )


def squad_rows(document: Any, path: Path) -> Iterator[Row]:
    """Yield each question with its context and its answers. One that cannot be answered has an empty list."""
    number = 0
    try:
        for article in document["data"] if isinstance(document, dict) else document:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    item = {"question": question["question"], "context": paragraph["context"]}
                    if "answers" in question:
                        item["answers"] = [answer["text"] for answer in question["answers"]]
                    number += 1
                    yield Row(f"question {number}", item)
    except _SHAPE_ERRORS as error:
        raise UsageError(
            f"{path.name} is not in SQuAD's form at question {number + 1} ({error!r}). Each paragraph needs its "
            "context and qas, and each of those its question and answers."
        ) from None


def is_coco(document: Any) -> bool:
    """Return whether a document lists images and their annotations, as COCO does."""
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def coco_rows(document: dict[str, Any], path: Path) -> Iterator[Row]:
    """Yield each image with its objects, whose categories are given by name."""
    try:
        names = {category["id"]: category["name"] for category in document["categories"]}
        objects_by_image = defaultdict(list)
        for annotation in document["annotations"]:
            entry = {"category": names[annotation["category_id"]], "bbox": annotation["bbox"]}
            objects_by_image[annotation["image_id"]].append({**entry, "iscrowd": annotation.get("iscrowd", 0)})
        images = [(str(image["file_name"]), objects_by_image[image["id"]]) for image in document["images"]]
    except _SHAPE_ERRORS as error:
        raise UsageError(
            f"{path.name} is not in COCO's form ({error!r}). Each image needs its id and file_name, and each "
            "annotation its image_id, bbox and the id of a listed category."
        ) from None
    folder = _image_folder(path, images[0][0]) if images else path.parent
    for name, objects in images:
        yield Row(name, {"image": folder / name, "objects": objects})


def _image_folder(path: Path, first_image: str) -> Path:
    """Return the folder of the images: beside the annotations, in `images`, or named after the split as in COCO."""
    split = path.stem.rpartition("_")[2]
    for parent in (path.parent, path.parent.parent):
        for folder in (parent, parent / "images", parent / split, parent / "images" / split):
            if (folder / first_image).is_file():
                return folder
    return path.parent
