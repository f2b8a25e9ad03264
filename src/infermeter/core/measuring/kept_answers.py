"""Keeps a baseline's answers on real inputs, so that a search which judges several candidates computes them once."""

from __future__ import annotations

from pathlib import Path

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Answered

#: Answers beyond this many bytes are not kept, and are computed again when they are needed.
_MAX_KEPT_BYTES = 1 << 30


class KeptAnswers:
    """Holds the files of answers that baselines gave, by case and range of inputs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answers: dict[tuple[str, int, int], tuple[Answered, Path]] = {}
        self._kept_bytes = 0

    def find(self, case: Case, start: int, stop: int) -> tuple[Answered, Path] | None:
        """Return a case's earlier reply for this range of inputs with its file, or None if none is kept."""
        return self._answers.get((repr(case), start, stop))

    def keep(self, case: Case, start: int, stop: int, answered: Answered, file: Path) -> Path:
        """Take over a file of answers if there is room for it, and return where the file is now."""
        file_bytes = file.stat().st_size
        if self._kept_bytes + file_bytes > _MAX_KEPT_BYTES:
            return file
        self._kept_bytes += file_bytes
        kept_file = file.rename(self._folder / f"kept-answers-{len(self._answers)}")
        self._answers[repr(case), start, stop] = (answered, kept_file)
        return kept_file
