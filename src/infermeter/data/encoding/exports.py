"""Texts for an exported model, through the `tokenizer.json` that lies beside it. It needs no transformers."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.data.encoding.fields import Classes, Fields, whole_number
from infermeter.data.encoding.pooling import STEPS, pooling_of
from infermeter.data.store import Encoded, Layout
from infermeter.errors import UsageError
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of

_PARTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_KINDS = {
    "ForSequenceClassification": "classes",
    "ForTokenClassification": "token classes",
    "ForMaskedLM": "token classes",
}
_USUAL_LIMIT = 512


def _beside(model: Path, name: str) -> Any:
    """One of its JSON files, or an empty one. An export often lies one folder below its settings."""
    for folder in [model] if model.is_dir() else model.absolute().parents[:2]:
        with suppress(OSError, ValueError):
            if isinstance(found := json.loads((folder / name).read_bytes()), list if name == STEPS else dict):
                return found
    return {}


class ExportedText:
    """`declared` are the graph's inputs with their shapes, or None for a decoder, which makes its own masks."""

    def __init__(self, case: Case, declared: dict[str, list[Any]] | None, folder: Path) -> None:
        for name in (declared or {}).keys() - _PARTS.keys():
            raise UsageError(f"{case.model} takes {name}, which no tokenizer makes. Give its inputs as an .npz file.")
        try:
            self._tokenizer = self.tokenizer = tokenizer_of(case, case.model, download=False)
        except NoTokenizer:
            raise UsageError(
                f"To read texts, {case.model} needs its tokenizer.json beside it. Or give an .npz file."
            ) from None
        config, self._names = _beside(Path(case.model), "config.json"), list(declared or ["input_ids"])
        built = str((config.get("architectures") or [""])[0])
        names = [str(name) for _, name in sorted(config.get("id2label", {}).items(), key=lambda each: int(each[0]))]
        kind = next((kind for ending, kind in _KINDS.items() if built.endswith(ending)), "unknown")
        kind = (
            "language model"
            if declared is None
            else "embeddings"
            if built.endswith("Model") and "Head" not in built
            else kind
        )
        is_scores = len(names) == 1 or config.get("problem_type") in ("regression", "multi_label_classification")
        kind = "numbers" if kind == "classes" and is_scores else kind
        self.reading: dict[str, Any] = {"names": names * (kind == "classes" or built.endswith("TokenClassification"))}
        if kind == "embeddings":
            self.reading.update(pooling_of(partial(_beside, Path(case.model))))
        if built.endswith("ForMaskedLM"):
            masks = map(self._tokenizer.token_to_id, ("[MASK]", "<mask>"))
            self.reading["mask"] = next((each for each in masks if each is not None), None)
        self._classes = Classes(names) if kind == "classes" and names else None
        fixed = next((shape[1] for shape in (declared or {}).values() if isinstance(shape[1], int)), None)
        limits = [
            config.get("max_position_embeddings"),
            self.reading.get("longest"),
            _beside(Path(case.model), "tokenizer_config.json").get("model_max_length"),
        ]
        limit = fixed or case.seq or min(filter(None, [*limits, 2048 if any(limits) else _USUAL_LIMIT]))
        self._tokenizer.enable_truncation(limit)
        pads = {"input_ids": config.get("pad_token_id") or 0, "attention_mask": 0, "token_type_ids": 0}
        self.layout = Layout(kind, pads, limit=limit, unit="tokens")
        self.split = Fields("text", case.column, folder, self._classes)

    def encode(self, given: Any, label: Any) -> Encoded:
        import numpy

        texts = given if isinstance(given, tuple) else (given,)
        made = self._tokenizer.encode(*(" ".join(each) if isinstance(each, list) else each for each in texts))
        if not made.ids:
            raise UsageError("its text gives no tokens. Remove it.")
        arrays = {name: numpy.array([getattr(made, _PARTS[name])], "int64") for name in self._names}
        row = Encoded(((), arrays), length=len(made.ids), was_cut=bool(made.overflowing))
        if self.layout.kind == "language model":
            row.label, row.ends = made.ids[1:], [end for _, end in made.offsets]
        elif label is not None and self._classes:
            row.label = self._classes.number(label)
        elif self.layout.kind in ("classes", "unknown"):
            row.label = whole_number(label)
        return row
