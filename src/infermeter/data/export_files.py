"""Sets up the folder and the settings for the task of an exported text model, from the files that lie beside it."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.data.model_files import MAX_TEXT_TOKENS, ModelFiles, copy_embedding_steps, copy_file
from infermeter.errors import UsageError
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of
from infermeter.tasks.common import search
from infermeter.tasks.common.texts import TOKEN_INPUTS
from infermeter.tasks.interface import Settings

_HEADS_BY_CLASS_SUFFIX = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
}
#: Texts are cut to this many tokens where no file gives a limit.
_USUAL_MAX_TOKENS = 512


def declared_inputs(case: Case) -> dict[str, list[Any]]:
    """Return the shape of each input of a case's `.onnx` file, with a name or None for a size that is free."""
    from infermeter.sources.onnx import graph as onnx_graph

    inputs = onnx_graph.fed_inputs(onnx_graph.read_graph(Path(case.model)))
    return {value.name: onnx_graph.declared_shape(value) for value in inputs}


def _find_beside(model: Path, name: str) -> Path | None:
    """Return the path of a file beside a model, or None. An export often lies one folder below its settings."""
    folders = [model] if model.is_dir() else list(model.absolute().parents)[:2]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _read_beside(model: Path, name: str) -> dict[str, Any]:
    """Return what a JSON file beside a model holds. It is empty if there is no such file, or if it is not ours."""
    path = _find_beside(model, name)
    with suppress(OSError, ValueError):
        content = json.loads(path.read_bytes()) if path else None
        if isinstance(content, dict):
            return content
    return {}


def write_export_files(case: Case, declared: dict[str, list[Any]] | None, folder: Path) -> ModelFiles:
    """Copy an export's tokenizer and settings into a folder.

    `declared` holds the graph's inputs with their shapes. It is None for a decoder, which makes its own masks.
    """
    for name in (declared or {}).keys() - TOKEN_INPUTS.keys():
        raise UsageError(f"{case.model} takes {name}, which no tokenizer makes. Give its inputs as an .npz file.")
    try:
        tokenizer = tokenizer_of(case, case.model, download=False)
    except NoTokenizer:
        raise UsageError(
            f"To read texts, {case.model} needs its tokenizer.json beside it. Or give an .npz file."
        ) from None
    tokenizer.save(str(folder / "tokenizer.json"))
    model = Path(case.model)
    find = partial(_find_beside, model)
    for name in ("config.json", "tokenizer_config.json", "chat_template.jinja"):
        copy_file(find, name, folder)

    config = _read_beside(model, "config.json")
    tokenizer_config = _read_beside(model, "tokenizer_config.json")
    labels_by_number = {int(number): str(name) for number, name in config.get("id2label", {}).items()}
    mask_tokens = [token for token in map(tokenizer.token_to_id, ("[MASK]", "<mask>")) if token is not None]
    settings = Settings(
        inputs=list(declared or ["input_ids"]),
        labels=[labels_by_number[number] for number in sorted(labels_by_number)],
        pad_token=config.get("pad_token_id") or 0,
        mask_token=mask_tokens[0] if mask_tokens else None,
        vocabulary_size=config.get("vocab_size"),
    )
    limits = [config.get("max_position_embeddings"), tokenizer_config.get("model_max_length")]
    if declared is None:
        head = "text-generation"
        stored = {**config, **_read_beside(model, "generation_config.json")}
        settings.generation = {name: stored[name] for name in search.KNOWN if stored.get(name) is not None}
        settings.max_positions = config.get("max_position_embeddings")
        settings.options["chats"] = bool(tokenizer_config.get("chat_template") or find("chat_template.jinja"))
    else:
        settings.outputs = _output_names(model)
        limits[1] = copy_embedding_steps(find, folder) or limits[1]
        head = _head_of(config, settings, is_pooled=any(folder.glob("*Pooling/config.json")))
    fixed_lengths = [shape[1] for shape in (declared or {}).values() if isinstance(shape[1], int)]
    usual_limit = MAX_TEXT_TOKENS if any(limits) else _USUAL_MAX_TOKENS
    settings.max_tokens = fixed_lengths[0] if fixed_lengths else case.seq or min(filter(None, [*limits, usual_limit]))
    return ModelFiles(folder, settings, head, config.get("problem_type"))


def _output_names(model: Path) -> list[str]:
    """Return the names of the outputs of an `.onnx` file."""
    from infermeter.sources.onnx import graph as onnx_graph

    return [value.name for value in onnx_graph.read_graph(model).output]


def _head_of(config: dict[str, Any], settings: Settings, is_pooled: bool) -> str:
    """Return the transformers task that an export serves, or an empty text if nothing says so."""
    if "sentence_embedding" in settings.outputs or (is_pooled and "logits" not in settings.outputs):
        return "feature-extraction"
    class_name = str((config.get("architectures") or [""])[0])
    if class_name.endswith("Model") and "Head" not in class_name:
        return "feature-extraction"
    return next((head for suffix, head in _HEADS_BY_CLASS_SUFFIX.items() if class_name.endswith(suffix)), "")
