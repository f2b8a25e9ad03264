"""A download that goes on in a thread, while the worker answers how far it has come."""

from __future__ import annotations

import importlib
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Downloaded, Task
from infermeter.sources.interface import Downloads, Source, load_source

_ANSWER_SECONDS = 0.25


def _stored(model: str) -> int:
    """Bytes of the model in the Hub's cache, unfinished files included. Those may have holes."""
    cache, total = importlib.import_module("huggingface_hub.constants").HF_HUB_CACHE, 0
    for file in Path(cache, f"models--{model.replace('/', '--')}", "blobs").glob("*"):
        with suppress(OSError):
            stat = file.stat()
            total += min(stat.st_size, 512 * stat.st_blocks)
    return total


class _Download:
    def __init__(self, source: str, case: Case) -> None:
        self._model, self._before, self._sizes = case.model, _stored(case.model), list[int]()
        self._end: Future[None] = ThreadPoolExecutor(1).submit(self._fetch, load_source(source), case)

    def _fetch(self, source: Source, case: Case) -> None:
        if isinstance(source, Downloads):
            source.download(case, self._sizes.append)

    def progress(self) -> Downloaded:
        if finished := bool(wait([self._end], _ANSWER_SECONDS).done):
            self._end.result()
        return Downloaded(max(0, _stored(self._model) - self._before), sum(self._sizes), finished)


_begun: dict[tuple[str, str | None], _Download] = {}


def progress(task: Task) -> Downloaded:
    """The first call begins it."""
    key = task.case.model, task.case.revision
    if key not in _begun:
        _begun[key] = _Download(task.source, task.case)
    return _begun[key].progress()
