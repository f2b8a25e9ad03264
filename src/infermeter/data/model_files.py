"""What is learnt of a model before its task is chosen. Its small files are copied into a folder for that task."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from infermeter.errors import UsageError
from infermeter.tasks.embeddings import PROMPTS_FILE, STEPS_FILE, STEPS_WITH_WEIGHTS, TEXT_FILE, read_json, step_kind
from infermeter.tasks.interface import Settings

#: Attention over more tokens than this takes more memory than a laptop has. `--seq` allows more.
MAX_TEXT_TOKENS = 2048
#: Returns the path of one of a model's files by its name, or None if the model has no such file.
FindFile = Callable[[str], Optional[Path]]


@dataclass(frozen=True)
class ModelFiles:
    """A model's tokenizer or processor in a folder, with what its config says."""

    folder: Path
    settings: Settings
    #: The transformers task of its head, such as `text-classification`. It is empty where that is not known.
    head: str
    #: The `problem_type` of a classifier's config.
    problem_type: str | None = None
    #: Whether a runner takes its arrays as torch tensors.
    takes_torch: bool = False


def copy_file(find: FindFile, name: str, folder: Path) -> bool:
    """Copy one of a model's files into a folder, and return whether the model has it."""
    source = find(name)
    if source:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, folder / name)
    return source is not None


def copy_embedding_steps(find: FindFile, folder: Path) -> int | None:
    """Copy the files that set up a sentence-transformers model. Return its limit on tokens, if it sets one."""
    if not copy_file(find, STEPS_FILE, folder):
        copy_file(find, "1_Pooling/config.json", folder)
        return None
    copy_file(find, TEXT_FILE, folder)
    copy_file(find, PROMPTS_FILE, folder)
    try:
        for step in read_json(folder / STEPS_FILE):
            path = str(step.get("path", ""))
            # Any other path could lead out of the folder.
            if re.fullmatch(r"\w[\w-]*", path) and step_kind(step) in ("Pooling", *STEPS_WITH_WEIGHTS):
                copy_file(find, f"{path}/config.json", folder)
                if step_kind(step) in STEPS_WITH_WEIGHTS:
                    copy_file(find, f"{path}/model.safetensors", folder)
        limit: int | None = read_json(folder / TEXT_FILE).get("max_seq_length")
    except (ValueError, AttributeError) as error:
        raise UsageError(f"The model's {STEPS_FILE} or {TEXT_FILE} is damaged: {error}. Repair it.") from None
    return limit
