"""Object detection. The answer is an image's boxes, and it is judged by COCO's mAP or by matching the baseline's."""

from __future__ import annotations

import contextlib
import io
import zlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy

from infermeter.tasks.common.class_names import ClassNames, class_key
from infermeter.tasks.interface import BadInput, Model, Prepared, Reply, Score, Task

#: A box is part of the answer above this score, as in transformers' pipeline.
_THRESHOLD = 0.5
#: Two sides' boxes match if they have one class, and at least this intersection over union.
_MATCHING_OVERLAP = 0.75
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CLASS_KEYS = ("category", "categories", "category_id", "label", "labels")
#: A detection is a mapping with `label`, `score` and `bbox`, which holds x, y, width and height in pixels.
_Detections = list[dict[str, Any]]


class Detection(Task):
    """Answers with a list of `{"label": "cat", "score": 0.99, "box": {"xmin": 3, "ymin": 5, ...}}`."""

    name = "detection"
    label_columns = ("objects", "annotations")

    @cached_property
    def classes(self) -> ClassNames:
        """The model's classes."""
        return ClassNames(self.settings.labels)

    def packages(self) -> list[str]:
        """Return the distributions of the processor, which turns outputs into boxes with torch."""
        return [*super().packages(), "torch"]

    def scoring_modules(self, is_labelled: bool) -> list[str]:
        """Return the module that matches boxes."""
        return ["pycocotools"]

    def read_label(self, label: Any, given: Any) -> _Detections:
        """Return the true objects, from a list of them or from columns of them. Boxes are in COCO's form."""
        try:
            if isinstance(label, Mapping):
                label = [dict(zip(label, cells)) for cells in zip(*label.values())]
            objects = []
            for entry in label:
                x, y, width, height = map(float, entry["bbox"])
                category = entry[next(key for key in _CLASS_KEYS if key in entry)]
                objects.append((category, [x, y, width, height], int(entry.get("iscrowd", 0))))
        except (TypeError, ValueError, LookupError, StopIteration):
            raise BadInput(
                "its objects need a category and a bbox of x, y, width and height each. "
                "Give those, or --column label=none."
            ) from None
        return [
            {"label": self.settings.labels[self.classes.number(category)], "bbox": box, "iscrowd": is_crowd}
            for category, box, is_crowd in objects
        ]

    def _detect(self, prepared: Prepared, model: Model) -> _Detections:
        """Return every box that the model proposes, however unlikely, as its own processor reads them."""
        import torch

        outputs = model.outputs(prepared.pieces[0])
        tensors = SimpleNamespace(
            logits=torch.tensor(outputs.get("logits", 0)[None]).float(),
            pred_boxes=torch.tensor(outputs.get("pred_boxes", 1)[None]).float(),
        )
        (found,) = self.images.processor.post_process_object_detection(
            tensors, threshold=0.0, target_sizes=[prepared.context]
        )
        rows = zip(found["labels"].tolist(), found["scores"].tolist(), found["boxes"].tolist())
        return [
            {"label": self.settings.labels[number], "score": score, "bbox": [left, top, right - left, bottom - top]}
            for number, score, (left, top, right, bottom) in rows
        ]

    def answer(self, prepared: Prepared, model: Model) -> list[dict[str, Any]]:
        """Return the likely boxes."""
        return _as_answer(self._detect(prepared, model))

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Return the likely boxes, and all the others too, as mAP ranks them all."""
        detections = self._detect(prepared, model)
        return Reply(_as_answer(detections), label, detections)

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Match the candidate's likely boxes with the baseline's, and each side's boxes with the true ones."""
        ours, theirs = _likely(baseline.evidence), _likely(candidate.evidence)
        matched = _count_matches(ours, theirs)
        score = Score()
        score.add_agreement(matched == len(ours) == len(theirs))
        score.add_matches("matched_boxes", len(ours), (len(ours), len(ours)), (len(theirs), matched))
        if baseline.label is not None:
            our_rows, their_rows = (_coco_rows(baseline.label, side.evidence) for side in (baseline, candidate))
            score.add_statistics("map", our_rows, their_rows, loss=score.measures["matched_boxes"][0])
        return score

    def show(self, answer: list[dict[str, Any]]) -> str:
        """Return how many boxes each class has, as in `2 cat, 1 remote`."""
        counts = Counter(found["label"] for found in answer)
        return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"


def _likely(detections: _Detections) -> _Detections:
    """Return the detections that are part of the answer."""
    return [detection for detection in detections if detection["score"] > _THRESHOLD]


def _as_answer(detections: _Detections) -> list[dict[str, Any]]:
    """Return the likely detections with their corners in whole pixels."""
    answer = []
    for detection in _likely(detections):
        x, y, width, height = detection["bbox"]
        corners = dict(zip(_CORNERS, map(int, (x, y, x + width, y + height))))
        answer.append({"label": detection["label"], "score": detection["score"], "box": corners})
    return answer


def _count_matches(ours: _Detections, theirs: _Detections) -> int:
    """Return how many boxes of one side can be paired with a box of the other. The closest are paired first."""
    from pycocotools import mask

    if not ours or not theirs:
        return 0
    our_boxes, their_boxes = (numpy.array([found["bbox"] for found in side]) for side in (ours, theirs))
    overlaps = mask.iou(our_boxes, their_boxes, [0] * len(theirs))
    overlaps[(our_boxes[:, None] == their_boxes).all(-1)] = 1  # A box without area overlaps not even itself.
    overlaps *= [[class_key(our["label"]) == class_key(their["label"]) for their in theirs] for our in ours]
    count = 0
    while overlaps.max() >= _MATCHING_OVERLAP:
        row, column = numpy.unravel_index(overlaps.argmax(), overlaps.shape)
        overlaps[row, :] = 0
        overlaps[:, column] = 0
        count += 1
    return count


def _coco_set(detections: _Detections) -> Any:
    """Return one image's boxes as a COCO data set. A class's number is a hash of its name, and so never changes."""
    from pycocotools.coco import COCO

    annotations = []
    for number, detection in enumerate(detections, 1):
        _, _, width, height = detection["bbox"]
        category = zlib.crc32(class_key(detection["label"]).encode())
        annotation = {"iscrowd": 0, **detection, "id": number, "image_id": 1, "category_id": category}
        annotations.append({**annotation, "area": abs(width * height)})
    categories = [{"id": category} for category in {annotation["category_id"] for annotation in annotations}]
    coco = COCO()
    coco.dataset = {"images": [{"id": 1}], "annotations": annotations, "categories": categories}
    coco.createIndex()
    return coco


def _coco_rows(truth: _Detections, detections: _Detections) -> list[float]:
    """Match one image's detections as COCO does. Return four numbers for each detection and for each true object.

    A detection has its class, its score, and a bit for each threshold of overlap at which it is matched, and at which
    it is ignored. A true object has its class, -1 and two zeros.
    """
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        true_set, found_set = _coco_set(truth), _coco_set(detections)
        evaluation = COCOeval(true_set, found_set, "bbox")
        evaluation.params.catIds = sorted({*true_set.cats, *found_set.cats})
        evaluation.params.areaRng = evaluation.params.areaRng[:1]  # This is the range of all sizes.
        evaluation.evaluate()
    bits = 2 ** numpy.arange(len(evaluation.params.iouThrs))
    rows: list[float] = []
    for result in filter(None, evaluation.evalImgs):
        category = result["category_id"]
        matched, ignored = bits @ (result["dtMatches"] > 0), bits @ result["dtIgnore"]
        for numbers in zip(result["dtScores"], matched, ignored):
            rows += [category, *numbers]
        rows += [category, -1, 0, 0] * int((result["gtIgnore"] == 0).sum())
    return rows
